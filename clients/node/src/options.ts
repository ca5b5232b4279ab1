/** The options of the wrappers, and their defaults. */

import type { ClientBase, Pool } from 'pg';

/** A refusal as RFC 9457 describes it. */
export interface Problem {
  type: string;
  title: string;
  status: number;
  detail: string;
}

export interface DatabaseOptions {
  /** Where connections come from. In test mode it may be the test's own client. */
  pool: Pool | ClientBase;
  /** Work in a savepoint of the test's transaction, and never commit. */
  testMode?: boolean;
  /** Which statuses are stored and committed. By default: 2xx, 3xx and 402. */
  final?: (status: number) => boolean;
  /** Milliseconds after which a handler or a job is given up, with a 503. By default 60,000. */
  timeout?: number;
}

type Scope = string | number | bigint | null | undefined;
type From<Request, Value> = (request: Request) => Value | Promise<Value>;

export interface RouteOptions extends DatabaseOptions {
  /** How long the key lives, as an SQL interval such as `'7 days'`. */
  ttl?: string;
  /** The most bytes of a request's body that the wrapper reads by itself. By default 10 MB. */
  bodyLimit?: number;
  /** Makes the JSON body of a refusal, for clients that expect another shape than a problem. */
  refusal?: (problem: Problem) => unknown;
}

export interface Options<Request> extends RouteOptions {
  /** Whose keys these are: the authenticated caller's identity. */
  scope: From<Request, Scope>;
  /** Whether a request without an Idempotency-Key is refused. By default it is. */
  required?: boolean;
  /** How long to wait for a duplicate in progress before answering 409, such as `'2 s'`. */
  wait?: string;
}

export interface WebhookOptions<Request> extends RouteOptions {
  /** The endpoint or account that the events belong to. */
  scope: string | From<Request, Scope>;
  /** `stripe`, `standard`, `github`, `shopify`, `slack` or `mercadopago`. */
  provider: string;
  /** The signing secret or, while it is rotated, several. */
  secrets: string | string[] | From<Request, string | string[]>;
  /** How far a signature's timestamp may be from now, such as `'5 min'`. */
  tolerance?: string;
}

export function isFinal(options: Pick<DatabaseOptions, 'final'>, status: number): boolean {
  return options.final?.(status) ?? ((status >= 200 && status < 400) || status === 402);
}

export function bodyLimitOf(options: RouteOptions): number {
  return options.bodyLimit ?? 10 * 1024 * 1024;
}

/** A scope as text. An object is refused, because every one would become "[object Object]". */
export function checkedScope(scope: unknown): string {
  if ((typeof scope === 'string' && scope !== '') || typeof scope === 'bigint' ||
      Number.isSafeInteger(scope)) {
    return String(scope);
  }
  throw new TypeError(
    "The scope must be the caller's identity, as a string that is not empty or as an integer. " +
    'Callers who shared a scope could read each other\'s responses, so authenticate first.');
}
