// A job that makes one call and then writes a row.  It runs on 1.1.0's package too.

import express from 'express';
import pg from 'pg';
import { leased } from 'pg-idempotency/express';

const job = {
  name: 'payment',
  async run({ customer, amount }, lease) {
    const charge = await lease.step('charge', (key) => ({ id: key }));
    const db = await lease.begin();
    await db.query('INSERT INTO payments (customer, amount) VALUES ($1, $2)', [customer, amount]);
    return Response.json(charge, { status: 201 });
  },
};

const route = (pipeline) => leased(
  { pool: new pg.Pool({ pipeline }), scope: () => 'user-1', input: (req) => req.body }, job);

express()
  .use(express.json())
  .post('/pipelined', route(true))
  .post('/unpipelined', route(false))
  .listen(Number(process.env.PORT), '127.0.0.1');
