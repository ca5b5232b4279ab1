/** PGlite in the place of a pool. */

import { EventEmitter } from 'node:events';

import type { PGliteInterface, Transaction } from '@electric-sql/pglite';
import type { Pool } from 'pg';

function clientOf(transaction: Transaction, release: () => void): object {
  // Like node-postgres, it takes several statements at once only if there are no values.
  const query = async (text: string, values: unknown[] = []): Promise<unknown> =>
    values.length > 0 ? transaction.query(text, values) : (await transaction.exec(text)).at(-1);
  return Object.assign(new EventEmitter(), { query, release });
}

/**
 * A pool of PGlite's one connection. It is lent inside `transaction()`, which makes other requests
 * and the application's own queries wait, so that none of them joins a request's transaction.
 */
export function poolOf(pglite: Pick<PGliteInterface, 'transaction'>): Pool {
  const connect = (): Promise<object> => new Promise((lend, fail) => {
    pglite.transaction((transaction) => new Promise<void>((release) => {
      lend(clientOf(transaction, release));
    })).catch(fail);
  });
  return { totalCount: 1, connect } as unknown as Pool;
}
