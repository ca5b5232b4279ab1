/** A statement that no request's time limits. */

import type { Statement } from '../queries.js';
import { Deadline } from '../transaction/deadline.js';
import { Transaction } from '../transaction/transaction.js';
import type { Database } from './job.js';

/** Runs it in a transaction of its own, and gives it the whole of `timeout`. */
export function runBounded(
  options: Database, statement: Statement, { spare = false } = {},
): Promise<unknown[]> {
  const deadline = new Deadline();
  return deadline.limit(options, Transaction.runAlone(options, statement, { deadline, spare }));
}
