// The events that have no answer yet, in memory and in the spool. Those that others have left over come first.

import type { Folder } from "../spool/folder.js";
import { type Leftover, Leftovers } from "../spool/leftovers.js";
import { Writer } from "../spool/writer.js";
import { type Letter, toLetter } from "./letter.js";

const BATCH_BYTES = 1 << 20;
const FOLDER_BYTES = 1 << 30;
const MEASURE_INTERVAL_MS = 1000;

export class Queue {
  /** What this client's own events take. */
  bytes = 0;
  /** How many own events it has been given, and how many of those have an answer. */
  added = 0;
  answered = 0;
  /** Whether the ledger is away and the spool's folder is past its limit. */
  isFolderFull = false;

  readonly #own: Letter[] = [];
  readonly #writer: Writer | undefined;
  readonly #leftovers: Leftovers | undefined;
  #leftover: { letters: Letter[]; file: Leftover } | undefined;
  #measureAt = 0;

  constructor(readonly folder: Folder | undefined) {
    const writer = folder && new Writer(folder);
    this.#writer = writer;
    this.#leftovers = folder && writer && new Leftovers(folder, (path) => writer.owns(path));
    this.#findLeftover();
  }

  get hasLeftovers(): boolean {
    return this.#leftover !== undefined;
  }

  /** How many events wait in the spool, and how many only in memory. */
  count(): { spooled: number; volatile: number } {
    const spooled = this.#own.filter(({ file }) => file).length;
    const volatile = this.#own.filter(({ file, asked }) => !file && !asked).length;
    return { spooled: spooled + (this.#leftover?.letters.length ?? 0), volatile };
  }

  add(letter: Letter): void {
    // A request that is sent only for its record adds nothing to the ledger, and a file could not mark it as such.
    if (!letter.asked) letter.file = this.#writer?.write(letter.event);
    this.#own.push(letter);
    this.bytes += letter.bytes;
    this.added += 1;
  }

  /** The first events, and at most so many. They stay in the queue until they are `remove`d. */
  batch(most: number): Letter[] {
    this.#findLeftover();
    const batch: Letter[] = [];
    let bytes = 0;
    for (const letter of this.#leftover?.letters ?? this.#own) {
      bytes += letter.bytes;
      if (batch.length === most || (batch.length > 0 && bytes > BATCH_BYTES)) break;
      if (letter.file) this.#writer?.seal(letter.file);
      batch.push(letter);
    }
    return batch;
  }

  /** Leaves this event of the latest batch to another process, and gives the path of its file, if it has one. */
  keep(at: number, id: string): string | undefined {
    if (this.#leftover) return this.#leftover.file.keep(id);
    const file = this.#own[at]?.file;
    if (file) this.#writer?.keep(file, id);
    return file?.path;
  }

  /** The latest batch, of so many events, has its answer. */
  remove(count: number): void {
    this.isFolderFull = false;
    this.#measureAt = 0;
    if (this.#leftover) {
      this.#leftover.letters.splice(0, count);
    } else {
      for (const { bytes, file } of this.#own.splice(0, count)) {
        this.bytes -= bytes;
        if (file) this.#writer?.answered(file);
      }
      this.answered += count;
    }
    this.#findLeftover();
  }

  /** An attempt to send has failed, so the events may have to wait for long. */
  persist(): void {
    this.#writer?.sync();
    if (!this.folder || performance.now() < this.#measureAt) return;
    this.#measureAt = performance.now() + MEASURE_INTERVAL_MS;
    try {
      this.isFolderFull = this.folder.bytes() > FOLDER_BYTES;
    } catch {
      // The writer tells of a folder that cannot be used.
    }
  }

  /** Leaves what waits to another process. */
  close(): void {
    this.#writer?.seal();
    this.#writer?.sync();
  }

  #findLeftover(): void {
    while (!this.#leftover?.letters.length) {
      this.#leftover?.file.finish();
      const found = this.#leftovers?.next();
      this.#leftover = found && { letters: found.events.map((event) => toLetter(event)), file: found };
      if (!found) return;
    }
  }
}
