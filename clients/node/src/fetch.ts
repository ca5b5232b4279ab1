/** The wrappers for handlers that take a Request and return a Response. */

import type { PoolClient } from 'pg';

import { type Job, type LeaseOptions, leaseServer } from './lease.js';
import type { Options, WebhookOptions } from './options.js';
import { requestServer, type Server, type WebhookEvent, webhookServer } from './serve.js';
import { answerOfResponse, incomingOf, peekAtBody, responseOf } from './web.js';

type Handler<Req, Rest extends unknown[]> =
  (request: Req, db: PoolClient, ...rest: Rest) => Response | Promise<Response>;

/** What the framework passes after the request, such as a route's parameters, is passed on. */
type Route<Req, Rest extends unknown[]> = (request: Req, ...rest: Rest) => Promise<Response>;

function route<Req extends Request, Extra extends unknown[], Rest extends unknown[]>(
  serve: Server<Req, Extra>, handler: Handler<Req, [...Extra, ...Rest]>,
): Route<Req, Rest> {
  return async (request, ...rest) => responseOf(await serve(
    incomingOf(request, request, (limit) => peekAtBody(request, limit)),
    async (db, ...extra) => answerOfResponse(await handler(request, db, ...extra, ...rest))));
}

/** Runs a handler once for each Idempotency-Key, in one transaction with that key. */
export function idempotent<Req extends Request = Request, Rest extends unknown[] = []>(
  options: Options<Req>, handler: Handler<Req, Rest>,
): Route<Req, Rest> {
  return route<Req, [], Rest>(requestServer(options), handler);
}

/** Verifies a webhook, and runs a handler once for each event. */
export function webhook<Req extends Request = Request, Rest extends unknown[] = []>(
  options: WebhookOptions<Req>,
  handler: (request: Req, db: PoolClient, event: WebhookEvent, ...rest: Rest) =>
    Response | Promise<Response>,
): Route<Req, Rest> {
  return route<Req, [WebhookEvent], Rest>(webhookServer(options), handler);
}

/** Runs a job that calls another service, under a lease on the Idempotency-Key. */
export function leased<Input, Req extends Request = Request>(
  options: LeaseOptions<Req, Input>, job: Job<Input>,
): Route<Req, []> {
  const serve = leaseServer(options, job);
  return async (request) => responseOf(await serve(
    incomingOf(request, request, (limit) => peekAtBody(request, limit))));
}
