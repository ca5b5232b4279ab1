// The README's examples, but for the first, which test_node_package.py runs as installed.

import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';

import { NestFactory } from '@nestjs/core';
import { idempotent } from 'pg-idempotency/fetch';

import { GITHUB, jobRow, signed } from './jobs.mjs';
import { gateway } from './readme/stripe.mjs';
import { app, builds, mailer } from './readme/yours.mjs';
import {
  created, isReplay, key, library, listen, notes, options, pay, request, until,
} from './shared.mjs';

const README = readFileSync(new URL('../README.md', import.meta.url), 'utf8');
const PAYMENT = '{"amount": 42}';

/** Imports the block that has this name in its first line, as if it were a file in readme/. */
function example(name) {
  let [code] = README.split(`\n// ${name}\n`)[1].split('```');
  if (name.endsWith('.ts')) {
    const { transpile } = createRequire(import.meta.url)('typescript');
    code = transpile(code, { experimentalDecorators: true, target: 'es2022' });
  }
  const resolved = code.replace(/from '(.*)'/g, (_, module) => `from '${
    module.startsWith('@opentelemetry/') ? pathToFileURL(library.resolve(module))
      : import.meta.resolve(module.replace('./', './readme/'))}'`);
  return import(`data:text/javascript,${encodeURIComponent(resolved)}`);
}

test('outside and afterCommit', async () => {
  const { transfer } = await example('transfer.mjs');
  for (const status of [500, 201, 201]) {
    await idempotent(options, async () => new Response(await transfer(42), { status }))(request());
  }
  assert.deepEqual([await notes(), mailer.sent], [['tried', 'tried', '42'], ['moved']]);
});

test('NestJS', async (t) => {
  const { PaymentsModule } = await example('payments.ts');
  const nest = await NestFactory.create(PaymentsModule, { logger: false });
  await nest.listen(0, '127.0.0.1');
  t.after(() => nest.close());
  const post = async () => fetch(request(PAYMENT, {}, `${await nest.getUrl()}/payments`));
  assert.deepEqual([(await post()).status, isReplay(await post()), await notes()],
                   [201, true, ['42']]);
});

test('OpenTelemetry', async () => {
  const { MeterProvider, MetricReader } = library('@opentelemetry/sdk-metrics');
  const reader = new MetricReader();
  library('@opentelemetry/api').metrics
    .setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));

  const { onOutcome } = await example('telemetry.mjs');
  const route = idempotent({ ...options, onOutcome }, async (_, db) => created(await pay(db)));
  for (let i = 0; i < 3; i++) await route(request());

  const [{ dataPoints }] = (await reader.collect()).resourceMetrics.scopeMetrics[0].metrics;
  assert.deepEqual(dataPoints.map(({ attributes, value }) => [attributes.outcome, value.count]),
                   [['committed', 1], ['replayed', 2]]);
});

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

test('a gateway', async (t) => {
  const log = t.mock.method(console, 'error', () => undefined);
  const { app: shop, worker } = await example('orders.mjs');
  t.after(worker.stop);
  const post = await listen(t, shop);
  async function order(key, card, amount = 4200) {
    const body = JSON.stringify({ amount, card });
    const response = await post(body, { 'idempotency-key': key }, '/orders');
    return [response.status, await response.json()];
  }

  assert.deepEqual(await order('a', 'pm_card_visa', 0), [400, { error: 'invalid' }]);
  for (let i = 0; i < 2; i++) {
    assert.deepEqual(await order('a', 'pm_card_chargeDeclined'),
                     [402, { order: 1, declined: 'Your card was declined.' }]);
  }

  gateway.isSilent = true;
  const [status, { code }] = await order('b', 'pm_card_visa');
  assert.deepEqual([status, code, gateway.charges, await notes()],
                   [503, 'waiting', ['4200'], ['declined', 'new']]);
  assert.match(log.mock.calls[0].arguments.at(-1).message, /aborted due to timeout/);

  gateway.isSilent = false;
  await until(async () => (await notes())[1] === 'paid');
  assert.deepEqual([await order('b', 'pm_card_visa'), gateway.charges],
                   [[201, { order: 2, id: 'pi_1' }], ['4200']]);
});

test('the inbox', async () => {
  process.env.WEBHOOK_SECRET = GITHUB.secrets;
  const { POST } = await example('pushes.mjs');
  const body = '{"after": "c0ffee"}';
  for (let i = 0; i < 2; i++) assert.equal((await POST(request(body, signed(body)))).status, 200);
  await until(async () => !await jobRow());
  assert.deepEqual(builds.started, ['c0ffee']);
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
