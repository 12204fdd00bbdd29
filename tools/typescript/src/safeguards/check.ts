// Checking that a record says what was sent. Each check throws what is wrong, and quotes no value.

import { equals, fromBinary, toBinary } from "@bufbuild/protobuf";

import { type Decided, DecidedSchema, type Event, EventSchema } from "../generated/counterfoil/event/v1/event_pb.js";
import { type Record as LedgerRecord, RecordSchema } from "../generated/counterfoil/event/v1/record_pb.js";
import type { RecordCopy } from "../generated/counterfoil/ledger/v1/copy_pb.js";
import { same, sha256, unsigned, utf8 } from "../tlog/bytes.js";
import { differences } from "./differences.js";
import { hasMarker, isRedacted } from "./markers.js";

const SALT_BYTES = 16;
// Anywhere else in a record, as in a tool's name or a `deny` list, a marker could turn a failure into a pass.
const MAY_BE_REDACTED = /\.(exact|one_of\.items|card\.url)$/;

/** Checks `copy` against the event that was `sent`, to `Authorize` if it was `asked`. */
export function checkRecord(sent: Event, copy: RecordCopy | undefined, asked: boolean): void {
  const { record, event } = read(copy);
  if (record.asked !== asked) throw new Error(`its record says that it came ${asked ? "without" : "as"} a request`);
  checkEvent(event, { ...sent, content: {} });
  if (copy) checkContent(record, sent, copy);
}

/** Checks that `copy` is the record of the decision that the ledger gave on `request`. */
export function checkDecision(request: Event, decided: Decided, copy: RecordCopy | undefined): void {
  const { goal, parent, kind } = read(copy).event;
  const isAboutIt = goal === request.goal && parent === request.id;
  if (!isAboutIt || kind.case !== "decided" || !equals(DecidedSchema, kind.value, decided)) {
    throw new Error("the ledger has recorded another decision than it gave");
  }
}

function read(copy: RecordCopy | undefined): { record: LedgerRecord; event: Event } {
  if (!copy?.record.length) throw new Error("the ledger has not sent its record, and may be too old to");
  const encoded = copy.record.subarray(1);
  let record: LedgerRecord;
  try {
    record = fromBinary(RecordSchema, encoded);
  } catch {
    throw new Error("its record cannot be read");
  }
  // A decoder merges a field that comes twice, so another might read what was not checked.
  if (copy.record[0] !== 1 || !record.event || !same(toBinary(RecordSchema, record), encoded)) {
    throw new Error("its record is not encoded as a ledger does it, or has a field twice");
  }
  return { record, event: record.event };
}

function checkEvent(stored: Event, sent: Event): void {
  const encoded = toBinary(EventSchema, stored);
  if (same(encoded, toBinary(EventSchema, sent))) return;
  if (!same(encoded, toBinary(EventSchema, stored, { writeUnknownFields: false }))) {
    throw new Error("its record has a field that was not sent");
  }
  for (const { path, left, right } of differences(EventSchema, stored, sent)) {
    if (typeof left !== "string" || typeof right !== "string" || !hasMarker(left) || !isRedacted(left, right)) {
      throw new Error(`its record differs in ${path}`);
    }
    if (!MAY_BE_REDACTED.test(path)) {
      throw new Error(
        `the ledger has put a marker into ${path}, where it could change a verdict; ` +
          "if that field has a credential, keep it out",
      );
    }
  }
}

/** The client sends only text fields, whose names are ASCII. */
function checkContent({ commitments }: LedgerRecord, sent: Event, copy: RecordCopy): void {
  const names = Object.keys(sent.content).toSorted();
  if (commitments.length !== names.length || commitments.some(({ name, binary }, at) => binary || name !== names[at])) {
    throw new Error("its record has other content fields than were sent");
  }
  if (copy.salts.length !== SALT_BYTES * names.length) {
    throw new Error("its record has not come with a salt for each content field");
  }
  for (const [at, { name, hash }] of commitments.entries()) {
    const [text, redacted] = [sent.content[name] ?? "", copy.redacted[name]];
    if (redacted && !isRedactedField(redacted, text)) {
      throw new Error(`the ledger has changed more than secrets in content.${name}`);
    }
    const salt = copy.salts.subarray(SALT_BYTES * at, SALT_BYTES * (at + 1));
    const length = unsigned(Buffer.byteLength(name), 2);
    if (same(hash, sha256("counterfoil/content/v1\n", salt, length, name, redacted ?? text))) continue;
    if (salt.some(Boolean)) throw new Error(`its record differs in content.${name}`);
    throw new Error(`the ledger says that it no longer has content.${name} as it was sent`);
  }
}

function isRedactedField(stored: Uint8Array, sent: string): boolean {
  try {
    return isRedacted(utf8(stored), sent);
  } catch {
    return false;
  }
}
