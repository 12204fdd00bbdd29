// The place of work in the OpenTelemetry context.

import { type Context, isSpanContextValid, propagation, type Span, trace, TraceFlags } from "@opentelemetry/api";

import { nearestBranch, type Place } from "./place.js";

// The members of the baggage.
export const GOAL = "counterfoil.goal";
export const BRANCH = "counterfoil.branch";
export const ABOVE = "counterfoil.above";
/** So many of the branches above are carried, the nearest ones. */
export const ABOVE_CARRIED = 32;

// The spans that stand for the client's own events.
const own = new WeakSet<Span>();

/** The span of `context` as an event id, or nothing if it is the client's own or the event's `parent`. */
export function foreignSpan(context: Context, parent: string): string {
  const span = trace.getSpan(context);
  if (!span || own.has(span) || !isSpanContextValid(span.spanContext())) return "";
  const id = `${span.spanContext().traceId}-${span.spanContext().spanId}`;
  return id === parent ? "" : id;
}

/** Whether the span of `context` is a framework's for a call of `tool`. */
export function isSpanOf(context: Context, tool: string): boolean {
  const { name, attributes = {} } = (trace.getSpan(context) ?? {}) as {
    name?: string;
    attributes?: Record<string, unknown>;
  };
  const names = [name, attributes["gen_ai.tool.name"], attributes["ai.toolCall.name"], attributes["tool.name"]];
  return tool !== "" && names.includes(tool);
}

export function withSpan(context: Context, eventId: string): Context {
  const [traceId = "", spanId = ""] = eventId.split("-");
  const span = trace.wrapSpanContext({ traceId, spanId, traceFlags: TraceFlags.SAMPLED });
  own.add(span);
  return trace.setSpan(context, span);
}

/**
 * The baggage of work at `place`. A stop's notice cannot list a branch whose handover has yet to reach the ledger, so
 * it also names the branches above.
 */
export function members(place: Place): Record<string, string> {
  const above = place.branches.slice(0, -1).filter((branch) => branch && !branch.includes(" "));
  const own = { [GOAL]: place.goal, [BRANCH]: nearestBranch(place) };
  return above.length > 0 ? { ...own, [ABOVE]: above.slice(-ABOVE_CARRIED).join(" ") } : own;
}

export function withBaggage(context: Context, place: Place): Context {
  let baggage = (propagation.getBaggage(context) ?? propagation.createBaggage()).removeEntry(ABOVE);
  for (const [name, value] of Object.entries(members(place))) baggage = baggage.setEntry(name, { value });
  return propagation.setBaggage(context, baggage);
}

export function baggageMember(context: Context, name: string): string {
  return propagation.getBaggage(context)?.getEntry(name)?.value ?? "";
}
