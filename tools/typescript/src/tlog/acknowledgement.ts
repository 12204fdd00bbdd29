// The note by which a ledger promises that its witnesses will have some leaves at some indexes.

import { parseHash, parseNumber, quoted, same, sha256, toBase64, unsigned } from "./bytes.js";
import { parseNote } from "./note.js";
import { CLOCK_SKEW, type Policy } from "./policy.js";
import type { Position } from "./proof.js";

/** How many seconds a ledger gives itself to have an event witnessed. */
export const DELAY = 2 * CLOCK_SKEW;
export const ACKS_FORMAT = "counterfoil/acknowledgement/v1";
export const BROKEN_FORMAT = "counterfoil/broken-promise/v1";

const TEXT = /^counterfoil-acknowledgement 1\norigin (.+)\ndue (.+)\nevents (.+)\n$/;

export interface SignedAck {
  readonly note: string;
  readonly positions: readonly Position[];
  /** By when they will have been witnessed, in seconds since 1970. */
  readonly due: number;
}

/** Checks that the ledger named `origin` has signed `note`, and over exactly these `positions`. */
export function verifyAck(note: string, positions: readonly Position[], origin: string, policy: Policy): SignedAck {
  const signed = parseNote(note);
  const [, from, due, digest] = TEXT.exec(signed.text) ?? [];
  if (!from || !due || !digest) throw new Error("its note is no acknowledgement");
  if (from !== origin) throw new Error(`it comes from ${quoted(from)}, and the policy is for ${quoted(origin)}`);
  policy.verifyLog(origin, signed);
  const covered = positions.flatMap(({ goal, index, leaf }) => [Buffer.from(goal, "hex"), unsigned(index, 4), leaf]);
  if (!same(parseHash(digest), sha256(Buffer.concat(covered)))) throw new Error("it was signed for other events");
  return { note, positions, due: parseNumber(due) };
}

/** Its line in a file of acknowledgements, or with `more` the proof that it is broken. */
export function ackLine({ note, positions }: SignedAck, format = ACKS_FORMAT, more: object = {}): string {
  const events = positions.map(({ goal, index, leaf }) => ({ goal, index, leaf_hash: toBase64(leaf) }));
  return `${JSON.stringify({ format, note, events, ...more })}\n`;
}
