/** Purging expired keys after a response, for a server that has nothing else to do it. */

import { driverOf, type Source } from '../drivers/choose.js';
import { type Driver, Unavailable } from '../drivers/driver.js';
import { log } from '../log.js';
import { PURGE_IF_DUE } from '../queries.js';
import { detached } from '../transaction/ambient.js';
import { Deadline } from '../transaction/deadline.js';
import { Transaction } from '../transaction/transaction.js';

const SECONDS_AFTER_FAILURE = 60;

/** When each pool may next purge. While one does, that is never. */
const due = new WeakMap<Driver, number>();

async function purge(source: Source, driver: Driver): Promise<void> {
  let seconds = SECONDS_AFTER_FAILURE;
  try {
    const deadline = new Deadline();
    const rows = await deadline.limit(
      {}, Transaction.runAlone(source, PURGE_IF_DUE, { deadline, spare: true }));
    [{ seconds }] = rows as { seconds: number }[];
  } catch (error) {
    // Requests report a database that is away, and a pool that has ended is no fault.
    if (!(error instanceof Unavailable)) log('Expired keys could not be purged.', error);
  }
  due.set(driver, performance.now() + 1000 * seconds);
}

export function purgeIfDue(source: Source): void {
  const driver = driverOf(source);
  if (source.testMode || performance.now() < (due.get(driver) ?? 0)) return;

  due.set(driver, Infinity);
  detached(() => setImmediate(() => void purge(source, driver)));
}
