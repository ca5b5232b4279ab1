/** A job's input and the results of its steps, which are saved as JSON text. */

/* eslint-disable @typescript-eslint/no-invalid-void-type -- a step may return nothing */

/** A value as it comes back from its JSON. It is `never` if it cannot be saved. */
export type Saved<Value> =
  unknown extends Value ? Value : Value extends undefined | void ? null : SavedMember<Value>;

type Unsaveable =
  | Error | ReadonlyMap<unknown, unknown> | ReadonlySet<unknown> | Response | PromiseLike<unknown>
  | symbol | ((...parameters: never[]) => unknown);

type SavedMember<Value> =
  unknown extends Value ? Value
  : Value extends string | number | boolean | null | undefined ? Value
  : Value extends bigint ? string
  : Value extends { toJSON(): infer Json } ? SavedMember<Json>
  : Value extends Unsaveable ? never
  : Value extends readonly unknown[] ? { [Index in keyof Value]: Saved<Value[Index]> }
  : { [Name in keyof Value]: SavedMember<Value[Name]> };

/** `Object` for a plain object, and otherwise the name of a built-in class, whatever its realm. */
export function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice('[object '.length, -1);
}

/** What JSON would lose of a value, given what its `toJSON()` has made of it. */
function lossIn(value: unknown, json: unknown): string | undefined {
  if (kindOf(value) === 'Error') return 'an Error';
  if (kindOf(value) === 'Date' && json === null) return 'an invalid Date';
  if (typeof json === 'number') return Number.isFinite(json) ? undefined : String(json);
  if (typeof json === 'function' || typeof json === 'symbol') return `a ${typeof json}`;
  if (typeof json !== 'object' || json === null || Array.isArray(json)) return undefined;
  if (kindOf(json) !== 'Object') return `an object of the class ${kindOf(json)}`;

  // A class may keep all that it has in private fields.
  const prototype = Object.getPrototypeOf(json) as object | null;
  const isHidden = prototype && Object.getPrototypeOf(prototype) !== null &&
    Object.keys(json).length === 0;
  return isHidden ? `an object of the class ${json.constructor.name}` : undefined;
}

function replace(this: Record<string, unknown>, name: string, json: unknown): unknown {
  const loss = lossIn(this[name], json);
  if (loss) throw new TypeError(`${name ? JSON.stringify(name) : 'it'} is ${loss}`);
  return typeof json === 'bigint' ? String(json) : json;
}

/** A value's JSON text. The error for one that has none begins with `subject`. */
export function jsonOf(value: unknown, subject: string): string {
  try {
    return JSON.stringify(value ?? null, replace);
  } catch (cause) {
    throw new TypeError(`${subject} cannot be saved as JSON: ${(cause as Error).message}. ` +
                        'Return plain data, such as an id.', { cause });
  }
}
