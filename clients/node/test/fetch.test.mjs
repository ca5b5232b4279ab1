// Handlers of a Request and a Response, bare and in Hono.

import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import { test } from 'node:test';

import { Hono } from 'hono';
import { idempotent, webhook } from 'pg-idempotency/fetch';
import * as hono from 'pg-idempotency/hono';

import {
  created, gate, isReplay, newPool, notes, options, pay, pool, request,
} from './shared.mjs';

const FORM = { 'content-type': 'application/x-www-form-urlencoded' };

test("the handler gets the body and the framework's other arguments", async () => {
  const route = idempotent(options, async (sent, db, { id }) =>
    new Response(new Blob([`${id} ${await sent.text()}`])));
  assert.equal(await (await route(request('[1]'), { id: 7 })).text(), '7 [1]');
  assert.equal(await (await route(request('[1]'), { id: 8 })).text(), '7 [1]');
});

test('a stream that never ends is cancelled at the timeout', async () => {
  const cancelled = gate();
  const route = idempotent({ ...options, timeout: 1000 }, async (_, db) =>
    await pay(db) && new Response(new ReadableStream({ cancel: cancelled.open })));
  assert.equal((await route(request())).status, 503);
  await cancelled;
  assert.deepEqual(await notes(), []);
});

test('a handler that returns no Response commits nothing', async () => {
  await assert.rejects(idempotent(options, (_, db) => pay(db))(request()), /return a Response/);
  assert.deepEqual(await notes(), []);
});

test("a body past the wrapper's limit, or the database's, is a 413", async () => {
  const strict = newPool({ options: '-c idempotency.max_payload_size=1kB' });
  for (const limit of [{ bodyLimit: 1024 }, { pool: strict }]) {
    const route = idempotent({ ...options, ...limit }, created);
    assert.equal((await route(request('1'.repeat(1025)))).status, 413);
    assert.equal((await route(request('1'.repeat(1024)))).status, 201);
  }
});

for (const [first, other, headers] of [
  ['name=%E9', 'name=%E8', FORM],
  ['__proto__=1', '__proto__=2', FORM],
  ['one', 'two', { 'content-type': 'multipart/form-data; boundary=missing' }],
]) {
  test(`the forms ${first} and ${other} differ`, async () => {
    const route = idempotent(options, created);
    await route(request(first, headers));
    assert.ok(isReplay(await route(request(first, headers))));
    assert.equal((await route(request(other, headers))).status, 422);
  });
}

test("a webhook's scope, secret and query can come from its request", async () => {
  const manifest = 'id:7;ts:1700000000;';
  const signature = createHmac('sha256', 'secret of shop').update(manifest).digest('hex');
  const route = webhook({
    pool,
    provider: 'mercadopago',
    scope: (sent) => new URL(sent.url).pathname,
    secrets: async (sent) => `secret of ${new URL(sent.url).pathname.slice(1)}`,
  }, async (_, db, event) => created(await pay(db, event.id)));
  const deliver = async (path) => (await route(request(
    '{"id": "e1"}', { 'x-signature': `ts=1700000000,v1=${signature}` },
    `http://shop.example/${path}?data.id=7`))).status;

  assert.deepEqual([await deliver('shop'), await deliver('shop'), await deliver('other')],
                   [201, 201, 400]);
  assert.deepEqual(await notes(), ['e1']);
});

test("Hono's error handler gets neither the handler's status nor its headers", async () => {
  const app = new Hono().onError((error, c) => c.text(error.message));
  app.post('/', hono.idempotent(options, (c) => {
    c.status(201);
    c.header('location', '/1');
    throw new Error('no');
  }));
  const { status, headers } = await app.request(request());
  assert.deepEqual([status, headers.get('location')], [500, null]);
});

test("in Hono, a middleware's cookie is sent once beside the handler's", async () => {
  const cookie = (c, value) => c.header('set-cookie', value, { append: true });
  const app = new Hono().use((c, next) => cookie(c, 'outer=1') ?? next());
  app.post('/', hono.idempotent(options, (c) => cookie(c, 'inner=1') ?? c.text('ok')));
  assert.deepEqual((await app.request(request())).headers.getSetCookie(), ['outer=1', 'inner=1']);
  assert.deepEqual((await app.request(request())).headers.getSetCookie(), ['outer=1']);
});

test('in Hono, a form counts the same whether or not it was parsed before', async () => {
  const route = hono.idempotent(options, (c) => c.text('ok'));
  const parsing = new Hono().post('/', async (c, next) => await c.req.formData() && next(), route);
  await parsing.request(request('a=1', FORM));
  assert.ok(isReplay(await new Hono().post('/', route).request(request('a=1', FORM))));
});
