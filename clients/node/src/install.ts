/** Installing whichever edition the server can run. */

import type { Source } from './drivers/choose.js';
import { Unavailable } from './drivers/driver.js';
import { SCRIPT, VERSION } from './portable.js';
import {
  CREATE_EXTENSION, type Editions, EDITIONS, LOCK_INSTALL, PORTABLE_VERSION,
} from './queries.js';
import { Transaction } from './transaction/transaction.js';

export type Edition = 'extension' | 'portable';

/** Negative, zero or positive, as a version is older than the package's, the same, or later. */
function age(version: string): number {
  return version.localeCompare(VERSION, 'en', { numeric: true });
}

/** The edition that the database is to have, and the SQL that gets it there. */
async function plan(transaction: Transaction, found: Editions): Promise<[Edition, string?]> {
  if (found.extension !== null) {
    if (age(found.extension) >= 0) return ['extension'];
    throw new Error(
      `The extension idempotency is at ${found.extension}, and this package needs ${VERSION}. ` +
      'Install that on the server, and run: ALTER EXTENSION idempotency UPDATE');
  }
  if (found.portable) {
    const [{ version, owned }] =
      await transaction.ask(PORTABLE_VERSION) as { version: string; owned: boolean }[];
    if (age(version) > 0 || (age(version) === 0 && !owned)) return ['portable'];
  } else if (found.offered !== null && age(found.offered) >= 0) {
    return ['extension', CREATE_EXTENSION.text];
  }
  return ['portable', SCRIPT];
}

/**
 * Keeps the edition that is there, and updates or repairs it if it is the portable one. With
 * neither, installs the C extension where the server offers it, and otherwise the portable edition.
 * It takes what a wrapper's `pool` or `transaction` does.
 */
export async function install(
  source: NonNullable<Source['pool'] | Source['transaction']>,
): Promise<Edition> {
  const given = typeof source === 'function' ? { transaction: source } : { pool: source };
  let transaction: Transaction | undefined;
  try {
    // At a higher level we would not see what the lock's last holder has installed.
    let rows;
    [transaction, rows] =
      await Transaction.begin({ ...given, isolation: 'read committed' }, [LOCK_INSTALL, EDITIONS]);
    const [edition, text] = await plan(transaction, rows[0] as Editions);
    await transaction.commit(...text === undefined ? [] : [{ text }]);
    return edition;
  } catch (error) {
    throw error instanceof Unavailable ? error.cause : error;
  } finally {
    await transaction?.close();
  }
}
