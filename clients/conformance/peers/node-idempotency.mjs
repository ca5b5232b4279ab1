// @node-idempotency/core on Redis.  It has no framework, so this is the glue that its README
// describes.  The response is stored, with its headers, before any of it is sent.
import { Idempotency, IdempotencyErrorCodes } from '@node-idempotency/core';
import { RedisStorageAdapter } from '@node-idempotency/storage-adapter-redis';

const storage = new RedisStorageAdapter({ url: process.env.REDIS_URL });
await storage.connect();
const idempotency = new Idempotency(storage, { enforceIdempotency: true });

const statuses = {
  [IdempotencyErrorCodes.REQUEST_IN_PROGRESS]: 409,
  [IdempotencyErrorCodes.IDEMPOTENCY_FINGERPRINT_MISSMATCH]: 422,
  [IdempotencyErrorCodes.IDEMPOTENCY_KEY_LEN_EXEEDED]: 400,
};

function send(res, { body, error, additional }) {
  if (error) res.sendStatus(error.status);
  else res.status(additional.status).set(additional.headers).send(Buffer.from(body, 'base64'));
}

export const protect = (handler) => async (req, res) => {
  const { method, headers, body, path } = req;
  const request = { method, headers, body, path, options: { cacheKeyPrefix: req.scope } };
  let response;
  try {
    response = await idempotency.onRequest(request);
  } catch (error) {
    if (!statuses[error.code]) throw error;
    return res.sendStatus(statuses[error.code]);
  }
  if (!response) {
    response = await handler(req, res).then(
      ({ body, ...additional }) => ({ body: Buffer.from(body).toString('base64'), additional }),
      (error) => ({ error: { status: error.status ?? 500 } }));
    await idempotency.onResponse(request, response);
  }
  send(res, response);
};
