// Finding the work around the caller.

import type { Context, Span } from "@opentelemetry/api";

import { currentGoal, currentRun } from "./run.js";
import { baggageMember, GOAL } from "./spans.js";
import type { Work } from "./work.js";

/** The innermost work around the caller. It throws `NoGoal` if there is none. */
export function current(): Work {
  return currentRun().work;
}

/** A span processor that keeps a framework's spans in a goal whose id is not their trace id. */
export class GoalStamp {
  onStart(span: Span, parent: Context): void {
    const goal = baggageMember(parent, GOAL) || currentGoal();
    if (goal) span.setAttribute(GOAL, goal);
  }

  onEnd(): void {}

  async forceFlush(): Promise<void> {}

  async shutdown(): Promise<void> {}
}
