/** What the database is told of a request. */

import { createHash } from 'node:crypto';

import { Refusal } from './answer.js';
import { bodyLimitOf, checkedScope, type Options } from './options.js';

/** A request of any framework. */
export interface Incoming<Request> {
  /** What the framework gives a handler, and so what the options' functions get. */
  request: Request;
  method: string;
  /** The path and the query, as they were sent. */
  target: string;
  /** By their names in lower case. */
  headers: Record<string, string | string[] | undefined>;
  /** The bytes that arrived or, if only that is left of them, the parsed form. */
  body(limit: number): Promise<Buffer | FormData>;
}

/** The arguments of `idem_http_reserve()` that come from the request. */
export interface Keyed {
  scope: string;
  method: string;
  target: string;
  header: string | null;
  content: Buffer;
}

const FORM = /^\s*(application\/x-www-form-urlencoded|multipart\/form-data)\s*(;|$)/i;

export function tooLarge(limit: number): Refusal {
  return new Refusal(413, `The request's body is past the limit of ${String(limit)} bytes.`);
}

/** A form as JSON of its fields and its files' digests, as a boundary changes on every try. */
async function describeForm(form: FormData): Promise<string> {
  const fields = Object.create(null) as Record<string, string[] | undefined>;
  const files = Object.create(null) as Record<string, string[][] | undefined>;

  for (const [name, value] of form) {
    if (typeof value === 'string') {
      (fields[name] ??= []).push(value);
    } else {
      const type = value.type.split(';')[0].trim() || 'text/plain';
      const digest = createHash('sha256').update(new Uint8Array(await value.arrayBuffer()));
      (files[name] ??= []).push([value.name, type, digest.digest('hex')]);
    }
  }
  return JSON.stringify([fields, files]);
}

/** The description of a form, or nothing if the body has to count byte for byte. */
async function formIn(body: Buffer, type: string): Promise<string | undefined> {
  if (!FORM.test(type)) return undefined;

  const parser = new Response(body, { headers: { 'content-type': type } });
  // eslint-disable-next-line @typescript-eslint/no-deprecated -- it buffers, and so have we
  const description = await parser.formData().then(describeForm, () => undefined);

  // Every byte that is not UTF-8 becomes this one character, so two forms could look the same.
  return description?.includes('\ufffd') ? undefined : description;
}

export async function keyedOf<Request>(
  options: Options<Request>, incoming: Incoming<Request>,
): Promise<Keyed> {
  const { method, target, headers } = incoming;
  const scope = checkedScope(await options.scope(incoming.request));
  const header = [headers['idempotency-key'] ?? []].flat();
  if (header.length === 0) return { scope, method, target, header: null, content: Buffer.alloc(0) };

  const keyed = { scope, method, target, header: header.join(', ') };
  const body = await incoming.body(bodyLimitOf(options));
  const form = Buffer.isBuffer(body)
    ? await formIn(body, String(headers['content-type'])) : await describeForm(body);

  // No real target has a blank in it, so no other body can be taken for a form.
  return form === undefined
    ? { ...keyed, content: body as Buffer }
    : { ...keyed, target: `${target} form`, content: Buffer.from(form) };
}
