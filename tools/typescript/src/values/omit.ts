// Leaving keys out of the input of some work, at any depth.

import { log } from "../log.js";
import { type Filter, plain } from "./plain.js";

const WARNINGS_REMEMBERED = 1024;
const warned = new Set<string>();

/**
 * `value` without the keys that `names` give. A name is a key, or several with dots between them, and applies wherever
 * the innermost keys are those. One that is not in `value` is logged, once for each `work`.
 */
export function omit(value: unknown, names: readonly string[] | undefined, work: string): unknown {
  if (!names?.length) return value;
  const omission = new Omission(names);
  const kept = value === undefined ? value : plain(value, omission);
  for (const name of names.filter((each) => !omission.found.has(each))) {
    const warning = `The input of ${work} has no key "${name}" to omit, so nothing is left out for that name.`;
    if (warned.has(warning)) continue;
    if (warned.size >= WARNINGS_REMEMBERED) warned.clear();
    warned.add(warning);
    log.warn(warning);
  }
  return kept;
}

class Omission implements Filter {
  readonly found = new Set<string>();
  readonly #wanted: { name: string; keys: string[] }[];
  #omitted = 0;

  constructor(names: readonly string[]) {
    this.#wanted = names.map((name) => ({ name, keys: split(name) }));
    const bad = this.#wanted.find(({ keys }) => keys.includes(""));
    if (bad) throw new TypeError(`"${bad.name}" is no key to omit. Write a name, or names with dots between them.`);
  }

  omits(path: readonly string[]): boolean {
    const have = path.flatMap(split);
    return this.#matches((keys) => {
      const offset = have.length - keys.length;
      return offset >= 0 && keys.every((key, at) => key === "*" || key === have[offset + at]);
    });
  }

  text(text: string, path: readonly string[]): string {
    if (!/^\s*[[{]/.test(text)) return text;
    let parsed: unknown;
    try {
      parsed = JSON.parse(text);
    } catch {
      // Its keys cannot be taken apart, so it goes whole if it seems to give a value for one of them.
      return this.#matches((keys) => mentions(text, keys.at(-1) ?? "")) ? "<omitted>" : text;
    }
    const before = this.#omitted;
    const kept = plain(parsed, {
      omits: (inner) => this.omits([...path, ...inner]),
      text: (nested, inner) => this.text(nested, [...path, ...inner]),
    });
    return this.#omitted > before ? JSON.stringify(kept) : text;
  }

  #matches(fits: (keys: string[]) => boolean): boolean {
    const matching = this.#wanted.filter(({ keys }) => fits(keys));
    for (const { name } of matching) this.found.add(name);
    this.#omitted += matching.length;
    return matching.length > 0;
  }
}

function split(name: string): string[] {
  return name.toLowerCase().split(".");
}

function mentions(text: string, key: string): boolean {
  const literal = key.replaceAll(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  return new RegExp(`(?<![a-z0-9])${literal}[\\\\'" ]*[:=,]`, "i").test(text);
}
