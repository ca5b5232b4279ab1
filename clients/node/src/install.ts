/** Installing whichever edition the server can run. */

import type { Pool, PoolClient } from 'pg';

import { SCRIPT, VERSION } from './portable.js';
import { execute, sql } from './sql.js';
import { Transaction } from './transaction.js';

export type Edition = 'extension' | 'portable';

/** The Python package takes the same lock. */
const LOCK = sql`SELECT pg_catalog.pg_advisory_xact_lock(
                            pg_catalog.hashtextextended('pg-idempotency install', 0))`;

const VERSIONS = sql`
  SELECT (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'idempotency')
             AS extension,
         (SELECT default_version FROM pg_catalog.pg_available_extensions WHERE name = 'idempotency')
             AS offered,
         pg_catalog.to_regprocedure('idem_store.portable_version()')::text AS portable`;

function suffices(version: string | null): boolean {
  return version !== null && version.localeCompare(VERSION, 'en', { numeric: true }) >= 0;
}

async function installEdition(db: PoolClient): Promise<Edition> {
  await execute(db, LOCK);
  const { rows } = await execute(db, VERSIONS);
  const found = rows[0] as Record<Edition | 'offered', string | null>;

  if (found.extension !== null) {
    if (suffices(found.extension)) return 'extension';
    throw new Error(
      `The extension idempotency is at ${found.extension}, and this package needs ${VERSION}. ` +
      'Install that on the server, and run: ALTER EXTENSION idempotency UPDATE');
  }
  if (found.portable !== null) {
    const installed = await db.query<{ version: string }>(
      'SELECT idem_store.portable_version() AS version');
    if (suffices(installed.rows[0].version)) return 'portable';
  } else if (suffices(found.offered)) {
    await db.query('CREATE EXTENSION idempotency');
    return 'extension';
  }
  await db.query(SCRIPT);
  return 'portable';
}

/**
 * Keeps the edition that is there, and updates it if it is the portable one. With neither, installs
 * the C extension where the server offers it, and otherwise the portable edition.
 */
export async function install(pool: Pool): Promise<Edition> {
  // At a higher level we would not see what the lock's last holder has installed.
  const [transaction] =
    await Transaction.begin({ pool }, sql`SET TRANSACTION ISOLATION LEVEL READ COMMITTED`);
  try {
    const edition = await installEdition(transaction.db);
    await transaction.commit();
    return edition;
  } finally {
    await transaction.close();
  }
}
