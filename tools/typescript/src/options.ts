// Checking options at run time. Without a compiler, a slip such as `enforced` or `alow` would silently lift a limit.

const KINDS = {
  name: { wanted: "a string that is not empty", fits: (value: unknown) => typeof value === "string" && value !== "" },
  text: { wanted: "a string", fits: (value: unknown) => typeof value === "string" },
  texts: {
    wanted: "an array of strings",
    fits: (value: unknown) => Array.isArray(value) && value.every((item) => typeof item === "string"),
  },
  flag: { wanted: "true or false", fits: (value: unknown) => typeof value === "boolean" },
  count: {
    wanted: "a whole number from 0",
    fits: (value: unknown) => typeof value === "number" && Number.isSafeInteger(value) && value >= 0,
  },
  wait: {
    wanted: "a number of milliseconds from 0",
    fits: (value: unknown) => typeof value === "number" && value >= 0,
  },
  date: { wanted: "a valid Date", fits: (value: unknown) => value instanceof Date && !Number.isNaN(value.getTime()) },
  signal: { wanted: "an AbortSignal", fits: (value: unknown) => value instanceof AbortSignal },
  // Whatever reads it checks it.
  other: { wanted: "", fits: () => true },
};

/** What each option must be: one of the kinds above, or one of some words. Only a `name` cannot be left out. */
export type Shape<Options> = { readonly [Key in keyof Options]-?: keyof typeof KINDS | readonly string[] };

/** Whether `value` is an object whose own keys are all that it says, unlike an array or a Map. */
export function isRecord(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === "[object Object]";
}

/** Throws a TypeError unless `options` has this shape. `what` names them in the message. */
export function checkOptions<Options>(what: string, options: Options, shape: Shape<Options>): void {
  if (!isRecord(options)) throw new TypeError(`${what} must be an object.`);
  const known: [string, Shape<Options>[keyof Options]][] = Object.entries(shape);
  const unknown = Object.keys(options).find((key) => !Object.hasOwn(shape, key));
  if (unknown !== undefined) {
    throw new TypeError(`${what} cannot have \`${unknown}\`. There are: ${Object.keys(shape).join(", ")}.`);
  }
  for (const [key, kind] of known) {
    const value = options[key];
    if (value === undefined && kind !== "name") continue;
    const { wanted, fits } = typeof kind === "string" ? KINDS[kind as keyof typeof KINDS] : oneOf(kind);
    if (!fits(value)) throw new TypeError(`${what} must have ${wanted} as \`${key}\`.`);
  }
}

function oneOf(words: readonly unknown[]): { wanted: string; fits(value: unknown): boolean } {
  return { wanted: words.map((word) => JSON.stringify(word)).join(" or "), fits: (value) => words.includes(value) };
}
