// The spool files that other clients of the same sender have left.

import { closeSync, constants, fstatSync, openSync, readFileSync, renameSync, rmSync, statSync } from "node:fs";

import { codeOf, messageOf } from "../errors.js";
import type { Event } from "../generated/counterfoil/event/v1/event_pb.js";
import { log } from "../log.js";
import { utf8 } from "../tlog/bytes.js";
import { blankAnswered } from "./blank.js";
import type { Folder, Listed } from "./folder.js";
import { fromLine, wholeLines } from "./lines.js";

/** How often the folder is searched. */
export const SEARCH_MS = 10_000;
// A file that has not changed for so long is left over, whatever its process does.
const STALE_MS = 30_000;

export interface Leftover {
  readonly events: Event[];
  /** Leaves the event with this id to another process, and gives the file's path. */
  keep(id: string): string;
  /** Call it once all its events have an answer. */
  finish(): void;
}

export class Leftovers {
  #found: Listed[] = [];
  #searchAt = 0;
  // These files have what cannot be read, or what the ledger may take later. They are neither read again nor deleted.
  readonly #kept = new Set<string>();
  readonly #told = new Set<string>();

  constructor(
    private readonly folder: Folder,
    private readonly isOwn: (path: string) => boolean,
  ) {}

  /** The next file that is left over, in the order of their names. */
  next(): Leftover | undefined {
    if (this.#found.length === 0 && performance.now() >= this.#searchAt) {
      this.#searchAt = performance.now() + SEARCH_MS;
      this.#found = this.#attempt(this.folder.path, () => this.folder.list()) ?? [];
    }
    for (let listed = this.#found.shift(); listed; listed = this.#found.shift()) {
      const file = listed;
      if (this.isOwn(file.path) || this.#kept.has(file.path)) continue;
      const leftover = this.#attempt(file.path, () => this.#read(file));
      if (leftover) return leftover;
    }
    return undefined;
  }

  #read(file: Listed): Leftover | undefined {
    const bytes = readIfLeftOver(file);
    if (!bytes) return undefined;
    const [header, ...lines] = wholeLines(bytes);
    if (header && header.toString() !== this.folder.header) {
      this.#giveUp(file.path, "its first line is not that of its name");
      return undefined;
    }
    const events: Event[] = [];
    for (const [index, line] of lines.entries()) {
      try {
        if (line.toString().trim()) events.push(fromLine(utf8(line)));
      } catch {
        // The parser's message may quote the line, and so a secret.
        this.#giveUp(file.path, `line ${index + 2} is no event that this version can read`);
      }
    }
    const refused = new Set<string>();
    const keep = (id: string): string => {
      refused.add(id);
      this.#kept.add(file.path);
      return file.path;
    };
    const finish = (): void =>
      this.#kept.has(file.path) ? blankAnswered(file.path, bytes.length, refused) : this.#delete(file, bytes.length);
    return { events, keep, finish: () => this.#attempt(file.path, finish) };
  }

  /** A writer that is still running notices the new name, and a line that came before it makes the file longer. */
  #delete({ path, time }: Listed, length: number): void {
    const sent = this.folder.newPath(time, 0);
    renameSync(path, sent);
    if (statSync(sent).size === length) rmSync(sent);
  }

  #attempt<Result>(path: string, action: () => Result): Result | undefined {
    try {
      return action();
    } catch (error) {
      // Another process has sent the file.
      if (codeOf(error) !== "ENOENT") this.#tell(path, `The spool cannot be used for now: ${messageOf(error)}.`);
      return undefined;
    }
  }

  #giveUp(path: string, why: string): void {
    this.#tell(path, `${path} cannot be sent in full, and stays in the spool: ${why}.`);
    this.#kept.add(path);
  }

  /** Logs one error for each path. */
  #tell(path: string, message: string): void {
    if (!this.#told.has(path)) log.error(message);
    this.#told.add(path);
  }
}

function readIfLeftOver(file: Listed): Buffer | undefined {
  let descriptor: number;
  try {
    // In a shared folder, somebody else could have put a link or a pipe under this name.
    descriptor = openSync(file.path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  } catch (error) {
    if (["EACCES", "ELOOP"].includes(codeOf(error))) return undefined;
    throw error;
  }
  try {
    const status = fstatSync(descriptor);
    if (!status.isFile() || status.uid !== (process.geteuid?.() ?? status.uid)) return undefined;
    return !isRunning(file) || Date.now() - status.mtimeMs >= STALE_MS ? readFileSync(descriptor) : undefined;
  } finally {
    closeSync(descriptor);
  }
}

function isRunning({ pid, time }: Listed): boolean {
  if (pid === 0) return false;
  // After a container's restart, this process may have the id of the one that wrote the file.
  if (pid === process.pid) return time / 1000 >= Date.now() - process.uptime() * 1000;
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === "EPERM";
  }
}
