// The cases of limits.test.mjs.  Each prints what it has found.

import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';

import pg from 'pg';
import * as express from 'pg-idempotency/express';
import { idempotent } from 'pg-idempotency/fetch';

const MB = 1024 * 1024;
const options = {
  pool: new pg.Pool({ allowExitOnIdle: true, options: '-c idempotency.max_payload_size=16MB' }),
  scope: () => 'alice',
};

async function bodies() {
  const route = idempotent(options, () => Response.json({ code: 'served' }, { status: 400 }));
  const filled = (text) => Buffer.alloc(9 * MB, text);
  const urlencoded = { 'content-type': 'application/x-www-form-urlencoded' };
  const multipart = { 'content-type': 'multipart/form-data; boundary=b' };
  const part = (disposition) => `--b\r\nContent-Disposition: form-data${disposition}\r\n\r\n1\r\n`;

  const found = {};
  for (const [name, body, headers] of [
    ['names', () => filled('a&'), urlencoded],
    ['ampersands', () => filled('&'), urlencoded],
    ['escapes', () => filled('%41'), urlencoded],
    ['parts', () => filled(part('; name="a"')), multipart],
    ['headers', () => `${part(`; name=a${';a="\\'.repeat(3000)}`).repeat(600)}--b--`, multipart],
    ['bomb', () => Buffer.concat(Array(2000).fill(gzipSync(Buffer.alloc(MB)))),
     { 'content-encoding': 'gzip' }],
    ['endless', () => new ReadableStream({ pull: (to) => to.enqueue(Buffer.alloc(MB)) })],
  ]) {
    const response = await route(new Request('http://shop.example/', {
      method: 'POST', body: body(), duplex: 'half', headers: { ...headers, 'idempotency-key': 'k' },
    }));
    found[name] = (await response.json()).code;
    globalThis.gc();
  }
  return { ...found, megabytes: process.resourceUsage().maxRSS / 1024 };
}

async function recording() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const chunk = Buffer.alloc(MB);

  async function inBuffers() {
    for (let times = 0; times < 3; times++) await nextTurn(globalThis.gc());
    return process.memoryUsage().arrayBuffers;
  }

  /** The megabytes that stay in memory, once a route with no wrapper has read so many. */
  async function kept(megabytes) {
    const before = await inBuffers();
    const sent = request({
      host: '127.0.0.1', port: server.address().port, method: 'POST', agent: false,
      headers: { 'idempotency-key': 'k' },
    });
    for (let count = 0; count < megabytes; count++) sent.write(chunk);
    const [req, res] = await once(sent.end() && server, 'request');
    await once(req.resume(), 'end');
    const after = await inBuffers();
    res.end();
    await once((await once(sent, 'response'))[0].resume(), 'end');
    await once(req.socket, 'close').catch(String);
    return Math.max(0, Math.round((after - before) / MB));
  }

  const before = await kept(8);
  express.idempotent({ ...options, bodyLimit: 9 * MB }, () => undefined);
  const past = await kept(20);
  const within = await kept(8);
  server.close();
  return { before, within, past };
}

console.log(JSON.stringify(await { bodies, recording }[process.argv[2]]()));
