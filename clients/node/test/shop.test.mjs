// A shop that the README's diff has wrapped, killed again and again under a retrying load.

import assert from 'node:assert/strict';
import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import { project } from './project.mjs';
import { observer, request, until } from './shared.mjs';

const README = readFileSync(new URL('../README.md', import.meta.url), 'utf8');
const [CLIENTS, KILLS, STOCK] = [12, 4, 1_000_000];

test('each key has one order, and the pool never freezes', async (t) => {
  const cwd = project(t, 'shop', ['express', 'pg']);
  execFileSync('git', ['apply'], { cwd, input: README.split('```diff\n')[1].split('```')[0] });
  await observer.query(readFileSync(`${cwd}/schema.sql`, 'utf8'));
  await observer.query("INSERT INTO stock VALUES ('tea', $1)", [STOCK]);

  let shop, port;
  async function start() {
    shop = fork('server.mjs', { cwd, env: { ...process.env, PORT: 0 }, execArgv: [] });
    [port] = await once(shop, 'message');
  }
  await start();
  t.after(() => shop.kill('SIGKILL'));

  // What each key was told. An order is sent again until it is answered, and then once more.
  const told = new Map();
  async function order(reference, customer) {
    for (;; await sleep(20)) {
      const answer = await fetch(request(
        JSON.stringify({ product: 'tea', reference }),
        { 'idempotency-key': reference, 'x-customer': customer }, `http://127.0.0.1:${port}/orders`,
      )).then(async (response) => [response.status, await response.text()]).catch(() => [409]);
      if (answer[0] === 201) return JSON.parse(answer[1]).id;
      assert.equal(answer[0], 409, answer[1]);
    }
  }

  let going = true;
  const load = Promise.all(Array.from({ length: CLIENTS }, async (_, client) => {
    for (let number = 0; going; number++) {
      const reference = `${client}-${number}`;
      told.set(reference, await order(reference, `customer-${client}`));
      assert.equal(await order(reference, `customer-${client}`), told.get(reference));
    }
  }));
  async function killAtRandom() {
    for (let kills = 0; kills < KILLS; kills++) {
      const goal = told.size + 1 + Math.random() * 30;
      await until(() => told.size >= goal);
      shop.kill('SIGKILL');
      await once(shop, 'exit');
      await start();
    }
  }
  await Promise.all([load, killAtRandom().finally(() => { going = false; })]);

  const { rows } = await observer.query('SELECT reference, id, quantity FROM orders, stock');
  assert.deepEqual(new Map(rows.map(({ reference, id }) => [reference, id])), told);
  assert.deepEqual([rows.length, rows[0].quantity], [told.size, STOCK - told.size]);
});
