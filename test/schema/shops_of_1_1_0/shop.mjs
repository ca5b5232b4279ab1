// An application on the Node package of 1.1.0.  A charge's first attempt dies after its step.

import express from 'express';
import pg from 'pg';
import { install } from 'pg-idempotency';
import { idempotent, leased } from 'pg-idempotency/express';

const pool = new pg.Pool({ pipeline: true });
await install(pool);

const options = { pool, scope: () => 'node' };
const record = (db) => db.query('INSERT INTO payments DEFAULT VALUES RETURNING id');

express()
  .post('/payments', idempotent(options, async (req, res, db) => {
    res.status(201).json((await record(db)).rows[0]);
  }))
  .post('/charges', leased({ ...options, input: () => ({}) }, {
    name: 'charge',
    lease: '60 s',
    async run(input, lease) {
      const chargedIn = await lease.step('charge', () => lease.attempt);
      if (lease.attempt === 1) return new Response('', { status: 503 });
      await record(await lease.begin());
      return Response.json({ chargedIn }, { status: 201 });
    },
  }))
  .listen(process.env.PORT, '127.0.0.1');
