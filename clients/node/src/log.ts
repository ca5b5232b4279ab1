/** What nobody is waiting to hear of goes to the console. */

export function log(message: string, ...causes: unknown[]): void {
  console.error('pg-idempotency: %s', message, ...causes);
}

/** Calls one of the application's hooks, whose failure must not change what has happened. */
export async function callHook(name: string, hook: () => unknown): Promise<void> {
  try {
    await hook();
  } catch (error) {
    log(`${name} failed.`, error);
  }
}

export function ignore(): undefined {
  return undefined;
}
