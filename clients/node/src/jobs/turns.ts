/** Runs what a job asks for one at a time, in the order in which it asked. */

import { setImmediate as nextTask } from 'node:timers/promises';

/** A promise that knows whether anyone has asked for its result. */
class Turn<Result> extends Promise<Result> {
  static override readonly [Symbol.species] = Promise;

  isHeard = false;

  override then<Fulfilled, Rejected>(
    ...handlers: Parameters<typeof Promise.prototype.then<Fulfilled, Rejected>>
  ): Promise<Fulfilled | Rejected> {
    this.isHeard = true;
    return super.then(...handlers);
  }
}

export class Turns {
  private last: Promise<unknown> = Promise.resolve();
  private pending = 0;
  private readonly failed: [Turn<unknown>, unknown][] = [];

  /** If nobody awaits the result, its error does not end the process. See `checkHeard()`. */
  add<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.last.then(work);
    const turn = new Turn<Result>((resolve) => { resolve(result); });
    this.pending++;
    this.last = turn.catch((error: unknown) => this.failed.push([turn, error]))
      .finally(() => this.pending--);
    turn.isHeard = false;
    return turn;
  }

  /** Waits for all turns, and for those that they lead to. */
  async drain(): Promise<void> {
    while (this.pending > 0) {
      await this.last;
      await nextTask();
    }
  }

  hasThrown(error: unknown): boolean {
    return this.failed.some(([, thrown]) => thrown === error);
  }

  /** Throws the error of a turn whose result nobody has asked for. */
  checkHeard(): void {
    const unheard = this.failed.find(([turn]) => !turn.isHeard);
    if (unheard) throw unheard[1];
  }
}
