/** JSON that loses nothing in silence. */

/** JSON.stringify() writes a Map as `{}` and NaN as `null`, which would merge requests. */
function refuseLoss(_name: string, value: unknown): unknown {
  const isOpaque = typeof value === 'object' && value !== null && !Array.isArray(value) &&
    Object.prototype.toString.call(value) !== '[object Object]';
  if (isOpaque || (typeof value === 'number' && !Number.isFinite(value))) {
    throw new TypeError('The request has a value that JSON cannot hold, such as a Map or NaN.');
  }
  return value;
}

/** What the application says that a request is: bytes, text, or anything else as JSON. */
export function bytesOf(request: unknown): Buffer {
  if (request instanceof Uint8Array || typeof request === 'string') return Buffer.from(request);
  if (request === undefined) throw new TypeError('The request is missing. For none, give null.');
  return Buffer.from(JSON.stringify(request, refuseLoss));
}
