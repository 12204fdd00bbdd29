// OpenTelemetry's SDK, exporting to a test's own ledger and nowhere else.

import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { GoalStamp } from "counterfoil";

import { LIMIT } from "./services.js";

export function traceTo({ url }) {
  const exporter = new OTLPTraceExporter({ url: `${url}/v1/traces`, timeoutMillis: LIMIT });
  const batches = new BatchSpanProcessor(exporter, { scheduledDelayMillis: 10 * LIMIT, exportTimeoutMillis: LIMIT });
  const provider = new NodeTracerProvider({
    spanProcessors: [new GoalStamp(), batches],
    forceFlushTimeoutMillis: LIMIT,
  });
  provider.register();
  return provider;
}
