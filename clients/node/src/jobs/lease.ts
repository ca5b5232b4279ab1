/** Work that calls another service: a lease, its checkpointed steps, and the finisher. */

import type { PoolClient } from 'pg';

import { answerOfResponse } from '../adapters/web.js';
import { sqlstateOf } from '../drivers/driver.js';
import { type DatabaseOptions, DEFAULT_BODY_LIMIT, type Options } from '../options.js';
import { completeRequest, type Keyed, type Reservation, sql, type Statement } from '../queries.js';
import { type Answer, inRanges, uncompressed } from '../request/answer.js';
import { checkHasScope, describe, type Incoming } from '../request/describe.js';
import { type Exchange, type Server, serverOf } from '../request/exchange.js';
import { Refusal } from '../request/refusal.js';
import { foreignLeaseError } from '../request/serve.js';
import { Deadline } from '../transaction/deadline.js';
import { Transaction } from '../transaction/transaction.js';

/** Work that a request begins, and that its retry or the finisher carries on. */
export interface Job<Input = unknown> {
  /** Saved with the lease, so that the finisher can find the job again. */
  name: string;
  /** How long an attempt may go without a checkpoint, as an SQL interval. By default `'60 s'`. */
  lease?: string;
  /** Runs from its start on every attempt. Steps that are done give their saved results. */
  run(input: Input, lease: Lease): Response | Promise<Response>;
}

export interface Lease {
  readonly scope: string;
  readonly key: string;
  /** 1 for the first. */
  readonly attempt: number;
  /** When the first attempt began. A gateway remembers a downstream key only for so long. */
  readonly createdAt: Date;
  /** Makes a call with its downstream key, unless it is done, and saves its result as JSON. */
  step<Result>(name: string, call: (key: string) => Result | Promise<Result>): Promise<Result>;
  /** Opens the transaction that commits with the job's response. No step can follow it. */
  begin(): Promise<PoolClient>;
}

export interface LeaseOptions<Request, Input> extends Omit<Options<Request>, 'required'> {
  /** What the job needs of the request, as JSON. `db` commits with the lease. */
  input: (request: Request, db: PoolClient) => Input | Promise<Input>;
}

/** A lease's `progress`. The Python package writes the same, and either can finish it. */
interface Progress {
  fingerprint?: string;
  name?: string;
  input?: unknown;
  steps?: Record<string, unknown>;
}

interface Granted extends Reservation {
  key: string;
  token: string;
  attempt: number;
  created_at: Date | string;
  progress: string | null;
}

const DEFAULT_LEASE = '60 s';

/** A value as a later attempt will read it back, so that the first one behaves no differently. */
function asSaved(value: unknown): unknown {
  return JSON.parse(JSON.stringify(value ?? null));
}

function progressOf(granted: Granted): Progress {
  return (JSON.parse(granted.progress ?? 'null') as Progress | null) ?? {};
}

function saving(scope: string, key: string, token: string, progress: Progress): Statement {
  return sql`SELECT idem_checkpoint(${scope}, ${key}, ${token},
                                    ${JSON.stringify(progress)}::text::jsonb)`;
}

class Attempt implements Lease {
  readonly key: string;
  readonly attempt: number;
  readonly createdAt: Date;

  private readonly token: string;
  private readonly started = new Set<string>();
  private completing?: Promise<Transaction>;
  private over = false;
  private readonly granted: Granted;

  constructor(
    private readonly options: DatabaseOptions & Pick<Options<never>, 'final'>,
    readonly scope: string, granted: Granted,
    private readonly progress: Progress, private readonly wroteRows = false,
  ) {
    ({ key: this.key, attempt: this.attempt, token: this.token } = granted);
    this.granted = granted;
    this.createdAt = new Date(granted.created_at);
  }

