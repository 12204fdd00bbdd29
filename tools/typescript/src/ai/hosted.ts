// The tools that a model's provider runs. Their calls cannot be intercepted, so each offer of one is asked for.

import { Refused } from "../errors.js";
import { isRecord } from "../options.js";
import { currentRun } from "../work/run.js";
import { checkToolCall, toolCall, type ToolCallOptions } from "../work/tool-call.js";
import { hostedIn, hostedInOptions } from "./provider-options.js";
import { isWrapped, type ToolOptions } from "./tools.js";

/** The provider's tools that a model may be offered, by their keys in the SDK's `tools` or names like `mcp_servers`. */
export type Hosted = Readonly<Record<string, Omit<ToolOptions, "enforce">>>;

/** A tool as the SDK offers it to a model. */
interface Offered {
  type: string;
  name: string;
  args?: unknown;
}

/** The parts of a request that can offer a tool. */
export interface Offering {
  tools?: readonly Offered[];
  providerOptions?: unknown;
  prompt?: readonly { role: string; providerOptions?: unknown }[];
}

/** The names of the hosted tools that a request offers to a model with these `settings`, each once. */
export function hostedTools({ tools = [], providerOptions, prompt = [] }: Offering, settings: unknown): string[] {
  const names = [
    ...tools.filter((tool) => tool.type !== "function" && !isWrapped(tool.args)).map(({ name }) => name),
    ...hostedInOptions(providerOptions),
    ...prompt.filter(({ role }) => role === "system").flatMap((message) => hostedInOptions(message.providerOptions)),
    ...hostedIn(settings),
  ];
  return [...new Set(names)];
}

function callOf(hosted: Hosted, key: string): ToolCallOptions {
  return { ...hosted[key], tool: hosted[key]?.tool ?? key };
}

export function checkHosted(hosted: Hosted): void {
  if (!isRecord(hosted)) throw new TypeError("`hosted` must be an object, with the options of each tool by its key.");
  for (const key of Object.keys(hosted)) checkToolCall(callOf(hosted, key));
}

/** Records the offer of each hosted tool as one call. If that is enforced, it refuses any that `hosted` lacks. */
export async function offer(
  keys: readonly string[],
  hosted: Hosted,
  enforce = currentRun().plan.inside.enforce,
  signal?: AbortSignal,
): Promise<void> {
  const unlisted = keys.filter((key) => !Object.hasOwn(hosted, key));
  if (enforce && unlisted.length > 0) {
    throw new Refused(
      `The model is offered ${unlisted.join(", ")}, whose calls cannot be asked for one by one. ` +
        "Take that away, or list it in the option `hosted` of modelCalls(), which asks before each model call.",
    );
  }
  for (const key of keys) {
    if (!unlisted.includes(key)) await toolCall({ ...callOf(hosted, key), enforce, signal }, () => {});
  }
}
