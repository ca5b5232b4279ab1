// Requests that are made to cost much, in a process whose memory and time are capped.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { promisify } from 'node:util';

import './shared.mjs';

/** Runs one case of costly.mjs, and gives what it prints. */
async function capped(name) {
  const { stdout } = await promisify(execFile)('sh', [
    '-c', 'ulimit -t 10 && exec "$@"', 'sh', process.execPath, '--max-old-space-size=96',
    '--expose-gc', `${import.meta.dirname}/costly.mjs`, name,
  ]);
  return JSON.parse(stdout);
}

test('costly bodies get a quick answer', async () => {
  const { megabytes, ...codes } = await capped('bodies');
  assert.deepEqual(codes, {
    names: 'too_many_fields', parts: 'too_many_fields', bomb: 'too_large', endless: 'too_large',
    ampersands: 'served', escapes: 'served', headers: 'served',
  });
  assert.ok(megabytes < 400, `${megabytes} MB`);
});

test('Express keeps no body until it has a wrapper, and then no more than its limit', async () => {
  assert.deepEqual(await capped('recording'), { before: 0, within: 8, past: 0 });
});
