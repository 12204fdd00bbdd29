// Where a client's spool is, and how its files are named. docs/spool.md specifies both.

import { randomBytes } from "node:crypto";
import { accessSync, constants, mkdirSync, readdirSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";

import { microseconds } from "../clock.js";
import { messageOf, Misconfigured } from "../errors.js";
import { log } from "../log.js";
import { sha256 } from "../tlog/bytes.js";

/** Whose events a file has. Only a client that is the same in all of this sends them. */
export interface Sender {
  readonly ledgers: readonly string[];
  readonly credential: string;
  readonly key: string;
}

export interface Listed {
  readonly path: string;
  /** When it was made, in microseconds since 1970. */
  readonly time: number;
  /** The process that wrote it, or 0 once another has sent it. */
  readonly pid: number;
}

export class Folder {
  /** The first line of each file of this sender, without its newline. */
  readonly header: string;
  /** The id with which their names begin. */
  readonly sender: string;

  private constructor(
    readonly path: string,
    { ledgers, credential, key }: Sender,
  ) {
    this.header = JSON.stringify({
      spool: 1,
      client: "typescript",
      ledger: ledgers.toSorted().join(),
      credential,
      key,
    });
    this.sender = sha256(this.header).toString("hex", 0, 8);
    this.make();
    accessSync(path, constants.R_OK | constants.W_OK | constants.X_OK);
  }

  /** The spool that `setting` asks for, which is as COUNTERFOIL_SPOOL has it. */
  static open(setting: string | undefined, sender: Sender): Folder | undefined {
    if (setting === "off") return undefined;
    try {
      return new Folder(setting ? resolve(setting) : defaultPath(), sender);
    } catch (error) {
      if (setting) throw new Misconfigured(`Cannot keep the spool in ${setting}: ${messageOf(error)}.`);
      log.warn(`Events wait only in memory, since there is no spool: ${messageOf(error)}. Set COUNTERFOIL_SPOOL.`);
      return undefined;
    }
  }

  make(): void {
    mkdirSync(this.path, { recursive: true, mode: 0o700 });
  }

  newPath(time = microseconds(), pid = process.pid): string {
    const name = [this.sender, String(time).padStart(17, "0"), pid, randomBytes(8).toString("hex")].join("-");
    return join(this.path, `${name}.jsonl`);
  }

  /** This sender's files, in the order of their names. */
  list(): Listed[] {
    return this.#names().flatMap((name) => {
      const [, prefix, time, pid] = /^([0-9a-f]{16})-(\d{17})-(\d+)-.+\.jsonl$/.exec(name) ?? [];
      return prefix === this.sender ? [{ path: join(this.path, name), time: Number(time), pid: Number(pid) }] : [];
    });
  }

  /** What the files of all senders take. */
  bytes(): number {
    const sizes = this.#names().map((name) => statSync(join(this.path, name), { throwIfNoEntry: false })?.size ?? 0);
    return sizes.reduce((sum, size) => sum + size, 0);
  }

  #names(): string[] {
    return readdirSync(this.path).toSorted();
  }
}

function defaultPath(): string {
  const state = process.env.XDG_STATE_HOME ?? "";
  return join(isAbsolute(state) ? state : join(homedir(), ".local", "state"), "counterfoil", "spool");
}
