/** What needs no framework. Each framework's wrappers are in a module of its name. */

export { type Edition, install } from './install.js';
export { finishAbandoned } from './jobs/lease.js';
export type { Finished, Job, Lease, LeaseOptions } from './jobs/lease.js';
export { InProgressError, MismatchError, once, type OnceOptions, type Tag } from './once.js';
export type {
  DatabaseOptions, Duration, Isolation, Options, Outcome, Problem, WebhookOptions,
} from './options.js';
export type { WebhookEvent } from './request/serve.js';
export { afterCommit, outside } from './transaction/ambient.js';
