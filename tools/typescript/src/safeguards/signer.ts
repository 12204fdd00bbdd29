// Which checked records are still to be signed, and when. Each signature covers all that its goal has gained lately.

import { randomBytes } from "node:crypto";

import { create } from "@bufbuild/protobuf";

import { now } from "../clock.js";
import { type Event, EventSchema } from "../generated/counterfoil/event/v1/event_pb.js";
import { sha256, toBase64, unsigned } from "../tlog/bytes.js";
import type { SignerKey } from "../tlog/keys.js";
import { signatureLine } from "../tlog/note.js";
import { goalKey, type Position } from "../tlog/proof.js";

// A record is signed so long after it was acknowledged. A crash leaves no more than that unsigned.
const DELAY_MS = 1000;
// The most events for which the ledger takes one signature.
const SIGNED_EVENTS = 16_384;
// The chains of so many goals are remembered. One that makes way gets its last signature.
const GOALS = 1 << 16;

/** The signatures of this client in one goal. They are numbered, so that a missing one shows. */
class Chain {
  readonly id = randomBytes(16).toString("hex");
  readonly unsigned = new Map<number, Buffer>();
  nextNumber = 0;
  /** Whether this client has closed the goal, and so expects no more. */
  isClosed = false;
  /** Whether its latest signature was a last one. */
  isFinished = false;

  constructor(readonly goal: string) {}
}

/** One client's chains. It gives each signature to `send`, in its chain's order. */
export class Signer {
  // The chain that gained a record last is at the end.
  readonly #chains = new Map<string, Chain>();
  readonly #due = new Map<Chain, NodeJS.Timeout>();
  #isFinished = false;

  constructor(
    private readonly key: SignerKey,
    private readonly send: (event: Event) => void,
    private readonly mostGoals = GOALS,
  ) {}

  /** Takes the record of `event`, which has been checked. */
  add(event: Event, { index, leaf }: Position): void {
    const chain = this.#chains.get(event.goal) ?? new Chain(event.goal);
    this.#chains.delete(chain.goal);
    this.#chains.set(chain.goal, chain);
    chain.unsigned.set(index, leaf);
    chain.isClosed ||= event.kind.case === "closed";
    if (!this.#due.has(chain)) this.#due.set(chain, setTimeout(() => this.signNow(chain.goal), DELAY_MS).unref());
    if (this.#isFinished) this.#end(chain);
    else if (chain.unsigned.size === SIGNED_EVENTS) this.signNow(chain.goal);
    if (this.#chains.size > this.mostGoals) {
      const [oldest = chain] = this.#chains.values();
      this.#end(oldest);
    }
  }

  /** Signs what is unsigned in one goal, or in all. */
  signNow(goal?: string): void {
    for (const chain of goal === undefined ? this.#due.keys() : [this.#chains.get(goal)]) {
      if (chain?.unsigned.size) this.#sign(chain, chain.isClosed);
    }
  }

  /** Ends every chain. */
  finish(): void {
    this.#isFinished = true;
    for (const chain of this.#chains.values()) this.#end(chain);
  }

  #end(chain: Chain): void {
    if (chain.unsigned.size > 0 || !chain.isFinished) this.#sign(chain, true);
    this.#chains.delete(chain.goal);
  }

  #sign(chain: Chain, last: boolean): void {
    const leaves = [...chain.unsigned].toSorted(([left], [right]) => left - right);
    const number = chain.nextNumber++;
    chain.unsigned.clear();
    chain.isFinished = last;
    clearTimeout(this.#due.get(chain));
    this.#due.delete(chain);

    const digest = sha256(Buffer.concat(leaves.flatMap(([index, leaf]) => [unsigned(index, 4), leaf])));
    const link = `${chain.id} ${number}${last ? " last" : ""}`;
    const text = `counterfoil-signature 1\ngoal ${goalKey(chain.goal)}\nchain ${link}\nevents ${toBase64(digest)}\n`;
    const signature = signatureLine(this.key.sign(text));
    const events = leaves.map(([index]) => index);
    const value = { key: String(this.key.verifier), chain: chain.id, number, last, events, digest, signature };
    // Only the key's owner can know this id, so no other writer can take it first.
    const id = `signed-${sha256(signature).toString("hex", 0, 16)}`;
    this.send(create(EventSchema, { goal: chain.goal, id, time: now(), kind: { case: "signed", value } }));
  }
}
