/**
 * A handler's code believes that it has many connections, and here they share one.
 *
 * Each client that it checks out is a session. A session's transaction is a savepoint, and so is
 * a statement that it makes alone. Queries run one at a time. While a session has a transaction
 * open, the others may read, and wait for it with their writes.
 *
 * That transaction may itself be waiting for such a write, if it has called code that uses the
 * pool. Nothing tells the two cases apart but that it falls silent. The write is then let in as a
 * guest. Where a guest would be undone, or would get past a lock, the request fails.
 */

import { type Connection, type Rows, sqlstateOf } from '../drivers/driver.js';
import { type Isolation, ISOLATIONS } from '../options.js';
import {
  INNER, LONE, READ_ONLY, SAVEPOINT_HAS_WRITTEN, SHOW_ISOLATION, type Statement,
} from '../queries.js';
import { execute, type Query } from './client.js';
import type { Control } from './control.js';

/** How long a transaction is silent before it gets guests, and before the request fails. */
const GUEST_MILLISECONDS = 20;
const STALL_MILLISECONDS = 3000;

const MAY_ONLY_READ = /^[\s(]*(select|with|values|table|show)\b/i;
const LOCKS = /\bfor\s+(no\s+key\s+|key\s+)?(update|share)\b|^\s*lock\b|advisory_/i;
const ONLY_INSERTS = /^\s*insert\b(?![^]*\bupdate\b)/i;
const SETS = /\bset_config\b|\bpg_notify\b/i;

export interface Session {
  /** It is `db`, which is the request's transaction itself. An error there aborts that. */
  readonly isDb: boolean;
  /** Its open transaction. */
  inner?: Inner;
  /** The transaction that it is waiting for. Its later queries wait too, to keep their order. */
  behind?: Inner;
  /** The BEGIN of a transaction that had done nothing but read when the request committed. */
  unfinished?: Query;
}

/** How much there was to lose when a savepoint was made. */
interface Mark {
  hooks: number;
  guests: number;
}

interface Inner {
  session: Session;
  begin: Query;
  /** The last ticket from before it began. No query up to that one was made from inside it. */
  ticket: number;
  start: Mark;
  savepoints: Map<string | undefined, Mark>;
  waiting: Turn[];
  takesGuests?: boolean;
  hasLocks?: boolean;
  hasChanged?: boolean;
  hasFailed?: boolean;
}

interface Turn {
  session: Session;
  query: Query;
  ticket: number;
  /** It looked like a read, and the server has said that it is none. */
  writes?: boolean;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

function resultOf(command: string): Rows {
  return { command, rows: [], fields: [], rowCount: null } as Rows;
}

function looksLikeRead({ text }: Query): boolean {
  return MAY_ONLY_READ.test(text) && !LOCKS.test(text) && !SETS.test(text);
}

function mayBeGuest(host: Inner, { session, query, ticket }: Turn): boolean {
  return ticket > host.ticket && !host.hasFailed && !session.inner &&
    (!host.hasLocks || ONLY_INSERTS.test(query.text));
}

export class Sessions {
  /** How many queries have been asked for. */
  tickets = 0;
  /** What `afterCommit` was given, less what an inner transaction's rollback has taken back. */
  readonly hooks: (() => unknown)[] = [];

  private readonly open: Inner[] = [];
  private ready: Turn[] = [];
  private running?: Turn;
  private guests = 0;
  /** The savepoint of the last lone statement is left until the next query. */
  private hasLoneSavepoint = false;
  private failure?: Error;
  private timer?: NodeJS.Timeout;
  private onIdle?: () => void;

  constructor(private readonly connection: Connection, private isolation?: Isolation) {}

  get isBusy(): boolean {
    return this.running !== undefined;
  }

  get isSettled(): boolean {
    return !this.running && this.open.length === 0 && !this.failure;
  }

  run(session: Session, query: Query): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.failure) throw this.failure;
      this.ready.push({ session, query, ticket: ++this.tickets, resolve, reject });
      this.advance();
    });
  }

  /** Waits for the queries that were asked for, and throws unless the request may commit. */
  async settle(): Promise<void> {
    while (!this.isSettled) {
      if (this.failure) throw this.failure;
      const inner = this.open.at(-1);
      if (this.running || !inner) {
        await new Promise<void>((resolve) => { this.onIdle = resolve; });
        continue;
      }

      clearTimeout(this.timer);
      if (inner.hasChanged || inner.hasFailed || inner.start.guests < this.guests ||
          (await this.send(SAVEPOINT_HAS_WRITTEN)).rows.length > 0) {
        throw new Error('The handler answered while a transaction of its own was open and had ' +
                        'written, so nothing was committed. Await that transaction.');
      }
      await this.send(INNER.release);
      inner.session.unfinished = inner.begin;
      this.close(inner);
      this.advance();
    }
  }

  /** Refuses the queries that have not ended, and all later ones. The request cannot commit. */
  fail(error: Error): Error {
    this.failure ??= error;
    clearTimeout(this.timer);
    for (const turns of [this.ready, ...this.open.map((inner) => inner.waiting)]) {
      for (const turn of turns.splice(0)) turn.reject(this.failure);
    }
    this.onIdle?.();
    return this.failure;
  }

  /** Starts the next query that may run. */
  private advance(): void {
    clearTimeout(this.timer);
    const inner = this.open.at(-1);
    while (!this.running) {
      const turn = this.ready.shift();
      if (!turn) break;
      if (inner && this.mustWait(inner, turn)) {
        turn.session.behind = inner;
        inner.waiting.push(turn);
      } else {
        this.running = turn;
        void this.take(turn, inner);
      }
    }

    if (!this.running) {
      if (inner?.waiting.length) this.watch(inner);
      this.onIdle?.();
    } else if (this.running.query.submittable && (this.ready.length > 0 || this.onIdle)) {
      this.failLater('A query has waited for a cursor or a stream of the same request, which ' +
                     'has the one connection. Read that to its end first, or in outside().');
    }
  }

  private mustWait(inner: Inner, turn: Turn): boolean {
    if (turn.session === inner.session) return false;
    if (turn.session.behind === inner) return true;
    if (inner.takesGuests && mayBeGuest(inner, turn)) return false;
    return Boolean(inner.hasFailed ?? turn.writes ?? turn.session.inner) ||
      !looksLikeRead(turn.query);
  }

  /** Decides what happens if this transaction stays silent, while others wait for it. */
  private watch(inner: Inner): void {
    if (inner.takesGuests || !inner.waiting.some((turn) => mayBeGuest(inner, turn))) {
      this.failLater(
        'A query has waited for a transaction of the same request, which holds locks, has ' +
        'failed or was left open, and seems to be waiting for that query. Give the query that ' +
        "transaction's client, or run the two one after the other.");
      return;
    }
    this.timer = setTimeout(() => {
      inner.takesGuests = true;
      this.wake(inner);
      this.advance();
    }, GUEST_MILLISECONDS);
  }

  private failLater(message: string): void {
    this.timer = setTimeout(() => this.fail(new Error(message)), STALL_MILLISECONDS);
  }

  private wake(inner: Inner): void {
    for (const turn of inner.waiting) turn.session.behind = undefined;
    this.ready = inner.waiting.splice(0).concat(this.ready);
  }

  private close(inner: Inner): void {
    this.open.pop();
    inner.session.inner = undefined;
    this.wake(inner);
  }

  private async take(turn: Turn, inner?: Inner): Promise<void> {
    const { session, query } = turn;
    const isRead = inner && inner !== session.inner && !turn.writes && looksLikeRead(query);
    try {
      if (!this.connection.inTransaction()) throw this.fail(endedByHandlerError());
      if (inner && inner !== session.inner && !isRead && !query.control) this.guests++;

      if (isRead) turn.resolve(await this.runAlone(query, true));
      else if (query.control) turn.resolve(await this.control(session, query, query.control));
      else if (session.isDb || session.inner) turn.resolve(await this.runIn(session, query));
      else turn.resolve(await this.runAlone(query, false));
    } catch (error) {
      if (isRead && sqlstateOf(error) === '25006' && !this.failure) {
        turn.writes = true;
        this.ready.unshift(turn);
      } else {
        turn.reject(error);
      }
    }
    this.running = undefined;
    this.advance();
  }

  /** Sends our own statements, and gives the last one's result. */
  private async send(...statements: Statement[]): Promise<Rows> {
    const first = this.hasLoneSavepoint ? [LONE.release] : [];
    this.hasLoneSavepoint = false;
    return (await this.connection.send([...first, ...statements])).at(-1) as Rows;
  }

  /** Runs a query as a part of its session's transaction, or of the request's. */
  private async runIn({ inner }: Session, query: Query): Promise<unknown> {
    if (this.hasLoneSavepoint) await this.send();
    if (!inner) return execute(this.connection, query);

    inner.hasLocks ||= LOCKS.test(query.text);
    inner.hasChanged ||= !looksLikeRead(query);
    inner.hasFailed = true;
    const result = await execute(this.connection, query);
    inner.hasFailed = undefined;
    return result;
  }

  /** Runs a query so that its error undoes nothing else. */
  private async runAlone(query: Query, readOnly: boolean): Promise<unknown> {
    const { connection } = this;
    const savepoint = this.hasLoneSavepoint ? LONE.renew : LONE.make;
    const save = (): Promise<unknown> =>
      connection.send(readOnly ? [savepoint, READ_ONLY] : [savepoint]);
    const run = async (): Promise<unknown> => execute(connection, query);
    this.hasLoneSavepoint = false;

    const [saved, ran] = await Promise.allSettled(
      connection.pipeline?.(() => [save(), run()]) ?? [await save(), run()]);
    if (saved.status === 'rejected') throw saved.reason;
    if (ran.status === 'rejected') {
      // If this fails too, the connection is lost, and the commit will say so.
      await this.send(LONE.undo).catch(() => undefined);
      throw ran.reason;
    }
    if (readOnly) await this.send(LONE.release);
    else this.hasLoneSavepoint = true;
    return ran.value;
  }

  private async control(session: Session, query: Query, control: Control): Promise<unknown> {
    const { inner } = session;
    switch (control.kind) {
      case 'begin':
        await this.checkIsolation(control);
        if (!inner) await this.begin(session, query, control);
        return resultOf('BEGIN');
      case 'modes':
        await this.checkIsolation(control);
        if (inner && control.readOnly) await this.send(READ_ONLY);
        return resultOf('SET');
      case 'commit':
      case 'rollback':
        if (inner) return this.end(inner, control.kind === 'commit');
        if (session.isDb) throw this.fail(endedByHandlerError());
        return resultOf(control.kind.toUpperCase());
      case 'savepoint':
      case 'rollback to':
        if (!inner && !session.isDb) throw new Error('A savepoint needs a transaction.');
        if (control.kind === 'savepoint') inner?.savepoints.set(control.savepoint, this.mark());
        else if (inner) this.goBackTo(inner.savepoints.get(control.savepoint) ?? this.mark());
        return this.runIn(session, query);
      case 'other':
        throw this.fail(endedByHandlerError());
    }
  }

  private mark(): Mark {
    return { hooks: this.hooks.length, guests: this.guests };
  }

  private goBackTo(mark: Mark): void {
    if (mark.guests < this.guests) {
      throw this.fail(new Error(
        'A transaction of the handler rolled back after other code of the same request had ' +
        'written through the pool. That write would be undone too, so nothing was committed. ' +
        'Make it after the transaction, or in outside().'));
    }
    this.hooks.length = Math.min(this.hooks.length, mark.hooks);
  }

  private async begin(session: Session, begin: Query, { readOnly }: Control): Promise<void> {
    await this.send(INNER.make, ...readOnly ? [READ_ONLY] : []);
    session.inner = {
      session, begin, ticket: this.tickets, start: this.mark(), savepoints: new Map(), waiting: [],
    };
    this.open.push(session.inner);
  }

  private async end(inner: Inner, commit: boolean): Promise<Rows> {
    // After an error, COMMIT rolls back.
    const committed = commit && await this.send(INNER.release).catch((error: unknown) => {
      if (sqlstateOf(error) !== '25P02') throw error;
    });
    if (!committed) {
      this.goBackTo(inner.start);
      await this.send(INNER.undo);
    }
    this.close(inner);
    if (committed && this.open.length > 0) this.guests++;
    return resultOf(committed ? 'COMMIT' : 'ROLLBACK');
  }

  private async checkIsolation({ isolation: wanted }: Control): Promise<void> {
    if (wanted === undefined || wanted === 'read committed') return;

    this.isolation ??= ((await this.send(SHOW_ISOLATION)).rows[0] as Record<string, Isolation>)
      .transaction_isolation;
    if (ISOLATIONS.indexOf(wanted) > ISOLATIONS.indexOf(this.isolation)) {
      throw new Error(`The handler asks for ${wanted} isolation, and its request's transaction ` +
                      `is ${this.isolation}. Give the route the option isolation: '${wanted}'.`);
    }
  }
}

export function endedByHandlerError(): Error {
  return new Error('The handler must leave COMMIT and ROLLBACK to the wrapper, unless they end ' +
                   'a BEGIN of its own.');
}
