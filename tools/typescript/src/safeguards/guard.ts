// The safeguards of one link, through which each of the ledger's responses passes.

import { writeFileSync } from "node:fs";
import { join } from "node:path";

import { create } from "@bufbuild/protobuf";

import { messageOf } from "../errors.js";
import { type Decided, Decision, type Event } from "../generated/counterfoil/event/v1/event_pb.js";
import {
  type AuthorizeRequest,
  AuthorizeRequestSchema,
  type AuthorizeResponse,
} from "../generated/counterfoil/ledger/v1/control_pb.js";
import type { RecordCopy } from "../generated/counterfoil/ledger/v1/copy_pb.js";
import {
  type Ack,
  type AppendRequest,
  AppendRequestSchema,
  Wait,
} from "../generated/counterfoil/ledger/v1/ledger_pb.js";
import { same } from "../tlog/bytes.js";
import { leafHash } from "../tlog/merkle.js";
import { goalKey, type Position, samePosition, verifyProof } from "../tlog/proof.js";
import { Acks } from "./acks.js";
import { checkDecision, checkRecord } from "./check.js";
import { Disputes } from "./disputes.js";
import type { Safeguards } from "./settings.js";
import { Signer } from "./signer.js";

const BATCH_EVENTS = 1024;
const PROVEN_BATCH_EVENTS = 256;

/** An event with the ledger's answer to it. One that was `asked` went to `Authorize` before. */
export interface Answered {
  readonly event: Event;
  readonly asked: boolean;
  readonly ack: Ack;
}

/** With no safeguard in its settings, it asks for nothing and checks nothing. */
export class Guard {
  readonly isOn: boolean;
  readonly batchEvents: number;
  readonly disputes = new Disputes();
  readonly acks: Acks | undefined;
  readonly signer: Signer | undefined;

  /** `send` queues a signature. */
  constructor(
    private readonly settings: Safeguards,
    send: (event: Event) => void,
  ) {
    const { key, trust, acks, proofs } = settings;
    this.isOn = Boolean(key ?? trust);
    this.batchEvents = proofs ? PROVEN_BATCH_EVENTS : BATCH_EVENTS;
    this.acks = acks && trust ? new Acks(acks, trust, this.disputes) : undefined;
    this.signer = key && new Signer(key, send);
  }

  appendRequest(events: Event[]): AppendRequest {
    const proven = this.settings.proofs ? { wait: Wait.WITNESSED, withProofs: true } : {};
    return create(AppendRequestSchema, { events, withRecords: this.isOn, signedAck: Boolean(this.acks), ...proven });
  }

  authorizeRequest(event: Event): AuthorizeRequest {
    return create(AuthorizeRequestSchema, { event, withRecords: this.isOn, signedAck: Boolean(this.acks) });
  }

  /** Takes the answers to a batch, and the note that came with them. */
  appended(answers: readonly Answered[], note: string): void {
    if (!this.isOn) return;
    const positions: Position[] = [];
    for (const { event, asked, ack } of answers) {
      if (ack.result.case !== "stored") continue;
      const stored = ack.result.value;
      const position = { goal: goalKey(event.goal), index: stored.index, leaf: Buffer.from(stored.leafHash) };
      positions.push(position);
      const fault = this.#check(event, stored.copy, position, asked);
      if (!fault && event.kind.case !== "signed") this.#saveProof(event, stored.proof, position);
    }
    this.#keep(note, positions);
  }

  /**
   * Takes the response to a request, and says why the work must not go ahead on it, if there is a reason.
   *
   * `seen` has the records of earlier responses to this request, and gains those of this one. A request that has passed
   * is not checked again, since its input is erased if it is held and lapses.
   */
  decided(request: Event, decided: Decided, response: AuthorizeResponse, seen: Position[]): string {
    if (!this.isOn) return "";
    const place = (index: number, copy: RecordCopy | undefined): Position => ({
      goal: goalKey(request.goal),
      index,
      leaf: leafHash(copy?.record ?? new Uint8Array()),
    });
    const isNew = (position: Position): boolean => !seen.some((other) => samePosition(other, position));
    const [asking, decision] = [
      place(response.requestIndex, response.request),
      place(response.index, response.decision),
    ];
    const fault = isNew(asking) ? this.#check(request, response.request, asking, true) : "";
    seen.push(asking);
    this.#keep(response.signedAck, [asking, decision]);
    try {
      checkDecision(request, decided, response.decision);
    } catch (error) {
      const why = messageOf(error);
      this.disputes.add(`The decision on event ${request.id} of goal ${request.goal} fails its check: ${why}.`);
      return why;
    }
    // It is signed too, so that no other decision can take its place.
    if (isNew(decision)) this.signer?.add(request, decision);
    seen.push(decision);
    // A yes to another request than was made is no yes.
    return decided.decision === Decision.DENIED ? "" : fault;
  }

  /** Has the record signed if it says what was sent. Otherwise it tells what is wrong, and returns that. */
  #check(event: Event, copy: RecordCopy | undefined, position: Position, asked: boolean): string {
    try {
      checkRecord(event, copy, asked);
      if (!copy || !same(leafHash(copy.record), position.leaf))
        throw new Error("its record does not make its leaf hash");
    } catch (error) {
      const consequence = this.signer ? ", and so is not signed" : "";
      this.disputes.add(`Event ${event.id} of goal ${event.goal} fails its check${consequence}: ${messageOf(error)}.`);
      return messageOf(error);
    }
    if (event.kind.case !== "signed") this.signer?.add(event, position);
    return "";
  }

  #keep(note: string, positions: readonly Position[]): void {
    try {
      if (positions.length > 0) this.acks?.keep(note, positions);
    } catch (error) {
      this.disputes.add(`The ledger cannot be held to an acknowledgement: ${messageOf(error)}.`);
    }
  }

  #saveProof(event: Event, proof: string, position: Position): void {
    const { trust, proofs } = this.settings;
    if (!trust || !proofs) return;
    const { origin, policy } = trust;
    try {
      if (!proof) throw new Error("the ledger has sent none, and may be too old to");
      const { shown, note } = verifyProof(proof, origin, policy);
      if (!samePosition(shown, position)) throw new Error("it is that of another event");
      if (!policy.isMet(policy.cosigners(note, policy.usable).keys())) {
        throw new Error("the policy's quorum has not cosigned its checkpoint");
      }
      writeFileSync(join(proofs, `${position.goal}-${position.index}.tlog-proof`), proof);
    } catch (error) {
      this.disputes.add(`The proof of event ${event.id} of goal ${event.goal} is not saved: ${messageOf(error)}.`);
    }
  }
}
