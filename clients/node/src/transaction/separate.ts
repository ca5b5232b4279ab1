/** Queries that a handler makes on a connection other than its request's. */

import { type Connection, sqlstateOf } from '../drivers/driver.js';
import { ignore } from '../log.js';
import { BEGIN, BRIEF_LOCK_WAITS, COMMIT, ROLLBACK } from '../queries.js';
import { execute, type Lender, type Line, type Query } from './client.js';

const LOCK_NOT_AVAILABLE = '55P03';

class SeparateLine implements Line {
  private last: Promise<unknown> = Promise.resolve();
  private inOwnTransaction = false;

  constructor(private readonly connection: Connection, private readonly isOutside: boolean) {}

  get client(): object {
    return this.connection.client;
  }

  run(query: Query): Promise<unknown> {
    const result = this.last.then(() =>
      this.isOutside ? this.runOutside(query) : execute(this.connection, query));
    this.last = result.catch(ignore);
    return result;
  }

  release(): void {
    const { connection } = this;
    this.last = this.last.then(async () => {
      if (connection.inTransaction()) await connection.abandon(ROLLBACK, false);
      else connection.release();
    }).catch(ignore);
  }

  /** Limits each transaction's waits for locks, because its own request may hold them. */
  private async runOutside(query: Query): Promise<unknown> {
    const { connection } = this;
    const kind = query.control?.kind;
    const isLone = !this.inOwnTransaction && !kind;
    if (kind === 'commit' || kind === 'rollback') this.inOwnTransaction = false;
    try {
      if (isLone) await connection.send([BEGIN, BRIEF_LOCK_WAITS]);
      const result = await execute(connection, query);
      if (isLone) await connection.send([COMMIT]);
      if (kind === 'begin') {
        this.inOwnTransaction = true;
        await connection.send([BRIEF_LOCK_WAITS]);
      }
      return result;
    } catch (error) {
      if (isLone) await connection.send([ROLLBACK]).catch(ignore);
      if (sqlstateOf(error) === LOCK_NOT_AVAILABLE) {
        (error as Error).message += '. A query in outside() cannot get a lock. If its own ' +
          'request holds that, as it does on a row that it has written, it would wait for ever.';
      }
      throw error;
    }
  }
}

export class Separate implements Lender {
  constructor(
    private readonly connect: () => Promise<Connection>, private readonly isOutside = false,
  ) {}

  async lend(): Promise<Line> {
    return new SeparateLine(await this.connect(), this.isOutside);
  }

  async run(query: Query): Promise<unknown> {
    const line = await this.lend();
    try {
      return await line.run(query);
    } finally {
      line.release(false);
    }
  }
}
