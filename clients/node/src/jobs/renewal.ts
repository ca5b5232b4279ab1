/** Keeps a lease alive while a call runs. */

import { sqlstateOf } from '../drivers/driver.js';
import { log } from '../log.js';
import { type Hold, renewJob } from '../queries.js';
import { runBounded } from './bounded.js';
import type { Database } from './job.js';

const LEASE_LOST = 'ID004';

/** A renewal on a silent connection is given up after this long, so that the next can be made. */
const PATIENCE = 10_000;

/** Renews every third of the lease, until the call ends or is aborted. A lost lease aborts it. */
export async function whileRenewing<Result>(
  options: Database, hold: Hold, leaseSeconds: number, call: () => Result,
  abort: AbortController,
): Promise<Awaited<Result>> {
  async function renew(): Promise<void> {
    try {
      await runBounded({ ...options, timeout: PATIENCE }, renewJob(hold), { spare: true });
    } catch (error) {
      if (sqlstateOf(error) === LEASE_LOST) abort.abort(error);
      else log('The lease of a job could not be renewed.', error);
    }
  }

  let renewal: Promise<unknown> | undefined;
  const timer = setInterval(() => {
    if (abort.signal.aborted) clearInterval(timer);
    else renewal ??= renew().then(() => renewal = undefined);
  }, Math.min(1000 * leaseSeconds / 3, 2 ** 31 - 1));

  try {
    return await call();
  } finally {
    clearInterval(timer);
    await renewal;
  }
}
