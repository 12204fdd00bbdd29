// Taking the events that have their answers out of a file that must be kept. No erasure would reach them there.

import { closeSync, constants, openSync, readFileSync, writeSync } from "node:fs";

import { utf8 } from "../tlog/bytes.js";
import { fromLine, wholeLines } from "./lines.js";

/**
 * Writes spaces over each event in the file's first `length` bytes, unless its id is among the `kept`. The file keeps
 * its name and its length, so this does not disturb a process that is sending it or adding to it.
 */
export function blankAnswered(path: string, length: number, kept: ReadonlySet<string>): void {
  const descriptor = openSync(path, constants.O_RDWR | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  try {
    let start = 0;
    for (const line of wholeLines(readFileSync(descriptor).subarray(0, length))) {
      const id = start > 0 ? idIn(line) : undefined;
      if (id !== undefined && !kept.has(id)) writeSync(descriptor, " ".repeat(line.length), start);
      start += line.length + 1;
    }
  } finally {
    closeSync(descriptor);
  }
}

function idIn(line: Buffer): string | undefined {
  try {
    return fromLine(utf8(line)).id;
  } catch {
    // A line that cannot be read has not been sent.
    return undefined;
  }
}
