// An event on its way to the ledger.

import { fromBinary, toBinary } from "@bufbuild/protobuf";

import { Decision, type Event, EventSchema, Outcome } from "../generated/counterfoil/event/v1/event_pb.js";
import type { SpoolFile } from "../spool/writer.js";

export interface Letter {
  /** The event as the ledger will read it, which nothing else can change. */
  readonly event: Event;
  readonly bytes: number;
  /** Whether it went to `Authorize`, and is sent only for its record. The ledger may have its withdrawal instead. */
  readonly asked: boolean;
  /** The file of this client's spool that has it. */
  file?: SpoolFile;
}

export function toLetter(event: Event, asked = false): Letter {
  const encoded = toBinary(EventSchema, event);
  return { event: fromBinary(EventSchema, encoded), bytes: encoded.length, asked };
}

/**
 * Whether `event` withdraws a request under that request's id, so that a conflict is to be expected. It is told by its
 * fields, since a spool file has nothing else.
 */
export function isWithdrawal({ kind }: Event): boolean {
  if (kind.case === "step") return kind.value.outcome === Outcome.CANCELLED && kind.value.cost?.unbilled === true;
  return (kind.case === "toolCall" || kind.case === "handover") && kind.value.decision === Decision.DENIED;
}
