// A client's connection to its ledger, from its first work to its close.

import { setImmediate } from "node:timers/promises";

import { QueueFull, type Undelivered } from "../errors.js";
import { log } from "../log.js";
import type { Safeguards } from "../safeguards/settings.js";
import type { Folder } from "../spool/folder.js";
import { Latch, Patience, wait } from "../waiting.js";
import type { Keyring } from "./credentials.js";
import { Notices } from "./notices.js";
import { Outbox, type Wait } from "./outbox.js";
import { Transport } from "./transport.js";

// Work that never waits for anything gives the event loop a turn this often.
const TURN_MS = 10;

export interface Settings {
  readonly urls: readonly string[];
  readonly keyring: Keyring;
  readonly patienceMs: number;
  readonly queueBytes: number;
  readonly safeguards: Safeguards;
  readonly spool: Folder | undefined;
}

export class Link {
  readonly patienceMs: number;
  readonly transport: Transport;
  readonly outbox: Outbox;
  readonly notices: Notices;
  readonly closed = new Latch();
  isClosing = false;
  #turnAt = 0;

  constructor({ urls, keyring, patienceMs, queueBytes, safeguards, spool }: Settings) {
    this.patienceMs = patienceMs;
    const command = spool && keyring.hasFixedToken && `counterfoil spool send --sender ${spool.sender}`;
    const advice = command ? `. Once the token is replaced, only \`${command}\` sends what waits in the spool.` : "";
    this.transport = new Transport(urls, keyring, advice);
    try {
      this.outbox = new Outbox(this.transport, queueBytes, safeguards, spool);
    } catch (error) {
      // The file of acknowledgements has become unfit since the client was made.
      this.transport.close();
      throw error;
    }
    this.notices = new Notices(this.transport);
  }

  /** Waits for room for new work, or for `interrupt`. */
  async admit(interrupt: Latch): Promise<void> {
    // Otherwise a loop of quick calls would send nothing, and hear no stop.
    if (performance.now() > this.#turnAt) {
      await setImmediate();
      this.#turnAt = performance.now() + TURN_MS;
    }
    if ((await this.outbox.room({ patience: new Patience(this.patienceMs), interrupt })) || interrupt.isSet) return;
    const why = this.outbox.failure?.message ?? "it is too slow";
    throw new QueueFull(`The queue for the ledger at ${this.transport.url} is full, so no more work may begin: ${why}`);
  }

  /** Waits for the events so far. A ledger that has long been away is not waited for again by every goal. */
  async deliver(goal: string): Promise<void> {
    const patience = this.outbox.patienceLeft(this.patienceMs);
    if (await this.#drain({ patience, needsAccess: true }, goal)) return;
    log.warn(`Events of goal ${goal} have not reached the ledger at ${this.transport.url} yet.`);
  }

  async flush(timeoutMs: number): Promise<Undelivered | undefined> {
    return this.outbox.account(await this.#drain({ patience: new Patience(timeoutMs) }));
  }

  /** Gives what could not be delivered, signed or confirmed, to its first caller. */
  async close(): Promise<Undelivered | undefined> {
    if (this.isClosing) return wait(Infinity, this.closed).then(() => undefined);
    this.isClosing = true;
    return this.#close().finally(() => this.closed.set());
  }

  async #close(): Promise<Undelivered | undefined> {
    const { outbox } = this;
    const limits = (): Wait => ({ patience: new Patience(this.patienceMs), needsAccess: outbox.isSpooled });
    const isDrained = await outbox.drain(limits());
    outbox.guard.signer?.finish();
    if (isDrained) await outbox.drain(limits());
    outbox.close();
    this.transport.close();
    await outbox.guard.acks?.close(this.patienceMs);
    return outbox.account(false);
  }

  /** Does what can be done without waiting, for a process that is about to exit. */
  abandon(): Undelivered | undefined {
    const { outbox } = this;
    outbox.guard.signer?.finish();
    outbox.close();
    outbox.guard.acks?.abandon();
    return outbox.account(false);
  }

  /** Waits for the events so far, and then for the signatures over those of `goal`, or of all goals. */
  async #drain(limits: Wait, goal?: string): Promise<boolean> {
    const isDrained = await this.outbox.drain(limits);
    const { signer } = this.outbox.guard;
    if (!isDrained || !signer) return isDrained;
    signer.signNow(goal);
    return this.outbox.drain(limits);
  }
}
