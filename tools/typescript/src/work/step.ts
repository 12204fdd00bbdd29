// Model calls and other steps. Only a step's end lies under it, and other work in its callback lies beside it.

import { Outcome } from "../generated/counterfoil/event/v1/event_pb.js";
import { checkOptions } from "../options.js";
import { type Amount, type Money, parseMoney } from "../values/money.js";
import { authorize } from "./authorize.js";
import { Meter } from "./meter.js";
import { eventAt } from "./place.js";
import { activeContext, currentRun, perform, type Plan } from "./run.js";
import { foreignSpan, withSpan } from "./spans.js";
import type { Callback, ModelCall, Work, WorkOptions } from "./work.js";

export interface StepOptions extends WorkOptions {
  /** What sort of work it is. The default is `chat`. */
  operation?: string;
  model?: string;
}

export interface ModelCallOptions extends StepOptions {
  model: string;
  /** The most tokens that it sends. */
  maxInputTokens?: number;
  /** The most tokens that the model may return. Give the provider the same limit. */
  maxOutputTokens?: number;
  /** The most that it can cost, for a model that has no price at the ledger. */
  maxCost?: Money;
  /** Whether it asks the ledger first. It is inherited unless given. */
  enforce?: boolean;
}

/** Runs `callback` as other work, which you can `charge`. Unlike a model call, it never asks the ledger. */
export async function step<Value>(options: StepOptions, callback: Callback<Work, Value>): Promise<Value> {
  checkOptions("The options of step()", options, { operation: "text", model: "text", signal: "signal" });
  return perform(planStep(options, {}, false), callback);
}

/**
 * Runs `callback` as a call of a model. `charge` it with the real tokens.
 *
 * If it is enforced, it runs only if the budgets have room for its most tokens, at the ledger's price.
 */
export async function modelCall<Value>(
  options: ModelCallOptions,
  callback: Callback<ModelCall, Value>,
): Promise<Value> {
  return perform(planModelCall(options), callback);
}

/** @internal */
export function planModelCall(options: ModelCallOptions): Plan<ModelCall> {
  checkOptions("The options of a model call", options, {
    model: "name",
    operation: "text",
    maxInputTokens: "count",
    maxOutputTokens: "count",
    maxCost: "other",
    enforce: "flag",
    signal: "signal",
  });
  const most = {
    maxInputTokens: BigInt(options.maxInputTokens ?? 0),
    maxOutputTokens: BigInt(options.maxOutputTokens ?? 0),
    maxCost: parseMoney(options.maxCost),
  };
  const plan = planStep(options, most, options.enforce ?? currentRun().plan.inside.enforce);
  // The ledger counts a provider's span as the same call only if it lies under this one.
  return { ...plan, context: withSpan(plan.context, plan.id) };
}

function planStep(
  { operation = "chat", model, signal }: StepOptions,
  most: { maxInputTokens?: bigint; maxOutputTokens?: bigint; maxCost?: Amount },
  asks: boolean,
): Plan<ModelCall> {
  const [parent, around, meter] = [currentRun(), activeContext(), new Meter()];
  const { inside } = parent.plan;
  const start = eventAt(inside, {
    span: foreignSpan(around, inside.parent),
    kind: { case: "step", value: { operation, model, outcome: Outcome.RUNNING, ...most } },
  });
  return {
    id: start.id,
    inside,
    context: around,
    parent,
    signal,
    asks,
    meter,
    begin: (run) => (asks ? authorize(run, start) : run.link.outbox.put(start)),
    end({ link, work }, outcome, said) {
      const value = { operation, model, outcome, cost: meter.cost ?? (work.unbilled ? { unbilled: true } : undefined) };
      link.outbox.put(eventAt(inside, { parent: start.id, kind: { case: "step", value }, content: said }));
    },
  };
}
