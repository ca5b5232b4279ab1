/**
 * The decorators for NestJS, on its Express platform.
 *
 * An interceptor would run before the pipes, so the decorator wraps the method itself. Nest then
 * makes a response of the method's value as usual, and that response is held back and stored.
 */

import { AsyncLocalStorage } from 'node:async_hooks';

import {
  type CallHandler, Catch, type ExecutionContext, HttpException, Inject, Injectable,
  type NestInterceptor, Optional, type Type, UseFilters, UseInterceptors,
} from '@nestjs/common';
import type { Request, Response } from 'express';
import type { PoolClient } from 'pg';
import { isObservable, lastValueFrom, Observable } from 'rxjs';

import { type InboxOptions, inboxServer } from '../jobs/inbox.js';
import type { AnyJob, InboxJob, Job } from '../jobs/job.js';
import { type LeaseOptions, leaseServer } from '../jobs/leased.js';
import { ignore } from '../log.js';
import type { Options } from '../options.js';
import type { Answer } from '../request/answer.js';
import type { Incoming } from '../request/describe.js';
import { requestServer, type Work } from '../request/serve.js';
import { inCallersContext, outsideContext } from '../transaction/ambient.js';
import { draftOf } from './draft.js';
import { HeldResponse, incomingOf, send } from './held.js';
import { document } from './nest-openapi.js';
import { recordBodies } from './stream.js';

/** The token of a provider whose value has the options that all decorated methods share. */
export const IDEMPOTENCY_OPTIONS = 'IDEMPOTENCY_OPTIONS';

type Method = (...parameters: unknown[]) => unknown;

/** What the interceptor hands to the method that it stands in front of. */
interface Call {
  /** For a job the method is no handler, and gives the input. */
  serve: (
    incoming: Incoming<Request>, work: Work<PoolClient, []>, rest: [method: () => unknown],
  ) => Promise<Answer>;
  req: Request;
  res: Response;
  taken: boolean;
  /** Runs the interceptors that get the method's value, while its request holds a connection. */
  resume(rest: () => void): void;
}

const calls = new AsyncLocalStorage<Call>();

/** Tells Nest that a replay or a refusal has been sent in the method's place. */
class Answered extends HttpException {}

class AnsweredFilter {
  catch = ignore;
}
Catch(Answered)(AnsweredFilter);

/** Gives the method's value once it has one. The transaction stays open for Nest's response. */
function transact(call: Call, method: () => unknown): Promise<unknown> {
  const { serve, req, res } = call;
  let held: HeldResponse | undefined;
  let hasValue = false;

  async function valueOf(): Promise<unknown> {
    const result = await method();
    return isObservable(result) ? lastValueFrom(result) : result;
  }

  return new Promise((resolve, reject) => {
    serve(incomingOf(req), (bounds) => {
      held = new HeldResponse(res, bounds);
      call.resume = inCallersContext((rest) => { outsideContext().run(rest); });
      return draftOf(held.responded, (async () => {
        resolve(await valueOf());
        hasValue = true;
      })());
    }, [valueOf]).then((answer) => {
      if (held) held.release(answer);
      else send(res, answer);
      if (!hasValue) reject(new Answered('Answered by pg-idempotency.', answer.status));
    }).catch((error: unknown) => {
      held?.release();

      // Nest has finished with a method that has a value, and only Express can take the error.
      if (hasValue) req.next?.(error);
      // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- the method's
      else reject(error);
    });
  });
}

/** Makes a method's server at start-up, of the shared options and the job's provider, if any. */
type Start = (shared: object | undefined, job: AnyJob<PoolClient>) => Call['serve'];

function interceptorFor(start: Start, provider?: Type): Type<NestInterceptor> {
  class IdempotencyInterceptor implements NestInterceptor {
    private readonly serve: Call['serve'];

    constructor(...provided: Parameters<Start>) {
      this.serve = start(...provided);
    }

    intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
      const [req, res] = context.getArgs<[Request, Response]>();
      if (typeof res.writeHead !== 'function') {
        throw new TypeError("The decorator needs an HTTP route on Nest's Express platform.");
      }

      const { serve } = this;
      const call: Call = { serve, req, res, taken: false, resume: (rest) => { rest(); } };
      return new Observable((subscriber) => calls.run(call, () => next.handle().subscribe({
        next: (value) => { call.resume(() => { subscriber.next(value); }); },
        complete: () => { call.resume(() => { subscriber.complete(); }); },
        error: (error) => { subscriber.error(error); },
      })));
    }
  }
  Inject(IDEMPOTENCY_OPTIONS)(IdempotencyInterceptor, undefined, 0);
  Optional()(IdempotencyInterceptor, undefined, 0);
  if (provider) Inject(provider)(IdempotencyInterceptor, undefined, 1);
  Injectable()(IdempotencyInterceptor);

  // Nest tells a module's interceptors apart by their names.
  return Object.defineProperty(IdempotencyInterceptor, 'name', { value: crypto.randomUUID() });
}

function decoratorOf(
  startFor: (target: object, key: string | symbol) => Start, provider?: Type,
): MethodDecorator {
  return (target, key, descriptor) => {
    const method = descriptor.value as Method;
    function wrapped(this: unknown, ...parameters: unknown[]): unknown {
      const call = calls.getStore();

      // A unit test, or another method, calls it as a plain function.
      if (!call || call.taken) return method.apply(this, parameters);
      call.taken = true;
      return transact(call, () => method.apply(this, parameters));
    }
    Object.defineProperty(wrapped, 'name', { value: method.name });
    for (const name of Reflect.getMetadataKeys(method)) {
      Reflect.defineMetadata(name, Reflect.getMetadata(name, method), wrapped);
    }
    (descriptor as PropertyDescriptor).value = wrapped;

    UseInterceptors(interceptorFor(startFor(target, key), provider))(target, key, descriptor);
    UseFilters(new AnsweredFilter())(target, key, descriptor);
  };
}

/**
 * Runs a controller's method once for each Idempotency-Key, in one transaction with that key. It
 * comes after guards and pipes. Its options are added to those of IDEMPOTENCY_OPTIONS.
 */
export function Idempotent<Req extends Request = Request>(
  own: Partial<Options<Req>> = {},
): MethodDecorator {
  return decoratorOf((target, key) => (shared) => {
    const options = { ...shared, ...own } as Options<Request>;
    recordBodies(options);
    document(options, target, key);
    return requestServer(options);
  });
}

/**
 * Runs a job that calls another service. The job is a provider, and the method gives its input,
 * or a Response that stops the request there.
 */
export function Leased<Req extends Request = Request>(
  provider: Type<Job>, own: Partial<Omit<LeaseOptions<Req, unknown>, 'input'>> = {},
): MethodDecorator {
  const input = (_req: Request, _db: PoolClient, method: () => unknown): unknown => method();
  return decoratorOf((target, key) => (shared, job) => {
    const options = { ...shared, ...own, input } as
      LeaseOptions<Request, unknown, PoolClient, [() => unknown]>;
    recordBodies(options);
    document({ ...options, required: true }, target, key);
    return leaseServer(options, job);
  }, provider);
}

/**
 * Verifies a webhook, commits its event and acknowledges it, and then runs a job, which is a
 * provider. The method is never called. Create the application with `rawBody: true`.
 */
export function Inbox<Req extends Request = Request>(
  provider: Type<InboxJob>, own: InboxOptions<Req>,
): MethodDecorator {
  return decoratorOf(
    () => (shared, job) => inboxServer({ ...shared, ...own } as InboxOptions<Request>, job),
    provider);
}
