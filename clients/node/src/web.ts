/** The web's Request and Response, to and from ours. */

import { setImmediate as nextTurn } from 'node:timers/promises';

import { type Answer, type HeaderValues, streamedError } from './answer.js';
import { type Incoming, tooLarge } from './request.js';

export function incomingOf<Wrapper>(
  request: Wrapper, raw: Request, body: Incoming<Wrapper>['body'],
): Incoming<Wrapper> {
  const target = raw.url.replace(/^[^/]*\/\/[^/]*/, '');
  return { request, method: raw.method, target, headers: Object.fromEntries(raw.headers), body };
}

/** Reads a request's body and leaves it readable for the handler. */
export async function peekAtBody(request: Request, limit: number): Promise<Buffer> {
  if (!request.body) return Buffer.alloc(0);
  if (request.bodyUsed) {
    throw new Error("The request's body was read before the wrapper, so a retry cannot be told " +
                    'from another request. Read it in the handler, or read a clone().');
  }

  const chunks = [];
  let length = 0;
  const reader = (request.clone().body as ReadableStream<Uint8Array>).getReader();
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    length += read.value.length;
    if (length > limit) throw tooLarge(limit);
    chunks.push(read.value);
  }
  return Buffer.concat(chunks);
}

/** A body that was given whole is one chunk, and is there at once. Any other is a stream. */
async function wholeBody(body: ReadableStream<Uint8Array>): Promise<Buffer> {
  const reader = body.getReader();
  const late = nextTurn();
  const first = await Promise.race([reader.read(), late]);
  const second = first && await Promise.race([reader.read(), late]);
  if (first && second?.done) return Buffer.from(first.value ?? []);

  reader.cancel().catch(() => undefined);
  throw streamedError();
}

export function headerValuesOf(headers: Headers): HeaderValues {
  const cookies = headers.getSetCookie();
  return { ...Object.fromEntries(headers), ...cookies.length > 0 && { 'set-cookie': cookies } };
}

export async function answerOfResponse(response: Response | undefined): Promise<Answer> {
  if (!response?.headers) throw new TypeError('The handler or job must return a Response.');

  const headers = headerValuesOf(response.headers);
  let body: Buffer = Buffer.alloc(0);
  if (response.body) {
    // Compression makes a stream of a whole body.
    body = 'content-encoding' in headers
      ? Buffer.from(await response.arrayBuffer())
      : await wholeBody(response.body as ReadableStream<Uint8Array>);
  }
  return { status: response.status, headers, body };
}

/** A Response refuses to have a body with some statuses, which other servers leave out. */
export function responseBodyOf({ status, body }: Answer): Uint8Array<ArrayBuffer> | null {
  return body.length === 0 || [204, 205, 304].includes(status) ? null : new Uint8Array(body);
}

export function responseOf(answer: Answer): Response {
  const { status, headers } = answer;
  const pairs = Object.entries(headers).flatMap(
    ([name, values]) => [values].flat().map((value): [string, string] => [name, value]));
  return new Response(responseBodyOf(answer), { status, headers: pairs });
}
