/** SQL whose values are always bound parameters. */

/** A statement as a template literal gives it: the text, and the values that go in its gaps. */
export type Statement = [TemplateStringsArray, ...unknown[]];

export function sql(...statement: Statement): Statement {
  return statement;
}

export interface Rows {
  rows: unknown[];
  command?: string;
}

/** What node-postgres' clients and pools have in common. */
export interface Queryable {
  query(text: string, values?: unknown[]): Promise<Rows>;
}

export function execute(db: Queryable, [parts, ...values]: Statement): Promise<Rows> {
  return db.query(parts.reduce((text, part, gap) => `${text}$${String(gap)}${part}`), values);
}

/**
 * The columns of `idem_result` that the package selects. JSON and bigint are selected as text, so
 * that the type parsers which an application has installed make no difference.
 */
export interface Reservation {
  outcome: string;
  key: string | null;
  status: number | null;
  headers: string | null;
  body: string | null;
  body_binary: Uint8Array | null;
}

export function sqlstateOf(error: unknown): unknown {
  return (error as { code?: unknown } | null)?.code;
}
