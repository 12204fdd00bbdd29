// W3C Trace Context and Baggage. OpenTelemetry's API has no propagator of its own.

import {
  type Context,
  createTraceState,
  isSpanContextValid,
  propagation,
  ROOT_CONTEXT,
  trace,
} from "@opentelemetry/api";

const TRACEPARENT = /^(?!ff)[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(?:-|$)/;

/** `traceparent` and `tracestate`, as far as `context` has them. */
export function traceHeaders(context: Context): Record<string, string> | undefined {
  const span = trace.getSpanContext(context);
  if (!span || !isSpanContextValid(span)) return undefined;
  const traceparent = `00-${span.traceId}-${span.spanId}-${span.traceFlags.toString(16).padStart(2, "0")}`;
  const tracestate = span.traceState?.serialize();
  return tracestate ? { traceparent, tracestate } : { traceparent };
}

/** `baggage`, with the members of `own` first and then any others of `context`. */
export function baggageHeader(context: Context, own: Record<string, string>): string {
  const others = (propagation.getBaggage(context)?.getAllEntries() ?? []).filter(([name]) => !Object.hasOwn(own, name));
  const members = [...Object.entries(own), ...others.map(([name, { value }]) => [name, value])];
  return members.map((member) => member.map((part) => encodeURIComponent(part.toWellFormed())).join("=")).join(",");
}

/** The context that `fields` carry. As the W3C prescribes, what is not well formed is passed over. */
export function extract(fields: Iterable<readonly [string, unknown]>): Context {
  const all = [...fields];
  // A header may come several times, and the environment has its name in capitals.
  const field = (wanted: string): string =>
    all
      .flatMap(([name, value]) => (name.toLowerCase() === wanted ? [value].flat() : []))
      .filter((value) => typeof value === "string")
      .join(",");
  const members = field("baggage").split(",").flatMap(parseMember);
  const context = propagation.setBaggage(ROOT_CONTEXT, propagation.createBaggage(Object.fromEntries(members)));
  const [, traceId = "", spanId = "", flags = ""] = TRACEPARENT.exec(field("traceparent").trim()) ?? [];
  const traceState = createTraceState(field("tracestate"));
  const span = { traceId, spanId, traceFlags: Number.parseInt(flags, 16), traceState, isRemote: true };
  return isSpanContextValid(span) ? trace.setSpanContext(context, span) : context;
}

function parseMember(member: string): [string, { value: string }][] {
  const [, name, value] = /^([^=;]+)=([^;]*)/.exec(member) ?? [];
  if (name === undefined || value === undefined) return [];
  // A bad escape becomes a character that no id may have, so a damaged branch is not taken for none.
  const decoded = (text: string): string => {
    try {
      return decodeURIComponent(text.trim());
    } catch {
      return "\0";
    }
  };
  return [[decoded(name), { value: decoded(value) }]];
}
