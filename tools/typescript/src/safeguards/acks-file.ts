// The file of signed acknowledgements, to which other processes and the command line may add at the same time.

import { closeSync, fstatSync, fsync, fsyncSync, openSync, readSync, writeSync } from "node:fs";
import { promisify } from "node:util";

import { messageOf, Misconfigured } from "../errors.js";
import { ACKS_FORMAT } from "../tlog/acknowledgement.js";

const START = `{"format":"${ACKS_FORMAT}"`;

export class AcksFile {
  readonly #descriptor: number;
  #hasGrown = false;

  /** It throws `Misconfigured` for a file that cannot be written, or that holds something else. */
  constructor(readonly path: string) {
    try {
      this.#descriptor = openSync(path, "a+");
    } catch (error) {
      throw new Misconfigured(`Cannot keep acknowledgements in ${path}: ${messageOf(error)}.`);
    }
    const start = this.#read(0, START.length);
    // The first line may have been cut short.
    if (start.startsWith("\n") || !START.startsWith(start.replace(/\n.*/s, ""))) {
      this.close();
      throw new Misconfigured(`Cannot keep acknowledgements in ${path}: the file holds something else.`);
    }
  }

  /** One write, so that the lines of several processes do not mix. It first ends a line that was cut short. */
  add(line: string): void {
    const { size } = fstatSync(this.#descriptor);
    const bytes = Buffer.from(size > 0 && this.#read(size - 1, 1) !== "\n" ? `\n${line}` : line);
    this.#hasGrown = true;
    if (writeSync(this.#descriptor, bytes) !== bytes.length) {
      throw new Error("only a part of it was written; the disk may be full");
    }
  }

  async sync(): Promise<void> {
    if (!this.#hasGrown) return;
    this.#hasGrown = false;
    await promisify(fsync)(this.#descriptor);
  }

  /** Syncs it where nothing can be awaited any more. */
  syncNow(): void {
    fsyncSync(this.#descriptor);
  }

  close(): void {
    closeSync(this.#descriptor);
  }

  #read(position: number, length: number): string {
    const bytes = Buffer.alloc(length);
    return bytes.toString("latin1", 0, readSync(this.#descriptor, bytes, 0, length, position));
  }
}
