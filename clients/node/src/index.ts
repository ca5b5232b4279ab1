/** What needs no framework. Each framework's wrappers are in a module of its name. */

export { type Edition, install } from './install.js';
export { finishAbandoned, type Finished, type FinisherOptions } from './jobs/finisher.js';
export type { InboxOptions } from './jobs/inbox.js';
export type { InboxEvent, InboxJob, Job, Lease } from './jobs/job.js';
export type { LeaseOptions } from './jobs/leased.js';
export type { Saved } from './jobs/saved.js';
export { startWorker, type Worker, type WorkerOptions } from './jobs/worker.js';
export { InProgressError, MismatchError, once, type OnceOptions, type Tag } from './once.js';
export type {
  DatabaseOptions, Duration, Isolation, Options, Outcome, Problem, WebhookOptions,
} from './options.js';
export type { WebhookEvent } from './request/serve.js';
export { afterCommit, outside } from './transaction/ambient.js';
