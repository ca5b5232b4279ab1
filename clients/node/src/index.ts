/** What needs no framework. Each framework's wrappers are in a module of its name. */

export { type Edition, install } from './install.js';
export { finishAbandoned } from './lease.js';
export type { Finished, Job, Lease, LeaseOptions } from './lease.js';
export { InProgressError, MismatchError, once, type OnceOptions, type Tag } from './once.js';
export type { DatabaseOptions, Options, Problem, WebhookOptions } from './options.js';
export type { WebhookEvent } from './serve.js';
