// Telling whether a text is another with markers in the place of some parts.
//
// The client has no rules for secrets, so it cannot tell whether those parts were secret. It can tell that nothing else
// was added or changed, and that JSON has kept its shape. Each search starts where the last one ended, so the time is
// linear.

const MARKER = /\[redacted:(?:authorization|cookie|key|password|private-key|secret|token|custom-[0-9a-f]{4})\]/;
// A quote at any level of nesting, at the start of a masked text.
const QUOTE = /^(?:["']|\xfe*\xff)/;
const NUMBER = /(?<![0-9.])-?[0-9][0-9.eE+-]*/y;
const END_OF_KEY = /"[ \t\n\r\f\v]*:/;

export function hasMarker(text: string): boolean {
  return MARKER.test(text);
}

/** Whether `stored` is `sent`, but that each of its markers stands for a number or for a part of one string. */
export function isRedacted(stored: string, sent: string): boolean {
  if (stored === sent) return true;
  const [first = "", ...parts] = masked(stored).split(MARKER);
  const cursor = new Cursor(masked(sent), isJson(sent));
  let [before, closing] = [first, ""];
  for (const part of parts) {
    // A number's marker gets quotes, so those around a marker need not have been sent. No two markers share one.
    const opening = QUOTE.exec(part)?.[0] ?? "";
    const quote = before.slice(closing.length).endsWith(opening) ? opening : "";
    if (!cursor.take(before.slice(0, before.length - quote.length))) return false;
    if (quote && cursor.takeNumber(quote)) [before, closing] = [part.slice(quote.length), ""];
    else if (cursor.openGap(quote)) [before, closing] = [part, quote];
    else return false;
  }
  return cursor.take(before, true);
}

/** A place in the text that was sent. */
class Cursor {
  #at = 0;
  #isInString = false;
  // If a marker's gap starts here, the quote that is around that marker. It may be empty.
  #gap: string | undefined;

  constructor(
    private readonly text: string,
    private readonly isJsonText: boolean,
  ) {}

  /** Moves past `part`, which comes next, or else after the gap that is open. */
  take(part: string, isLast = false): boolean {
    let start = this.#at;
    if (this.#gap !== undefined) {
      start = isLast ? this.text.length - part.length : this.text.indexOf(part, this.#at + 1);
      if (start <= this.#at || !this.#mayHide(this.text.slice(this.#at, start))) return false;
    }
    this.#gap = undefined;
    this.#at = start + part.length;
    if (part.split('"').length % 2 === 0) this.#isInString = !this.#isInString;
    return this.text.startsWith(part, start) && (!isLast || this.#at === this.text.length);
  }

  takeNumber(quote: string): boolean {
    NUMBER.lastIndex = this.#at;
    // In JSON, plain quotes can be added only outside a string, and others only inside one.
    if (!NUMBER.test(this.text) || (this.isJsonText && this.#isInString === (quote === '"'))) return false;
    this.#at = NUMBER.lastIndex;
    return true;
  }

  openGap(quote: string): boolean {
    const isThere = this.take(quote);
    this.#gap = quote;
    return isThere;
  }

  #mayHide(hidden: string): boolean {
    if (this.isJsonText) return this.#isInString && !hidden.includes('"');
    // Other text may have quotes in a secret, as an authorization header does, and JSON in single quotes.
    return (this.#gap === "'" && !hidden.includes("'")) || !END_OF_KEY.test(hidden);
  }
}

/** The bytes of `text`, with each escaped backslash or quote as one byte that UTF-8 lacks, so no match splits those. */
function masked(text: string): string {
  return Buffer.from(text).toString("latin1").replaceAll("\\\\", "\xfe").replaceAll('\\"', "\xff");
}

/** Whether it is an object, a list or a string. */
function isJson(text: string): boolean {
  if (!/^\s*["[{]/.test(text)) return false;
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}
