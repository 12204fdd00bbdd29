// Sending the queue's events in order, until each has an answer.

import { Undelivered } from "../errors.js";
import type { Event } from "../generated/counterfoil/event/v1/event_pb.js";
import { type Ack, Reason, type Refusal } from "../generated/counterfoil/ledger/v1/ledger_pb.js";
import { log } from "../log.js";
import { type Answered, Guard } from "../safeguards/guard.js";
import type { Safeguards } from "../safeguards/settings.js";
import type { Folder } from "../spool/folder.js";
import { SEARCH_MS } from "../spool/leftovers.js";
import { fit } from "../values/content.js";
import { idle, Latch, Patience } from "../waiting.js";
import { Failure } from "./failure.js";
import { isWithdrawal, type Letter, toLetter } from "./letter.js";
import { Queue } from "./queue.js";
import { LONG_PAUSE_MS, PAUSE_MS, type Transport } from "./transport.js";

// Past the ledger's limit for a request, an event would fail its whole batch for ever, and not be refused alone.
const EVENT_BYTES = 24 << 20;
const REMEMBERED = 10_000;

export interface Wait {
  readonly patience: Patience;
  /** Whether the patience counts only from the ledger's last answer. */
  readonly isRenewed?: boolean;
  readonly interrupt?: Latch;
  /** Whether to give up as soon as a new attempt has had its credential refused. */
  readonly needsAccess?: boolean;
}

export class Outbox {
  readonly guard: Guard;
  /** The refusals of openings by their goals, and of handovers by their ids. No request below one can be decided. */
  readonly refusedOpenings = new Map<string, Refusal>();
  readonly refusedHandovers = new Map<string, Refusal>();
  /** Why the last attempt failed, if it did, and when the first of those in a row did. */
  failure: Failure | undefined;
  failingSince: number | undefined;

  readonly #queue: Queue;
  readonly #warnings = new Set<string>();
  #progress = new Latch();
  #hasWork = new Latch();
  #tryNow = new Latch();
  // When the last attempt began, if the ledger refused its credential.
  #unauthorizedAt = -Infinity;
  // So many of the first own events have waited while the ledger refused the credential.
  #shutOut = 0;
  #kept = 0;
  #lastKept = "";
  #lost = 0;
  #lastLoss = "";
  #isClosed = false;

  constructor(
    private readonly transport: Transport,
    private readonly capacity: number,
    safeguards: Safeguards,
    spool: Folder | undefined,
  ) {
    this.guard = new Guard(safeguards, (event) => this.put(event));
    this.#queue = new Queue(spool);
    void this.#run();
  }

  get problem(): string {
    return this.failure?.message ?? "it did not answer";
  }

  /** Whether the end of the process would lose no event. */
  get isSpooled(): boolean {
    return this.#queue.count().volatile === 0;
  }

  /** A patience of `ms`, less the time for which the attempts have been failing. */
  patienceLeft(ms: number): Patience {
    return new Patience(this.failingSince === undefined ? ms : this.failingSince + ms - performance.now());
  }

