/** The wrappers for Express. */

import type { OutgoingHttpHeaders } from 'node:http';
import type { Readable } from 'node:stream';

import type { Request, RequestHandler, Response } from 'express';
import type { PoolClient } from 'pg';

import { type Answer, streamedError } from './answer.js';
import { bodyOf, recordKeyedBodies } from './body.js';
import { DraftHeaders, setHeaders, settled } from './draft.js';
import { type Job, type LeaseOptions, leaseServer } from './lease.js';
import type { DatabaseOptions, Options, WebhookOptions } from './options.js';
import { requestServer, type Server, type WebhookEvent, webhookServer } from './serve.js';

recordKeyedBodies();

type Handler<Req, Extra extends unknown[]> =
  (req: Req, res: Response, db: PoolClient, ...extra: Extra) => unknown;

/** Keeps whatever is written to `res` from the client, until `release()`. */
function hold(res: Response): { responded: Promise<Answer>; release: () => void } {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- they go back on the same object
  const { writeHead, flushHeaders, write, end, statusCode, statusMessage } = res;
  const headers = new DraftHeaders(res);
  const chunks: Uint8Array[] = [];

  function keep(...[chunk, encoding, callback]: unknown[]): void {
    if (chunk instanceof Uint8Array) chunks.push(chunk);
    if (typeof chunk === 'string') {
      chunks.push(Buffer.from(chunk, typeof encoding === 'string' ? encoding as 'utf8' : 'utf8'));
    }
    const done = [chunk, encoding, callback].find((each) => typeof each === 'function');
    if (done) process.nextTick(done);
  }

  // A handler that was given up may write after the response has been sent.
  res.on('error', () => undefined);

  let refusePipe!: (source: Readable) => void;
  const responded = new Promise<Answer>((resolve, reject) => {
    const refuseStream = (): void => { reject(streamedError()); };
    refusePipe = (source) => {
      process.nextTick(() => source.destroy());
      refuseStream();
    };
    res.on('pipe', refusePipe);

    Object.assign(res, {
      flushHeaders: refuseStream,
      writeHead(status: number, ...rest: (string | string[] | OutgoingHttpHeaders | undefined)[]) {
        const given = rest.find((each) => typeof each === 'object') ?? {};
        const flat = (Array.isArray(given) ? given : Object.entries(given)).flat() as string[];
        for (let i = 0; i < flat.length; i += 2) res.removeHeader(flat[i]);
        for (let i = 0; i < flat.length; i += 2) res.appendHeader(flat[i], flat[i + 1]);
        return res.status(status);
      },
      write(...parameters: unknown[]) {
        keep(...parameters);
        // Compression that is mounted inside the wrapper writes a whole body in pieces.
        if (!res.hasHeader('content-encoding')) refuseStream();
        return true;
      },
      end(...parameters: unknown[]) {
        keep(...parameters);
        resolve({ status: res.statusCode, headers: headers.own(), body: Buffer.concat(chunks) });
        return res;
      },
    });
  });

  function release(): void {
    Object.assign(res, { writeHead, flushHeaders, write, end, statusCode, statusMessage });
    res.off('pipe', refusePipe);
    if (!res.headersSent) headers.discard();
  }
  return { responded, release };
}

function route<Req extends Request, Extra extends unknown[]>(
  options: DatabaseOptions, serve: Server<Req, Extra>, handler?: Handler<Req, Extra>,
): RequestHandler {
  async function respond(req: Req, res: Response): Promise<void> {
    const { method, originalUrl: target, headers } = req;
    let held: ReturnType<typeof hold> | undefined;
    let answer;
    try {
      answer = await serve(
        { request: req, method, target, headers, body: (limit) => bodyOf(req, limit) },
        (db, ...extra) => {
          held = hold(res);
          const returned = Promise.resolve().then(() => handler?.(req, res, db, ...extra));
          return settled(options, held.responded, returned);
        });
    } finally {
      held?.release();
      // Whatever a failed handler still writes must not go out as a success.
      if (!answer) res.statusCode = 500;
    }

    // A middleware's timeout may have answered while the request waited for a connection.
    if (res.headersSent) return;
    setHeaders(res, answer.headers);
    res.status(answer.status).end(answer.body);

    // From a callback of a handler that was given up, res.json() would throw and end the process.
    if (held && res.writableEnded) res.setHeader = () => res;
  }
  return (req, res, next) => {
    respond(req as Req, res).catch((error: unknown) => {
      next(error ?? new Error('The handler failed without an error.'));
    });
  };
}

/** Runs a handler once for each Idempotency-Key, in one transaction with that key. */
export function idempotent<Req extends Request = Request>(
  options: Options<Req>, handler: Handler<Req, []>,
): RequestHandler {
  return route(options, requestServer(options), handler);
}

/** Verifies a webhook, and runs a handler once for each event. */
export function webhook<Req extends Request = Request>(
  options: WebhookOptions<Req>, handler: Handler<Req, [WebhookEvent]>,
): RequestHandler {
  return route(options, webhookServer(options), handler);
}

/** Runs a job that calls another service, under a lease on the Idempotency-Key. */
export function leased<Input, Req extends Request = Request>(
  options: LeaseOptions<Req, Input>, job: Job<Input>,
): RequestHandler {
  return route<Req, []>(options, leaseServer(options, job));
}
