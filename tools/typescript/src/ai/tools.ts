// Making each call of the AI SDK's tools a tool call at the ledger.

import { types } from "node:util";

import { isRecord } from "../options.js";
import { perform, type Plan, Run } from "../work/run.js";
import { checkToolCall, planToolCall, type ToolCallOptions } from "../work/tool-call.js";

/** What the SDK does not know of a tool. `tool` is its name at the ledger, which by default is its key. */
export type ToolOptions = Partial<Omit<ToolCallOptions, "alias" | "arguments" | "callId" | "reverses" | "signal">>;

/** What the SDK gives `execute` beside the input. */
interface Execution {
  toolCallId?: string;
  abortSignal?: AbortSignal;
}

type Execute = (input: unknown, execution: Execution) => unknown;

// Of a provider's tool, a model's middleware sees only the name and the `args`. So that object marks a wrapped one.
const wrappedArgs = new WeakSet<object>();

/**
 * Gives `tools` with each call recorded in the goal in which the SDK makes it, and asked for if that is enforced.
 *
 * A stop aborts the `abortSignal` that `execute` is given. A tool with no `execute` is a TypeError.
 */
export function wrapTools<Tools extends Record<string, object>>(
  tools: Tools,
  options: { readonly [Key in keyof Tools]?: ToolOptions } = {},
): Tools {
  if (!isRecord(tools)) throw new TypeError("wrapTools() takes the object that the SDK takes as `tools`.");
  const stray = Object.keys(options).find((key) => !Object.hasOwn(tools, key));
  if (stray !== undefined) throw new TypeError(`There are options for ${stray}, which is not among the tools.`);
  const wrapped = Object.entries(tools).map(([key, tool]) => [key, wrapTool(key, tool, options[key] ?? {})]);
  return Object.fromEntries(wrapped) as Tools;
}

function executeOf(tool: unknown): Execute | undefined {
  const execute: unknown = isRecord(tool) ? tool.execute : undefined;
  return typeof execute === "function" ? (execute as Execute) : undefined;
}

function wrapTool(key: string, tool: object, options: ToolOptions): object {
  const original = executeOf(tool);
  if (!original) {
    throw new TypeError(
      `${key} has no \`execute\`, so its calls can be neither recorded nor asked for. Keep it outside wrapTools(). ` +
        "If the provider runs it, list it in the option `hosted` of modelCalls().",
    );
  }
  const fixed = { ...options, tool: options.tool ?? key, alias: key };
  checkToolCall(fixed);
  const plan = (input: unknown, { toolCallId, abortSignal }: Execution): Plan =>
    planToolCall({ ...fixed, arguments: input, callId: toolCallId, signal: abortSignal });

  // The SDK must see at once whether a tool streams, which is before the ledger has let it run.
  const execute: Execute = types.isGeneratorFunction(original)
    ? (input, execution = {}) =>
        stream(plan(input, execution), (abortSignal) => original.call(tool, input, { ...execution, abortSignal }))
    : async (input, execution = {}) =>
        perform(plan(input, execution), ({ signal }) =>
          lastOutput(original.call(tool, input, { ...execution, abortSignal: signal })),
        );
  // With its prototype, since a tool may be an instance of a class.
  const own = { value: execute, enumerable: true, writable: true, configurable: true };
  if ("args" in tool && isRecord(tool.args)) wrappedArgs.add(tool.args);
  return Object.create(Object.getPrototypeOf(tool), {
    ...Object.getOwnPropertyDescriptors(tool),
    execute: own,
  }) as object;
}

/** Whether the tool with these `args` is one that a provider defines, and that runs here through `wrapTools`. */
export function isWrapped(args: unknown): boolean {
  return isRecord(args) && wrappedArgs.has(args);
}

/** The SDK takes the last output of a tool that streams as its result. */
async function lastOutput(result: unknown): Promise<unknown> {
  if (typeof result !== "object" || result === null || !(Symbol.asyncIterator in result)) return result;
  let last: unknown;
  for await (const output of result as AsyncIterable<unknown>) last = output;
  return last;
}

/** Passes on the outputs of a generator, each step of which runs as a part of the call. */
async function* stream(plan: Plan, execute: (signal: AbortSignal) => unknown): AsyncGenerator<unknown> {
  const run = await Run.start(plan);
  let outputs: AsyncGenerator<unknown> | undefined;
  try {
    const generator = run.within(() => execute(run.work.signal)) as AsyncGenerator<unknown>;
    outputs = generator;
    let last: unknown;
    for (;;) {
      const { done, value } = await run.within(() => generator.next());
      if (done) return await run.succeed(last);
      last = value;
      yield value;
      run.check();
    }
  } catch (error) {
    throw await run.fail(error);
  } finally {
    // Either has an effect only if the generator was left before its end.
    await run.within(async () => outputs?.return(undefined)).finally(() => run.cancel());
  }
}
