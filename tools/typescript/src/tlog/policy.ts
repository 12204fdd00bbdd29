// c2sp.org/tlog-policy: whose keys are trusted, and which witnesses make a quorum.

import { messageOf } from "../errors.js";
import { quoted, same } from "./bytes.js";
import { COSIGNER, LOG, VerifierKey } from "./keys.js";
import type { Note } from "./note.js";

/** How many seconds two clocks may differ before one of them must be wrong. */
export const CLOCK_SKEW = 300;

const FORMS = new Map([
  ["log", { usage: "log VKEY [URL]", least: 1, most: 2 }],
  ["witness", { usage: "witness NAME VKEY [URL]", least: 2, most: 3 }],
  ["group", { usage: "group NAME all|any|NUMBER MEMBER...", least: 3, most: Infinity }],
  ["quorum", { usage: "quorum NAME", least: 1, most: 1 }],
]);

/** A witness whose key is not usable keeps its place in the quorum, since others may accept its cosignature. */
export class Policy {
  readonly logs: VerifierKey[] = [];
  readonly witnesses = new Map<string, { key: VerifierKey; url: string }>();
  /** The names of the witnesses whose keys are usable. */
  readonly usable: string[] = [];
  /** Those of them whose cosignature also says that every goal only grew. */
  readonly checkingGoals: string[] = [];
  // Each group comes after its members.
  readonly #groups = new Map<string, { threshold: number; members: string[] }>();
  readonly #members = new Set<string>();
  #quorum = "";

  constructor(text: string) {
    for (const [index, line] of text.split(/\r?\n/).entries()) {
      try {
        this.#read(line);
      } catch (error) {
        throw new Error(`line ${index + 1}: ${messageOf(error)}`, { cause: error });
      }
    }
    if (!this.#quorum) throw new Error("it has no quorum line; write `quorum NAME` or `quorum none`");
  }

  isMet(witnesses: Iterable<string>): boolean {
    const met = new Set(["none", ...witnesses]);
    for (const [name, { threshold, members }] of this.#groups) {
      if (members.filter((member) => met.has(member)).length >= threshold) met.add(name);
    }
    return met.has(this.#quorum);
  }

  /** Whether every quorum has one of `witnesses`. */
  isBlocked(witnesses: Iterable<string>): boolean {
    const blocking = new Set(witnesses);
    return !this.isMet([...this.witnesses.keys()].filter((name) => !blocking.has(name)));
  }

  /** Checks that the log named `origin` has signed `note`. */
  verifyLog(origin: string, note: Note): void {
    const times = this.logs.filter((key) => key.name === origin && key.type === LOG).map((key) => key.check(note));
    if (times.every((time) => time === undefined)) {
      throw new Error(`the policy has no key of ${quoted(origin)} that signed it`);
    }
  }

  /** When each witness cosigned `note`. A cosignature with no time, or from the future, does not count. */
  cosigners(note: Note, among: readonly string[]): Map<string, number> {
    const times = new Map<string, number>();
    for (const name of among) {
      const time = this.witnesses.get(name)?.key.check(note);
      if (time && time <= Date.now() / 1000 + CLOCK_SKEW) times.set(name, time);
    }
    return times;
  }

  #read(line: string): void {
    if (line.includes("\r")) throw new Error("it ends in CR alone; save the file with LF or CR LF");
    const [keyword = "", ...words] = line.trim().split(/\s+/);
    if (keyword === "" || keyword.startsWith("#")) return;
    const form = FORMS.get(keyword);
    if (!form) throw new Error("a line starts with log, witness, group, quorum or #");
    if (words.length < form.least || words.length > form.most) throw new Error(`expected \`${form.usage}\``);
    const [first = "", second = "", ...rest] = words;
    if (keyword === "log") this.#addLog(first);
    else if (keyword === "witness") this.#addWitness(first, second, rest[0] ?? "");
    else if (keyword === "group") this.#addGroup(first, second, rest);
    else if (this.#quorum) throw new Error("a policy has only one quorum line");
    else this.#quorum = first === "none" ? first : this.#known(first);
  }

  #addLog(vkey: string): void {
    const key = newKey(vkey, this.logs);
    if (key.type === COSIGNER) throw new Error("that is a witness's key, not a log's");
    this.logs.push(key);
  }

  #addWitness(name: string, vkey: string, url: string): void {
    const key = newKey(
      vkey,
      Array.from(this.witnesses.values(), (witness) => witness.key),
    );
    if (key.type === LOG) throw new Error("that is a log's key, not a witness's");
    this.witnesses.set(this.#unused(name), { key, url });
    if (key.isUsable) this.usable.push(name);
    if (key.isUsable && key.name.endsWith("/goals")) this.checkingGoals.push(name);
  }

  #addGroup(name: string, stated: string, members: string[]): void {
    const count = /^[1-9][0-9]*$/.test(stated) ? Number(stated) : Infinity;
    const threshold = stated === "all" ? members.length : stated === "any" ? 1 : count;
    if (threshold > members.length) {
      throw new Error(`the threshold is not all, any or a number from 1 to ${members.length}`);
    }
    for (const member of members) {
      // Otherwise one witness could count twice towards the quorum.
      if (this.#members.has(this.#known(member))) throw new Error(`${quoted(member)} is already a member of a group`);
      this.#members.add(member);
    }
    this.#groups.set(this.#unused(name), { threshold, members });
  }

  #known(name: string): string {
    if (!this.witnesses.has(name) && !this.#groups.has(name))
      throw new Error(`no earlier line defines ${quoted(name)}`);
    return name;
  }

  #unused(name: string): string {
    if (name === "none" || this.witnesses.has(name) || this.#groups.has(name)) {
      throw new Error(`the name ${quoted(name)} is taken`);
    }
    return name;
  }
}

function newKey(vkey: string, known: readonly VerifierKey[]): VerifierKey {
  const key = VerifierKey.parse(vkey);
  if (known.some((other) => same(other.material, key.material))) throw new Error("this key is already listed");
  return key;
}
