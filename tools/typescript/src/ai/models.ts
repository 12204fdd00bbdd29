// Making each request of the AI SDK to a language model a model call at the ledger.

import { checkOptions } from "../options.js";
import { type Money, parseMoney } from "../values/money.js";
import { perform, type Plan, Run } from "../work/run.js";
import { planModelCall } from "../work/step.js";
import type { ModelCall } from "../work/work.js";
import { checkHosted, type Hosted, hostedTools, offer, type Offering } from "./hosted.js";

/** Under a budget of tokens or money, give both numbers of tokens. Otherwise you may give neither. */
export interface ModelCallsOptions {
  /** The most tokens that one request sends. */
  maxInputTokens?: number;
  /** The most tokens that one request gets. The provider is given this limit, unless the request has a lower one. */
  maxOutputTokens?: number;
  /** The most that one request can cost, for a model that has no price at the ledger. */
  maxCost?: Money;
  /** Whether each request asks the ledger first. It is inherited unless given. */
  enforce?: boolean;
  /** The tools that the provider runs, each with its options. An enforced request that offers another is refused. */
  hosted?: Hosted;
}

interface Parameters extends Offering {
  maxOutputTokens?: number;
  abortSignal?: AbortSignal;
}

/** Version 5 has plain numbers, and later versions have totals with their parts. */
type Tokens = number | { total?: number } | undefined;

interface Usage {
  inputTokens?: Tokens;
  outputTokens?: Tokens;
}

interface Part {
  type: string;
  usage?: Usage;
  error?: unknown;
}

interface Call<Given, Generated, Streamed> {
  params: Given;
  model: {
    readonly modelId: string;
    /** OpenRouter's models have options of their own, which they add to each request. */
    readonly settings?: unknown;
    doGenerate(parameters: Given): PromiseLike<Generated>;
    doStream(parameters: Given): PromiseLike<Streamed>;
  };
}

/** Middleware for `wrapLanguageModel`, in the types of whichever version of the SDK it is given to. */
export interface ModelCallMiddleware {
  readonly specificationVersion: "v3";
  wrapGenerate<Given extends Parameters, Result extends { usage: Usage }>(
    call: Call<Given, Result, unknown>,
  ): Promise<Result>;
  wrapStream<Given extends Parameters, Result extends { stream: unknown }>(
    call: Call<Given, unknown, Result>,
  ): Promise<Result>;
}

/** Records each request with its tokens, asks for it if it is enforced, and aborts it at a stop. */
export function modelCalls(options: ModelCallsOptions = {}): ModelCallMiddleware {
  checkOptions("The options of modelCalls()", options, {
    maxInputTokens: "count",
    maxOutputTokens: "count",
    maxCost: "other",
    enforce: "flag",
    hosted: "other",
  });
  const { hosted = {}, ...terms } = options;
  checkHosted(hosted);
  parseMoney(options.maxCost);
  if ((options.maxInputTokens === undefined) !== (options.maxOutputTokens === undefined)) {
    throw new TypeError("Give modelCalls() both maxInputTokens and maxOutputTokens, or neither.");
  }

  async function prepare<Given extends Parameters>({
    model,
    params,
  }: Call<Given, unknown, unknown>): Promise<[Plan<ModelCall>, Given]> {
    await offer(hostedTools(params, model.settings), hosted, options.enforce, params.abortSignal);
    const most = options.maxOutputTokens;
    const limit = most === undefined ? {} : { maxOutputTokens: Math.min(most, params.maxOutputTokens ?? most) };
    return [
      planModelCall({ ...terms, ...limit, model: model.modelId, signal: params.abortSignal }),
      { ...params, ...limit },
    ];
  }

  return {
    specificationVersion: "v3",
    async wrapGenerate(call) {
      const [plan, params] = await prepare(call);
      return perform(plan, async (work) => {
        const result = await request(work, () => call.model.doGenerate({ ...params, abortSignal: work.signal }));
        charge(work, result.usage);
        return result;
      });
    },
    async wrapStream(call) {
      const [plan, params] = await prepare(call);
      const run = await Run.start(plan);
      const { work } = run;
      try {
        const result = await run.within(() =>
          request(work, () => call.model.doStream({ ...params, abortSignal: work.signal })),
        );
        return { ...result, stream: follow(run, result.stream as ReadableStream<Part>) };
      } catch (error) {
        throw await run.fail(error);
      }
    },
  };
}

async function request<Result>(work: ModelCall, send: () => PromiseLike<Result>): Promise<Result> {
  // The provider's answer holds the prompt too.
  work.result = null;
  try {
    return await send();
  } catch (error) {
    // The provider has refused the request. After a timeout or its own failure, it may have done the work.
    const status = error instanceof Error && "statusCode" in error ? Number(error.statusCode) : 0;
    work.unbilled = status >= 400 && status < 500 && status !== 408 && status !== 499;
    throw error;
  }
}

function charge(work: ModelCall, usage: Usage | undefined): void {
  const count = (tokens: Tokens): number => {
    const total = typeof tokens === "object" ? tokens?.total : tokens;
    return total !== undefined && Number.isSafeInteger(total) && total > 0 ? total : 0;
  };
  work.charge({ inputTokens: count(usage?.inputTokens), outputTokens: count(usage?.outputTokens) });
}

/** Passes a model's stream on, and ends the call when that ends, breaks or is cancelled, or at a stop. */
function follow(run: Run<ModelCall>, source: ReadableStream<Part>): ReadableStream<Part> {
  const reader = source.getReader();
  let isOver = false;
  let failed: Part | undefined;
  const breakOff = async (controller: ReadableStreamDefaultController, error: unknown): Promise<void> => {
    if (isOver) return;
    isOver = true;
    reader.cancel(error).catch(() => {});
    controller.error(await run.fail(error));
  };
  return new ReadableStream<Part>({
    start(controller) {
      // Nobody may be reading, and the provider may not heed its signal.
      run.halted.listen(() => void breakOff(controller, run.work.signal.reason));
    },
    async pull(controller) {
      try {
        const { done, value: part } = await reader.read();
        if (isOver) return;
        if (done) {
          isOver = true;
          await (failed ? run.fail(failed.error) : run.succeed());
          return controller.close();
        }
        if (part.type === "finish") charge(run.work, part.usage);
        if (part.type === "error") failed = part;
        controller.enqueue(part);
      } catch (error) {
        await breakOff(controller, error);
      }
    },
    async cancel(reason) {
      isOver = true;
      await run.cancel();
      await reader.cancel(reason);
    },
  });
}
