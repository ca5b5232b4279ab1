// Programs that load the package in their own way.

import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';
import { promisify } from 'node:util';

import { folderOf, project } from './project.mjs';
import { isReplay, notes, request } from './shared.mjs';

const node = (cwd, ...args) => promisify(execFile)(process.execPath, args, { cwd });

test('Jest, with no transform and no flag', async (t) => {
  const { stderr } = await node(project(t, 'jest', ['pg']), `${folderOf('jest')}/bin/jest.js`,
                                '--config={"transform": {}}', '--runInBand', '--no-watchman');
  assert.match(stderr, /Tests: +1 passed, 1 total/);
  assert.deepEqual(await notes(), []);
});

test("a route handler of Next.js, with its parameters and its redirect()", async (t) => {
  process.env.NEXT_TELEMETRY_DISABLED = '1';
  const cwd = project(t, 'next', ['next', 'react', 'react-dom', 'pg']);
  const next = `${folderOf('next')}/dist/bin/next`;
  await node(cwd, next, 'build');

  const server = spawn(process.execPath, [next, 'start', '-H', '127.0.0.1', '-p', '0'], { cwd });
  t.after(() => server.kill('SIGKILL'));
  let [output, url] = [''];
  while (!url) {
    output += await once(server.stdout, 'data');
    [url] = /http:\/\/127.0.0.1:\d+/.exec(output) ?? [];
  }

  const post = (body) => fetch(request(body, { cookie: 'user=alice' }, `${url}/payments/rent`));
  assert.equal((await post('{"then": "fail"}')).status, 500);
  for (const replayed of [false, true]) {
    const response = await post('{}');
    assert.deepEqual([response.status, response.headers.get('location'), isReplay(response)],
                     [307, '/thanks?for=a;b', replayed]);
  }
  assert.deepEqual(await notes(), ['rent']);
});
