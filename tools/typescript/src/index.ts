// Record, authorize and stop the work of AI agents, with the Counterfoil ledger that COUNTERFOIL_LEDGER names.

export {
  CounterfoilError,
  Denied,
  Disputed,
  Held,
  Misconfigured,
  NoGoal,
  QueueFull,
  Refused,
  Revoked,
  Stopped,
  Unauthorized,
  Undelivered,
  Unreachable,
} from "./errors.js";
export { Client, type ClientOptions, flush } from "./link/client.js";
export type { Credentials } from "./link/credentials.js";
export { type Logger, setLogger } from "./log.js";
export type { Agent, Card } from "./values/agent.js";
export type { Money } from "./values/money.js";
export type { Approval, Bounds, Budget, DataPolicy, Range, Scope } from "./values/scope.js";
export { type Carrier, environ, headers, resume, type ResumeOptions } from "./work/carry.js";
export { current, GoalStamp } from "./work/current.js";
export { goal, type GoalOptions } from "./work/goal.js";
export { handover, type HandoverOptions } from "./work/handover.js";
export { modelCall, type ModelCallOptions, step, type StepOptions } from "./work/step.js";
export { toolCall, type ToolCallOptions } from "./work/tool-call.js";
export type { Callback, Charge, Goal, Handover, ModelCall, Work } from "./work/work.js";
