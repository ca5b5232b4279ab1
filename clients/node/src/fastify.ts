/** The wrappers for Fastify, and the plugin whose hooks they need. */

import type {
  FastifyInstance, FastifyReply, FastifyRequest, RouteGenericInterface,
} from 'fastify';
import type { PoolClient } from 'pg';

import { type Answer, streamedError } from './answer.js';
import { bodyOf } from './body.js';
import { DraftHeaders, type HeaderStore, setHeaders, settled } from './draft.js';
import { type Job, type LeaseOptions, leaseServer } from './lease.js';
import type { DatabaseOptions, Options, WebhookOptions } from './options.js';
import { requestServer, type Server, type WebhookEvent, webhookServer } from './serve.js';

type Handler<Generic extends RouteGenericInterface, Extra extends unknown[]> = (
  request: FastifyRequest<Generic>, reply: FastifyReply, db: PoolClient, ...extra: Extra
) => unknown;
type Route<Generic extends RouteGenericInterface> =
  (request: FastifyRequest<Generic>, reply: FastifyReply) => Promise<never>;

/** The wrapped handlers, each with its own limit on a body if it has one. */
const routes = new WeakMap<object, number | undefined>();
const bodies = new WeakMap<object, Buffer>();

/** A reply that must not leave yet. The hooks hand it what would have been sent. */
interface Hold {
  take(payload: unknown): void;
  fail(error: Error): void;
  /** Lets Fastify go on with an error, once the transaction has ended. */
  resume?: () => void;
}

const held = new WeakMap<FastifyReply, Hold>();

/** Replies that Fastify is answering by itself, as after its own timeout. */
const leaving = new WeakSet<FastifyReply>();

/** Register it with `await`, before the routes and before whatever adds an onSend hook. */
export function idempotency(app: FastifyInstance, _options: unknown, done: () => void): void {
  app.addHook('onRoute', (route) => {
    if (!routes.has(route.handler)) return;
    const limit = routes.get(route.handler);
    route.onRequest = [route.onRequest ?? [], async (request: FastifyRequest) => {
      bodies.set(request, await bodyOf(request.raw, limit ?? request.routeOptions.bodyLimit));
    }].flat();
  });

  // A held reply stops here, serialized. It is sent anew once its transaction has ended.
  app.addHook('onSend', (_request, reply, payload, next) => {
    const hold = held.get(reply);
    if (hold) {
      hold.take(payload);
    } else {
      leaving.add(reply);
      next(null, payload);
    }
  });

  // An error rolls back, whatever response the error handler is going to make of it.
  app.addHook('onError', (_request, reply, error, next) => {
    const hold = held.get(reply);
    leaving.add(reply);
    if (hold) {
      hold.resume = next;
      hold.fail(error);
    } else {
      next();
    }
  });
  done();
}

// The hooks are for the instance that registers the plugin, not for a context of its own.
Object.assign(idempotency, { [Symbol.for('skip-override')]: true });

function headersOf(reply: FastifyReply): HeaderStore {
  return {
    getHeaders: () => reply.getHeaders(),
    setHeader: (name, value) => reply.header(name, value),
    removeHeader(name) {
      reply.removeHeader(name).raw.removeHeader(name);
    },
  };
}

