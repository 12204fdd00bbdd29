// A goal, from its opening to its close.

import { Outcome } from "../generated/counterfoil/event/v1/event_pb.js";
import { type Agent, toAgent } from "../values/agent.js";
import { checkOptions } from "../options.js";
import { content } from "../values/content.js";
import { omit } from "../values/omit.js";
import { encodeScope, type Scope } from "../values/scope.js";
import { isIdentifier, isTraceId, newTraceId } from "./ids.js";
import { OUTERMOST_OPTIONS, type OutermostOptions, topOf } from "./outermost.js";
import { eventAt, under } from "./place.js";
import { activeContext, perform } from "./run.js";
import { foreignSpan, withBaggage, withSpan } from "./spans.js";
import type { Callback, Goal } from "./work.js";

export interface GoalOptions extends OutermostOptions {
  /** The agent that is given the goal. */
  agent: Agent | string;
  task?: unknown;
  /** Keys that are left out of the task, at any depth. */
  omit?: readonly string[];
  /** An opaque id of the person who gives it. */
  person?: string;
  /** The agent or person who stands behind the answer. */
  owner?: string;
  /** The people who can stop it. */
  stoppers?: readonly string[];
  scope?: Scope;
  /** By default a random trace id. Give each run its own. */
  id?: string;
  /** The mandate whose budgets it shares with other goals. */
  mandate?: string;
  /** The test case that it runs. */
  caseId?: string;
}

/** Opens a goal, runs `callback` in it, and closes it. */
export async function goal<Value>(options: GoalOptions, callback: Callback<Goal, Value>): Promise<Value> {
  checkOptions("The options of goal()", options, {
    agent: "other",
    task: "other",
    omit: "texts",
    person: "text",
    owner: "text",
    stoppers: "texts",
    scope: "other",
    id: "text",
    mandate: "text",
    caseId: "text",
    ...OUTERMOST_OPTIONS,
  });
  const { id = newTraceId(), person, owner, stoppers = [], mandate, caseId, signal } = options;
  if (!isIdentifier(id)) throw new RangeError("A goal's id must have 1 to 256 bytes, and no control character.");
  const [agent, scope, around] = [toAgent(options.agent), encodeScope(options.scope), activeContext()];
  const top = topOf(id, isTraceId(id) ? id : newTraceId(), options);
  const inside = under(top, options);
  const opening = eventAt(top, {
    id: inside.parent,
    span: foreignSpan(around, ""),
    kind: { case: "opened", value: { agent, scope, person, owner, stoppers: [...stoppers], mandate, caseId } },
    content: content({ task: omit(options.task, options.omit, agent.name) }),
  });
  return perform<Goal, Value>(
    {
      id: opening.id,
      inside,
      context: withSpan(withBaggage(around, inside), opening.id),
      signal,
      begin: ({ link }) => link.outbox.put(opening),
      end({ link, work }, outcome, said) {
        const isOk = outcome === Outcome.OK;
        const met = isOk && work.met === undefined ? undefined : Boolean(work.met);
        const value = { met, delivered: Boolean(work.delivered ?? isOk) };
        link.outbox.put(eventAt(inside, { kind: { case: "closed", value }, content: said }));
      },
    },
    callback,
  );
}
