// What the tests of jobs share.

import { createHmac } from 'node:crypto';
import { beforeEach } from 'node:test';
import { format } from 'node:util';

import { leased } from 'pg-idempotency/fetch';

import { observer, options } from './shared.mjs';

export const route = (run, more, name = 'job') =>
  leased({ ...options, input: () => null, ...more }, { name, run });

export const fail = () => { throw new Error('no answer'); };

export const GITHUB = { scope: 'shop', provider: 'github', secrets: 'secret' };

/** The headers with which GitHub delivers this body. */
export const signed = (body) => ({
  'x-github-delivery': 'e1',
  'x-hub-signature-256':
    `sha256=${createHmac('sha256', GITHUB.secrets).update(body).digest('hex')}`,
});

/** The one unfinished job. */
export const jobRow = async () => (await observer.query('SELECT * FROM idem_jobs()')).rows[0];

/** Gives a list that holds what each test logs. */
export function captureLog() {
  const lines = [];
  beforeEach((test) => {
    lines.length = 0;
    test.mock.method(console, 'error', (...parts) => lines.push(format(...parts)));
  });
  return lines;
}
