/** Queries that a handler makes on a connection other than its request's. */

import { type Connection, sqlstateOf } from '../drivers/driver.js';
import { ignore } from '../log.js';
import {
  BEGIN, BRIEF_LOCK_WAITS, COMMIT, ROLLBACK, type Statement,
} from '../queries.js';
import { execute, type Lender, type Line, type Query } from './client.js';

/** A setting that each transaction gets, and what to say when the server enforces it. */
export interface Rule {
  setting: Statement;
  sqlstate: string;
  explanation: string;
}

export const OUTSIDE: Rule = {
  setting: BRIEF_LOCK_WAITS,
  sqlstate: '55P03',
  explanation: 'A query in outside() cannot get a lock. If its own request holds that, as it ' +
    'does on a row that it has written, the query would wait for ever.',
};

class SeparateLine implements Line {
  private last: Promise<unknown> = Promise.resolve();
  private inOwnTransaction = false;

  constructor(private readonly connection: Connection, private readonly rule?: Rule) {}

  get client(): object {
    return this.connection.client;
  }

  run(query: Query): Promise<unknown> {
    const { connection, rule } = this;
    const result = this.last.then(() =>
      rule ? this.runUnder(rule, query) : execute(connection, query));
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

  private async runUnder(rule: Rule, query: Query): Promise<unknown> {
    const { connection } = this;
    const kind = query.control?.kind;
    const isLone = !this.inOwnTransaction && !kind;
    if (kind === 'commit' || kind === 'rollback') this.inOwnTransaction = false;
    try {
      if (isLone) await connection.send([BEGIN, rule.setting]);
      const result = await execute(connection, query);
      if (isLone) await connection.send([COMMIT]);
      if (kind === 'begin') {
        this.inOwnTransaction = true;
        await connection.send([rule.setting]);
      }
      return result;
    } catch (error) {
      if (isLone) await connection.send([ROLLBACK]).catch(ignore);
      if (sqlstateOf(error) === rule.sqlstate) (error as Error).message += `. ${rule.explanation}`;
      throw error;
    }
  }
}

export class Separate implements Lender {
  constructor(private readonly connect: () => Promise<Connection>, private readonly rule?: Rule) {}

  async lend(): Promise<Line> {
    return new SeparateLine(await this.connect(), this.rule);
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
