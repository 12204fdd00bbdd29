// The proof of one event: its path to its goal's head, and that head's path to a checkpoint of the ledger.

import { fromBase64, parseHash, parseNumber, same, sha256 } from "./bytes.js";
import { leafHash, verifyInclusion } from "./merkle.js";
import { type Note, parseCheckpoint, parseNote } from "./note.js";
import type { Policy } from "./policy.js";

const HEADER = /^c2sp\.org\/tlog-proof@v1\nextra (.+)\nindex (.+)\n((?:.+\n){0,65})\n/;
// A head is its version, the goal's key, its size and its root. After it come the event's index, leaf hash and path.
const HEAD_BYTES = 1 + 32 + 8 + 32;
const PATH_OFFSET = HEAD_BYTES + 8 + 32;

/** That the record with the hash `leaf` lies at an index of the goal with this key, which is in hexadecimal. */
export interface Position {
  readonly goal: string;
  readonly index: number;
  readonly leaf: Buffer;
}

export function goalKey(goal: string): string {
  return sha256(goal).toString("hex");
}

export function samePosition(left: Position, right: Position): boolean {
  return left.goal === right.goal && left.index === right.index && same(left.leaf, right.leaf);
}

/** What `proof` shows, under a checkpoint that the ledger has signed. That is given too, for its cosignatures. */
export function verifyProof(proof: string, origin: string, policy: Policy): { shown: Position; note: Note } {
  const [header = "", encoded = "", headIndex = "", logPath = ""] = HEADER.exec(proof) ?? [];
  const extra = fromBase64(encoded);
  if (extra.length < PATH_OFFSET || (extra.length - PATH_OFFSET) % 32 !== 0) {
    throw new Error("it is not an event's tlog-proof");
  }
  const checkpoint = parseCheckpoint(parseNote(proof.slice(header.length)));
  if (extra[0] !== 1 || checkpoint.origin !== origin) throw new Error("it is of another ledger, or of a newer version");
  policy.verifyLog(origin, checkpoint.note);
  const head = extra.subarray(0, HEAD_BYTES);
  verifyInclusion(
    leafHash(head),
    parseNumber(headIndex),
    checkpoint.tree,
    logPath.split("\n").slice(0, -1).map(parseHash),
  );

  const hashAt = (offset: number): Buffer => extra.subarray(offset, offset + 32);
  const numberAt = (offset: number): number => parseNumber(String(extra.readBigUInt64BE(offset)));
  const shown = { goal: hashAt(1).toString("hex"), index: numberAt(HEAD_BYTES), leaf: hashAt(HEAD_BYTES + 8) };
  const path = Array.from({ length: (extra.length - PATH_OFFSET) / 32 }, (_, step) => hashAt(PATH_OFFSET + 32 * step));
  verifyInclusion(shown.leaf, shown.index, { size: numberAt(33), root: hashAt(41) }, path);
  return { shown, note: checkpoint.note };
}
