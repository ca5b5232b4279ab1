// Jobs in NestJS, where a job is a provider.  The decorators are applied by hand.

import 'reflect-metadata';

import assert from 'node:assert/strict';
import { after, test } from 'node:test';

import { Body, Controller, ForbiddenException, Inject, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { finishAbandoned } from 'pg-idempotency';
import { IDEMPOTENCY_OPTIONS, Inbox, Leased } from 'pg-idempotency/nest';

import { captureLog, fail, GITHUB, jobRow, signed } from './jobs.mjs';
import { isReplay, notes, options, pay, pool, request, stateOfKey, until } from './shared.mjs';

captureLog();

class Charge {
  name = 'charge';

  constructor(gateway) { this.gateway = gateway; }

  async run({ note }, { step, begin, attempt }) {
    const id = await step('charge', () => this.gateway(attempt));
    await pay(await begin(), note);
    return Response.json({ id }, { status: 202 });
  }
}
Inject('gateway')(Charge, undefined, 0);

class Fulfil {
  name = 'fulfil';
  run = ({ body }, { transaction }) => void transaction('a', () => pay(pool, body).then(String));
}

class Payments {
  create({ note }) {
    if (note === 'forbidden') throw new ForbiddenException();
    return note === 'stop' ? new Response('stopped', { status: 409 }) : { note };
  }

  receive() {}
}
Body()(Payments.prototype, 'create', 0);
for (const [name, decorators] of Object.entries({
  create: [Post(), Leased(Charge)], receive: [Post('events'), Inbox(Fulfil, GITHUB)],
})) {
  const descriptor = Object.getOwnPropertyDescriptor(Payments.prototype, name);
  Object.defineProperty(Payments.prototype, name,
                        Reflect.decorate(decorators, Payments.prototype, name, descriptor));
}
Controller()(Payments);

class Shop {}
Module({
  controllers: [Payments],
  providers: [Charge, Fulfil, { provide: IDEMPOTENCY_OPTIONS, useValue: options },
              { provide: 'gateway', useValue: (attempt) => attempt === 1 ? fail() : 'ch_1' }],
})(Shop);

const app = await NestFactory.create(Shop, { logger: false, rawBody: true });
await app.listen(0, '127.0.0.1');
after(() => app.close());

const url = await app.getUrl();
const post = (note) => fetch(request(JSON.stringify({ note }), {}, url));

test('the method gives the input, and the provider is the job', async () => {
  assert.equal((await post('a')).status, 503);
  await finishAbandoned({ pool }, [app.get(Charge)]);
  const again = await post('a');
  assert.deepEqual([again.status, await again.json(), isReplay(again), await notes()],
                   [202, { id: 'ch_1' }, true, ['a']]);
});

test('the method can stop the request', async () => {
  assert.equal((await (await post('forbidden')).json()).statusCode, 403);
  const stopped = await post('stop');
  assert.deepEqual([stopped.status, await stopped.text(), await stateOfKey()],
                   [409, 'stopped', undefined]);
});

test('the inbox verifies the bytes that Nest has parsed', async () => {
  const body = '{ "a": 1 }';
  const altered = await fetch(request('{"a": 1}', signed(body), `${url}/events`));
  assert.equal((await altered.json()).code, 'signature_invalid');
  assert.equal((await fetch(request(body, signed(body), `${url}/events`))).status, 200);
  await until(async () => !await jobRow());
  assert.deepEqual(await notes(), [body]);
});
