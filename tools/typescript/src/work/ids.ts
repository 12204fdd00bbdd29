// The ids of goals and events. An event's id has the form of a span's, so that spans can lie under it.

import { randomBytes } from "node:crypto";

export function isTraceId(text: string): boolean {
  return /^(?!0{32})[0-9a-f]{32}$/.test(text);
}

export function newTraceId(): string {
  return randomBytes(16).toString("hex");
}

export function newEventId(traceId: string): string {
  return `${traceId}-${randomBytes(8).toString("hex")}`;
}

/** Whether the ledger takes `text` as the id of a goal or an event. */
export function isIdentifier(text: string): boolean {
  return /^[ -~\u0080-\uffff]+$/.test(text) && text.isWellFormed() && Buffer.byteLength(text) <= 256;
}
