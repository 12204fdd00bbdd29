// Keeping the ledger's signed acknowledgements, and holding it to them in the background.

import { writeFileSync } from "node:fs";

import { messageOf } from "../errors.js";
import { log } from "../log.js";
import { ackLine, DELAY, verifyAck } from "../tlog/acknowledgement.js";
import { CLOCK_SKEW } from "../tlog/policy.js";
import type { Position } from "../tlog/proof.js";
import { idle, Latch, wait } from "../waiting.js";
import { AcksFile } from "./acks-file.js";
import type { Disputes } from "./disputes.js";
import { Broken, type Promised, Round } from "./promises.js";
import type { Trust } from "./settings.js";
import { Witness } from "./witness.js";

// The pause between two rounds, and between those at the end.
const ROUND_MS = 1000;
const LAST_ROUNDS_MS = 50;
// So many promises are watched at a time. While the witnesses are that far behind, more are only written to the file.
const WATCHED = 1 << 17;
// After so many seconds, promises that no witness has confirmed get a warning.
const SLOW = 60;
// So many proofs of broken promises are saved. A restored ledger can break thousands.
const PROOFS = 100;

export class Acks {
  readonly #file: AcksFile;
  readonly #witnesses: Witness[];
  readonly #byGoal = new Map<string, Promised[]>();
  readonly #closing = new Latch();
  readonly #closed = new Latch();
  readonly #rounds: Promise<void>;
  #progress = new Latch();
  #open = 0;
  #unwatched = 0;
  #saved = 0;
  #failure = "";
  #hasWarned = false;

  constructor(
    path: string,
    private readonly trust: Trust,
    private readonly disputes: Disputes,
  ) {
    this.#file = new AcksFile(path);
    this.#witnesses = trust.witnesses.map((url) => new Witness(url, trust.origin, trust.authorities));
    this.#rounds = this.#run();
  }

  /** How many acknowledged events the witnesses have not confirmed. */
  get unconfirmed(): number {
    return this.#open + this.#unwatched;
  }

  /** Says how many those are, and why. */
  get delay(): string {
    const why = this.#failure || (this.#open ? "the ledger has not passed them on" : "they were too many to watch");
    return (
      `Events that the witnesses have not confirmed: ${this.unconfirmed}, because ${why}. ` +
      `Check later with \`counterfoil verify ${this.#file.path} --online\`.`
    );
  }

  /** Checks and keeps the `note` that came for these `positions`. It throws what is wrong. */
  keep(note: string, positions: readonly Position[]): void {
    if (!note) throw new Error("the ledger has not signed it, and may be too old to");
    if (this.#closed.isSet) throw new Error("it came after the client was closed");
    // A leaf hash of another length would make a line that nobody can verify.
    if (positions.some(({ leaf }) => leaf.length !== 32)) throw new Error("it has a leaf hash that is none");
    const ack = verifyAck(note, positions, this.trust.origin, this.trust.policy);
    if (this.#open < WATCHED) {
      for (const [number, position] of positions.entries()) {
        const promises = this.#byGoal.get(position.goal) ?? [];
        promises.push({ ...position, ack, number });
        this.#byGoal.set(position.goal, promises);
      }
      this.#open += positions.length;
    } else {
      this.#unwatched += positions.length;
    }
    try {
      this.#file.add(ackLine(ack));
    } catch (error) {
      throw new Error(`it cannot be written to ${this.#file.path}: ${messageOf(error)}`, { cause: error });
    }
    if (ack.due > Date.now() / 1000 + DELAY + CLOCK_SKEW) {
      throw new Error("it is due too far ahead; the ledger's clock is wrong, or this machine's is");
    }
  }

  /** Waits for the witnesses, until they have confirmed nothing for `patienceMs`. */
  async close(patienceMs: number): Promise<void> {
    this.#closing.set();
    while (this.#open > 0) {
      const progress = this.#progress;
      await wait(patienceMs, progress);
      if (!progress.isSet) break;
    }
    this.abandon();
    await this.#rounds.finally(() => this.#file.close());
  }

  /** Syncs the file, and asks the witnesses no more. */
  abandon(): void {
    if (this.#closed.isSet) return;
    this.#closed.set();
    for (const witness of this.#witnesses) witness.close();
    try {
      this.#file.syncNow();
    } catch (error) {
      this.#cannotSync(error);
    }
  }

  #cannotSync(error: unknown): void {
    this.disputes.add(`The acknowledgements in ${this.#file.path} cannot be synced: ${messageOf(error)}.`);
  }

  async #run(): Promise<void> {
    while (!this.#closed.isSet) {
      await (this.#closing.isSet ? idle(LAST_ROUNDS_MS, this.#closed) : idle(ROUND_MS, this.#closing));
      await this.#file.sync().catch((error: unknown) => this.#cannotSync(error));
      await this.#askAboutAll();
      this.#warnIfSlow();
    }
  }

  async #askAboutAll(): Promise<void> {
    const round = new Round(this.trust.origin, this.trust.policy, this.#witnesses);
    // A copy, so that the round ends while goals keep coming.
    for (const [goal, promises] of new Map(this.#byGoal)) {
      if (this.#closed.isSet || round.reachable.size === 0) return;
      const asked = promises.splice(0);
      let open: Promised[] = [];
      try {
        open = await round.stillOpen(goal, asked);
      } catch (error) {
        if (!(error instanceof Broken)) throw error;
        this.#accuse(error);
      }
      if (this.#closed.isSet) return;
      this.#failure = round.failure;
      // In the next round, a witness that did not answer is asked only if the others are not enough.
      this.#witnesses.sort((left, right) => Number(round.reachable.has(right)) - Number(round.reachable.has(left)));
      for (const promised of open) promises.push(promised);
      if (promises.length === 0) this.#byGoal.delete(goal);
      if (open.length < asked.length) {
        this.#open -= asked.length - open.length;
        this.#progress.set();
        this.#progress = new Latch();
      }
    }
  }

  #accuse({ message, promised, proof }: Broken): void {
    const accusation = `The ledger has BROKEN A PROMISE: ${message}.`;
    const later = `\`counterfoil verify ${this.#file.path} --online\` makes the proof.`;
    if (this.#saved >= PROOFS) return this.disputes.add(`${accusation} ${later}`);
    const path = `${this.#file.path}.broken-${promised.goal.slice(0, 16)}-${promised.index}.json`;
    try {
      writeFileSync(path, proof);
    } catch (error) {
      return this.disputes.add(`${accusation} Nothing can be saved in ${path}: ${messageOf(error)}. ${later}`);
    }
    this.#saved += 1;
    this.disputes.add(`${accusation} The proof is in ${path}.`, path);
  }

  #warnIfSlow(): void {
    const slow = Date.now() / 1000 + DELAY - SLOW;
    const isSlow = [...this.#byGoal.values()].some((promises) => promises.some(({ ack }) => ack.due < slow));
    if (isSlow && !this.#hasWarned) log.warn(this.delay);
    this.#hasWarned = isSlow;
  }
}
