// A piece of work, as the code in its callback sees it.

import type { Money } from "../values/money.js";

export interface Charge {
  /** It replaces the `cost` that the work began with. */
  money?: Money;
  inputTokens?: number;
  outputTokens?: number;
}

/** A goal, handover, tool call, model call or step that is under way. */
export interface Work {
  /** Its event's id. */
  readonly id: string;
  /** Its goal's id. */
  readonly goal: string;
  /** It aborts with a `Stopped` when a stop reaches the work, and with any `signal` given to it or to work around it. */
  readonly signal: AbortSignal;
  /** What is recorded with its end, in place of the callback's value. Set it to null to record nothing. */
  result: unknown;
  /** Adds to what this work has cost, without the work below it. A goal has no cost of its own. */
  charge(charge: Charge): void;
}

export interface Goal extends Work {
  /** Whether the goal was met. Unless you say, that is unknown, or false if the callback throws. */
  met?: boolean;
  /** Whether the answer reached the person. Unless you say, it did if the callback does not throw. */
  delivered?: boolean;
}

export interface Handover extends Work {
  /** Set it if the child gave up because its budget ran out. */
  exhausted?: boolean;
}

export interface ModelCall extends Work {
  /** Set it if the call is about to fail and the provider charges nothing, as for a rate limit. */
  unbilled?: boolean;
}

/** What the work does. Its value is recorded as the result, and is given back. */
export type Callback<Given extends Work, Value> = (work: Given) => Value | PromiseLike<Value>;

export interface WorkOptions {
  /** Calls the work off: it ends a wait for a decision, and aborts the work's own `signal`. */
  signal?: AbortSignal;
}

/** Both are inherited unless they are given, and hold for all work inside. */
export interface EnforceOptions extends WorkOptions {
  /** Whether each handover, tool call and model call asks the ledger first. */
  enforce?: boolean;
  /** How long a held request waits for its approval. The default is no limit. */
  approvalTimeoutMs?: number;
}

/** @internal */
export const ENFORCE_OPTIONS = { signal: "signal", enforce: "flag", approvalTimeoutMs: "wait" } as const;
