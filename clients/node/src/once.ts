/** A key without HTTP, in a transaction that the caller holds and commits. */

import { answerIn, completion } from './answer.js';
import { checkedScope } from './options.js';
import { foreignLeaseError } from './serve.js';
import { execute, type Queryable, type Reservation, sql, type Statement } from './sql.js';

/** Runs a template literal in the caller's transaction, and gives its rows or `{ rows }`. */
export type Tag =
  (parts: TemplateStringsArray, ...values: (string | number | Buffer | null)[]) => unknown;

export interface OnceOptions {
  scope: string | number | bigint;
  key: string;
  /** What a retry must repeat: bytes, text, or anything else as JSON. */
  request: unknown;
  operation?: string;
  /** How long the key lives, as an SQL interval such as `'7 days'`. */
  ttl?: string;
  /** How long to wait for another transaction that holds the key. */
  wait?: string;
}

export class MismatchError extends Error {
  override readonly name = 'MismatchError';

  constructor() {
    super('The key was used for another request.');
  }
}

export class InProgressError extends Error {
  override readonly name = 'InProgressError';

  /** `retryAfter` is in seconds. */
  constructor(readonly retryAfter: number) {
    super(`Another transaction holds the key. Retry in ${String(retryAfter)} s.`);
  }
}

/** JSON.stringify() writes a Map as `{}` and NaN as `null`, which would merge requests. */
function refuseLoss(_name: string, value: unknown): unknown {
  const isOpaque = typeof value === 'object' && value !== null && !Array.isArray(value) &&
    Object.prototype.toString.call(value) !== '[object Object]';
  if (isOpaque || (typeof value === 'number' && !Number.isFinite(value))) {
    throw new TypeError('The request has a value that JSON cannot hold, such as a Map or NaN.');
  }
  return value;
}

function bytesOf(request: unknown): Buffer {
  if (request instanceof Uint8Array || typeof request === 'string') return Buffer.from(request);
  if (request === undefined) throw new TypeError('The request is missing. For none, pass null.');
  return Buffer.from(JSON.stringify(request, refuseLoss));
}

async function rowsOf(db: Queryable | Tag, statement: Statement): Promise<unknown[]> {
  const result =
    await (typeof db === 'function' ? db(...statement as Parameters<Tag>) : execute(db, statement));
  return Array.isArray(result) ? result as unknown[] : (result as { rows: unknown[] }).rows;
}

/**
 * Calls `work` unless the key is known, and stores its value as JSON. If it throws, roll back:
 * a commit would fail with ID001.
 */
export async function once<Value>(
  db: Queryable | Tag, options: OnceOptions, work: () => Value | Promise<Value>,
): Promise<{ value: Value; replayed: boolean }> {
  const { key, operation = '', ttl = null, wait = null } = options;
  const scope = checkedScope(options.scope);
  const [reservation] = await rowsOf(db, sql`
    SELECT outcome, status, headers::text, body, body_binary, retry_after
    FROM idem_reserve(${scope}, ${key}, ${bytesOf(options.request)}::bytea, ${operation},
                      ${ttl}::text::interval, ${wait}::text::interval)`,
  ) as (Reservation & { retry_after: number })[];

  if (reservation.outcome === 'mismatch') throw new MismatchError();
  if (reservation.outcome === 'in_progress') throw new InProgressError(reservation.retry_after);
  if (reservation.outcome === 'resumed') throw foreignLeaseError();

  const replay = answerIn(reservation);
  const body = replay?.body ?? Buffer.from(JSON.stringify(await work() ?? null));
  if (!replay) {
    const headers = { 'content-type': 'application/json' };
    await rowsOf(db, await completion(scope, key, { status: 200, headers, body }));
  }
  return { value: JSON.parse(body.toString() || 'null') as Value, replayed: Boolean(replay) };
}
