// Following `Watch`, and telling work of its stop and held requests of their answers.
//
// One stream serves all goals. It starts from the first notice, so a stop is known even to work that is resumed later.

import { Revoked, Stopped } from "../errors.js";
import type { WatchResponse } from "../generated/counterfoil/ledger/v1/control_pb.js";
import { log } from "../log.js";
import { idle, Latch, type Release } from "../waiting.js";
import { Code, type Failure } from "./failure.js";
import { LONG_PAUSE_MS, PAUSE_MS, type Transport } from "./transport.js";

/** What a notice has in place of a branch. */
export const WHOLE_GOAL = "";
const GOALS_REMEMBERED = 100_000;
// A token that has just expired may be about to be replaced.
const REFUSAL_GRACE_MS = 3000;

export interface Follower {
  readonly goal: string;
  readonly branches: readonly string[];
  readonly isEnforced: boolean;
  stop(reason: Stopped): void;
}

export class Notices {
  /** Set once the stops from before this client began are known, or the ledger has turned out to be away. */
  readonly caughtUp = new Latch();
  readonly #transport: Transport;
  readonly #stopped = new Map<string, Set<string>>();
  readonly #followers = new Map<string, Set<Follower>>();
  readonly #expected = new Map<string, Latch>();
  #after = 0n;
  #refusedSince: number | undefined;
  #hasWarned = false;
  #wasCut = false;

  constructor(transport: Transport) {
    this.#transport = transport;
    void this.#run();
  }

  /** Stops `follower` once one of its branches is stopped. */
  follow(follower: Follower): Release {
    const followers = this.#followers.get(follower.goal) ?? new Set();
    this.#followers.set(follower.goal, followers.add(follower));
    this.#tell(follower);
    return () => {
      if (followers.delete(follower) && followers.size === 0) this.#followers.delete(follower.goal);
    };
  }

  stop(goal: string, branches: readonly string[]): void {
    const stopped = this.#stopped.get(goal) ?? new Set();
    for (const branch of branches) stopped.add(branch);
    this.#stopped.delete(goal);
    this.#stopped.set(goal, stopped);
    if (this.#stopped.size > GOALS_REMEMBERED) {
      const [oldest = goal] = this.#stopped.keys();
      this.#stopped.delete(oldest);
    }
    // In the order in which they began, so no work hears of its stop before the work around it has.
    for (const follower of this.#followers.get(goal) ?? []) this.#tell(follower);
  }

  /** Sets `answered` when the request with this id may have been answered. The client's event ids are random. */
  expect(request: string, answered: Latch): Release {
    this.#expected.set(request, answered);
    return () => this.#expected.delete(request);
  }

  #tell(follower: Follower): void {
    const stopped = this.#stopped.get(follower.goal);
    if (stopped && follower.branches.some((branch) => stopped.has(branch))) {
      follower.stop(new Stopped(`A person has stopped this work, in goal ${follower.goal}.`));
    }
  }

  #revoke(why: string): void {
    const { url, advice } = this.#transport;
    const message = `The ledger at ${url} refuses this client, so enforced work ends: ${why}${advice}`;
    for (const followers of this.#followers.values()) {
      for (const follower of followers) if (follower.isEnforced) follower.stop(new Revoked(message));
    }
  }

  async #run(): Promise<void> {
    const transport = this.#transport;
    while (!transport.closed.isSet) {
      const failure = await transport
        .watch(this.#after, (notice) => this.#take(notice))
        .catch((error: Failure) => error);
      this.#wasCut = true;
      if (!failure.isStale && !transport.closed.isSet) this.#fail(failure);
      await idle(failure.isUnauthorized ? LONG_PAUSE_MS : PAUSE_MS, transport.closed);
    }
    this.caughtUp.set();
  }

  #fail(failure: Failure): void {
    this.caughtUp.set();
    if (failure.code === Code.OUT_OF_RANGE) {
      // The ledger was restored from a backup, and numbers its notices anew.
      this.#after = 0n;
    } else if (failure.isUnauthorized || failure.refusesCertificate) {
      this.#transport.complain("no stops or approvals arrive", failure);
      const why = failure.refusesCertificate ? `its certificate is not accepted: ${failure.message}` : failure.message;
      this.#refusedSince ??= performance.now();
      if (performance.now() - this.#refusedSince >= REFUSAL_GRACE_MS) this.#revoke(why);
    } else if (failure.code !== Code.UNAVAILABLE && !this.#hasWarned) {
      this.#hasWarned = true;
      log.warn(`No stops arrive from ${this.#transport.url} until it can be watched: ${failure.message}`);
    }
  }

  #take({ number, goal, notice }: WatchResponse): void {
    if (notice.case === "stop") this.stop(goal, [notice.value.branch, ...notice.value.below]);
    else if (notice.case === "resolved") this.#expected.get(notice.value)?.set();
    else if (notice.case === "caughtUp") this.caughtUp.set();
    this.#after = number;
    this.#refusedSince = undefined;
    // The new stream may have another credential, which hears nothing of their goals. So held requests ask again.
    if (this.#wasCut) for (const answered of this.#expected.values()) answered.set();
    this.#wasCut = false;
  }
}
