// node-postgres:  node client.mjs pay|upload CUSTOMER KEY... < request

import { buffer } from "node:stream/consumers";
import pg from "pg";

// The driver sends no types, and an untyped payload is text: a Buffer needs its cast.
const typeOf = (payload) => (Buffer.isBuffer(payload) ? "bytea" : "text");

// Do the work unless this key has an answer already.
async function once(pool, scope, key, operation, request, work) {
  // One client throughout: pool.query() may send each statement on another connection.
  const db = await pool.connect();
  try {
    await db.query("BEGIN");
    const { rows: [found] } = await db.query(
      `SELECT * FROM idem_reserve($1, $2, $3::${typeOf(request)}, $4)`,
      [scope, key, request, operation]);

    let answer = { status: found.status, body: found.body ?? found.body_binary };
    if (found.status === null) {
      answer = await work(db, scope, request);
      await db.query(`SELECT idem_complete($1, $2, $3, $4::${typeOf(answer.body)})`,
        [scope, key, answer.status, answer.body]);
    }
    await db.query("COMMIT");
    return { outcome: found.outcome, ...answer };
  } catch (error) {
    await db.query("ROLLBACK");
    throw error;
  } finally {
    db.release();
  }
}

async function pay(db, customer, details) {
  const { rows: [payment] } = await db.query(
    `INSERT INTO payments (customer, details) VALUES ($1, $2)
     RETURNING json_build_object('id', id, 'details', details)::text AS body`,
    [customer, details]);
  return { status: 201, body: payment.body };
}

async function upload(db, customer, scan) {
  const { rows: [receipt] } = await db.query(
    "INSERT INTO receipts (customer, scan) VALUES ($1, $2) RETURNING scan", [customer, scan]);
  return { status: 201, body: receipt.scan };
}

const [operation, customer, ...keys] = process.argv.slice(2);
const work = { pay, upload }[operation];
const data = await buffer(process.stdin);
const request = work === pay ? data.toString() : data;

const pool = new pg.Pool(); // PGHOST, PGPORT, PGDATABASE, PGUSER, PGPASSWORD
try {
  for (const key of keys) {
    const { outcome, status, body } = await once(pool, customer, key, operation, request, work);
    for (const part of [`${outcome} ${status} `, body ?? "", "\n"]) process.stdout.write(part);
  }
} finally {
  await pool.end();
}
