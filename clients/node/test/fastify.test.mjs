// What the conformance suite cannot ask of Fastify: its hooks, and its many ways to reply.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import Fastify from 'fastify';
import { idempotency, idempotent } from 'pg-idempotency/fastify';

import { gate, key, newPool, notes, options, pay, stateOfKey, until } from './shared.mjs';

/** An application with one route, and the function that posts to it without a socket. */
async function serve(handler, route = {}, wrapper = {}) {
  const app = await Fastify().register(idempotency);
  app.post('/', route, idempotent({ ...options, ...wrapper }, handler));
  return (payload = {}) =>
    app.inject({ method: 'POST', url: '/', payload, headers: { 'idempotency-key': key } });
}

const WAYS = {
  'returns its payload': async (reply, paying) => reply.code(201) && await paying && { id: 1 },
  'returns the reply': async (reply, paying) => await paying && reply.status(201).send({ id: 1 }),
  'awaits the reply': async (reply, paying) => {
    await reply.code(201).send({ id: 1 });
    await paying;
  },
  'sends from a callback': (reply, paying) => {
    paying.then(() => reply.code(201).send({ id: 1 }));
  },
};

for (const [way, respond] of Object.entries(WAYS)) {
  test(`a handler that ${way} passes each hook once`, async () => {
    const post = await serve((request, reply, db) => respond(reply, pay(db)), {
      preSerialization: async (request, reply, data) => sleep(1, { data }),
      onSend: async (request, reply, payload) => sleep(1, `[${payload}]`),
    });
    for (const { statusCode, headers, body } of [await post(), await post()]) {
      assert.deepEqual([statusCode, headers['content-type'], body],
                       [201, 'application/json; charset=utf-8', '[{"data":{"id":1}}]']);
    }
    assert.deepEqual(await notes(), ['paid']);
  });
}

const response = { 200: { type: 'object', properties: { id: {} }, required: ['id'] } };

test("what the response's schema leaves out is not stored", async () => {
  const post = await serve(async () => ({ id: 1, secret: 2 }), { schema: { response } });
  assert.deepEqual([(await post()).body, (await post()).body], ['{"id":1}', '{"id":1}']);
});

const FAILURES = {
  'sends an error': (reply) => reply.send(new Error('no')),
  'breaks its schema': () => ({}),
  'hijacks the reply': (reply) => reply.hijack(),
  'writes to the raw response': (reply) => reply.raw.end('paid'),
};

for (const [way, fail] of Object.entries(FAILURES)) {
  test(`a handler that ${way} commits nothing, whatever the error handler says`, async () => {
    const post = await serve(async (request, reply, db) => await pay(db) && fail(reply), {
      schema: { response },
      errorHandler: (error, request, reply) => reply.redirect('/sorry'),
    });
    assert.equal((await post()).headers.location, '/sorry');
    assert.deepEqual([await notes(), await stateOfKey()], [[], undefined]);
  });
}

const skip = process.env.OLDEST;

test("Fastify's own timeout rolls back", { skip }, async () => {
  const post = await serve(async (request, reply, db) => await pay(db) && gate(),
                           { handlerTimeout: 500 });
  assert.equal((await post()).statusCode, 503);
  await until(async () => await stateOfKey() === undefined);
  assert.deepEqual(await notes(), []);
});

test('a request that timed out in the queue for a connection never runs', { skip }, async () => {
  const pool = newPool({ max: 1 });
  const taken = await pool.connect();
  let runs = 0;
  const post = await serve(async () => ++runs, { handlerTimeout: 1500 }, { pool });
  assert.equal((await post()).statusCode, 503);
  await until(() => pool.waitingCount === 1);
  taken.release();
  await until(() => pool.idleCount === 1);
  assert.equal(runs, 0);
});

test('a handler that was given up cannot make a success of the 503', async () => {
  const [late, answered] = [gate(), gate()];
  const post = await serve(async (request, reply) => {
    await late;
    answered.open();
    reply.code(201).send('paid');
  }, { onSend: async () => { late.open(); await answered; } }, { timeout: 50 });
  assert.equal((await post()).statusCode, 503);
});

test("the route's bodyLimit holds", async () => {
  const post = await serve(async () => 'ok', { bodyLimit: 10 });
  assert.equal((await post({ note: 'too long' })).statusCode, 413);
});

test('without the plugin, the error names it', async () => {
  const app = Fastify().post('/', idempotent(options, async () => 'ok'));
  assert.match((await app.inject({ method: 'POST', url: '/' })).body, /register\(idempotency\)/);
});
