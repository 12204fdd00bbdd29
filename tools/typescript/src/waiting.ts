// Waiting. What a caller awaits keeps the process alive, and what the client does in the background does not.

import { setImmediate } from "node:timers/promises";

/** Ends a subscription. */
export type Release = () => void;

// Node fires a longer timer at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;
// Patience is spent in so many parts.
const PARTS = 10;

/** Something that happens once. */
export class Latch {
  #listeners: Set<() => void> | undefined = new Set();

  get isSet(): boolean {
    return !this.#listeners;
  }

  set(): void {
    const listeners = this.#listeners ?? [];
    this.#listeners = undefined;
    for (const listener of listeners) listener();
  }

  /** Calls `listener` when it happens, or now if it has. */
  listen(listener: () => void): Release {
    if (this.#listeners) this.#listeners.add(listener);
    else listener();
    return () => this.#listeners?.delete(listener);
  }
}

/** Resolves when one of `latches` is set, or after `ms`, which may be infinite. It keeps the process alive. */
export function wait(ms: number, ...latches: Latch[]): Promise<void> {
  return race(ms, latches, true);
}

/** The same for background work, in spite of which the process may end. */
export function idle(ms: number, ...latches: Latch[]): Promise<void> {
  return race(ms, latches, false);
}

async function race(ms: number, latches: Latch[], keepsAlive: boolean): Promise<void> {
  if (latches.some((latch) => latch.isSet)) return;
  let timer: NodeJS.Timeout | undefined;
  let releases: Release[] = [];
  await new Promise<void>((resolve) => {
    const arm = (left: number): void => {
      const next = left > LONGEST_TIMER_MS ? () => arm(left - LONGEST_TIMER_MS) : resolve;
      timer = setTimeout(next, Math.max(0, Math.min(left, LONGEST_TIMER_MS)));
      if (!keepsAlive) timer.unref();
    };
    arm(ms);
    releases = latches.map((latch) => latch.listen(resolve));
  });
  clearTimeout(timer);
  for (const release of releases) release();
}

/** Time to wait for the ledger. A blocked event loop can hear no answer, so it costs at most one part. */
export class Patience {
  leftMs: number;
  readonly #partMs: number;

  constructor(ms: number) {
    this.leftMs = ms;
    this.#partMs = ms / PARTS;
  }

  get isOver(): boolean {
    return this.leftMs <= 0;
  }

  /** Waits for one of `latches`, for at most `ms` and at most one part. */
  async spend(ms: number, ...latches: Latch[]): Promise<void> {
    const [began, most] = [performance.now(), Math.min(ms, this.#partMs, this.leftMs)];
    await wait(most, ...latches);
    this.leftMs -= Math.min(performance.now() - began, most);
    // Timers fire before what has arrived is read.
    if (this.isOver) await setImmediate();
  }

  /** Waits for one of `latches`, for as long as it lasts. */
  async until(...latches: Latch[]): Promise<void> {
    while (!this.isOver && !latches.some(({ isSet }) => isSet)) await this.spend(Infinity, ...latches);
  }
}

export function keepAlive(): Release {
  const timer = setInterval(() => {}, LONGEST_TIMER_MS);
  return () => clearInterval(timer);
}

const aborts = new WeakMap<AbortSignal, Latch>();

/** The abort of `signal`. All work shares one listener, since Node warns of a signal that has more than ten. */
export function abortOf(signal: AbortSignal): Latch {
  const known = aborts.get(signal);
  if (known) return known;
  const latch = new Latch();
  aborts.set(signal, latch);
  if (signal.aborted) latch.set();
  else signal.addEventListener("abort", () => latch.set(), { once: true });
  return latch;
}
