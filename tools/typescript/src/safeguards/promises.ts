// Asking the witnesses whether the ledger has kept its promises.

import { messageOf } from "../errors.js";
import { ackLine, BROKEN_FORMAT, type SignedAck } from "../tlog/acknowledgement.js";
import { same } from "../tlog/bytes.js";
import { verifyConsistency } from "../tlog/merkle.js";
import type { Checkpoint } from "../tlog/note.js";
import type { Policy } from "../tlog/policy.js";
import { type Position, verifyProof } from "../tlog/proof.js";
import { MAX_LEAVES, NoAnswer, type Witness } from "./witness.js";

/** One promise of an acknowledgement that has been verified. `number` is its place there. */
export interface Promised extends Position {
  readonly ack: SignedAck;
  readonly number: number;
}

/** The ledger has broken a promise. `proof` is the file that shows it to `counterfoil verify`. */
export class Broken extends Error {
  readonly proof: string;

  constructor(
    readonly promised: Promised,
    how: string,
    rebuttal: object,
  ) {
    super(`event ${promised.index} of the goal with the key ${promised.goal}, which it acknowledged, ${how}`);
    this.proof = ackLine(promised.ack, BROKEN_FORMAT, { broken: promised.number, ...rebuttal });
  }
}

/** A goal checkpoint under which each promised leaf is as it was promised, and when each witness cosigned it. */
interface Testimony {
  readonly checkpoint: Checkpoint;
  readonly cosigned: Map<string, number>;
}

/** One pass over the goals. A witness that cannot be reached is not asked again in it. */
export class Round {
  readonly reachable: Set<Witness>;
  /** The last failure to ask a witness. */
  failure = "";

  constructor(
    private readonly origin: string,
    private readonly policy: Policy,
    witnesses: readonly Witness[],
  ) {
    this.reachable = new Set(witnesses);
  }

  /** Those of a goal's promises that the witnesses do not have yet. It throws `Broken` for one that is broken. */
  async stillOpen(goal: string, promises: readonly Promised[]): Promise<Promised[]> {
    const sorted = promises.toSorted((left, right) => left.index - right.index);
    const heard: Testimony[] = [];
    let open = sorted;
    for (const witness of this.reachable) {
      try {
        heard.push(await this.#ask(witness, goal, sorted));
      } catch (error) {
        if (error instanceof Broken) throw error;
        this.failure = `the witness at ${witness.url} cannot be asked: ${messageOf(error)}`;
        if (error instanceof NoAnswer) this.reachable.delete(witness);
      }
      const size = this.#confirmedSize(heard);
      open = sorted.filter(({ index }) => index >= size);
      if (open.length === 0) return open;
    }
    const earliest = open.reduce((first, next) => (next.ack.due < first.ack.due ? next : first));
    this.#checkDue(earliest, heard);
    return open;
  }

  /** Compares the promises, which are in order, with the leaves under a goal checkpoint that is signed now. */
  async #ask(witness: Witness, goal: string, promises: readonly Promised[]): Promise<Testimony> {
    const checkpoint = await witness.checkpoint(goal);
    if (checkpoint.origin !== `${this.origin}/goal/${goal}`) {
      throw new Error("its goal checkpoint is that of another goal or another ledger");
    }
    const cosigned = this.policy.cosigners(checkpoint.note, this.policy.checkingGoals);
    if (cosigned.size === 0) throw new Error("its key is not in the policy, or its clock is ahead of this machine's");
    for (const { start, end, within } of ranges(promises.filter(({ index }) => index < checkpoint.tree.size))) {
      const { leaves, tree } = await witness.leaves(goal, start, end);
      verifyConsistency(tree, checkpoint.tree, await witness.consistency(goal, tree.size, checkpoint.tree.size));
      const replaced = within.find(({ index, leaf }) => !leaves[index - start]?.equals(leaf));
      if (replaced) throw this.#replaced(replaced, await witness.proof(goal, replaced.index));
    }
    return { checkpoint, cosigned };
  }

  /** The ledger stands accused by its own key, so no witness need have cosigned. */
  #replaced(promised: Promised, proof: string): Error {
    const { shown } = verifyProof(proof, this.origin, this.policy);
    if (shown.goal !== promised.goal || shown.index !== promised.index || same(shown.leaf, promised.leaf)) {
      return new Error("it has another leaf than was promised, and cannot prove it");
    }
    return new Broken(promised, "has another event in its place", { proof });
  }

  /** The largest size whose witnesses are a quorum, lie in every quorum, or are all that check goals. */
  #confirmedSize(heard: readonly Testimony[]): number {
    const { policy } = this;
    const have = new Set<string>();
    const largestFirst = heard.toSorted((left, right) => right.checkpoint.tree.size - left.checkpoint.tree.size);
    for (const { checkpoint, cosigned } of largestFirst) {
      for (const name of cosigned.keys()) have.add(name);
      if (policy.isMet(have) || policy.isBlocked(have) || have.size === policy.checkingGoals.length) {
        return checkpoint.tree.size;
      }
    }
    return 0;
  }

  /** It is broken if so many witnesses lacked the event after it was due that no quorum can have had it. */
  #checkDue(promised: Promised, heard: readonly Testimony[]): void {
    const lacking = new Map<string, string>();
    for (const { checkpoint, cosigned } of heard) {
      for (const [name, time] of cosigned) {
        if (checkpoint.tree.size <= promised.index && time > promised.ack.due) lacking.set(name, checkpoint.note.whole);
      }
    }
    if (this.policy.isBlocked(lacking.keys())) {
      const notes = [...new Set(lacking.values())].toSorted();
      throw new Broken(promised, "was not witnessed when it was due", { goal_checkpoints: notes });
    }
  }
}

/** Groups promises, which are in order, into ranges of leaves that one request can ask for. */
function ranges(promises: readonly Promised[]): { start: number; end: number; within: Promised[] }[] {
  const found: ReturnType<typeof ranges> = [];
  for (const promised of promises) {
    let range = found.at(-1);
    if (!range || promised.index >= range.start + MAX_LEAVES) {
      range = { start: promised.index, end: 0, within: [] };
      found.push(range);
    }
    range.end = promised.index + 1;
    range.within.push(promised);
  }
  return found;
}
