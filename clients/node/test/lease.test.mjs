// What the conformance suite cannot ask of a lease: a job's mistakes, and the finisher's report.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { finishAbandoned } from 'pg-idempotency';
import { idempotent, leased } from 'pg-idempotency/fetch';

import {
  created, gate, isReplay, key, notes, observer, options, pay, pool, request, stateOfKey,
} from './shared.mjs';

const route = (run, more) =>
  leased({ ...options, input: () => null, ...more }, { name: 'job', run });
const refused = () => new Response(null, { status: 400 });
const fail = () => { throw new Error('no answer'); };

test('a refusal before any step frees the key', async () => {
  const send = route(async (_, lease) => refused(await pay(await lease.begin())));
  const response = await send(request());
  assert.deepEqual([response.status, await stateOfKey(), await notes()], [400, undefined, []]);
});

test('rows that were written with the lease are written once', async () => {
  const send = route(refused, { input: async (_, db) => (await pay(db, 'pending')).rowCount });
  await send(request());
  await send(request());
  assert.deepEqual([await stateOfKey(), await notes()], ['lapsed', ['pending']]);
});

test('an input that throws leaves neither rows nor a lease', async () => {
  const send = route(created, { input: async (_, db) => fail(await pay(db)) });
  await assert.rejects(send(request()), /no answer/);
  assert.deepEqual([await stateOfKey(), await notes()], [undefined, []]);
});

test('the first attempt sees its input and its results as a later one would', async () => {
  const seen = [];
  const send = route(async (input, { step, attempt, createdAt }) => {
    const result = await step('a', () => ({ at: new Date(0) }));
    seen.push(structuredClone([input, result, await step('b', () => undefined), createdAt]));
    input.changed = result.changed = true;
    return step('c', () => attempt === 1 && fail()).then(created);
  }, { input: () => ({ at: new Date(0) }) });
  await assert.rejects(send(request()), /no answer/);
  await send(request());

  const saved = { at: '1970-01-01T00:00:00.000Z' };
  assert.deepEqual(seen, Array(2).fill([saved, saved, null, seen[0][3]]));
});

test('two steps cannot have one name', async () => {
  const send = route(async (_, { step }) => await step('a', String) && step('a', fail));
  await assert.rejects(send(request()), /Two steps are named "a"/);
  assert.equal(await stateOfKey(), 'lapsed');
});

test('a step cannot follow begin()', async () => {
  const send = route(async (_, { begin, step }) => await begin() && step('a', fail));
  await assert.rejects(send(request()), /cannot run inside a transaction/);
});

test('the completing transaction has the key as its current one', async () => {
  await route(async (_, { begin }) => created(
    await (await begin()).query('INSERT INTO payments (note) VALUES (idem_current_key())')),
  )(request());
  assert.deepEqual(await notes(), [key]);
});

test('a lease cannot start inside a transaction', async () => {
  const nested = idempotent(options, (sent, db) => route(created, { pool: db })(sent));
  await assert.rejects(nested(request()), /needs a pg.Pool/);
});

test('a job that was given up keeps its lease, and can do no more', async () => {
  const [calling, answer] = [gate(), gate()];
  let step;
  const send = route((_, lease) => step = lease.step('a', () => calling.open() ?? answer),
                     { timeout: 1500 });
  const [response] = await Promise.all([send(request()), calling]);
  assert.equal(response.status, 503);
  answer.open();
  await assert.rejects(step, /This attempt has ended/);
  assert.equal(await stateOfKey(), 'lapsed');
});

test('the finisher reports each lease, and goes on after a failure', async () => {
  for (const name of ['throws', 'refuses', 'pays']) {
    await assert.rejects(route((_, { step }) => step('a', fail), { input: () => name })(
      request('{}', { 'idempotency-key': name })));
  }
  const ends = { throws: fail, refuses: refused, pays: created };
  const job = { name: 'job', run: (name) => ends[name]() };
  const finished = await finishAbandoned({ pool }, [job]);
  const summary = (each) => [each.key, each.completed, each.status, each.error?.message];
  assert.deepEqual(finished.map(summary), [
    ['throws', false, undefined, 'no answer'],
    ['refuses', false, 400, undefined],
    ['pays', true, 201, undefined],
  ]);
  await assert.rejects(finishAbandoned({ pool }, [job, job]), /same name/);
});

test('test mode runs a lease, its retry and the finisher in one transaction', async () => {
  const client = await observer.connect();
  try {
    await client.query('BEGIN');
    const inTest = { pool: client, testMode: true };
    const run = async (_, { step, begin, attempt }) => {
      await step('a', () => attempt < 3 && fail());
      return created(await pay(await begin(), attempt));
    };
    await assert.rejects(route(run, inTest)(request()), /no answer/);
    await assert.rejects(route(run, inTest)(request()), /no answer/);
    await finishAbandoned(inTest, [{ name: 'job', run }]);
    assert.ok(isReplay(await route(run, inTest)(request())));
    assert.deepEqual([await notes(client), await notes(), await stateOfKey() === 'completed'],
                     [['3'], [], false]);
  } finally {
    client.release(true);
  }
});
