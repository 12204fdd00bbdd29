// Asking the ledger before a handover, a tool call or a model call. Whatever is not a clear yes refuses the work.

import { Denied, Held, Refused, Unauthorized, Unreachable } from "../errors.js";
import { type Decided, Decision, type Event } from "../generated/counterfoil/event/v1/event_pb.js";
import type { AuthorizeResponse } from "../generated/counterfoil/ledger/v1/control_pb.js";
import { Reason } from "../generated/counterfoil/ledger/v1/ledger_pb.js";
import { Code, Failure } from "../link/failure.js";
import { toLetter } from "../link/letter.js";
import { WHOLE_GOAL } from "../link/notices.js";
import { PAUSE_MS } from "../link/transport.js";
import type { Position } from "../tlog/proof.js";
import { isOversize } from "../values/content.js";
import { Latch, Patience, wait } from "../waiting.js";
import type { Run } from "./run.js";
import { endUnbegun, withdraw } from "./withdraw.js";

// The ledger has recorded nothing, and would say the same again.
const FINAL = new Set<number>([Code.INVALID_ARGUMENT, Code.OUT_OF_RANGE, Code.ALREADY_EXISTS]);

/** Resolves if the work may go ahead. Otherwise it rejects, and leaves nothing running or reserved. */
export async function authorize(run: Run, start: Event): Promise<void> {
  // Its record is checked against what the ledger reads.
  const request = toLetter(start).event;
  if (isOversize(request.content)) {
    withdraw(run, request);
    throw new Refused("The input is larger than the ledger takes, so it cannot be judged.");
  }
  const asking = new Asking(run, request);
  const { decision, rule, reason } = await asking.decision().catch((error: unknown) => {
    throw asking.giveUp(error);
  });
  if (decision === Decision.ALLOWED) return;
  // A handover may be denied for a ban of its receiver, which stops nobody here.
  if (rule === "ran-after-stop" || (rule === "banned" && request.kind.case !== "handover")) {
    // The denial has overtaken the notice. Whichever branch was stopped, the one that asked lies in it.
    const asker = run.plan.inside.branches.findLast((branch) => branch !== request.id) ?? WHOLE_GOAL;
    run.link.notices.stop(request.goal, [asker]);
    run.check();
  }
  throw new Denied(rule, reason);
}

class Asking {
  // Where the ledger has shown the request and its decisions to lie, if records are checked.
  readonly #records: Position[] = [];

  constructor(
    private readonly run: Run,
    private readonly request: Event,
  ) {}

  /** Asks until the request is no longer held. It throws a `Failure` that asking again would not mend as it is. */
  async decision(): Promise<Decided> {
    const { run } = this;
    let giveUpAt: number | undefined;
    for (;;) {
      const answered = new Latch();
      const release = run.link.notices.expect(this.request.id, answered);
      try {
        const decided = await this.#ask();
        if (decided.decision !== Decision.HELD) return decided;
        giveUpAt ??= performance.now() + run.plan.inside.approvalTimeoutMs;
        await wait(giveUpAt - performance.now(), answered, run.halted, run.link.transport.closed);
        run.check();
        if (!answered.isSet) throw new Held(decided.reason, decided.approvers, decided.people ?? 1);
      } finally {
        release();
      }
    }
  }

  /** Reports what `error` leaves to report, and gives what the caller is to throw. */
  giveUp(error: unknown): unknown {
    const { run, request } = this;
    if (!(error instanceof Failure)) {
      withdraw(run, request);
      this.#fetchRecord();
      return error;
    }
    if (error.isOvertaken) {
      this.#fetchRecord();
      endUnbegun(run, request);
      return new Refused(`The work may no longer go ahead. The ledger says: ${error.message}`);
    }
    // The ledger has recorded nothing, and would not take a withdrawal either.
    if (error.code !== Code.PERMISSION_DENIED)
      return new Refused(`The ledger does not take the request: ${error.message}`);
    return new Unauthorized(`The ledger does not let this client ask: ${error.message}`);
  }

