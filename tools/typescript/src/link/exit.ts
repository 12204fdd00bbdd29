// What becomes of links that are still open when the process ends.

import { Disputed, type Undelivered } from "../errors.js";
import { log } from "../log.js";
import type { Link } from "./link.js";

const open = new Set<Link>();

export function closeAtExit(link: Link): Link {
  if (open.size === 0) process.on("beforeExit", closeAll).on("exit", abandonAll);
  open.add(link);
  link.closed.listen(() => {
    open.delete(link);
    if (open.size === 0) process.off("beforeExit", closeAll).off("exit", abandonAll);
  });
  return link;
}

/** The program has nothing left to do. */
function closeAll(): void {
  for (const link of open) void link.close().then(report);
}

/** The program has called `process.exit()`, or has crashed. */
function abandonAll(): void {
  for (const link of open) report(link.abandon());
}

function report(undelivered: Undelivered | undefined): void {
  if (undelivered) log[undelivered.lost > 0 || undelivered instanceof Disputed ? "error" : "warn"](undelivered.message);
}
