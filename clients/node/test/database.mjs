// Empty databases on the server that run.mjs has started or was given.

import { randomUUID } from 'node:crypto';

import pg from 'pg';

const { PGDATABASE } = process.env;

async function administer(statement) {
  const client = new pg.Client({ database: PGDATABASE });
  await client.connect();
  return client.query(statement).finally(() => client.end());
}

const offered = await administer("SELECT FROM pg_available_extensions WHERE name = 'idempotency'");

/** The edition that install() must choose on this server. */
export const EDITION = offered.rowCount > 0 ? 'extension' : 'portable';

/** Gives a new database's name, a function that makes pools of it, and one that drops it all. */
export async function emptyDatabase() {
  const database = `test_${randomUUID().replaceAll('-', '')}`;
  const pools = [];
  await administer(`CREATE DATABASE ${database}`);
  return {
    database,
    newPool(options, { Pool } = pg) {
      // Tests end connections on purpose.
      pools.push(new Pool({ database, ...options }).on('error', () => undefined));
      return pools.at(-1);
    },
    async drop() {
      await Promise.all(pools.map((pool) => pool.ending || pool.end()));
      await administer(`DROP DATABASE ${database} WITH (FORCE)`);
    },
  };
}
