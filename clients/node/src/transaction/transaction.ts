/** One transaction on one connection, which always goes back to its pool clean. */

import type { PoolClient } from 'pg';

import { commitsByItselfError, driverOf, type Source } from '../drivers/choose.js';
import { type Connection, type Driver, endedError, type Rows } from '../drivers/driver.js';
import { callHook, ignore } from '../log.js';
import type { DatabaseOptions } from '../options.js';
import {
  BEGIN, BEGIN_AT, COMMIT, NOTHING, ROLLBACK, SETTLE, type Statement, TEST,
} from '../queries.js';
import { Context, type Joinable } from './ambient.js';
import { clientOf, type Line, type Query } from './client.js';
import type { Deadline } from './deadline.js';
import { Separate } from './separate.js';
import { endedByHandlerError, type Session, Sessions } from './sessions.js';

type Settings = Source & Pick<DatabaseOptions<never>, 'isolation' | 'prepare' | 'prepared'>;

const ROLLBACK_QUERY: Query = { config: ROLLBACK.text, ...ROLLBACK, control: { kind: 'rollback' } };

/** Checks that a connection may be used: it has come in time, and is in nobody's transaction. */
async function checked(
  connection: Connection, { testMode }: Settings, deadline?: Deadline,
): Promise<Connection> {
  try {
    if (!testMode && connection.inTransaction()) {
      // The driver reports an error before it learns the state that follows, so ask again.
      await connection.send([NOTHING]).catch(ignore);
      if (connection.inTransaction()) throw commitsByItselfError();
    }
    deadline?.check();
    return connection;
  } catch (error) {
    connection.release();
    throw error;
  }
}

export class Transaction implements Joinable {
  readonly testMode: boolean;

  private readonly sessions: Sessions;
  /** The session of `pool.query()`. */
  private readonly poolSession: Session = { isDb: false };
  private state: 'beginning' | 'open' | 'committing' | 'committed' | 'closed' = 'beginning';
  private preparing = 0;
  private handle?: PoolClient;
  private committing?: Promise<unknown>;
  private closing?: Promise<void>;

  private constructor(
    private readonly options: Settings, private readonly driver: Driver,
    private readonly connection: Connection, private readonly deadline?: Deadline,
  ) {
    this.testMode = options.testMode ?? false;
    this.sessions = new Sessions(connection, this.testMode ? undefined : options.isolation);
    deadline?.onExpiry(() => this.close());
  }

  /**
   * Begins with these statements, and gives the rows of the last. The caller must `close()`. When
   * the deadline passes, the running query is cancelled and the transaction is closed.
   */
  static async begin(
    options: Settings, statements: Statement[], deadline?: Deadline,
  ): Promise<[Transaction, unknown[]]> {
    const { testMode, isolation, prepared } = options;
    const driver = driverOf(options);
    const connection = await checked(await driver.connect(), options, deadline);
    const transaction = new Transaction(options, driver, connection, deadline);
    try {
      const begin = testMode ? TEST.make : isolation ? BEGIN_AT[isolation] : BEGIN;
      const results = await connection.send([begin, ...statements], prepared);
      deadline?.check();
      transaction.state = 'open';
      return [transaction, results[statements.length].rows];
    } catch (error) {
      await transaction.close();
      throw error;
    }
  }

  /**
   * Runs one statement that commits by itself, and gives its rows. With `spare` it does not wait
   * for a full pool.
   */
  static async runAlone(
    options: Settings, statement: Statement,
    { deadline, spare }: { deadline?: Deadline; spare?: boolean } = {},
  ): Promise<unknown[]> {
    if (options.testMode) {
      const [transaction, rows] = await Transaction.begin(options, [statement], deadline);
      await transaction.commit().finally(() => transaction.close());
      return rows;
    }

    const driver = driverOf(options);
    const connecting = (spare ? driver.spare?.() : undefined) ?? driver.connect();
    const connection = await checked(await connecting, options, deadline);
    const transaction = new Transaction(options, driver, connection, deadline);
    try {
      const [{ rows }] = await connection.send([statement], options.prepared);
      transaction.finish();
      return rows;
    } finally {
      await transaction.close();
    }
  }

  /** The transaction as the application gets it. It refuses queries once the transaction ends. */
  get db(): PoolClient {
    const session = { isDb: true };
    return this.handle ??= this.connection.db as PoolClient | undefined ?? clientOf({
      client: this.connection.client,
      run: (query) =>
        this.state === 'open' ? this.sessions.run(session, query) : Promise.reject(endedError()),
      release() { throw new Error('The wrapper releases this connection by itself.'); },
    });
  }

