// The life of a piece of work: its start, its stop, the context of its callback, and its end.

import { AsyncLocalStorage } from "node:async_hooks";
import { setMaxListeners } from "node:events";
import { types } from "node:util";

import { type Context, context, ROOT_CONTEXT } from "@opentelemetry/api";

import { NoGoal, Revoked, Stopped } from "../errors.js";
import { Outcome } from "../generated/counterfoil/event/v1/event_pb.js";
import type { Link } from "../link/link.js";
import { type Content, content } from "../values/content.js";
import { describeError } from "../values/plain.js";
import { abortOf, keepAlive, Latch, type Release } from "../waiting.js";
import type { Meter } from "./meter.js";
import type { Place } from "./place.js";
import type { Callback, Charge, Work } from "./work.js";

/** What sets one kind of work apart from the others. */
export interface Plan<Given extends Work = Work> {
  readonly id: string;
  /** Where the work in its callback lies. */
  readonly inside: Place;
  /** The OpenTelemetry context of its callback. */
  readonly context: Context;
  /** The work around it. Without any, all that this process does for the goal lies inside it. */
  readonly parent?: Run;
  readonly signal?: AbortSignal | undefined;
  /** Whether it asks the ledger, if that is not as `inside` says. */
  readonly asks?: boolean;
  readonly meter?: Meter;
  /** Reports the start, or throws if the work may not begin. */
  begin(run: Run<Given>): void | Promise<void>;
  /** Reports the end. The code after the work waits for what this returns. */
  end(run: Run<Given>, outcome: Outcome, said: Content): void | Promise<void>;
}

const running = new AsyncLocalStorage<Run>();

export class Run<Given extends Work = Work> {
  /** What the callback is given. It holds nothing of the client, so it is safe to log. */
  readonly work: Given;
  readonly link: Link;
  /** Set when the work's signal has aborted. */
  readonly halted = new Latch();
  readonly #controller = new AbortController();
  readonly #releases: Release[] = [];
  #hasEnded = false;

  private constructor(readonly plan: Plan<Given>) {
    const { signal } = this.#controller;
    // Any number of calls may share it.
    setMaxListeners(0, signal);
    this.link = plan.inside.client.connect();
    const charge = (given: Charge): void => this.#charge(given);
    this.work = { id: plan.id, goal: plan.inside.goal, signal, result: undefined, charge } as Given;
  }

  /** Resolves once the work may go ahead. It must then be ended by `succeed` or `fail`. */
  static async start<Given extends Work>(plan: Plan<Given>): Promise<Run<Given>> {
    const run = new Run(plan);
    try {
      run.#listen();
      run.check();
      await run.link.admit(run.halted);
      run.check();
      await plan.begin(run);
    } catch (error) {
      run.#release();
      throw error;
    }
    return run;
  }

  /** Throws why the work has been stopped or called off, if it has. */
  check(): void {
    this.#controller.signal.throwIfAborted();
  }

  /** Calls `action` as a part of this work. */
  within<Value>(action: () => Value): Value {
    return running.run(this, () => context.with(this.plan.context, action));
  }

  async succeed(value?: unknown): Promise<void> {
    await this.#end(Outcome.OK, { result: this.work.result === undefined ? value : this.work.result });
  }

  /** Ends the work with what it threw, and gives what its caller is to throw. */
  async fail(error: unknown): Promise<unknown> {
    const { aborted, reason } = this.#controller.signal;
    // Libraries answer an abort with errors of their own, so after one any error counts as that answer.
    const outcome = aborted || isCancellation(error) ? Outcome.CANCELLED : Outcome.FAILED;
    await this.#end(outcome, { result: this.work.result, error: describeError(error) });
    if (!(reason instanceof Stopped) || error instanceof Stopped) return error;
    return new (reason instanceof Revoked ? Revoked : Stopped)(reason.message, { cause: error });
  }

  /** Ends work whose result nobody wants any more. */
  async cancel(): Promise<void> {
    await this.#end(Outcome.CANCELLED, { result: this.work.result });
  }

  #listen(): void {
    const { inside, parent, signal, asks = inside.enforce } = this.plan;
    const stop = (reason: unknown): void => {
      this.#controller.abort(reason);
      this.halted.set();
    };
    this.#releases.push(
      parent ? parent.halted.listen(() => stop(parent.work.signal.reason)) : keepAlive(),
      this.link.notices.follow({ goal: inside.goal, branches: inside.branches, isEnforced: asks, stop }),
    );
    if (signal) this.#releases.push(abortOf(signal).listen(() => stop(signal.reason)));
  }

  #release(): void {
    for (const release of this.#releases.splice(0)) release();
  }

  async #end(outcome: Outcome, fields: Record<string, unknown>): Promise<void> {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    this.#release();
    await this.plan.end(this, outcome, content(fields));
    if (!this.plan.parent) await this.link.deliver(this.work.goal);
  }

  #charge(charge: Charge): void {
    if (!this.plan.meter) throw new TypeError("Only a handover, a tool call, a model call or a step has its own cost.");
    if (this.#hasEnded) throw new TypeError("This work has ended, and its cost has been recorded.");
    this.plan.meter.charge(charge);
  }
}

function isCancellation(error: unknown): boolean {
  if (error instanceof AggregateError) return error.errors.length > 0 && error.errors.every(isCancellation);
  return error instanceof Stopped || (error instanceof Error && error.name === "AbortError");
}

/** Runs `callback` as the work that `plan` describes. */
export async function perform<Given extends Work, Value>(
  plan: Plan<Given>,
  callback: Callback<Given, Value>,
): Promise<Value> {
  if (typeof callback !== "function") throw new TypeError("Give the work itself as a function, after the options.");
  if (types.isGeneratorFunction(callback)) {
    throw new TypeError("A generator would run after its work has ended. Loop over it inside the callback.");
  }
  const run = await Run.start(plan);
  let value: Value;
  try {
    value = await run.within(async () => callback(run.work));
  } catch (error) {
    throw await run.fail(error);
  }
  await run.succeed(value);
  return value;
}

export function currentRun(): Run {
  const run = running.getStore();
  if (run) return run;
  throw new NoGoal(
    "This code runs outside any goal. Open one with goal(), or join one with resume(). " +
      "A listener that is called from outside must be given its context, as by AsyncResource.bind().",
  );
}

/** The id of the goal in which the caller runs, if any. */
export function currentGoal(): string | undefined {
  return running.getStore()?.work.goal;
}

/** The OpenTelemetry context. Until a program registers a manager for that, the work keeps its own. */
export function activeContext(): Context {
  const active = context.active();
  return active === ROOT_CONTEXT ? (running.getStore()?.plan.context ?? active) : active;
}
