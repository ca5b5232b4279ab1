// The routes that a peer can be asked about.  A peer owns no transaction, so each handler has its
// own, as a careful user would write it: it commits a final status, and only then answers.
import { gzipSync } from 'node:zlib';

import compression from 'compression';
import express from 'express';
import multer from 'multer';
import pg from 'pg';

const { protect } = await import(`./${process.argv[2]}.mjs`);

const pool = new pg.Pool({ max: 2 });
pool.on('error', console.error).on('connect', (db) => db.on('error', console.error));

const atomic = (handler) => protect(async (req, res) => {
  const db = await pool.connect();
  const pay = async (note) => Number((await db.query(
    'INSERT INTO payments (note, switch) VALUES ($1, $2) RETURNING id', [note, req.get('x-do')],
  )).rows[0].id);
  try {
    await db.query('BEGIN');
    const { cookie, ...response } = await handler(req, pay, db);
    const ending = response.status < 400 || response.status === 402 ? 'COMMIT' : 'ROLLBACK';
    if ((await db.query(ending)).command !== ending) throw new Error('the transaction was aborted');
    if (cookie) res.cookie('seen', cookie);
    db.release();
    return response;
  } catch (error) {
    db.release(true);
    throw error;
  }
});

function created(id, note) {
  const headers = {
    'content-type': 'application/json', location: `/payments/${id}`, link: ['</a>', '</b>'],
  };
  return { status: 201, headers, body: JSON.stringify({ id, note }), cookie: id };
}

async function payment(req, pay, db) {
  const response = created(await pay(req.body.note), req.body.note);
  const action = req.get('x-do') ?? '';
  if (action === 'throw') throw new Error('as the test asked');
  if (action === 'throw-http') throw Object.assign(new Error('forbidden'), { status: 403 });
  if (action === 'swallow') await db.query('SELECT 1/0').catch(() => {});
  if (action.startsWith('status-')) response.status = Number(action.slice(7));
  if (action === 'timeout') response.status = 504;
  if (action === 'huge') response.body = 'x'.repeat(2e6);
  if (action === 'gzip') {
    response.body = gzipSync(response.body);
    response.headers['content-encoding'] = 'gzip';
  }
  return response;
}

const validate = (req, res, next) =>
  typeof req.body?.note === 'string' ? next() : res.sendStatus(400);
const payments = [express.json(), validate, atomic(payment)];

express()
  .use(compression(), (req, res, next) => {
    if (req.get('x-request-id')) res.set('x-request-id', req.get('x-request-id'));
    if (req.get('origin')) res.set('access-control-allow-origin', req.get('origin'));
    req.scope = req.get('authorization')?.match(/^Bearer (\d+)$/)?.[1];
    return req.scope ? next() : res.sendStatus(401);
  })
  .get('/payments', (req, res) => res.json({}))
  .post('/payments', payments)
  .patch('/payments', payments)
  .post('/raw', express.raw({ type: () => true }), atomic(async ({ body = '' }, pay) => {
    await pay(body.length);
    return { status: 201, headers: { 'content-type': 'application/octet-stream' }, body };
  }))
  .post('/form', express.urlencoded(), multer().single('file'), atomic(async (req, pay) => {
    const note = req.body.note + (req.file?.buffer ?? '');
    return created(await pay(note), note);
  }))
  .listen(Number(process.env.PORT), '127.0.0.1');
