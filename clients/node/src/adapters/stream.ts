/** The bytes of a body that arrives as a Node stream, whoever else reads it. */

import { subscribe } from 'node:diagnostics_channel';
import type { IncomingMessage } from 'node:http';
import { finished } from 'node:stream';

import { bodyLimitOf, headerOf, type Options } from '../options.js';
import type { Body } from '../request/describe.js';
import { incomplete, tooLarge } from '../request/refusal.js';

interface Recording {
  /** There are none once the body is past the limit. */
  chunks?: Buffer[];
  length: number;
}

/** A request, with the places where parsers and serverless-http leave its body. */
type Parsed = IncomingMessage & {
  body?: unknown;
  rawBody?: unknown;
  apiGateway?: { event: { body?: unknown; isBase64Encoded?: boolean } };
};

const EMPTY = Buffer.alloc(0);

const recordings = new WeakMap<IncomingMessage, Recording>();
const keyHeaders: string[] = [];
let recordingLimit = 0;

function record(message: unknown): void {
  const { request } = message as { request: IncomingMessage };
  if (!keyHeaders.some((name) => name in request.headers)) return;

  const recording: Recording = { chunks: [], length: 0 };
  const push = request.push.bind(request);
  recordings.set(request, recording);
  request.push = (chunk: Buffer | null, encoding) => {
    recording.length += chunk?.length ?? 0;
    if (recording.length > recordingLimit) recording.chunks = undefined;
    if (chunk) recording.chunks?.push(chunk);
    return push(chunk, encoding);
  };
}

/**
 * Keeps the body of each request that has a route's key header, up to the largest limit of any
 * route, for as long as that request lives.
 *
 * A parser that runs before the wrapper keeps no bytes, and its result cannot stand in for them:
 * JSON.parse() rounds numbers, a validator drops members and adds defaults, and an upload is moved
 * to disk. Node's server announces a request here before any middleware has seen it.
 */
export function recordBodies(options: Pick<Options<never>, 'header' | 'bodyLimit'>): void {
  const header = headerOf(options);
  if (keyHeaders.length === 0) subscribe('http.server.request.start', record);
  if (!keyHeaders.includes(header)) keyHeaders.push(header);
  recordingLimit = Math.max(recordingLimit, bodyLimitOf(options));
}

/** Reads a body that nobody has begun to read, and puts it back for the next reader. */
export function peekAtStream(request: IncomingMessage, limit: number): Promise<Buffer> {
  const length = Number(request.headers['content-length'] ?? 0);
  if (length > limit) return Promise.reject(tooLarge(limit));

  // Reading an empty stream would emit its "end", for which the next reader would wait for ever.
  if (request.complete && request.readableLength === 0 && length === 0) {
    return Promise.resolve(EMPTY);
  }

  return new Promise((resolve, reject) => {
    const stopWatching = finished(request, (error) => {
      if (error) reject(incomplete());
      else resolve(EMPTY);
    });

    // read() gives fewer bytes than were asked for only if the stream has ended.
    const read = (): Buffer | null => request.read(Math.min(limit + 1, 2 ** 30)) as Buffer | null;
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
      const body = request.readableLength === 0 ? EMPTY : read();
      if (body) take(body);
    };

    const body = read();
    if (body) take(body);
    else request.on('readable', onReadable);
  });
}

export function bodyOf(request: Parsed, limit: number): Body | Promise<Body> {
  const event = request.apiGateway?.event;
  if (typeof event?.body === 'string') {
    return Buffer.from(event.body, event.isBase64Encoded ? 'base64' : 'utf8');
  }
  if (!request.readableDidRead && !request.readableFlowing && !request.readableEnded) {
    return peekAtStream(request, limit);
  }

  const recording = recordings.get(request);
  if (recording && !recording.chunks) throw tooLarge(limit);
  if (recording?.chunks && request.complete) return Buffer.concat(recording.chunks);

  const decoded = [request.rawBody, request.body].find((body) => Buffer.isBuffer(body));
  if (decoded) return { decoded };
  if (request.readableEnded && !request.readableDidRead) return EMPTY;
  throw new Error(
    "The request's body was read before the wrapper, and its bytes are gone. Put the wrapper " +
    'before the parser, or have the parser keep them in a Buffer, as req.body or req.rawBody.');
}
