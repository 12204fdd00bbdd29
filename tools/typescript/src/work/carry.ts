// Carrying the goal and the branch to another process.

import { type Context, trace } from "@opentelemetry/api";

import { NoGoal } from "../errors.js";
import { WHOLE_GOAL } from "../link/notices.js";
import { checkOptions } from "../options.js";
import { Patience } from "../waiting.js";
import { isIdentifier, isTraceId, newTraceId } from "./ids.js";
import { OUTERMOST_OPTIONS, type OutermostOptions, topOf } from "./outermost.js";
import { activeContext, currentRun, perform } from "./run.js";
import { ABOVE, ABOVE_CARRIED, baggageMember, BRANCH, GOAL, members, withBaggage } from "./spans.js";
import { baggageHeader, extract, traceHeaders } from "./w3c.js";
import type { Callback, Work } from "./work.js";

/** A request's headers, an MCP `_meta`, or `process.env`. */
export type Carrier = Readonly<Record<string, unknown>> | Iterable<readonly [string, unknown]>;

export interface ResumeOptions extends OutermostOptions {
  /** Without one, the current OpenTelemetry context is read. */
  carrier?: Carrier;
}

/** `traceparent` and `baggage` for a request that is made from here: as HTTP headers, or as an MCP `_meta`. */
export function headers(): Record<string, string> {
  const [{ inside, context }, active] = [currentRun().plan, activeContext()];
  const baggage = baggageHeader(withBaggage(active, inside), members(inside));
  return { ...(traceHeaders(active) ?? traceHeaders(context)), baggage };
}

/** TRACEPARENT, BAGGAGE and COUNTERFOIL_LEDGER, to add to the environment of a process that is started from here. */
export function environ(): Record<string, string> {
  const carried = Object.entries(headers()).map(([name, value]) => [name.toUpperCase(), value] as const);
  return { ...Object.fromEntries(carried), COUNTERFOIL_LEDGER: currentRun().plan.inside.client.url };
}

/**
 * Runs `callback` in the branch that the carrier names. The process that began the branch reports its end.
 *
 * It rejects with `NoGoal` if no goal is named, and with `Stopped` if the branch has been stopped.
 */
export async function resume<Value>(options: ResumeOptions, callback: Callback<Work, Value>): Promise<Value> {
  checkOptions("The options of resume()", options, { carrier: "other", ...OUTERMOST_OPTIONS });
  const context = carriedBy(options.carrier);
  const [goal, branch] = [baggageMember(context, GOAL), baggageMember(context, BRANCH)];
  if (!isIdentifier(goal) || (branch !== WHOLE_GOAL && !isIdentifier(branch))) {
    throw new NoGoal(`There is nothing to resume: the baggage has no valid ${GOAL}, or an invalid ${BRANCH}.`);
  }
  const above = baggageMember(context, ABOVE).split(" ").slice(-ABOVE_CARRIED).filter(isIdentifier);
  const traceId = [goal, trace.getSpanContext(context)?.traceId ?? ""].find(isTraceId) ?? newTraceId();
  return perform(
    {
      id: branch,
      inside: { ...topOf(goal, traceId, options), parent: branch, branches: [WHOLE_GOAL, ...above, branch] },
      context,
      signal: options.signal,
      async begin(run) {
        await new Patience(run.link.patienceMs).until(run.link.notices.caughtUp, run.halted);
        run.check();
      },
      end() {},
    },
    callback,
  );
}

function carriedBy(carrier: Carrier | undefined): Context {
  if (carrier === undefined) return activeContext();
  if (typeof carrier !== "object" || carrier === null) throw new TypeError("A carrier must be an object or Headers.");
  return extract(Symbol.iterator in carrier ? carrier : Object.entries(carrier));
}