/** Runs a handler as Fastify would, and gives the answer that it would have sent. */
function draft(
  options: DatabaseOptions, reply: FastifyReply, headers: DraftHeaders,
  handler: (reply: FastifyReply) => unknown,
): Promise<Answer> {
  if (leaving.has(reply)) throw new Error('The request was answered before its handler ran.');

  let sent = false;
  const responded = new Promise<Answer>((resolve, fail) => {
    function take(payload: unknown): void {
      if (payload == null || typeof payload === 'string' || Buffer.isBuffer(payload)) {
        const body = Buffer.from(payload ?? '');
        resolve({ status: reply.statusCode, headers: headers.own(), body });
      } else {
        (payload as { destroy?: () => void }).destroy?.();
        fail(streamedError());
      }
    }
    held.set(reply, { take, fail });
  });

  // The handler's view of the reply, through which it can neither get past the hook nor, after a
  // timeout, make a success of the error that is on its way out.
  const overrides: Record<PropertyKey, unknown> = {
    then: (fulfilled: () => void) => void responded.then(() => { fulfilled(); }, fulfilled),
    code(status: number) {
      if (held.has(reply)) reply.code(status);
      return view;
    },
    send(payload: unknown) {
      if (!sent && held.has(reply) && !leaving.has(reply)) reply.send(payload);
      sent = true;
      return view;
    },
    hijack() { throw streamedError(); },
    raw: new Proxy(reply.raw, {
      get(raw, name): unknown {
        if (/^(write|writeHead|flushHeaders|end)$/.test(String(name))) throw streamedError();
        return Reflect.get(raw, name);
      },
    }),
  };
  overrides.status = overrides.code;
  const view: FastifyReply = new Proxy(reply, {
    get: (_, name, receiver): unknown =>
      Object.hasOwn(overrides, name) ? overrides[name] : Reflect.get(reply, name, receiver),
  });

  // A handler that is not async and returns nothing calls send() later.
  async function run(): Promise<void> {
    const result = handler(view);
    if (result === undefined) return;
    const payload: unknown = await Promise.resolve(result);
    if (result !== view) view.send(payload);
  }
  return settled(options, responded, run());
}

/** Takes the handler's status and headers off a reply, and lets it be sent. */
function release(reply: FastifyReply, headers: DraftHeaders): void {
  const hold = held.get(reply);
  if (!hold) return;
  held.delete(reply);
  headers.discard();
  reply.code(500);
  hold.resume?.();
}

function route<Generic extends RouteGenericInterface, Extra extends unknown[]>(
  options: DatabaseOptions & { bodyLimit?: number }, serve: Server<FastifyRequest<Generic>, Extra>,
  handler?: Handler<Generic, Extra>,
): Route<Generic> {
  const wrapped: Route<Generic> = async (request, reply) => {
    const { method, originalUrl: target, raw } = request;
    const body = bodies.get(request);
    if (!body) throw new Error('Call `await app.register(idempotency)` before adding this route.');

    const store = headersOf(reply);
    const headers = new DraftHeaders(store);
    try {
      const answer = await serve(
        { request, method, target, headers: raw.headers, body: () => Promise.resolve(body) },
        (db, ...extra) =>
          draft(options, reply, headers, (view) => handler?.(request, view, db, ...extra)),
      ).finally(() => { release(reply, headers); });

      if (!leaving.has(reply)) {
        setHeaders(store, answer.headers);
        reply.code(answer.status).send(answer.body.length > 0 ? answer.body : undefined);
      }
    } catch (error) {
      if (!leaving.has(reply)) throw error;
    }

    // Without this, Fastify would send again while an async onSend hook is still at work.
    return reply as never;
  };
  routes.set(wrapped, options.bodyLimit);
  return wrapped;
}

/** Runs a handler once for each Idempotency-Key, in one transaction with that key. */
export function idempotent<Generic extends RouteGenericInterface>(
  options: Options<FastifyRequest<Generic>>, handler: Handler<Generic, []>,
): Route<Generic> {
  return route(options, requestServer(options), handler);
}

/** Verifies a webhook, and runs a handler once for each event. */
export function webhook<Generic extends RouteGenericInterface>(
  options: WebhookOptions<FastifyRequest<Generic>>, handler: Handler<Generic, [WebhookEvent]>,
): Route<Generic> {
  return route(options, webhookServer(options), handler);
}

/** Runs a job that calls another service, under a lease on the Idempotency-Key. */
export function leased<Input, Generic extends RouteGenericInterface>(
  options: LeaseOptions<FastifyRequest<Generic>, Input>, job: Job<Input>,
): Route<Generic> {
  return route<Generic, []>(options, leaseServer(options, job));
}
