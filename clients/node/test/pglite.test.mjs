// The package on PGlite, which has one connection and no C extension.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import { PGlite } from '@electric-sql/pglite';
import { install, once } from 'pg-idempotency';
import { idempotent, leased } from 'pg-idempotency/fetch';
import { poolOf } from 'pg-idempotency/pglite';

test('two requests never share a transaction, nor a request and another query', async (t) => {
  const pglite = await PGlite.create();
  t.after(() => pglite.close());
  const options = { pool: poolOf(pglite), scope: () => 'alice' };
  assert.equal(await install(options.pool), 'portable');
  await pglite.exec('CREATE TABLE payments (note text)');

  const pay = (db, note) => db.query('INSERT INTO payments VALUES ($1)', [note]);
  const send = (route, key) => route(new Request(
    'http://shop.example/', { method: 'POST', body: key, headers: { 'idempotency-key': key } }));

  let failing;
  const outside = new Promise((open) => { failing = open; }).then(() => pay(pglite, 'outside'));
  const plain = idempotent(options, async (request, db) => {
    const note = await request.text();
    await pay(db, note);
    await pglite.sql`INSERT INTO payments VALUES (${`${note} by the module`})`;
    await pglite.transaction((tx) => pay(tx, 'undone').then(tx.rollback));
    if (note === 'fails') failing();
    await sleep(20);
    return new Response(note, { status: note === 'fails' ? 500 : 201 });
  });
  const charge = leased({ ...options, input: (request) => request.text() }, {
    name: 'charge',
    async run(note, lease) {
      await lease.step('call', String);
      await pay(await lease.begin(), note);
      return new Response(note, { status: 201 });
    },
  });

  const responses = await Promise.all(
    [send(plain, 'a'), send(plain, 'fails'), send(plain, 'a'), send(charge, 'b')]);
  assert.deepEqual(responses.map(({ status }) => status), [201, 500, 201, 201]);
  assert.equal(await (await send(charge, 'b')).text(), 'b');
  await outside;

  const consume = () => pglite.transaction(
    (tx) => once(tx, { scope: 'queue', key: 'c', request: null }, () => pay(tx, 'c')));
  assert.deepEqual([(await consume()).replayed, (await consume()).replayed], [false, true]);

  const { rows } = await pglite.query('SELECT note FROM payments ORDER BY note');
  assert.deepEqual(rows.map(({ note }) => note), ['a', 'a by the module', 'b', 'c', 'outside']);
});
