// The package as TypeScript users call it.  It is only compiled, against the built declarations.

import { sql } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import express, { type Request as ExpressRequest } from 'express';
import Fastify from 'fastify';
import { type Context, Hono } from 'hono';
import type { Knex } from 'knex';
import pg from 'pg';
import { once } from 'pg-idempotency';
import * as forExpress from 'pg-idempotency/express';
import * as forFastify from 'pg-idempotency/fastify';
import * as forFetch from 'pg-idempotency/fetch';
import * as forHono from 'pg-idempotency/hono';

const pool = new pg.Pool({ pipeline: true });

const scope = (req: ExpressRequest & { user: string }): string => req.user;
express()
  .post('/a', forExpress.idempotent({ pool, scope }, async (req, res, db) => {
    res.json(await drizzle(db).execute(sql`SELECT ${req.user}`));
  }));

const app = Fastify();
await app.register(forFastify.idempotency);
app.post<{ Body: { amount: number } }>('/a', forFastify.idempotent(
  { pool, scope: (request) => request.id }, (request) => request.body.amount.toFixed()));

type Env = { Variables: { user: string } };
new Hono<Env>().post('/a', forHono.idempotent(
  { pool, scope: (c: Context<Env>) => c.get('user') }, (c) => c.json({}, 201)));

const route = forFetch.webhook(
  { pool, scope: 'shop', provider: 'stripe', secrets: 'secret' },
  (_request, _db, event, context: { id: string }) => Response.json([event.id, context.id]));
await route(new Request('http://shop.example/'), { id: '1' });

declare const trx: Knex.Transaction;
const message = { scope: 'billing', key: 'm-1', request: null };
await once(await pool.connect(), message, () => 1);
await once((...query) => drizzle(pool).execute(sql(...query)), message, () => 1);
await once((parts, ...values) => trx.raw(parts.join('?'), values), message, () => 1);
