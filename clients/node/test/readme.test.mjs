// The README's examples, but for the first, which test_node_package.py runs from the packed file.

import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';

import { app, gateway } from './readme/yours.mjs';
import { isReplay, key, notes, request } from './shared.mjs';

const README = readFileSync(new URL('../README.md', import.meta.url), 'utf8');
const PAYMENT = '{"amount": 42}';

/** Imports the block that has this name in its first line, as if it were a file in readme/. */
function example(name) {
  const [code] = README.split(`\`\`\`js\n// ${name}\n`)[1].split('```');
  const resolved = code.replace(/from '(.*)'/g, (_, module) =>
    `from '${import.meta.resolve(module.replace('./', './readme/'))}'`);
  return import(`data:text/javascript,${encodeURIComponent(resolved)}`);
}

test('Fastify', async () => {
  const { app } = await example('fastify.mjs');
  app.addHook('onRequest', async (request) => { request.user = { id: 'alice' }; });
  for (let i = 0; i < 2; i++) {
    const { statusCode, body } =
      await app.inject().post('/payments').headers({ 'idempotency-key': key }).body({ amount: 42 });
    assert.deepEqual([statusCode, body, await notes()], [201, '{"note":"42"}', ['42']]);
  }
});

test('Hono', async () => {
  await example('hono.mjs');
  const post = () => app.request(request(PAYMENT, {}, 'http://shop.example/payments'));
  assert.deepEqual([(await post()).status, isReplay(await post()), await notes()],
                   [201, true, ['42']]);
});

test('a gateway', async () => {
  const { POST, finish } = await example('charges.mjs');
  assert.equal((await POST(request(PAYMENT))).status, 503);
  await finish();
  assert.ok(isReplay(await POST(request(PAYMENT))));
  assert.deepEqual([gateway.keys, await notes()], [Array(2).fill(gateway.keys[0]), ['42']]);
});

test('a webhook', async () => {
  process.env.WEBHOOK_SECRET = 'whsec_test';
  const { POST } = await example('events.mjs');
  const body = `{"id": "evt_1", "data": {"object": ${PAYMENT}}}`;
  const now = Math.floor(Date.now() / 1000);
  const digest = createHmac('sha256', 'whsec_test').update(`${now}.${body}`).digest('hex');
  for (let i = 0; i < 2; i++) {
    const { status } = await POST(request(body, { 'stripe-signature': `t=${now},v1=${digest}` }));
    assert.deepEqual([status, await notes()], [204, ['42']]);
  }
});

test('a consumer', async () => {
  const { consume } = await example('consumer.mjs');
  for (const replayed of [false, true]) {
    assert.deepEqual(await consume({ id: key, body: { note: 'm' } }),
                     { value: [{ note: 'm' }], replayed });
  }
  assert.deepEqual(await notes(), ['m']);
});
