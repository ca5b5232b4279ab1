/** A response that a handler builds on the framework's own object, and that must not leave yet. */

import type { Answer, HeaderValues } from './answer.js';
import { type DatabaseOptions, isFinal } from './options.js';

/** How a framework reads and writes the headers of a response that is not sent yet. */
export interface HeaderStore {
  getHeaders(): Record<string, number | string | string[] | undefined>;
  setHeader(name: string, value: string | string[]): unknown;
  removeHeader(name: string): unknown;
}

function headersIn(store: HeaderStore): HeaderValues {
  return Object.fromEntries(Object.entries(store.getHeaders()).flatMap(([name, value]) =>
    value === undefined ? [] : [[name, Array.isArray(value) ? value.map(String) : String(value)]]));
}

/** Tells the handler's headers from those that outer middleware had set before it. */
export class DraftHeaders {
  private readonly outer: HeaderValues;

  constructor(private readonly store: HeaderStore) {
    this.outer = headersIn(store);
  }

  /** Those of these headers that the handler has set or changed. */
  own(headers = headersIn(this.store)): HeaderValues {
    return Object.fromEntries(Object.entries(headers).filter(
      ([name, value]) => name === 'content-type' || String(value) !== String(this.outer[name])));
  }

  /** Takes the handler's headers off, so that an error has no cookie or Location of a success. */
  discard(): void {
    for (const name of Object.keys(this.store.getHeaders())) this.store.removeHeader(name);
    setHeaders(this.store, this.outer);
  }
}

export function setHeaders(store: HeaderStore, headers: HeaderValues): void {
  for (const [name, value] of Object.entries(headers)) {
    store.removeHeader(name);
    store.setHeader(name, value);
  }
}

/**
 * The answer of a handler that can respond before it returns. A final one waits for the handler,
 * which may still write or throw. Any other does not: it may come from a middleware's timeout.
 */
export async function settled(
  options: DatabaseOptions, responded: Promise<Answer>, returned: Promise<unknown>,
): Promise<Answer> {
  const answer = await Promise.race([responded, returned.then(() => responded)]);
  if (isFinal(options, answer.status)) await returned;
  return answer;
}
