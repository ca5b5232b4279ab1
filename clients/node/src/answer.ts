/** A whole response, as it is stored and sent. */

import { STATUS_CODES } from 'node:http';
import { promisify } from 'node:util';
import { brotliDecompress, gunzip, inflate } from 'node:zlib';

import type { Problem, RouteOptions } from './options.js';
import { type Reservation, sql, type Statement } from './sql.js';

/** Headers by their names in lower case. */
export type HeaderValues = Record<string, string | string[]>;

export interface Answer {
  status: number;
  headers: HeaderValues;
  body: Buffer;
}

/** These belong to one delivery. The database drops cookies and hop-by-hop headers by itself. */
const NOT_STORED =
  /^(date|content-length|authorization|www-authenticate|authentication-info|access-control-.*)$/;

const DECODERS = new Map([
  ['gzip', promisify(gunzip)],
  ['deflate', promisify(inflate)],
  ['br', promisify(brotliDecompress)],
]);

/** The statement that stores an answer. It is decompressed, as a retry may accept no coding. */
export async function completion(scope: string, key: string, answer: Answer): Promise<Statement> {
  const coding = String(answer.headers['content-encoding']).trim().toLowerCase();
  const decode = answer.body.length > 0 ? DECODERS.get(coding) : undefined;
  const body = decode ? await decode(answer.body) : answer.body;
  const headers = Object.fromEntries(Object.entries(answer.headers).filter(
    ([name]) => !NOT_STORED.test(name) && !(decode && name === 'content-encoding')));

  return sql`SELECT idem_complete(${scope}, ${key}, ${answer.status}, ${body}::bytea,
                                  ${JSON.stringify(headers)}::text::jsonb)`;
}

/** What the database says to send in place of the work, or nothing if the work is to be done. */
export function answerIn(reservation: Reservation): Answer | undefined {
  const { status, headers, body, body_binary } = reservation;
  if (status === null) return undefined;
  return {
    status,
    headers: JSON.parse(headers ?? '{}') as HeaderValues,
    body: body_binary ? Buffer.from(body_binary) : Buffer.from(body ?? ''),
  };
}

/** Gives a problem of ours the application's shape, if it has one. */
export function shaped({ refusal }: RouteOptions, answer: Answer): Answer {
  if (!refusal || answer.headers['content-type'] !== 'application/problem+json') return answer;
  return {
    status: answer.status,
    headers: { ...answer.headers, 'content-type': 'application/json' },
    body: Buffer.from(JSON.stringify(refusal(JSON.parse(answer.body.toString()) as Problem))),
  };
}

/** A refusal that the package makes, where the database has none to give. */
export class Refusal extends Error {
  constructor(readonly status: number, detail: string, readonly headers: HeaderValues = {}) {
    super(detail);
  }

  get answer(): Answer {
    const { status, message: detail } = this;
    const problem = { type: 'about:blank', title: STATUS_CODES[status], status, detail };
    return {
      status,
      headers: { ...this.headers, 'content-type': 'application/problem+json' },
      body: Buffer.from(JSON.stringify(problem)),
    };
  }
}

export function streamedError(): Error {
  return new Error('A streamed response cannot be stored, so nothing was committed. ' +
                   'Send the whole body at once.');
}
