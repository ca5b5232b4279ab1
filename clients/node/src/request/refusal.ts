/** The refusals that the package makes, where the database has none to give. */

import { STATUS_CODES } from 'node:http';

import { Unavailable } from '../drivers/driver.js';
import type { Problem } from '../options.js';
import { TimedOut } from '../transaction/deadline.js';
import type { Answer } from './answer.js';

export const PROBLEM_TYPE = 'application/problem+json';

export class Refusal extends Error {
  constructor(readonly status: number, readonly code: string, detail: string) {
    super(detail);
  }

  get answer(): Answer {
    const { status, code, message: detail } = this;
    const problem = { type: 'about:blank', title: STATUS_CODES[status], status, detail, code };
    const mayRetry = status === 409 || status === 503;
    return {
      status,
      headers: { 'content-type': PROBLEM_TYPE, ...mayRetry && { 'retry-after': '1' } },
      body: Buffer.from(JSON.stringify(problem)),
    };
  }
}

export function tooLarge(limit: number): Refusal {
  return new Refusal(
    413, 'too_large', `The request's body is past the limit of ${String(limit)} bytes.`);
}

export function incomplete(): Refusal {
  return new Refusal(400, 'body_invalid', "The request's body did not arrive whole.");
}

/** The refusal that an error stands for. Any other error is the framework's to handle. */
export function refusalFor(error: unknown): Refusal | undefined {
  if (error instanceof TimedOut) return new Refusal(503, 'timeout', error.message);
  if (error instanceof Unavailable) {
    return new Refusal(503, 'unavailable', 'The database is unavailable. Retry it unchanged.');
  }
  return error instanceof Refusal ? error : undefined;
}

export function problemIn({ headers, body }: Answer): Problem | undefined {
  return headers['content-type'] === PROBLEM_TYPE
    ? JSON.parse(body.toString()) as Problem : undefined;
}
