// Work that one agent hands to another.

import { Outcome, Shape, State } from "../generated/counterfoil/event/v1/event_pb.js";
import { checkOptions } from "../options.js";
import { type Agent, toAgent } from "../values/agent.js";
import { content } from "../values/content.js";
import { type Money, parseMoney } from "../values/money.js";
import { omit } from "../values/omit.js";
import { encodeScope, type Scope } from "../values/scope.js";
import { authorize } from "./authorize.js";
import { Meter } from "./meter.js";
import { eventAt, under } from "./place.js";
import { activeContext, currentRun, perform } from "./run.js";
import { foreignSpan, withBaggage, withSpan } from "./spans.js";
import { type Callback, ENFORCE_OPTIONS, type EnforceOptions, type Handover } from "./work.js";

const SHAPES = { subagent: Shape.SUBAGENT, peer: Shape.PEER, remote: Shape.REMOTE };

export interface HandoverOptions extends EnforceOptions {
  /** The agent that gets the work. */
  to: Agent | string;
  task?: unknown;
  /** Keys that are left out of the task, at any depth. */
  omit?: readonly string[];
  scope?: Scope;
  /** By default a subagent, or remote if the agent has a card. */
  shape?: "subagent" | "peer" | "remote";
  /** The agent's own price. */
  cost?: Money;
  /** The most that the whole branch can cost. */
  maxCost?: Money;
  /** The keys that its result must have. */
  contract?: readonly string[];
  /** A short label for why the data is handed over. */
  purpose?: string;
  /** The legal basis for passing on personal data, such as `gdpr-6-1-b`. */
  legalBasis?: string;
  /** An opaque id that is the same when the same task is handed over again. */
  taskId?: string;
}

/** Runs `callback` as the work of another agent, in a branch of its own. */
export async function handover<Value>(options: HandoverOptions, callback: Callback<Handover, Value>): Promise<Value> {
  checkOptions("The options of handover()", options, {
    to: "other",
    task: "other",
    omit: "texts",
    scope: "other",
    shape: Object.keys(SHAPES),
    cost: "other",
    maxCost: "other",
    contract: "texts",
    purpose: "text",
    legalBasis: "text",
    taskId: "text",
    ...ENFORCE_OPTIONS,
  });
  const [to, price] = [toAgent(options.to), parseMoney(options.cost)];
  const { shape = to.card ? "remote" : "subagent", contract = [], purpose, legalBasis, taskId, signal } = options;
  const [parent, around, meter] = [currentRun(), activeContext(), new Meter(price)];
  const place = parent.plan.inside;
  const inside = under(place, options);
  const given = {
    to,
    shape: SHAPES[shape],
    scope: encodeScope(options.scope),
    contract: contract.length > 0 ? { fields: [...contract] } : undefined,
    state: inside.enforce ? State.UNSPECIFIED : State.WORKING,
    cost: meter.cost,
    maxCost: parseMoney(options.maxCost),
    purpose,
    legalBasis,
    taskId,
  };
  const start = eventAt(place, {
    id: inside.parent,
    span: foreignSpan(around, place.parent),
    kind: { case: "handover", value: given },
    content: content({ task: omit(options.task, options.omit, to.name) }),
  });
  return perform<Handover, Value>(
    {
      id: start.id,
      inside,
      context: withSpan(withBaggage(around, inside), start.id),
      parent,
      signal,
      meter,
      async begin(run) {
        if (!inside.enforce) return run.link.outbox.put(start);
        await authorize(run, start);
        run.link.outbox.put(eventAt(inside, { kind: { case: "handoverUpdate", value: { state: State.WORKING } } }));
      },
      end({ link, work }, outcome, said) {
        const value = { state: work.exhausted ? State.EXHAUSTED : stateAfter(outcome), cost: meter.cost };
        link.outbox.put(eventAt(inside, { kind: { case: "handoverUpdate", value }, content: said }));
      },
    },
    callback,
  );
}

function stateAfter(outcome: Outcome): State {
  // Not merely completed: the code after the handover is the parent's, and has the result.
  if (outcome === Outcome.OK) return State.RETURNED;
  return outcome === Outcome.CANCELLED ? State.CANCELLED : State.FAILED;
}
