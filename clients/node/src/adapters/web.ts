/** The web's Request and Response, to and from ours. */

import { ignore } from '../log.js';
import type { Answer, HeaderValues } from '../request/answer.js';
import type { Incoming } from '../request/describe.js';
import type { Bounds } from '../request/exchange.js';
import { incomplete, tooLarge } from '../request/refusal.js';
import { Pieces } from './draft.js';

export function incomingOf<Wrapper>(
  request: Wrapper, raw: Request, body: Incoming<Wrapper>['body'],
): Incoming<Wrapper> {
  const target = raw.url.replace(/^[^/]*\/\/[^/]*/, '');
  return { request, method: raw.method, target, headers: Object.fromEntries(raw.headers), body };
}

/** Reads a request's body and leaves it readable for the handler. */
export async function peekAtBody(request: Request, limit: number): Promise<Buffer> {
  if (Number(request.headers.get('content-length')) > limit) throw tooLarge(limit);
  if (!request.body) return Buffer.alloc(0);
  if (request.bodyUsed) {
    throw new Error("The request's body was read before the wrapper, so a retry cannot be told " +
                    'from another request. Read it in the handler, or read a clone().');
  }

  const chunks = [];
  const reader = (request.clone().body as ReadableStream<Uint8Array>).getReader();
  for (let length = 0; length <= limit;) {
    const { value } = await reader.read().catch(() => { throw incomplete(); });
    if (!value) return Buffer.concat(chunks);
    length += value.length;
    chunks.push(value);
  }
  throw tooLarge(limit);
}

/** Reads a response's body to its end. A stream that is past its bounds is cancelled. */
export async function wholeBody(
  body: ReadableStream<Uint8Array | string>, { deadline, responseLimit }: Bounds,
): Promise<Buffer> {
  const pieces = new Pieces(responseLimit);
  const reader = body.getReader();
  const cancel = (): void => { reader.cancel().catch(ignore); };
  deadline.onExpiry(cancel);
  try {
    for (;;) {
      deadline.check();
      const { value } = await reader.read();
      if (value === undefined) return pieces.whole;
      pieces.add(value);
    }
  } catch (error) {
    cancel();
    throw error;
  }
}

export function headerValuesOf(headers: Headers): HeaderValues {
  const cookies = headers.getSetCookie();
  return { ...Object.fromEntries(headers), ...cookies.length > 0 && { 'set-cookie': cookies } };
}

export async function answerOfResponse(
  response: Response | undefined, bounds: Bounds,
): Promise<Answer> {
  if (!response?.headers) throw new TypeError('The handler or job must return a Response.');

  const { status, headers, body } = response;
  return {
    status,
    headers: headerValuesOf(headers),
    body: body ? await wholeBody(body as ReadableStream<Uint8Array>, bounds) : Buffer.alloc(0),
  };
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

/** Next.js's redirect() answers by throwing an error, whose digest has the URL and the status. */
export function redirectIn(error: unknown): Response {
  const digest = (error as { digest?: unknown } | null)?.digest;
  const match = /^NEXT_REDIRECT;\w+;(.*);(\d{3});$/s.exec(typeof digest === 'string' ? digest : '');
  if (!match) throw error;
  return new Response(null, { status: Number(match[2]), headers: { location: match[1] } });
}
