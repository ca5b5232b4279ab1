/** The bytes of a body that arrives as a Node stream, whoever else reads it. */

import { subscribe } from 'node:diagnostics_channel';
import type { IncomingMessage } from 'node:http';
import { finished } from 'node:stream';

import { Refusal } from './answer.js';
import { tooLarge } from './request.js';

/** The default of `idempotency.max_payload_size`. */
const RECORDING_LIMIT = 64 * 1024 * 1024;

interface Recording {
  chunks: Buffer[];
  length: number;
}

const recordings = new WeakMap<IncomingMessage, Recording>();

/**
 * Keeps the chunks of each request that has an Idempotency-Key, for as long as that request lives.
 *
 * A parser that runs before the wrapper keeps no bytes, and its result cannot stand in for them:
 * JSON.parse() rounds numbers, a validator drops members and adds defaults, and an upload is moved
 * to disk. Node's server announces a request here before any middleware has seen it.
 */
export function recordKeyedBodies(): void {
  subscribe('http.server.request.start', (message) => {
    const { request } = message as { request: IncomingMessage };
    if (request.headers['idempotency-key'] === undefined) return;

    const recording: Recording = { chunks: [], length: 0 };
    const push = request.push.bind(request);
    recordings.set(request, recording);
    request.push = (chunk: Buffer | null, encoding) => {
      recording.length += chunk?.length ?? 0;
      if (recording.length > RECORDING_LIMIT) recording.chunks = [];
      else if (chunk) recording.chunks.push(chunk);
      return push(chunk, encoding);
    };
  });
}

/** Reads a body that nobody has begun to read, and puts it back for the next reader. */
function peekAtStream(request: IncomingMessage, limit: number): Promise<Buffer> {
  // Reading an empty stream would emit its "end", for which the next reader would wait for ever.
  if (request.complete && request.readableLength === 0) return Promise.resolve(Buffer.alloc(0));

  return new Promise((resolve, reject) => {
    const stopWatching = finished(request, (error) => {
      if (error) reject(new Refusal(400, "The request's body did not arrive whole."));
      else resolve(Buffer.alloc(0));
    });

    // read() gives fewer bytes than were asked for only if the stream has ended.
    const read = (): Buffer | null => request.read(limit + 1) as Buffer | null;
    const take = (body: Buffer): void => {
      request.off('readable', onReadable);
      stopWatching();
      if (body.length > limit) {
        setImmediate(() => request.resume());
        reject(tooLarge(limit));
      } else {
        if (body.length > 0) request.unshift(body);
        // The stream can flow again only on the tick after it has lost its "readable" listener.
        process.nextTick(resolve, body);
      }
    };
    const onReadable = (): void => {
      const body = request.readableLength === 0 ? Buffer.alloc(0) : read();
      if (body) take(body);
    };

    const body = read();
    if (body) take(body);
    else request.on('readable', onReadable);
  });
}

export async function bodyOf(
  request: IncomingMessage & { body?: unknown; rawBody?: unknown }, limit: number,
): Promise<Buffer> {
  if (!request.readableDidRead && !request.readableFlowing && !request.readableEnded) {
    return peekAtStream(request, limit);
  }

  const recording = recordings.get(request);
  if (recording && recording.length > RECORDING_LIMIT) throw tooLarge(RECORDING_LIMIT);
  if (recording && request.complete) return Buffer.concat(recording.chunks);

  const kept = [request.rawBody, request.body].find((body) => Buffer.isBuffer(body));
  if (kept) return kept;
  if (request.readableEnded && !request.readableDidRead) return Buffer.alloc(0);
  throw new Error(
    "The request's body was read before the wrapper, and its bytes are gone. Put the wrapper " +
    'before the parser, or have the parser keep them in a Buffer, as req.body or req.rawBody.');
}
