/** The wrappers for Hono. */

import type { Context } from 'hono';
import type { StatusCode } from 'hono/utils/http-status';
import type { PoolClient } from 'pg';

import { DraftHeaders, type HeaderStore, setHeaders } from './draft.js';
import { type Job, type LeaseOptions, leaseServer } from './lease.js';
import type { Options, WebhookOptions } from './options.js';
import { requestServer, type Server, type WebhookEvent, webhookServer } from './serve.js';
import { answerOfResponse, headerValuesOf, incomingOf, peekAtBody, responseBodyOf } from './web.js';

type Handler<C, Extra extends unknown[]> =
  (c: C, db: PoolClient, ...extra: Extra) => Response | Promise<Response>;
type Route<C> = (c: C) => Promise<Response>;

/** Hono keeps a body that a validator has read, in the form in which it was asked for. */
async function bodyOf({ req }: Context, limit: number): Promise<Buffer | FormData> {
  const { arrayBuffer, blob, text, formData } = req.bodyCache;
  if (arrayBuffer ?? blob ?? text) return Buffer.from(await req.arrayBuffer());
  return formData ?? peekAtBody(req.raw, limit);
}

function headersOf(c: Context): HeaderStore {
  return {
    getHeaders: () => headerValuesOf(c.res.headers),
    setHeader(name, values) {
      for (const value of [values].flat()) c.header(name, value, { append: true });
    },
    removeHeader(name) {
      c.header(name, undefined);
    },
  };
}

function route<C extends Context, Extra extends unknown[]>(
  serve: Server<C, Extra>, handler?: Handler<C, Extra>,
): Route<C> {
  return async (c) => {
    const store = headersOf(c);
    const headers = new DraftHeaders(store);
    const answer = await serve(
      incomingOf(c, c.req.raw, (limit) => bodyOf(c, limit)),
      async (db, ...extra) => {
        const drafted = await answerOfResponse(await handler?.(c, db, ...extra));
        return { ...drafted, headers: headers.own({ ...headers.own(), ...drafted.headers }) };
      },
    ).finally(() => {
      headers.discard();
      // An error handler that names no status must not get the handler's.
      c.status(500);
    });

    setHeaders(store, answer.headers);
    c.status(answer.status as StatusCode);
    return c.newResponse(responseBodyOf(answer));
  };
}

/** Runs a handler once for each Idempotency-Key, in one transaction with that key. */
export function idempotent<C extends Context = Context>(
  options: Options<C>, handler: Handler<C, []>,
): Route<C> {
  return route(requestServer(options), handler);
}

/** Verifies a webhook, and runs a handler once for each event. */
export function webhook<C extends Context = Context>(
  options: WebhookOptions<C>, handler: Handler<C, [WebhookEvent]>,
): Route<C> {
  return route(webhookServer(options), handler);
}

/** Runs a job that calls another service, under a lease on the Idempotency-Key. */
export function leased<Input, C extends Context = Context>(
  options: LeaseOptions<C, Input>, job: Job<Input>,
): Route<C> {
  return route<C, []>(leaseServer(options, job));
}
