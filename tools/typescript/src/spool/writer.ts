// A client's own spool files. Each write is synchronous, so an event is in the file before its work goes on.

import { closeSync, existsSync, fsyncSync, openSync, rmSync, writeFileSync } from "node:fs";

import { codeOf, messageOf } from "../errors.js";
import type { Event } from "../generated/counterfoil/event/v1/event_pb.js";
import { log } from "../log.js";
import { blankAnswered } from "./blank.js";
import type { Folder } from "./folder.js";
import { toLine } from "./lines.js";

const FILE_BYTES = 1 << 20;
// How often an event is written anew because its file was taken away.
const ATTEMPTS = 3;

export interface SpoolFile {
  readonly path: string;
  bytes: number;
  /** How many of its events have no answer. */
  waiting: number;
  /** The ids of its events that stay for another process even then. */
  kept?: Set<string>;
}

export class Writer {
  readonly #files = new Map<string, SpoolFile>();
  readonly #unsynced = new Set<SpoolFile>();
  #current: { file: SpoolFile; descriptor: number } | undefined;
  #hasWarned = false;

  constructor(private readonly folder: Folder) {}

  owns(path: string): boolean {
    return this.#files.has(path);
  }

  /** Gives the file that has `event`, or nothing if it could not be written. */
  write(event: Event): SpoolFile | undefined {
    try {
      const line = toLine(event);
      for (let attempt = 0; attempt < ATTEMPTS; attempt += 1) {
        const file = this.#append(line);
        // Whoever has renamed the file may have read it before this line came, and be about to delete it.
        const isThere = existsSync(file.path);
        if (isThere) file.waiting += 1;
        if (!isThere || file.bytes >= FILE_BYTES) this.seal();
        if (!isThere) continue;
        this.#hasWarned = false;
        return file;
      }
      throw new Error("its files keep being taken away");
    } catch (error) {
      // A line that was cut short must stay the last of its file.
      this.seal();
      this.#warn("Events wait only in memory, since they cannot be written to", error);
      return undefined;
    }
  }

  /** Ends the current file, or does so only if it is `only`. The next event starts another. */
  seal(only?: SpoolFile): void {
    if (!this.#current || (only && only !== this.#current.file)) return;
    const { file, descriptor } = this.#current;
    this.#current = undefined;
    this.#attempt("A file cannot be closed in", () => closeSync(descriptor));
    this.#deleteIfDone(file);
  }

  /** One event of `file`, which is sealed, has its answer. */
  answered(file: SpoolFile): void {
    file.waiting -= 1;
    this.#deleteIfDone(file);
  }

  /** Leaves an event to another process. Its `file` stays this writer's own, so this client does not send it again. */
  keep(file: SpoolFile, id: string): void {
    (file.kept ??= new Set()).add(id);
    this.sync();
  }

  /** Makes what has been written survive a power cut. */
  sync(): void {
    if (this.#unsynced.size === 0) return;
    const paths = Array.from(this.#unsynced, ({ path }) => path);
    this.#unsynced.clear();
    // The folder has the files' names. Windows cannot sync one.
    for (const path of paths) this.#attempt("A file cannot be synced in", () => syncPath(path, "r+"));
    if (process.platform !== "win32") this.#attempt("Nothing can be synced in", () => syncPath(this.folder.path, "r"));
  }

  #append(line: string): SpoolFile {
    if (!this.#current) {
      this.folder.make();
      const file = { path: this.folder.newPath(), bytes: 0, waiting: 0 };
      this.#current = { file, descriptor: openSync(file.path, "ax", 0o600) };
      this.#files.set(file.path, file);
    }
    const { file, descriptor } = this.#current;
    const bytes = Buffer.from(file.bytes === 0 ? `${this.folder.header}\n${line}` : line);
    writeFileSync(descriptor, bytes);
    file.bytes += bytes.length;
    this.#unsynced.add(file);
    return file;
  }

  #deleteIfDone(file: SpoolFile): void {
    const { path, bytes, waiting, kept } = file;
    if (waiting > 0) return;
    if (kept) return this.#attempt("Events that the ledger has stay in", () => blankAnswered(path, bytes, kept));
    this.#files.delete(file.path);
    this.#unsynced.delete(file);
    this.#attempt("A file cannot be deleted from", () => rmSync(file.path));
  }

  #attempt(problem: string, action: () => void): void {
    try {
      action();
    } catch (error) {
      // Another process has sent the file.
      if (codeOf(error) !== "ENOENT") this.#warn(problem, error);
    }
  }

  #warn(problem: string, error: unknown): void {
    if (!this.#hasWarned) log.warn(`${problem} the spool ${this.folder.path}: ${messageOf(error)}`);
    this.#hasWarned = true;
  }
}

function syncPath(path: string, flags: string): void {
  const descriptor = openSync(path, flags);
  try {
    fsyncSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}