  // These two are bound, so that a job can take them out of the lease.
  readonly step = async <Result>(
    name: string, call: (key: string) => Result | Promise<Result>,
  ): Promise<Result> => {
    const { scope, key, token, progress } = this;
    this.checkBetweenTransactions();
    if (this.started.has(name)) {
      throw new Error(`Two steps are named "${name}", so they would share one downstream key.`);
    }
    this.started.add(name);
    if (progress.steps && Object.hasOwn(progress.steps, name)) {
      return asSaved(progress.steps[name]) as Result;
    }

    // The checkpoint stops an attempt that has lost its lease before it makes the call.
    const { fingerprint } = progress;
    const [{ downstream }] = await Transaction.runAlone(this.options, fingerprint
      ? sql`SELECT idem_checkpoint(${scope}, ${key}, ${token}), idem_downstream_key(
              ${scope}, ${key}, ${name}, decode(${fingerprint}, 'hex'))::text AS downstream`
      : sql`SELECT idem_checkpoint(${scope}, ${key}, ${token}),
                   idem_downstream_key(${scope}, ${key}, ${name})::text AS downstream`,
    ) as { downstream: string }[];
    const result = asSaved(await call(downstream));

    this.checkBetweenTransactions();
    progress.steps = { ...progress.steps, [name]: result };
    await Transaction.runAlone(this.options, saving(scope, key, token, progress));
    return asSaved(result) as Result;
  };

  readonly begin = async (): Promise<PoolClient> => (await this.transaction()).db;

  /** Runs the job, and leaves the key completed, released, or free for the next attempt. */
  async run(job: Job, deadline: Deadline): Promise<Answer> {
    let completed = false;
    deadline.onExpiry(async () => {
      this.over = true;
      await (await this.completing)?.close();
      await this.giveUp();
    });
    try {
      const answer = await answerOfResponse(await job.run(asSaved(this.progress.input), this),
                                            { deadline, responseLimit: DEFAULT_BODY_LIMIT });
      const { status, headers, body } = await uncompressed(answer);
      if (this.options.final?.(status, body) ?? inRanges(this.granted.final, status)) {
        await (await this.transaction()).commit(completeRequest(
          this.scope, this.key, this.granted.role,
          { status, headers: JSON.stringify(headers), body }));
        completed = true;
      }
      return answer;
    } catch (error) {
      if (sqlstateOf(error) !== 'ID004') throw error;
      throw new Refusal(409, 'in_progress', 'Another attempt has taken this request over.');
    } finally {
      this.over = true;
      await this.completing?.then((transaction) => transaction.close(), () => undefined);
      if (!completed) await this.giveUp();
    }
  }

  private checkNotOver(): void {
    if (this.over) throw new Error('This attempt has ended, so its lease cannot be used.');
  }

  private checkBetweenTransactions(): void {
    this.checkNotOver();
    if (this.completing) {
      throw new Error('A step cannot run inside a transaction. Await every step before begin().');
    }
  }

  /** Its checkpoint checks the token before any write, and sets `idem_current_key()`. */
  private transaction(): Promise<Transaction> {
    this.checkNotOver();
    return this.completing ??= Transaction.begin(
      this.options, [sql`SELECT idem_checkpoint(${this.scope}, ${this.key}, ${this.token})`],
    ).then(([transaction]) => transaction);
  }

  /**
   * Once any attempt may have made a call, the lease may be its only record, and has to stay. So it
   * does if rows were committed with it, which a new request would write again.
   */
  private async giveUp(): Promise<void> {
    const { scope, key, token } = this;
    const statement = this.attempt === 1 && this.started.size === 0 && !this.wroteRows
      ? sql`SELECT idem_release(${scope}, ${key}, ${token})`
      : sql`SELECT idem_checkpoint(${scope}, ${key}, ${token}, lease => '0')`;

    // If this fails, the lease is another attempt's already, or it lapses by itself.
    await Transaction.runAlone(this.options, statement).catch(() => undefined);
  }
}

async function fingerprintOf(transaction: Transaction, keyed: Keyed): Promise<string> {
  const operation = `${keyed.method.toUpperCase()} ${keyed.target}`;
  const rows = await transaction.ask(sql`
    SELECT encode(idem_fingerprint(${keyed.content}::bytea, ${operation}), 'hex') AS hex`);
  return (rows[0] as { hex: string }).hex;
}

