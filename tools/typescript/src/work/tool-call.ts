// An agent's use of a tool.

import { Effect, Outcome } from "../generated/counterfoil/event/v1/event_pb.js";
import { checkOptions } from "../options.js";
import { content } from "../values/content.js";
import { type Money, parseMoney } from "../values/money.js";
import { omit } from "../values/omit.js";
import { authorize } from "./authorize.js";
import { Meter } from "./meter.js";
import { eventAt, nearestBranch, under } from "./place.js";
import { activeContext, currentRun, perform, type Plan } from "./run.js";
import { foreignSpan, isSpanOf, withBaggage, withSpan } from "./spans.js";
import { type Callback, ENFORCE_OPTIONS, type EnforceOptions, type Work } from "./work.js";

const EFFECTS = { reads: Effect.READS, changes: Effect.CHANGES };
// The longest that a call keeps its span waiting.
const HEAD_START_MS = 1000;

export interface ToolCallOptions extends EnforceOptions {
  tool: string;
  /** The name by which a framework knows the tool, so that its span counts as the same call. */
  alias?: string;
  arguments?: unknown;
  /** Keys that are left out of the arguments, at any depth. */
  omit?: readonly string[];
  /** What it costs, if that is known beforehand. */
  cost?: Money;
  /** The most that it can cost. `charge` it with the real cost later. */
  maxCost?: Money;
  effect?: "reads" | "changes";
  /** The tool that would undo it. */
  reversalTool?: string;
  /** The id of a call that it undoes. */
  reverses?: string;
  /** What the tool provides, where scopes name capabilities. */
  capability?: string;
  /** The runtime's id for this call. */
  callId?: string;
}

/** Runs `callback` as a call of a tool. */
export async function toolCall<Value>(options: ToolCallOptions, callback: Callback<Work, Value>): Promise<Value> {
  return perform(planToolCall(options), callback);
}

/** @internal */
export function checkToolCall(options: ToolCallOptions): void {
  checkOptions("The options of a tool call", options, {
    tool: "name",
    alias: "text",
    arguments: "other",
    omit: "texts",
    cost: "other",
    maxCost: "other",
    effect: Object.keys(EFFECTS),
    reversalTool: "text",
    reverses: "text",
    capability: "text",
    callId: "text",
    ...ENFORCE_OPTIONS,
  });
  for (const money of [options.cost, options.maxCost]) parseMoney(money);
}

/** @internal */
export function planToolCall(options: ToolCallOptions): Plan {
  checkToolCall(options);
  const { tool, effect, reversalTool, reverses, capability, callId, signal } = options;
  const [parent, around, meter] = [currentRun(), activeContext(), new Meter(parseMoney(options.cost))];
  const outer = parent.plan.inside;
  // An alias that names the call around this one would make the two count as one.
  const alias = options.alias === tool || options.alias === outer.tool ? "" : (options.alias ?? "");
  // Under a running call of the same tool, the ledger would take this for another report of that call.
  const place = outer.tool === tool ? { ...outer, parent: nearestBranch(outer) } : outer;
  const inside = under(place, options, tool);
  const call = { tool, alias, reversalTool, reverses, capability, callId, effect: effect && EFFECTS[effect] };
  const costs = { cost: meter.cost, maxCost: parseMoney(options.maxCost) };
  const start = eventAt(place, {
    id: inside.parent,
    span: foreignSpan(around, place.parent),
    kind: { case: "toolCall", value: { ...call, ...costs, outcome: Outcome.RUNNING } },
    content: content({ arguments: omit(options.arguments, options.omit, tool) }),
  });
  // A span that reached the ledger first would be judged by its own name, which the scopes need not know.
  const mustLead = !inside.enforce && (isSpanOf(around, alias) || (Boolean(capability) && isSpanOf(around, tool)));
  return {
    id: start.id,
    inside,
    context: withSpan(withBaggage(around, place), start.id),
    parent,
    signal,
    meter,
    begin: (run) => (inside.enforce ? authorize(run, start) : run.link.outbox.put(start)),
    async end({ link: { outbox } }, outcome, said) {
      outbox.put(
        eventAt(inside, { kind: { case: "toolCall", value: { tool, outcome, cost: meter.cost } }, content: said }),
      );
      if (mustLead) await outbox.drain({ patience: outbox.patienceLeft(HEAD_START_MS) });
    },
  };
}
