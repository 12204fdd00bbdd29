// Where new work would lie, and what it inherits.

import { create, type MessageInitShape } from "@bufbuild/protobuf";

import { now } from "../clock.js";
import { type Event, EventSchema } from "../generated/counterfoil/event/v1/event_pb.js";
import type { Client } from "../link/client.js";
import { newEventId } from "./ids.js";
import type { EnforceOptions } from "./work.js";

export interface Place {
  readonly client: Client;
  readonly goal: string;
  readonly traceId: string;
  readonly parent: string;
  /** The branches that this process knows to lie around it, with the nearest last. */
  readonly branches: readonly string[];
  readonly subjects: readonly string[];
  readonly enforce: boolean;
  readonly approvalTimeoutMs: number;
  /** If the parent is a call, its tool. */
  readonly tool?: string;
}

export type Kind = MessageInitShape<typeof EventSchema>["kind"];

export interface Fields {
  readonly kind: Kind;
  readonly id?: string;
  readonly parent?: string;
  readonly span?: string;
  readonly content?: Record<string, string>;
}

export function nearestBranch(place: Place): string {
  return place.branches.at(-1) ?? "";
}

/** The place under a new event that lies at `place`: a call of `tool`, or else the start of a branch. */
export function under(place: Place, options: EnforceOptions, tool?: string): Place {
  const parent = newEventId(place.traceId);
  const { enforce = place.enforce, approvalTimeoutMs = place.approvalTimeoutMs } = options;
  const branches = tool ? place.branches : [...place.branches, parent];
  return { ...place, parent, branches, tool, enforce, approvalTimeoutMs };
}

/** An event that happens at `place`, now. */
export function eventAt(place: Place, fields: Fields): Event {
  const { goal, parent, traceId } = place;
  const common = { goal, parent, time: now(), source: "counterfoil-typescript", subjects: [...place.subjects] };
  return create(EventSchema, { ...common, id: fields.id ?? newEventId(traceId), ...fields });
}
