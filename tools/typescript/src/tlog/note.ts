// Signed notes and checkpoints. `counterfoil verify` must accept what the client keeps, so they are read as strictly.

import { fromBase64, parseHash, parseNumber, quoted, toBase64 } from "./bytes.js";
import type { Tree } from "./merkle.js";

const NOTE_BYTES = 1 << 20;
const SIGNATURES = 100;

export interface Signature {
  readonly name: string;
  readonly keyId: Buffer;
  readonly data: Buffer;
}

/** A text with signatures that have not been checked. */
export interface Note {
  readonly whole: string;
  readonly text: string;
  readonly signatures: readonly Signature[];
}

/** What a note says of a tree, true or not. */
export interface Checkpoint {
  readonly origin: string;
  readonly tree: Tree;
  readonly note: Note;
}

export function isName(text: string): boolean {
  return /^[^+\s\p{Cc}]+$/u.test(text);
}

export function signatureLine({ name, keyId, data }: Signature): string {
  return `— ${name} ${toBase64(Buffer.concat([keyId, data]))}\n`;
}

export function parseNote(whole: string): Note {
  if (Buffer.byteLength(whole) > NOTE_BYTES || /[^\n -\uffff]/.test(whole)) {
    throw new Error("the note is too large, or holds a control character");
  }
  const gap = whole.lastIndexOf("\n\n");
  const lines = whole.slice(gap + 2).split("\n");
  if (gap < 1 || lines.pop() !== "" || lines.length === 0 || lines.length > SIGNATURES) {
    throw new Error(`a note is a text, an empty line, and 1 to ${SIGNATURES} signature lines`);
  }
  return { whole, text: whole.slice(0, gap + 1), signatures: lines.map(parseSignature) };
}

function parseSignature(line: string): Signature {
  const [, name = "", encoded = ""] = /^— ([^ ]+) ([^ ]+)$/.exec(line) ?? [];
  const data = fromBase64(encoded);
  if (!isName(name) || data.length <= 4) throw new Error(`${quoted(line)} is not a signature line`);
  return { name, keyId: data.subarray(0, 4), data: data.subarray(4) };
}

export function parseCheckpoint(note: Note): Checkpoint {
  const [origin, size, root, ...extensions] = note.text.slice(0, -1).split("\n");
  if (!origin || !size || !root || extensions.includes("")) {
    throw new Error("a checkpoint has an origin, a size and a root, and no empty line");
  }
  return { origin, tree: { size: parseNumber(size), root: parseHash(root) }, note };
}
