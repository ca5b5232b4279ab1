/** An attempt that no caller waits for: the finisher's, or the inbox's. */

import { driverOf, type Source } from '../drivers/choose.js';
import type { Driver } from '../drivers/driver.js';
import { callHook, log } from '../log.js';
import type { Outcome } from '../options.js';
import type { Grant } from '../queries.js';
import { refusalFor } from '../request/refusal.js';
import { detached } from '../transaction/ambient.js';
import { Deadline, TimedOut } from '../transaction/deadline.js';
import { Attempt } from './attempt.js';
import type { AnyJob, Settings } from './job.js';
import { Tenure } from './tenure.js';

const running = new WeakMap<Driver, Set<Promise<unknown>>>();

/** Has the workers of this pool wait for some work when they stop. The work must not fail. */
export function keep(source: Source, work: Promise<unknown>): void {
  const driver = driverOf(source);
  const works = running.get(driver) ?? new Set();
  running.set(driver, works.add(work));
  void work.then(() => works.delete(work));
}

/** Waits until no work that was kept for this pool is left. */
export async function drain(source: Source): Promise<void> {
  const works = running.get(driverOf(source));
  while (works?.size) await Promise.all(works);
}

/** Runs an attempt, and gives the report that `onOutcome` has been given. It never fails. */
export async function runUnattended(
  settings: Settings, job: AnyJob, scope: string, grant: Grant,
  onOutcome?: (outcome: Outcome) => unknown,
): Promise<Outcome> {
  const started = performance.now();
  const deadline = new Deadline();
  const tenure = new Tenure(settings, deadline, scope, grant);
  const attempt = detached(() => new Attempt(job, tenure));

  let ending: Pick<Outcome, 'outcome' | 'status' | 'error'>;
  try {
    const { outcome, answer, error } = await deadline.limit(settings, attempt.run());
    ending = { outcome, status: answer?.status, error };
  } catch (error) {
    if (!(error instanceof TimedOut)) log('A job could not be given back.', error);
    ending = { outcome: refusalFor(error)?.code ?? 'error', error };
    await attempt.timedOut;
  }

  const report = {
    ...ending, scope, key: tenure.key, job: job.name, attempt: grant.attempt,
    milliseconds: performance.now() - started,
  };
  void callHook('onOutcome', () => onOutcome?.(report));
  return report;
}