export function leaseServer<Request, Input>(
  options: LeaseOptions<Request, Input>, job: Job<Input>,
): Server<Request, unknown> {
  checkHasScope(options);

  async function takeLease(
    exchange: Exchange, incoming: Incoming<Request>,
  ): Promise<Answer | Attempt> {
    const keyed = await describe(options, incoming);
    const [transaction, granted] = await exchange.reserve<Granted>(keyed.scope, sql`
      SELECT outcome, key, status, headers::text, body, body_binary, token::text, attempt,
             created_at, progress::text, idem_http_final()::text AS final,
             current_setting('role') AS role
      FROM idem_http_reserve(${keyed.scope}, ${keyed.method}, ${keyed.target}, ${keyed.header},
                             ${keyed.content}::bytea, true, ${options.ttl}, ${options.wait},
                             ${job.lease ?? DEFAULT_LEASE})`);
    if (granted.status !== null) return exchange.answerInstead(transaction, granted);
    try {
      if (granted.outcome === 'unkeyed') {
        throw new Error(`A ${keyed.method} request takes no key, so it cannot hold a lease.`);
      }

      const progress = progressOf(granted);
      if ((progress.name ??= job.name) !== job.name) throw foreignLeaseError();

      // A lease that other code began gains no fingerprint, which would change its downstream keys.
      const { db } = transaction;
      if (granted.outcome === 'new') progress.fingerprint = await fingerprintOf(transaction, keyed);
      if (!('input' in progress)) {
        progress.input =
          asSaved(await transaction.enter(() => options.input(incoming.request, db)));
      }
      progress.steps ??= {};

      await transaction.commit(saving(keyed.scope, granted.key, granted.token, progress));
      return new Attempt(options, keyed.scope, granted, progress, transaction.used);
    } finally {
      await transaction.close();
    }
  }

  return serverOf(options, (exchange, incoming) => takeLease(exchange, incoming).then(
    (taken) => taken instanceof Attempt ? taken.run(job, exchange.deadline) : taken));
}

/** What became of an abandoned lease: its job's status, or what the job threw. */
export interface Finished {
  scope: string;
  key: string;
  name: string;
  /** Whether the key is completed now. If not, the next run tries again. */
  completed: boolean;
  status?: number;
  error?: unknown;
}

/** Carries on each lapsed lease of these jobs, once. Other leases are left alone. */
export async function finishAbandoned(options: DatabaseOptions, jobs: Job[]): Promise<Finished[]> {
  const byName = new Map(jobs.map((job) => [job.name, job]));
  if (byName.size < jobs.length) throw new TypeError('Two jobs have the same name.');

  const abandoned = await Transaction.runAlone(options, sql`
    SELECT scope, key, progress ->> 'name' AS name FROM idem_abandoned()
    WHERE progress ->> 'name' = ANY (${[...byName.keys()]}) ORDER BY lapsed_at`,
  ) as Pick<Finished, 'scope' | 'key' | 'name'>[];

  const finished: Finished[] = [];
  for (const lease of abandoned) {
    try {
      const [granted] = await Transaction.runAlone(options, sql`
        SELECT outcome, key, token::text, attempt, created_at, progress::text,
               idem_http_final()::text AS final, current_setting('role') AS role
        FROM idem_resume(${lease.scope}, ${lease.key})`) as Granted[];

      // Otherwise the client's retry, or another finisher, came first.
      if (granted.outcome !== 'resumed') continue;

      const attempt = new Attempt(options, lease.scope, granted, progressOf(granted));
      const deadline = new Deadline();
      const { status } =
        await deadline.limit(options, attempt.run(byName.get(lease.name) as Job, deadline));
      finished.push({ ...lease, completed: inRanges(granted.final, status), status });
    } catch (error) {
      finished.push({ ...lease, completed: false, error });
    }
  }
  return finished;
}
