// Ending a request whose work never began, so that nothing stays running or reserved.

import { clone, create } from "@bufbuild/protobuf";

import {
  CostSchema,
  Decision,
  type Event,
  EventSchema,
  Outcome,
  State,
} from "../generated/counterfoil/event/v1/event_pb.js";
import { eventAt, type Kind } from "./place.js";
import type { Run } from "./run.js";

/**
 * Ends a request that the ledger may or may not have, and may have allowed.
 *
 * It is appended under its own id, as denied by the client. If the ledger has the request, that is a conflict and
 * changes nothing. If not, it records the refusal, and a request that is still on its way becomes the conflict. Either
 * way the end has its parent, and frees what was reserved.
 */
export function withdraw(run: Run, request: Event): void {
  const refusal = clone(EventSchema, request);
  const { kind } = refusal;
  if (kind.case === "step") {
    // A step has no decision. One that is cancelled and unbilled from its first report on never began.
    kind.value.outcome = Outcome.CANCELLED;
    kind.value.cost = create(CostSchema, { unbilled: true });
  } else if (kind.case === "toolCall" || kind.case === "handover") {
    kind.value.decision = Decision.DENIED;
  }
  run.link.outbox.put(refusal);
  endUnbegun(run, request);
}

/** Frees what was reserved. Without `unbilled`, the work would count at that. */
export function endUnbegun(run: Run, request: Event): void {
  run.link.outbox.put(eventAt(run.plan.inside, { parent: request.id, kind: unbegun(request) }));
}

function unbegun({ kind }: Event): Kind {
  const [outcome, cost] = [Outcome.CANCELLED, { unbilled: true }];
  if (kind.case === "toolCall") return { case: "toolCall", value: { tool: kind.value.tool, outcome, cost } };
  if (kind.case !== "step") return { case: "handoverUpdate", value: { state: State.CANCELLED, cost } };
  return { case: "step", value: { operation: kind.value.operation, model: kind.value.model, outcome, cost } };
}
