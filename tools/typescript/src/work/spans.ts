// The place of work in the OpenTelemetry context.

import { type Context, isSpanContextValid, propagation, type Span, trace, TraceFlags } from "@opentelemetry/api";

// The members of the baggage.
export const GOAL = "counterfoil.goal";
export const BRANCH = "counterfoil.branch";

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

export function withBaggage(context: Context, goal: string, branch: string): Context {
  const baggage = propagation.getBaggage(context) ?? propagation.createBaggage();
  return propagation.setBaggage(context, baggage.setEntry(GOAL, { value: goal }).setEntry(BRANCH, { value: branch }));
}

export function baggageMember(context: Context, name: string): string {
  return propagation.getBaggage(context)?.getEntry(name)?.value ?? "";
}
