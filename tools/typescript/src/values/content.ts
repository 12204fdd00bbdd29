// An event's content, and its limit.

import type { Event } from "../generated/counterfoil/event/v1/event_pb.js";
import { log } from "../log.js";
import { sha256 } from "../tlog/bytes.js";
import { plain } from "./plain.js";

const CONTENT_BYTES = 16 << 20;

export type Content = Record<string, string>;

/** Text stays as it is, null and undefined are left out, and all else becomes JSON. */
export function content(fields: Record<string, unknown>): Content {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined && value !== null);
  return Object.fromEntries(given.map(([name, value]) => [name, text(value)]));
}

function text(value: unknown): string {
  try {
    return typeof value === "string" ? value : JSON.stringify(plain(value));
  } catch {
    return "<too large for a string>";
  }
}

export function isOversize(fields: Content): boolean {
  return Object.values(fields).reduce((bytes, value) => bytes + Buffer.byteLength(value), 0) > CONTENT_BYTES;
}

/** `event` without its longest fields, as far as the ledger would not take it. `omitted` has a line for each. */
export function fit(event: Event): Event {
  if (!isOversize(event.content)) return event;
  const kept = { ...event.content };
  for (const [name, value] of Object.entries(kept).toSorted(([, left], [, right]) => right.length - left.length)) {
    if (!isOversize(kept)) break;
    delete kept[name];
    const line = `${name}: ${Buffer.byteLength(value)} bytes with SHA-256 ${sha256(value).toString("hex")}\n`;
    kept.omitted = (kept.omitted ?? "") + line;
    log.warn(`The ${name} of event ${event.id} is too large for the ledger, and only its hash is recorded.`);
  }
  return { ...event, content: kept };
}