  /** Never waits and never refuses, so that work which has begun can always report its end. */
  put(event: Event, asked = false): void {
    const letter = toLetter(fit(event), asked);
    if (letter.bytes > EVENT_BYTES) return this.#lose(event, "it is too large");
    this.#queue.add(letter);
    this.#hasWork.set();
    if (!this.#isClosed) return;
    this.#queue.close();
    if (letter.file) log.warn(`Event ${event.id} waits in the spool, because its client has been closed.`);
    else if (!asked) this.#lose(event, "its client has been closed");
  }

  /** Waits until there is room for new work, and says whether there is. */
  room(limits: Wait): Promise<boolean> {
    return this.#until(() => this.#queue.bytes < this.capacity && !this.#queue.isFolderFull, limits);
  }

  /** Waits until the ledger has answered for all that has been put so far, and says whether it has. */
  drain(limits: Wait): Promise<boolean> {
    const [queue, wanted] = [this.#queue, this.#queue.added];
    this.#tryNow.set();
    return this.#until(() => queue.answered >= wanted && !queue.hasLeftovers, limits);
  }

  /** What waits, unless it `isDrained`, and what has been lost or disputed since the last time. */
  account(isDrained: boolean): Undelivered | undefined {
    const { spooled, volatile } = isDrained ? { spooled: 0, volatile: 0 } : this.#queue.count();
    const { url } = this.transport;
    if (this.#isClosed && volatile > 0) {
      this.#lost += volatile;
      this.#lastLoss = `The client ended before ${url} had acknowledged them: ${this.problem}`;
    }
    const [waiting, kept, lost] = [this.#isClosed ? spooled : spooled + volatile, this.#kept, this.#lost];
    const unconfirmed = this.#isClosed ? (this.guard.acks?.unconfirmed ?? 0) : 0;
    const where = this.#isClosed ? ` in the spool ${this.#queue.folder?.path}` : "";
    const said = [
      waiting > 0 && `Events that wait${where} for ${url}: ${waiting} (${this.problem}).`,
      kept > 0 && `Events that are refused and kept: ${kept}. ${this.#lastKept}`,
      lost > 0 && `Events that are lost: ${lost}. ${this.#lastLoss}`,
      unconfirmed > 0 && this.guard.acks?.delay,
    ].filter(Boolean);
    [this.#kept, this.#lost] = [0, 0];
    return this.guard.disputes.take(
      said.length > 0 ? new Undelivered(said.join(" "), waiting + kept + unconfirmed, lost) : undefined,
    );
  }

  /** Sends no more. */
  close(): void {
    this.#isClosed = true;
    this.#queue.close();
    for (const latch of [this.#hasWork, this.#tryNow, this.#progress]) latch.set();
  }

  async #until(isDone: () => boolean, limits: Wait): Promise<boolean> {
    const { patience, isRenewed, interrupt = new Latch(), needsAccess } = limits;
    const [began, { leftMs }] = [performance.now(), patience];
    while (!isDone()) {
      if (patience.isOver || interrupt.isSet || this.#isClosed || (needsAccess && this.#unauthorizedAt >= began))
        return false;
      const progress = this.#progress;
      await patience.until(progress, interrupt);
      if (isRenewed && progress.isSet && !this.failure) patience.leftMs = leftMs;
    }
    return true;
  }

  #advance(): void {
    this.#progress.set();
    this.#progress = new Latch();
  }

  async #run(): Promise<void> {
    while (!this.#isClosed) {
      this.#hasWork = new Latch();
      const batch = this.#queue.batch(this.guard.batchEvents);
      await (batch.length > 0 ? this.#deliver(batch) : idle(SEARCH_MS, this.#hasWork));
    }
  }

  /** Each attempt has the same events, so that waiting for the ledger starts no new spool files. */
  async #deliver(batch: Letter[]): Promise<void> {
    const request = this.guard.appendRequest(batch.map(({ event }) => event));
    let wasShutOut = false;
    while (!this.#isClosed) {
      if (wasShutOut) this.#shutOut = this.#queue.added;
      this.#tryNow = new Latch();
      const began = performance.now();
      const answer = await this.transport.append(request).catch((error: Failure) => error);
      if (this.#isClosed) return;
      if (!(answer instanceof Failure)) {
        const answers = batch.map(({ event, asked }, at) => ({ event, asked, ack: answer.acks[at] as Ack }));
        return this.#settle(answers, answer.signedAck);
      }
      wasShutOut ||= answer.refusesCredential || answer.refusesCertificate;
      if (answer.isStale) continue;
      this.#fail(answer, began);
      // The events are kept even if the credential is refused, since a token can be replaced or a role granted.
      await (answer.isUnauthorized ? idle(LONG_PAUSE_MS, this.#tryNow) : idle(PAUSE_MS, this.transport.closed));
    }
  }

  #fail(failure: Failure, began: number): void {
    if (failure.isUnauthorized) {
      this.transport.complain("no events are recorded until that is mended", failure);
    } else if (!this.failure) {
      log.warn(`Events are kept until the ledger at ${this.transport.url} takes them: ${failure.message}`);
    }
    this.failure = failure;
    this.failingSince ??= performance.now();
    this.#unauthorizedAt = failure.isUnauthorized ? began : -Infinity;
    this.#queue.persist();
    if (failure.isUnauthorized) this.#advance();
  }

  #settle(answers: Answered[], note: string): void {
    this.guard.appended(answers, note);
    for (const [at, { event, asked, ack }] of answers.entries()) {
      if (event.kind.case === "opened") this.refusedOpenings.delete(event.goal);
      if (ack.result.case === "stored") this.#warn(event, ack.result.value.warning);
      if (ack.result.case !== "refusal" || asked) continue;
      const refusal = ack.result.value;
      if (refusal.reason === Reason.CONFLICT && isWithdrawal(event)) continue;
      this.#refused(event, at, refusal);
      if (event.kind.case === "opened") remember(this.refusedOpenings, event.goal, refusal);
      if (event.kind.case === "handover") remember(this.refusedHandovers, event.id, refusal);
    }
    if (this.failure) log.warn(`The ledger at ${this.transport.url} takes events again.`);
    [this.failure, this.failingSince, this.#unauthorizedAt] = [undefined, undefined, -Infinity];
    this.#queue.remove(answers.length);
    this.#advance();
  }

  /** Keeps or loses the event that lies `at` this place in the latest batch. */
  #refused(event: Event, at: number, { reason, field, message }: Refusal): void {
    const queue = this.#queue;
    const isForbidden = reason === Reason.FORBIDDEN;
    const mayHaveOtherCredential = queue.hasLeftovers || queue.answered + at < this.#shutOut;
    const mayPassLater = reason === Reason.DAMAGED || (isForbidden && mayHaveOtherCredential);
    const path = mayPassLater ? queue.keep(at, event.id) : undefined;
    const why = `the ledger refused it${isForbidden ? " as forbidden" : ""}: ${field}: ${message}`;
    const kept = path ? `. Its file ${path} is kept, and \`counterfoil spool\` lists it.` : "";
    const said = describeLoss(event, why + kept);
    // What another process has left is no reason for this one's flush to fail.
    if (queue.hasLeftovers) return log.error(said);
    if (!path) return this.#lose(event, why);
    this.#kept += 1;
    this.#lastKept = said;
    log.error(said);
  }

  #warn(event: Event, warning: string): void {
    if (!warning || this.#warnings.has(warning) || this.#warnings.size >= REMEMBERED) return;
    this.#warnings.add(warning);
    log.warn(`The ledger warns of event ${event.id} of goal ${event.goal}: ${warning}`);
  }

  #lose(event: Event, why: string): void {
    this.#lost += 1;
    this.#lastLoss = describeLoss(event, why);
    log.error(this.#lastLoss);
  }
}

function remember(refusals: Map<string, Refusal>, key: string, refusal: Refusal): void {
  if (refusals.size >= REMEMBERED) refusals.clear();
  refusals.set(key, refusal);
}

function describeLoss({ id, goal }: Event, why: string): string {
  return `Event ${id} of goal ${goal} is not recorded, because ${why}`;
}
