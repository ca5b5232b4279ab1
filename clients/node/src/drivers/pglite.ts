/** PGlite in the place of a pool. */

import type { PGliteInterface } from '@electric-sql/pglite';

import type { Driver } from './driver.js';
import { ownedBy } from './owned.js';

/**
 * A pool of PGlite's one connection. It is lent inside `transaction()`, which makes other requests
 * and the application's own queries wait, so that none of them joins a request's transaction.
 */
export function poolOf(pglite: Pick<PGliteInterface, 'transaction'>): Driver {
  // Like node-postgres, it takes several statements at once only if there are no values.
  return ownedBy((work) => pglite.transaction((tx) => work(undefined, async (text, values) =>
    values.length > 0 ? tx.query(text, values) : (await tx.exec(text)).at(-1))));
}