  /** Whether the application may have made a query, other than in its `prepare`. */
  get used(): boolean {
    return this.sessions.tickets > this.preparing || this.connection.db !== undefined;
  }

  get committed(): boolean {
    return this.state === 'committed';
  }

  /** Runs one more of our statements, before any of the application's code, and gives its rows. */
  async ask(statement: Statement): Promise<unknown[]> {
    return (await this.connection.send([statement], this.options.prepared))[0].rows;
  }

  /** Calls the option `prepare`. It comes before the application's other code. */
  async prepare(scope: string): Promise<void> {
    await this.enter(() => this.options.prepare?.(this.db as never, scope));
    this.preparing = this.sessions.tickets;
  }

  /** Runs the application's code, for which the pool leads to this transaction. */
  enter<Result>(work: () => Result): Result {
    if (this.state !== 'open') throw endedError();
    return new Context(this.driver, this).run(work);
  }

  /** Commits after these statements, and gives the rows of the last of them. */
  commit(...statements: Statement[]): Promise<unknown[]> {
    if (this.state !== 'open') return Promise.reject(endedError());
    this.state = 'committing';
    const committing = this.sendCommit(statements);
    this.committing = committing;
    return committing;
  }

  /** Rolls back unless it has committed, and gives the connection back. It never fails. */
  async close(): Promise<void> {
    const { state, sessions } = this;
    if (state === 'committed' || state === 'closed') return this.closing;

    const isStuck = Boolean(this.deadline?.passed) && (state !== 'open' || sessions.isBusy);
    this.state = 'closed';
    if (!sessions.isSettled) sessions.fail(endedError());
    return this.closing = this.connection.abandon(this.testMode ? TEST.undo : ROLLBACK, isStuck);
  }

  afterCommit(hook: () => unknown): void {
    this.sessions.hooks.push(hook);
  }

  run(query: Query): Promise<unknown> {
    if (this.state === 'open') return this.sessions.run(this.poolSession, query);
    return this.barePool().then((pool) => {
      if (this.poolSession.unfinished) throw endedError();
      return pool.run(query);
    });
  }

  async lend(): Promise<Line> {
    if (this.state !== 'open') return (await this.barePool()).lend();

    // A client that is kept past the commit goes on with a connection of its own.
    const session: Session = { isDb: false };
    let leftover: Promise<Line> | undefined;
    const goOn = async (): Promise<Line> => {
      const line = await (await this.barePool()).lend();
      if (session.unfinished) line.run(session.unfinished).catch(ignore);
      return line;
    };
    return {
      client: this.connection.client,
      run: (query) => this.state === 'open'
        ? this.sessions.run(session, query) : (leftover ??= goOn()).then((line) => line.run(query)),
      release: (broken) => {
        // The pool would close a broken client, and the server would roll its transaction back.
        if (broken && session.inner && this.state === 'open') {
          this.sessions.run(session, ROLLBACK_QUERY).catch(ignore);
        }
        leftover?.then((line) => { line.release(broken); }, ignore);
      },
    };
  }

  /** What is left of a handler gets the bare pool after a commit, and nothing after a rollback. */
  private async barePool(): Promise<Separate> {
    await this.committing?.catch(ignore);
    if (!this.committed) throw endedError();
    return new Separate(() => this.driver.connect());
  }

  private async sendCommit(statements: Statement[]): Promise<unknown[]> {
    const { connection, sessions } = this;
    if (!sessions.isSettled) await sessions.settle();
    if (!connection.inTransaction()) throw endedByHandlerError();

    const results: Partial<Rows>[] = await connection.send(
      this.testMode ? [...statements, SETTLE, TEST.release] : [...statements, COMMIT],
      this.options.prepared);

    // In a transaction that an error has aborted, COMMIT rolls back and reports no error.
    if (results.at(-1)?.command === 'ROLLBACK') {
      throw new Error('The handler went on after an SQL error, so nothing was committed.');
    }
    this.finish();
    for (const hook of sessions.hooks) void callHook('afterCommit', hook);
    return results[statements.length - 1]?.rows ?? [];
  }

  private finish(): void {
    if (this.state !== 'closed') this.connection.release();
    this.state = 'committed';
  }
}