  async #ask(): Promise<Decided> {
    const { run } = this;
    const { outbox, transport, patienceMs } = run.link;
    const patience = new Patience(patienceMs);
    const unauthorized = (why: string): Error =>
      new Unauthorized(`The ledger at ${transport.url} refuses this client: ${why}${transport.advice}`);
    // The decision needs the events above the request, and the ends that have freed parts of a budget.
    const isDrained = await outbox.drain({ patience, isRenewed: true, interrupt: run.halted, needsAccess: true });
    run.check();
    if (!isDrained && outbox.failure?.isUnauthorized) throw unauthorized(outbox.problem);
    let { problem } = outbox;
    while (!patience.isOver && !transport.closed.isSet) {
      const answer = await this.#attempt(patience);
      run.check();
      if (!answer) continue;
      if (!(answer instanceof Failure)) return this.#checked(answer);
      if (answer.code === Code.ABORTED) this.#checkAbove();
      if (answer.isUnauthorized && answer.code === Code.UNAUTHENTICATED) throw unauthorized(answer.message);
      if (answer.isUnauthorized || answer.isOvertaken || FINAL.has(answer.code)) throw answer;
      problem = answer.message;
      await patience.spend(PAUSE_MS, run.halted);
      run.check();
    }
    throw new Unreachable(
      `The ledger at ${transport.url} gave no decision within ${patienceMs} ms: ${problem}. ` +
        "Check that it runs, and that COUNTERFOIL_LEDGER names it.",
    );
  }

  /** The ledger lacks an event above the request. This throws if it has refused one, which therefore will not come. */
  #checkAbove(): void {
    const { refusedOpenings, refusedHandovers } = this.run.link.outbox;
    const opening = refusedOpenings.get(this.request.goal);
    const refusal = opening ?? this.run.plan.inside.branches.map((id) => refusedHandovers.get(id)).find(Boolean);
    if (!refusal) return;
    const code = refusal.reason === Reason.FORBIDDEN ? Code.PERMISSION_DENIED : Code.INVALID_ARGUMENT;
    const what = opening ? "the goal's opening" : "a handover above it";
    throw new Failure(code, `${what} was refused: ${refusal.field}: ${refusal.message}`);
  }

  /** It gives nothing if the end of the patience or a stop comes first. */
  async #attempt(patience: Patience): Promise<AuthorizeResponse | Failure | undefined> {
    const { transport, outbox } = this.run.link;
    const { halted } = this.run;
    const [call, hasTurn, done, { leftMs }] = [new AbortController(), new Latch(), new Latch(), patience];
    const answer = transport
      .authorize(outbox.guard.authorizeRequest(this.request), call.signal, hasTurn)
      .catch((failure: Failure) => failure)
      .finally(() => done.set());
    // Only decisions for the requests ahead renew the patience. Later ones could do so for ever.
    while (!hasTurn.isSet && !halted.isSet && !patience.isOver) {
      const { decisions } = transport;
      await patience.spend(Infinity, hasTurn, halted);
      if (transport.decisions > decisions) patience.leftMs = leftMs;
    }
    await patience.until(done, halted);
    if (done.isSet) return answer;
    call.abort();
    return undefined;
  }

  #checked(response: AuthorizeResponse): Decided {
    const { decided } = response;
    if (!decided) throw new Refused("The ledger's answer to the request has no decision.");
    const fault = this.run.link.outbox.guard.decided(this.request, decided, response, this.#records);
    if (fault) throw new Refused(`The ledger's answer to the request fails its check: ${fault}.`);
    return decided;
  }

  /**
   * Has a request checked and signed whose answer never came. The ledger has the request or its withdrawal under that
   * id by then, so appending it records nothing new.
   */
  #fetchRecord(): void {
    const { outbox } = this.run.link;
    if (outbox.guard.isOn && this.#records.length === 0) outbox.put(this.request, true);
  }
}
