// Turning any value into one that JSON can hold. A strange value must not break the work that it came from.

import { sha256 } from "../tlog/bytes.js";

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

const DEPTH = 64;
// A graph of objects has exponentially many paths, so an object that was met before is written out only so often.
const REPEATS = 100_000;
const CUT = "...";

export function describeError(error: unknown): string {
  try {
    if (error instanceof Error) return error.message ? `${error.name}: ${error.message}` : error.name;
    return typeof error === "object" ? JSON.stringify(plain(error)) : String(error);
  } catch {
    return "<unreadable>";
  }
}

/** Leaves parts of a value out. A path has the keys from the top of the value down. */
export interface Filter {
  /** Whether the key at the end of `path` is left out. Its value is then not even read. */
  omits(path: readonly string[]): boolean;
  /** What is kept of a text, which may have keys of its own. */
  text(text: string, path: readonly string[]): string;
}

export function plain(root: unknown, filter?: Filter): Json {
  const around = new Set<object>();
  const met = new Set<object>();
  let repeats = 0;

  // Each value falls back by itself, so that bounds on the others can still be checked.
  function visit(read: () => unknown, path: readonly string[]): Json | undefined {
    try {
      const value = read();
      if (filter && typeof value === "string") return scalar(filter.text(value, path));
      if (typeof value !== "object" || value === null) return scalar(value);
      if (around.has(value) || around.size > DEPTH || (met.has(value) && ++repeats > REPEATS)) return CUT;
      met.add(value);
      around.add(value);
      try {
        return convert(value, path);
      } finally {
        around.delete(value);
      }
    } catch {
      return "<unreadable>";
    }
  }

  function convert(value: object, path: readonly string[]): Json | undefined {
    if (value instanceof ArrayBuffer) return binary(new Uint8Array(value));
    if (value instanceof Uint8Array) return binary(value);
    if (value instanceof Error) return describeError(value).toWellFormed();
    const { toJSON } = value as { toJSON?: unknown };
    if (typeof toJSON === "function") return visit(() => toJSON.call(value), path);
    if (Array.isArray(value) || value instanceof Set) {
      const items: unknown[] = [...value];
      // A pair, as in a list of headers.
      if (items.length === 2 && typeof items[0] === "string" && filter?.omits([...path, items[0]])) items.pop();
      return items.map((item) => visit(() => item, path) ?? null);
    }
    const isMap = value instanceof Map || value instanceof URLSearchParams || value instanceof Headers;
    const fields: [string, () => unknown][] = isMap
      ? Array.from(value as Iterable<[unknown, unknown]>, ([key, item]) => [String(key), () => item])
      : Object.keys(value).map((key) => [key, () => Reflect.get(value, key)]);
    const kept = fields.flatMap(([key, read]) => {
      const inner = filter ? [...path, key] : path;
      const item = filter?.omits(inner) ? undefined : visit(read, inner);
      return item === undefined ? [] : [[key.toWellFormed(), item] as const];
    });
    return Object.fromEntries(kept);
  }

  return visit(() => root, []) ?? null;
}

function scalar(value: unknown): Json | undefined {
  if (value === undefined || value === null || typeof value === "boolean") return value;
  if (typeof value === "number" && Number.isFinite(value)) return value;
  // The ledger could not read JSON with half a surrogate pair.
  return (typeof value === "function" ? `<function ${value.name}>` : String(value)).toWellFormed();
}

function binary(bytes: Uint8Array): string {
  return `<${bytes.length} bytes with SHA-256 ${sha256(bytes).toString("hex")}>`;
}
