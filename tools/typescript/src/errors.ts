// What the client throws. A mistake in its use is a plain TypeError or RangeError instead.

/** The base of the client's errors. */
export class CounterfoilError extends Error {
  override name = "CounterfoilError";
}

/** A URL, a file or a folder that the client was given is of no use. */
export class Misconfigured extends CounterfoilError {
  override name = "Misconfigured";
}

/** The work may not begin, and its callback has not run. */
export class Refused extends CounterfoilError {
  override name = "Refused";
}

/** The ledger denied the request. `rule` names the finding that going ahead would raise. */
export class Denied extends Refused {
  override name = "Denied";

  constructor(
    readonly rule: string,
    readonly reason: string,
  ) {
    super(`${rule}: ${reason}`);
  }
}

/** The request needs so many `people` of the `approvers`, and too few answered while it could wait. */
export class Held extends Refused {
  override name = "Held";

  constructor(
    readonly reason: string,
    readonly approvers: readonly string[],
    readonly people: number,
  ) {
    super(
      people > 1
        ? `${reason} It needs an answer from ${people} of ${approvers.join(", ")}. Too few came in time.`
        : `${reason} No answer came in time from ${approvers.join(" or ")}.`,
    );
  }
}

/** The ledger gave no decision in time. */
export class Unreachable extends Refused {
  override name = "Unreachable";
}

/** The ledger does not accept the client's credential, or does not let it ask as that agent or in that goal. */
export class Unauthorized extends Refused {
  override name = "Unauthorized";
}

/** So many events wait for the ledger that this work could not be recorded. */
export class QueueFull extends Refused {
  override name = "QueueFull";
}

/** There is no goal to which the work could belong. */
export class NoGoal extends Refused {
  override name = "NoGoal";
}

/** A person stopped the goal, or a branch in which this work lies, or banned an agent that holds one. */
export class Stopped extends CounterfoilError {
  override name = "Stopped";
}

/** The ledger keeps refusing the credential, as after a revocation. No stop could reach enforced work, so that ends. */
export class Revoked extends Stopped {
  override name = "Revoked";
}

/** Some events are not in the ledger: `waiting` may still get there, and `lost` never will. */
export class Undelivered extends CounterfoilError {
  override name = "Undelivered";

  constructor(
    message: string,
    readonly waiting: number,
    readonly lost: number,
  ) {
    super(message);
  }
}

/**
 * A record is not what was sent, or the ledger cannot be held to a promise or has broken one. `proofs` are the files
 * that prove broken promises to `counterfoil verify`.
 */
export class Disputed extends Undelivered {
  override name = "Disputed";

  constructor(
    message: string,
    waiting: number,
    lost: number,
    readonly proofs: readonly string[],
  ) {
    super(message, waiting, lost);
  }
}

/** @internal The text of whatever was thrown. A failure to connect to several addresses has only a code. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message || codeOf(error) || error.name : String(error);
}

/** @internal The code of a system error, such as ENOENT. */
export function codeOf(error: unknown): string {
  return error instanceof Error && "code" in error ? String(error.code) : "";
}
