/**
 * The decorator for NestJS, on its Express platform.
 *
 * An interceptor would run before the pipes, so the decorator wraps the method itself. Nest then
 * makes a response of the method's value as usual, and that response is held back and stored.
 */

import { AsyncLocalStorage } from 'node:async_hooks';

import {
  type CallHandler, Catch, type ExecutionContext, HttpException, Inject, Injectable,
  type NestInterceptor, Optional, UseFilters, UseInterceptors,
} from '@nestjs/common';
import type { Request, Response } from 'express';
import type { PoolClient } from 'pg';
import { isObservable, lastValueFrom, Observable } from 'rxjs';

import { ignore } from '../log.js';
import type { Options } from '../options.js';
import type { Server } from '../request/exchange.js';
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
  serve: Server<Request, Work<PoolClient, []>>;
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

  return new Promise((resolve, reject) => {
    serve(incomingOf(req), (bounds) => {
      held = new HeldResponse(res, bounds);
      call.resume = inCallersContext((rest) => { outsideContext().run(rest); });
      return draftOf(held.responded, (async () => {
        const result = await method();
        resolve(isObservable(result) ? await lastValueFrom(result) : result);
        hasValue = true;
      })());
    }).then((answer) => {
      if (held) held.release(answer);
      else send(res, answer);
      if (!hasValue) reject(new Answered('Answered by pg-idempotency.', answer.status));
    }).catch((error: unknown) => {
      held?.release();

      // Nest has finished with a method that has a value, and only Express can take the error.
      if (hasValue) req.next?.(error);
      else reject(error as Error);
    });
  });
}

function interceptorFor(
  start: (shared?: object) => Call['serve'],
): new (shared?: object) => NestInterceptor {
  class IdempotencyInterceptor implements NestInterceptor {
    private readonly serve: Call['serve'];

    constructor(shared?: object) {
      this.serve = start(shared);
    }

    intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
      const [req, res] = context.getArgs<[Request, Response]>();
      if (typeof res.writeHead !== 'function') {
        throw new TypeError("@Idempotent() needs an HTTP route on Nest's Express platform.");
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
  Injectable()(IdempotencyInterceptor);

  // Nest tells a module's interceptors apart by their names.
  return Object.defineProperty(IdempotencyInterceptor, 'name', { value: crypto.randomUUID() });
}

/**
 * Runs a controller's method once for each Idempotency-Key, in one transaction with that key. It
 * comes after guards and pipes. Its options are added to those of IDEMPOTENCY_OPTIONS.
 */
export function Idempotent<Req extends Request = Request>(
  own: Partial<Options<Req>> = {},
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

    const interceptor = interceptorFor((shared) => {
      const options = { ...shared, ...own } as Options<Request>;
      recordBodies(options);
      document(options, target, key);
      return requestServer(options);
    });
    UseInterceptors(interceptor)(target, key, descriptor);
    UseFilters(new AnsweredFilter())(target, key, descriptor);
  };
}
