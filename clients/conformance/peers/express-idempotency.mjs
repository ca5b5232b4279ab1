// express-idempotency.  Its README advises against the default store, which is in memory and would
// not outlive a kill, so it gets a data adapter on Redis.  It has no scope, so keys get a prefix.
import { deserialize, serialize } from 'node:v8';

import { getSharedIdempotencyService, idempotency } from 'express-idempotency';
import { createClient } from 'redis';

const redis = await createClient({ url: process.env.REDIS_URL }).connect();
const save = (resource, options) =>
  redis.set(resource.idempotencyKey, serialize(resource).toString('base64'), options);

const middleware = idempotency({
  idempotencyKeyHeader: 'scoped-key',
  responseValidator: {
    isValidForPersistence: ({ statusCode }) => statusCode < 400 || statusCode === 402,
  },
  dataAdapter: {
    async findByIdempotencyKey(key) {
      const stored = await redis.get(key);
      return stored && deserialize(Buffer.from(stored, 'base64'));
    },
    async create(resource) {
      if (!await save(resource, { NX: true })) {
        throw Object.assign(new Error('another request has just taken the key'), { status: 409 });
      }
    },
    update: (resource) => save(resource),
    delete: (key) => redis.del(key),
  },
});
const service = getSharedIdempotencyService();

function scopeKey(req, res, next) {
  const key = req.get('idempotency-key');
  req.headers['scoped-key'] = key && `${req.scope}:${key}`;
  next();
}

export const protect = (handler) => [scopeKey, middleware, async (req, res) => {
  if (service.isHit(req)) return;
  try {
    const { status, headers, body } = await handler(req, res);
    res.status(status).set(headers).send(body);
  } catch (error) {
    await service.reportError(req);
    throw error;
  }
}];
