// What `goal` and `resume` have in common: no work of this process lies around them.

import { Client, defaultClient } from "../link/client.js";
import { WHOLE_GOAL } from "../link/notices.js";
import type { Place } from "./place.js";
import { ENFORCE_OPTIONS, type EnforceOptions } from "./work.js";

export interface OutermostOptions extends EnforceOptions {
  /** Opaque ids of the people whom the content is about. */
  subjects?: readonly string[];
  /** By default the one that the environment describes. */
  client?: Client;
}

/** @internal */
export const OUTERMOST_OPTIONS = { subjects: "texts", client: "other", ...ENFORCE_OPTIONS } as const;

/** @internal The place at the top of a goal. */
export function topOf(goal: string, traceId: string, options: OutermostOptions): Place {
  const { client = defaultClient(), subjects = [], enforce = false, approvalTimeoutMs = Infinity } = options;
  if (!(client instanceof Client))
    throw new TypeError("`client` must be a Client, as `new Client(options)` makes one.");
  return {
    client,
    goal,
    traceId,
    parent: "",
    branches: [WHOLE_GOAL],
    subjects: [...subjects],
    enforce,
    approvalTimeoutMs,
  };
}
