/* global expect, test */

const pg = require('pg');
const { idempotent } = require('pg-idempotency/fetch');

test('a wrapped handler joins the transaction of its test', async () => {
  const pool = new pg.Pool({ max: 1 });
  await pool.query('BEGIN');
  const route = idempotent({ pool, scope: () => 'alice', testMode: true }, async () =>
    Response.json((await pool.query("INSERT INTO payments (note) VALUES ('') RETURNING id")).rows));
  const post = async () => (await route(new Request(
    'http://shop.example/', { method: 'POST', headers: { 'idempotency-key': 'k' } }))).text();

  expect([await post(), await post()]).toEqual(['[{"id":1}]', '[{"id":1}]']);
  await pool.end();
});
