// An event as a line of a spool file.

import { type DescField, type DescMessage, fromJson, type JsonValue, toJsonString } from "@bufbuild/protobuf";

import { type Event, EventSchema } from "../generated/counterfoil/event/v1/event_pb.js";
import { isRecord } from "../options.js";

export function toLine(event: Event): string {
  return `${toJsonString(EventSchema, event, { useProtoFieldName: true })}\n`;
}

/** It reads protobuf's spelling of enum values, `OUTCOME_OK`, and the ledger's, `ok`. */
export function fromLine(line: string): Event {
  return fromJson(EventSchema, spelledOut(EventSchema, JSON.parse(line) as JsonValue));
}

function spelledOut(schema: DescMessage, json: JsonValue): JsonValue {
  if (!isRecord(json)) return json;
  const fields = Object.entries(json).map(([key, value]) => {
    const field = schema.fields.find(({ name, jsonName }) => key === name || key === jsonName);
    return [key, field ? fieldSpelledOut(field, value) : value];
  });
  return Object.fromEntries(fields) as JsonValue;
}

function fieldSpelledOut(field: DescField, json: JsonValue): JsonValue {
  if (Array.isArray(json)) return json.map((item) => fieldSpelledOut(field, item));
  if (field.message) return spelledOut(field.message, json);
  return field.enum?.values.find(({ localName }) => localName.toLowerCase() === json)?.name ?? json;
}

/** A last line with no newline was cut off by a kill. */
export function wholeLines(bytes: Buffer): Buffer[] {
  const lines: Buffer[] = [];
  for (let start = 0, end = bytes.indexOf("\n"); end >= 0; start = end + 1, end = bytes.indexOf("\n", start)) {
    lines.push(bytes.subarray(start, end));
  }
  return lines;
}
