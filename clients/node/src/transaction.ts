/** One transaction on one connection, which always goes back to its pool clean. */

import { setTimeout as sleep } from 'node:timers/promises';

import type { ClientBase, Pool, PoolClient } from 'pg';

import type { DatabaseOptions } from './options.js';
import { execute, type Rows, sql, type Statement } from './sql.js';

const REAL = {
  begin: sql`BEGIN`,
  commit: [sql`COMMIT`],
  rollback: sql`ROLLBACK`,
};

const IN_TEST = {
  begin: sql`SAVEPOINT pg_idempotency`,
  commit: [sql`SELECT idem_settle()`, sql`RELEASE pg_idempotency`],
  rollback: sql`ROLLBACK TO pg_idempotency; RELEASE pg_idempotency`,
};

const ENDS_TRANSACTION = /^\s*(commit|end|abort|rollback(?!\s+((work|transaction)\s+)?to\b))\b/i;

/** How long a rollback may wait behind the handler's last query before the connection is closed. */
const ROLLBACK_MILLISECONDS = 1000;

/** A connection that is ours until `release()`. Older drivers lack the optional members. */
interface Checkout {
  client: Omit<ClientBase, 'getTransactionStatus'> &
    Partial<Pick<ClientBase, 'getTransactionStatus'>> & { pipeline?: boolean };
  release: (broken: boolean) => void;
}

/** The last turn that was given out on each client of a test. */
const turns = new WeakMap<ClientBase, Promise<void>>();

/** Requests that share a test's client take turns, or their savepoints would interleave. */
async function takeTurn(client: ClientBase): Promise<Checkout> {
  const previous = turns.get(client);
  let release!: () => void;
  turns.set(client, new Promise((resolve) => { release = resolve; }));
  await previous;
  return { client, release };
}

function isPool(pool: Pool | ClientBase): pool is Pool {
  return 'totalCount' in pool;
}

async function isInTransaction({ client }: Checkout): Promise<boolean> {
  const seemsSo = (): boolean => ['T', 'E'].includes(client.getTransactionStatus?.() ?? 'I');

  // The driver reports an error before it learns the state that follows, so ask again.
  if (seemsSo()) await client.query('').catch(() => undefined);
  return seemsSo();
}

async function checkOut({ pool, testMode }: DatabaseOptions): Promise<Checkout> {
  if (isPool(pool)) {
    const client = await pool.connect();

    // A lost connection fails the next query. With no listener it would also end the process.
    const ignore = (): undefined => undefined;
    client.on('error', ignore);
    const release = (broken: boolean): void => {
      client.off('error', ignore).release(broken);
    };

    if (testMode || !await isInTransaction({ client, release })) return { client, release };
    release(false);
  } else if (testMode) {
    return takeTurn(pool);
  }
  throw new TypeError(
    'The wrapper commits by itself, so it needs a pg.Pool whose connections are in no ' +
    'transaction. Inside your own transaction use once(), and inside a test\'s set testMode.');
}

export class Transaction {
  /** The connection as the application gets it: it refuses queries once the transaction ends. */
  readonly db: PoolClient;

  /** How many queries have gone through `db`. */
  queries = 0;

  private state: 'open' | 'ending' | 'committed' | 'closed' = 'open';
  private misuse?: Error;

  private constructor(private readonly checkout: Checkout, private readonly control: typeof REAL) {
    const guards: Record<PropertyKey, unknown> = {
      query: this.guardedQuery.bind(this),
      release: () => { throw new Error('The wrapper releases this connection by itself.'); },
    };
    this.db = new Proxy(checkout.client as PoolClient, {
      get: (client, name): unknown =>
        Object.hasOwn(guards, name) ? guards[name] : Reflect.get(client, name),
    });
  }

  /** Begins, and returns the rows of the first statement. The caller must `close()`. */
  static async begin(
    options: DatabaseOptions, first: Statement,
  ): Promise<[Transaction, unknown[]]> {
    const transaction = new Transaction(await checkOut(options), options.testMode ? IN_TEST : REAL);
    try {
      const results = await transaction.send([transaction.control.begin, first]);
      return [transaction, results[1].rows];
    } catch (error) {
      await transaction.close();
      throw error;
    }
  }

  /** Runs one statement in a transaction of its own. */
  static async run(options: DatabaseOptions, statement: Statement): Promise<unknown[]> {
    const [transaction, rows] = await Transaction.begin(options, statement);
    try {
      await transaction.commit();
      return rows;
    } finally {
      await transaction.close();
    }
  }

  async commit(...last: Statement[]): Promise<void> {
    this.checkOpen();
    this.state = 'ending';
    const results = await this.send([...last, ...this.control.commit]);

    // In a transaction that an error has aborted, COMMIT rolls back and reports no error.
    if (results.at(-1)?.command === 'ROLLBACK') {
      throw new Error('The handler went on after an SQL error, so nothing was committed.');
    }
    this.state = 'committed';
  }

  /** Rolls back whatever has not committed, and gives the connection back. It never fails. */
  async close(): Promise<void> {
    const { state } = this;
    if (state === 'closed') return;
    this.state = 'closed';
    this.checkout.release(state !== 'committed' && !await this.rollBack());
  }

  private async rollBack(): Promise<boolean> {
    const timer = new AbortController();
    try {
      return await Promise.race([
        this.send([this.control.rollback]).then(() => true, () => false),
        sleep(ROLLBACK_MILLISECONDS, false, timer),
      ]);
    } finally {
      timer.abort();
    }
  }

  /** Sends statements in one round trip if the client pipelines, and throws the first error. */
  private async send(statements: Statement[]): Promise<Rows[]> {
    const { client } = this.checkout;
    if (client.pipeline) return Promise.all(statements.map((each) => execute(client, each)));

    const results = [];
    for (const statement of statements) results.push(await execute(client, statement));
    return results;
  }

  private checkOpen(query = ''): void {
    if (this.state !== 'open') {
      throw new Error("This request's transaction has ended, so its connection cannot be used.");
    }

    // After a COMMIT or ROLLBACK of the handler's own, its next write would commit with no key.
    if (ENDS_TRANSACTION.test(query) || this.checkout.client.getTransactionStatus?.() === 'I') {
      this.misuse ??= new Error('The handler must leave COMMIT and ROLLBACK to the wrapper. ' +
                                'To undo a part of its work, it can use a savepoint.');
    }
    if (this.misuse) throw this.misuse;
  }

  private guardedQuery(...parameters: unknown[]): unknown {
    const query = parameters[0] as string | { text?: string } | undefined;
    try {
      this.checkOpen(typeof query === 'string' ? query : query?.text);
    } catch (error) {
      const callback = parameters.at(-1);
      if (typeof callback !== 'function') return Promise.reject(error as Error);
      process.nextTick(callback, error);
      return undefined;
    }
    this.queries++;
    return this.checkout.client.query(...parameters as [string]);
  }
}
