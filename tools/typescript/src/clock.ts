// The time of day in microseconds. `Date` has only milliseconds, in which the events of one branch would tie.

import type { Timestamp } from "@bufbuild/protobuf/wkt";

let origin = performance.timeOrigin;
let last = 0;

/** Microseconds since 1970. Each call gives more than the one before. */
export function microseconds(): number {
  // The monotonic clock drifts from the time of day, and stands still while the machine sleeps.
  if (Math.abs(origin + performance.now() - Date.now()) > 2) origin = Date.now() - performance.now();
  last = Math.max(last + 1, Math.floor((origin + performance.now()) * 1000));
  return last;
}

export function now(): Timestamp {
  const time = microseconds();
  return { $typeName: "google.protobuf.Timestamp", seconds: BigInt(time) / 1_000_000n, nanos: (time % 1e6) * 1000 };
}
