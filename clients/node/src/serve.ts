/** The core: reserve, run the handler, store its answer, and commit before anything is sent. */

import type { PoolClient } from 'pg';

import { type Answer, answerIn, completion, Refusal, shaped } from './answer.js';
import {
  bodyLimitOf, checkedScope, type DatabaseOptions, isFinal, type Options, type RouteOptions,
  type WebhookOptions,
} from './options.js';
import { type Incoming, type Keyed, keyedOf } from './request.js';
import { type Reservation, sql, sqlstateOf, type Statement } from './sql.js';
import { Transaction } from './transaction.js';

/** What a webhook's handler is told of its event. */
export interface WebhookEvent {
  /** Null for a signed delivery that has no id, such as Slack's check of the URL. */
  id: string | null;
  /** The bytes whose signature was verified. */
  body: Buffer;
}

/** An adapter's call of the handler, which returns the response and sends none of it. */
export type Work<Extra extends unknown[]> = (db: PoolClient, ...extra: Extra) => Promise<Answer>;

/** One of the wrappers, with its options: it decides what an adapter sends. */
export type Server<Request, Extra extends unknown[]> =
  (incoming: Incoming<Request>, work: Work<Extra>) => Promise<Answer>;

export async function withTimeout<T>(options: DatabaseOptions, work: Promise<T>): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const expiry = new Promise<never>((_, reject) => {
    const delay = options.timeout ?? 60_000;
    timer = setTimeout(() => {
      reject(new Refusal(503, 'The request took too long. Retry it unchanged.'));
    }, Math.min(delay, 2 ** 31 - 1));
  });
  try {
    return await Promise.race([work, expiry]);
  } finally {
    clearTimeout(timer);
  }
}

/** Turns the package's own refusals into answers. Any other error is the framework's to handle. */
export async function answering(options: RouteOptions, answer: Promise<Answer>): Promise<Answer> {
  try {
    return await answer;
  } catch (error) {
    if (error instanceof Refusal) return shaped(options, error.answer);
    throw error;
  }
}

export function httpReservation(
  options: Pick<Options<never>, 'required' | 'ttl' | 'wait'>, keyed: Keyed, lease?: string,
): Statement {
  return sql`
    SELECT outcome, key, status, headers::text, body, body_binary, token::text, attempt,
           created_at, progress::text
    FROM idem_http_reserve(${keyed.scope}, ${keyed.method}, ${keyed.target}, ${keyed.header},
                           ${keyed.content}::bytea, ${options.required ?? true},
                           ${options.ttl}, ${options.wait}, ${lease})`;
}

/** Begins a transaction with the statement that reserves its key. The caller must close it. */
export async function reserve(
  options: DatabaseOptions, statement: Statement,
): Promise<[Transaction, Reservation]> {
  try {
    const [transaction, rows] = await Transaction.begin(options, statement);
    return [transaction, rows[0] as Reservation];
  } catch (error) {
    // This is the one error of the database that is the client's doing.
    if (sqlstateOf(error) === '54000' && (error as Error).message.startsWith('body is too large')) {
      throw new Refusal(413, "The request's body is too large.");
    }
    throw error;
  }
}

/** The answer to send in place of the work, if the reservation has one. */
export async function answerInstead(
  options: RouteOptions, transaction: Transaction, reservation: Reservation,
): Promise<Answer | undefined> {
  const answer = answerIn(reservation);
  if (!answer) return undefined;

  // With idempotency.synchronous_replay, it is this commit that waits for the standby.
  await transaction.commit();
  return ['replay', 'duplicate'].includes(reservation.outcome) ? answer : shaped(options, answer);
}

/** Other work under a lease's key would start afresh, and could repeat the lease's charge. */
export function foreignLeaseError(): Error {
  return new Error('The key has an unfinished lease, which only the job that began it can resume.');
}

async function transact(
  options: RouteOptions, scope: string, statement: Statement, work: Work<[key: string | null]>,
): Promise<Answer> {
  const [transaction, reservation] = await reserve(options, statement);
  try {
    const instead = await answerInstead(options, transaction, reservation);
    if (instead) return instead;

    const { key, outcome } = reservation;
    if (outcome === 'resumed') throw foreignLeaseError();

    const answer = await withTimeout(options, work(transaction.db, key));
    if (isFinal(options, answer.status)) {
      await transaction.commit(...key === null ? [] : [await completion(scope, key, answer)]);
    }
    return answer;
  } finally {
    await transaction.close();
  }
}

export function checkHasScope(options: { scope: unknown }): void {
  if (typeof options.scope !== 'function') {
    throw new TypeError("options.scope must be a function that gives the caller's identity.");
  }
}

export function requestServer<Request>(options: Options<Request>): Server<Request, []> {
  checkHasScope(options);

  async function serve(incoming: Incoming<Request>, work: Work<[]>): Promise<Answer> {
    const keyed = await keyedOf(options, incoming);
    return transact(options, keyed.scope, httpReservation(options, keyed), (db) => work(db));
  }
  return (incoming, work) => answering(options, serve(incoming, work));
}

export function webhookServer<Request>(
  options: WebhookOptions<Request>,
): Server<Request, [WebhookEvent]> {
  async function serve(incoming: Incoming<Request>, work: Work<[WebhookEvent]>): Promise<Answer> {
    const { request, target, headers } = incoming;
    const scope = checkedScope(
      typeof options.scope === 'function' ? await options.scope(request) : options.scope);
    const secrets =
      typeof options.secrets === 'function' ? await options.secrets(request) : options.secrets;
    const body = await incoming.body(bodyLimitOf(options));
    if (!Buffer.isBuffer(body)) {
      throw new Error("A signature covers the body's bytes, so parse no form before the wrapper.");
    }

    const receive = sql`
      SELECT outcome, key, status, headers::text, body, body_binary
      FROM idem_webhook_receive(${scope}, ${options.provider},
                                ${JSON.stringify(headers)}::text::jsonb, ${body}::bytea,
                                ${[secrets].flat()}, ${target.replace(/^[^?]*\??/, '')},
                                ${options.tolerance}, ${options.ttl})`;
    return transact(options, scope, receive, (db, id) => work(db, { id, body }));
  }
  return (incoming, work) => answering(options, serve(incoming, work));
}
