import { redirect } from 'next/navigation';
import pg from 'pg';
import { idempotent } from 'pg-idempotency/fetch';

const pool = new pg.Pool().on('error', console.error);
const scope = (request) => request.cookies.get('user')?.value;

export const POST = idempotent({ pool, scope }, async (request, db, { params }) => {
  const { then } = await request.json();
  await pool.query('INSERT INTO payments (note) VALUES ($1)', [(await params).account]);
  if (then === 'fail') throw new Error('as the test asked');
  redirect('/thanks?for=a;b');
});
