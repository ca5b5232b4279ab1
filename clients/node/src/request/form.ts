/** A form as JSON of its fields and its files' digests, because a boundary changes on every try. */

import { isUtf8 } from 'node:buffer';
import { createHash } from 'node:crypto';

import { Refusal } from './refusal.js';

const MOST_FIELDS = 1000;
const MOST_HEADER_BYTES = 16 * 1024;

/** The body is no form after all, and has to count byte for byte. */
class Malformed extends Error {}

export class Form {
  /** Whether a key that 1.1.0 stored has the fingerprint of this form's bytes. */
  countedAsBytes = false;

  private readonly fields = Object.create(null) as Record<string, string[] | undefined>;
  private readonly files = Object.create(null) as Record<string, string[][] | undefined>;
  private size = 0;

  addField(name: string, value: string): void {
    this.count(name, value);
    (this.fields[name] ??= []).push(value);
  }

  addFile(name: string, fileName: string, type: string, content: Uint8Array): void {
    this.count(name, fileName);
    (this.files[name] ??= []).push([
      fileName, type.split(';')[0].trim().toLowerCase() || 'text/plain',
      createHash('sha256').update(content).digest('hex'),
    ]);
  }

  get description(): Buffer {
    return Buffer.from(JSON.stringify([this.fields, this.files]));
  }

  private count(...texts: string[]): void {
    this.countedAsBytes ||= texts.some((text) => text.includes('\ufffd'));
    if (++this.size > MOST_FIELDS) {
      throw new Refusal(413, 'too_many_fields',
                        `The form has more than ${String(MOST_FIELDS)} fields and files.`);
    }
  }
}

/** Every byte that is not UTF-8 would become one character, so two forms could look the same. */
function textOf(bytes: Buffer): string {
  if (!isUtf8(bytes)) throw new Malformed();
  return bytes.toString();
}

function percentDecoded(text: string): string {
  const bytes = Buffer.from(text);
  const digit = (at: number): number => parseInt(String.fromCharCode(bytes[at]), 16);
  let length = 0;
  for (let at = 0; at < bytes.length; at++) {
    const escaped = bytes[at] === 0x25 ? digit(at + 1) * 16 + digit(at + 2) : NaN;
    bytes[length++] = escaped >= 0 ? escaped : bytes[at] === 0x2b ? 0x20 : bytes[at];
    if (escaped >= 0) at += 2;
  }
  return textOf(bytes.subarray(0, length));
}

function readUrlencoded(form: Form, body: Buffer): void {
  for (const [pair] of textOf(body).matchAll(/[^&]+/g)) {
    const [name] = pair.split('=', 1);
    form.addField(percentDecoded(name), percentDecoded(pair.slice(name.length + 1)));
  }
}

/** A header's parameters, by their names in lower case. A value keeps its quotes. */
function parametersOf(header: string): Map<string, string> {
  const matches = header.matchAll(/;[ \t]*([\w*-]+)[ \t]*=[ \t]*("(?:\\"(?!;|$)|[^"])*"|[^;\s]*)/g);
  return new Map(Array.from(matches, ([, name, value]) => [name.toLowerCase(), value]));
}

function unquoted(value: string): string {
  return value.replace(/^"(.*)"$/s, '$1');
}

/** Browsers escape three characters in a name. */
function nameIn(value: string): string {
  return unquoted(value).replace(/%(0A|0D|22)/g, (escape) => decodeURIComponent(escape));
}

function readPart(form: Form, part: Buffer): void {
  const end = part.subarray(0, MOST_HEADER_BYTES).indexOf('\r\n\r\n');
  if (end < 0) throw new Malformed();

  const headers = new Map(textOf(part.subarray(0, end)).split('\r\n').map((line) => {
    const [name] = line.split(':', 1);
    return [name.trim().toLowerCase(), line.slice(name.length + 1).trim()];
  }));
  const parameters = parametersOf(headers.get('content-disposition') ?? '');
  const name = parameters.get('name');
  const fileName = parameters.get('filename') ?? parameters.get('filename*');
  if (name === undefined) throw new Malformed();
  form.countedAsBytes ||= !name.startsWith('"') || fileName?.startsWith('"') === false;

  let content = part.subarray(end + 4);
  if (headers.get('content-transfer-encoding') === 'base64') {
    content = Buffer.from(content.toString(), 'base64');
  }
  if (fileName === undefined) form.addField(nameIn(name), textOf(content));
  else form.addFile(nameIn(name), nameIn(fileName), headers.get('content-type') ?? '', content);
}

function readMultipart(form: Form, body: Buffer, type: string): void {
  const boundary = unquoted(parametersOf(type).get('boundary') ?? '');
  if (!boundary) throw new Malformed();

  // The first delimiter needs no line break before it.
  const delimiter = Buffer.from(`\r\n--${boundary}`);
  const opensBody = body.subarray(0, delimiter.length - 2).equals(delimiter.subarray(2));
  for (let at = opensBody ? -2 : body.indexOf(delimiter); at !== -1;) {
    const start = at + delimiter.length;
    if (body.toString('latin1', start, start + 2) === '--') {
      // A parser might find more in what follows, which would then not count.
      if (body.includes(delimiter, start)) break;
      return;
    }
    at = body.indexOf(delimiter, start);
    if (at !== -1) readPart(form, body.subarray(start, at));
  }
  throw new Malformed();
}

/** The form that a body is, or nothing if it has to count byte for byte. */
export function formIn(body: Buffer, type: string): Form | undefined {
  const kind = /^\s*(?:application\/x-www-form-urlencoded|(multipart)\/form-data)\s*(?:;|$)/i
    .exec(type);
  if (!kind) return undefined;

  const form = new Form();
  try {
    if (kind[1]) readMultipart(form, body, type);
    else readUrlencoded(form, body);
  } catch (error) {
    if (error instanceof Malformed) return undefined;
    throw error;
  }
  return form;
}

/** A form that the framework has parsed, and whose bytes are gone. */
export async function formOf(parsed: FormData): Promise<Form> {
  const form = new Form();
  for (const [name, value] of parsed) {
    if (typeof value === 'string') form.addField(name, value);
    else form.addFile(name, value.name, value.type, new Uint8Array(await value.arrayBuffer()));
  }
  return form;
}
