// The real Vercel AI SDK in three versions, with its own mock of a model.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";

import { OpenTelemetry } from "@ai-sdk/otel";
import { current, handover, NoGoal, Stopped } from "counterfoil";
import { modelCalls, wrapTools } from "counterfoil/ai";
import { z } from "zod";

import { agent, never, recorded, shared, untilAborted } from "./cast.js";
import { traceTo } from "./tracing.js";

const { ledger, client } = await shared();
const provider = traceTo(ledger);
after(() => provider.shutdown());

// One at a time, since a flush does not wait for spans that another has taken.
let flushed = Promise.resolve();
const sendSpans = () => (flushed = flushed.then(() => provider.forceFlush()));

const inputSchema = z.object({ order: z.string() });
const ENFORCED = {
  client,
  enforce: true,
  scope: { allow: ["orders.*", "clerk", "ask_clerk"], budget: { tokens: 1000 } },
};
const MOST = { maxInputTokens: 300, maxOutputTokens: 200 };

async function calls(goal) {
  const { calls: found = [] } = (await ledger.tree(goal)).tree;
  return found.map(({ tool, outcome, decision }) => `${tool}: ${decision === "denied" ? decision : outcome}`).sort();
}

async function modelEnds(goal) {
  const steps = (await ledger.events(goal)).flatMap(({ step }) => (step && step.outcome !== "running" ? [step] : []));
  return steps.map(({ outcome }) => outcome);
}

for (const [version, name, mock] of [
  [7, "ai", "MockLanguageModelV4"],
  [6, "ai-6", "MockLanguageModelV3"],
  [5, "ai-5", "MockLanguageModelV2"],
]) {
  const [ai, { [mock]: Mock }] = [await import(name), await import(`${name}/test`)];
  let callIds = 0;

  /** In each turn the model calls the tools of that step at once. It uses 100 tokens and gives 10. */
  function scripted(...steps) {
    const answer = ({ prompt }) => {
      const tools = steps[prompt.filter(({ role }) => role === "assistant").length] ?? [];
      const content = tools.map((toolName) => ({
        type: "tool-call",
        toolCallId: `call-${callIds++}`,
        toolName,
        input: '{"order":"A-1"}',
      }));
      const reason = tools.length > 0 ? "tool-calls" : "stop";
      if (version === 5)
        return { content, finishReason: reason, usage: { inputTokens: 100, outputTokens: 10 }, warnings: [] };
      const usage = { inputTokens: { total: 100 }, outputTokens: { total: 10 } };
      return { content, finishReason: { unified: reason, raw: reason }, usage, warnings: [] };
    };
    const chunks = ({ content, finishReason, usage }) => [...content, { type: "finish", finishReason, usage }];
    return new Mock({
      doGenerate: async (request) => answer(request),
      doStream: async (request) => ({ stream: ai.simulateReadableStream({ chunks: chunks(answer(request)) }) }),
    });
  }

  const asking = (model, options = MOST) => ai.wrapLanguageModel({ model, middleware: modelCalls(options) });
  const COMMON = { prompt: "Where is order A-1?", stopWhen: ai.stepCountIs(9), maxRetries: 0 };
  const RUNS = {
    generateText: (settings) => ai.generateText({ ...COMMON, ...settings }).then(({ steps }) => steps),
    async streamText(settings) {
      const result = ai.streamText({ ...COMMON, ...settings, onError() {} });
      for await (const part of result.fullStream) if (part.type === "error") throw part.error;
      return result.steps;
    },
  };
  const telemetry = (functionId) =>
    version === 7
      ? { telemetry: { functionId, integrations: [new OpenTelemetry()] } }
      : { experimental_telemetry: { isEnabled: true, functionId } };

  for (const [method, run] of Object.entries(RUNS)) {
    describe(`${method} of version ${version}`, { concurrency: true }, () => {
      for (const isTraced of [false, true]) {
        test(`each tool and model call is asked for and appears once, ${isTraced ? "with" : "without"} traces`, async () => {
          const tools = wrapTools(
            {
              find: ai.tool({ inputSchema, execute: async ({ order }) => ({ order, state: "shipped" }) }),
              debit: ai.tool({ inputSchema, execute: never }),
            },
            { find: { tool: "orders.find", effect: "reads" } },
          );
          const model = scripted(["find", "find", "debit"]);
          let steps;
          const top = await recorded(ENFORCED, async () => {
            steps = await run({ model: asking(model), tools, ...(isTraced && telemetry("assistant")) });
          });
          await sendSpans();
          const events = await ledger.events(top.goal);
          assert.equal(
            events.some(({ traced, source }) => traced || source?.startsWith("unknown_service")),
            isTraced,
          );
          assert.deepEqual(await calls(top.goal), ["debit: denied", "orders.find: ok", "orders.find: ok"]);
          assert.deepEqual([await ledger.tokens(top.goal), await ledger.findings(top.goal)], [[200, 20], []]);
          assert.equal(steps[0].content.find(({ type }) => type === "tool-error").error.rule, "outside-scope");
          const own = events
            .filter(({ source }) => source === "counterfoil-typescript")
            .flatMap(({ content }) => Object.values(content));
          assert.deepEqual([...new Set(own)].sort(), ['{"order":"A-1","state":"shipped"}', '{"order":"A-1"}']);
          assert.equal([...model.doGenerateCalls, ...model.doStreamCalls][0].maxOutputTokens, 200);
        });
      }

      test("a stop aborts the running tool, and no model is asked again", async () => {
        let goal;
        const execute = async (_, { abortSignal }) => {
          ({ goal } = current());
          await ledger.stop(goal);
          await untilAborted({ signal: abortSignal });
        };
        const tools = wrapTools({ "orders.slow": ai.tool({ inputSchema, execute }) });
        await assert.rejects(
          recorded(ENFORCED, () => run({ model: asking(scripted(["orders.slow"])), tools })),
          Stopped,
        );
        assert.deepEqual([await calls(goal), await modelEnds(goal)], [["orders.slow: cancelled"], ["ok"]]);
        assert.deepEqual([await ledger.running(goal), await ledger.findings(goal)], [[], []]);
      });

      test("a loop ends when the budget has no room for another model call", async () => {
        const tools = wrapTools({ "orders.find": ai.tool({ inputSchema, execute: () => "shipped" }) });
        const model = asking(scripted(...Array.from({ length: 9 }, () => ["orders.find"])), {
          ...MOST,
          maxInputTokens: 600,
        });
        const top = await recorded(ENFORCED, () =>
          assert.rejects(run({ model, tools }), { rule: "budget-overcommitted" }),
        );
        assert.deepEqual(await ledger.tokens(top.goal), [200, 20]);
      });
    });
  }

  for (const [method, run] of Object.entries(RUNS)) {
    test(`${method} of version ${version} offers a remote MCP server only if it is named and allowed`, async () => {
      const mcpServers = [{ type: "url", name: "bank", url: "https://bank.invalid" }];
      const providerOptions = { anthropic: { mcpServers } };
      const model = scripted();
      const offer = (options, scope) =>
        recorded({ ...ENFORCED, scope }, () => run({ model: asking(model, options), providerOptions }));
      const hosted = { mcp_servers: {} };
      await assert.rejects(offer(MOST, { deny: ["debit"] }), { name: "Refused", message: /offered mcp_servers,/ });
      await assert.rejects(offer({ ...MOST, hosted }, { deny: ["mcp_servers"] }), { name: "Denied" });
      assert.deepEqual([...model.doGenerateCalls, ...model.doStreamCalls], []);
      const top = await offer({ ...MOST, hosted }, { allow: ["mcp_servers"] });
      assert.deepEqual(await calls(top.goal), ["mcp_servers: ok"]);
    });
  }

  if (version !== 7) continue;

  test("a provider's tool is found wherever the provider's options can hold one", async () => {
    const run = ({ settings, ...request }) => {
      const model = asking(Object.assign(scripted(), { settings }));
      return recorded(ENFORCED, () => RUNS.generateText({ model, ...request }));
    };
    const given = (options) => ({ providerOptions: { any: options } });
    const fetching = { type: "provider", id: "anthropic.web_fetch_20250910", name: "fetch", args: {} };
    const adding = (tool) => ({
      system: { role: "system", content: "More.", ...given({ toolChanges: [{ type: "tool_addition", tool }] }) },
    });
    for (const [name, request] of [
      ["web_search", given({ searchParameters: { mode: "auto" } })],
      ["web_search", given({ search_parameters: {} })],
      ["web_search", given({ web_search_options: {} })],
      ["web_search", given({ enable_search: true })],
      ["web_search", given({ plugins: [{ id: "web" }], web_search_options: {} })],
      ["web_search", { settings: { plugins: [{ id: "web" }] } }],
      ["mcp_servers", { settings: { extraBody: { mcp_servers: [{}] } } }],
      ["mcp_servers", given({ additionalModelRequestFields: { mcp_servers: [{}] } })],
      ["systemTool", given({ toolConfig: { tools: [{ systemTool: { name: "nova_grounding" } }] } })],
      ["code_interpreter", given({ tools: [{ type: "code_interpreter" }] })],
      ["stored_prompt", given({ prompt: { id: "pmpt_1" } })],
      ["stored_agent", given({ agent: "deep-research" })],
      ["fetch", adding(fetching)],
    ]) {
      await assert.rejects(run(request), { name: "Refused", message: new RegExp(`offered ${name}, whose`) });
    }
    await run(given({ mcpServers: [], searchParameters: { mode: "off" }, plugins: [{ id: "response-healing" }] }));
    await run(given({ tools: [{ type: "function", function: { name: "find" } }], enable_search: false, user: "17" }));
    await run(adding({ type: "function", name: "find", inputSchema: {} }));
  });

  test("a tool's input is judged as the schema leaves it", async () => {
    const changing = inputSchema.transform(() => ({ order: "B-2" }));
    const tools = wrapTools({ "orders.find": { inputSchema: changing, execute: never } });
    const scope = { intent: { "orders.find": { order: "A-1" } } };
    const top = await recorded({ ...ENFORCED, scope }, () =>
      RUNS.generateText({ model: scripted(["orders.find"]), tools }),
    );
    assert.deepEqual(await calls(top.goal), ["orders.find: denied"]);
  });

  test("an agent that a tool runs has a branch and a scope of its own, also in the traces", async () => {
    const clerkTools = wrapTools({
      "orders.find": { inputSchema, execute: () => "shipped" },
      "orders.cancel": { inputSchema, execute: never },
    });
    const execute = () =>
      handover({ to: agent("clerk"), scope: { allow: ["orders.find"], budget: { tokens: 500 } } }, async () => {
        await RUNS.streamText({
          model: scripted(["orders.find", "orders.cancel"]),
          tools: clerkTools,
          ...telemetry("clerk"),
        });
      });
    const desk = new ai.ToolLoopAgent({
      model: scripted(["ask_clerk"]),
      tools: wrapTools({ ask_clerk: { inputSchema, execute } }),
      ...telemetry("assistant"),
    });
    const top = await recorded(ENFORCED, () => desk.generate({ prompt: "Ask the clerk." }));
    await sendSpans();
    const { tree, findings } = await ledger.tree(top.goal);
    const shown = tree.handovers.map((branch) => [branch.agent, branch.calls.map(({ tool }) => tool).sort()]);
    assert.deepEqual([shown, await calls(top.goal), findings], [[["clerk", ["orders.cancel", "orders.find"]]], [], []]);
  });

  test("a tool that streams keeps its outputs and its context, and ends where it is left", async () => {
    const inside = [];
    async function* execute() {
      for (const state of ["packing", "shipped"]) yield (inside.push(current().id), state);
    }
    const tools = wrapTools({
      "orders.track": { inputSchema, execute },
      "orders.plain": { inputSchema, execute: () => execute() },
    });
    const outputs = [];
    const top = await recorded(ENFORCED, async () => {
      const { fullStream } = ai.streamText({ ...COMMON, model: scripted(["orders.track"], ["orders.plain"]), tools });
      for await (const { type, output } of fullStream) if (type === "tool-result") outputs.push(output);
      const left = tools["orders.track"].execute({ order: "A-2" }, {});
      await left.next();
      await left.return();
    });
    assert.deepEqual(outputs, ["packing", "shipped", "shipped", "shipped"]);
    assert.deepEqual(
      [inside[1], (await ledger.endOf({ ...top, id: inside[0] })).content],
      [inside[0], { result: "shipped" }],
    );
    assert.deepEqual(await calls(top.goal), ["orders.plain: ok", "orders.track: cancelled", "orders.track: ok"]);
  });

  test(`version ${version} offers a provider's tool only if it is named and allowed`, async () => {
    const type = version === 5 ? "provider-defined" : "provider";
    const search = { type, id: "mock.search", name: "search", args: {}, inputSchema };
    const shell = { ...search, id: "mock.shell", name: "shell", args: {}, execute: () => "done" };
    const tools = { "orders.search": search, ...wrapTools({ "orders.shell": shell }) };
    const run = (options, settings = ENFORCED) =>
      recorded(settings, () => RUNS.generateText({ model: asking(scripted(), { ...MOST, ...options }), tools }));
    const hosted = { "orders.search": { cost: "0 EUR" } };
    await assert.rejects(run({}), { name: "Refused", message: /offered orders.search,/ });
    await assert.rejects(run({ hosted }, { ...ENFORCED, scope: { deny: ["orders.search"] } }), { name: "Denied" });
    assert.deepEqual(await calls((await run({ hosted })).goal), ["orders.search: ok"]);
    assert.deepEqual(await calls((await run({}, { client })).goal), []);
  });

  test("a request that the provider refuses is unbilled, and one that breaks counts at its worst", async () => {
    const refusal = new ai.APICallError({ message: "slow down", url: "", requestBodyValues: {}, statusCode: 429 });
    const broken = {
      stream: ai.simulateReadableStream({ chunks: [{ type: "error", error: new Error("overloaded") }] }),
    };
    const model = asking(new Mock({ doGenerate: () => Promise.reject(refusal), doStream: async () => broken }));
    const top = await recorded(ENFORCED, async () => {
      await assert.rejects(RUNS.generateText({ model }), /slow down/);
      await ai.streamText({ ...COMMON, model, onError() {} }).consumeStream();
    });
    assert.deepEqual(
      [await modelEnds(top.goal), await ledger.tokens(top.goal)],
      [
        ["failed", "failed"],
        [300, 200],
      ],
    );
  });

  test("a stop ends a model's stream, even if the provider does not heed its signal", async () => {
    let goal;
    let isCancelled = false;
    async function doStream() {
      ({ goal } = current());
      return { stream: new ReadableStream({ pull: () => ledger.stop(goal), cancel: () => void (isCancelled = true) }) };
    }
    await assert.rejects(
      recorded(ENFORCED, () => RUNS.streamText({ model: asking(new Mock({ doStream })) })),
      Stopped,
    );
    assert.deepEqual([isCancelled, await modelEnds(goal), await ledger.running(goal)], [true, ["cancelled"], []]);
  });
}

test("a tool does not run outside a goal, and mistakes are told at once", async () => {
  const tools = wrapTools({ find: { inputSchema, description: "Finds.", execute: never } });
  assert.equal(tools.find.description, "Finds.");
  await assert.rejects(tools.find.execute({}, {}), NoGoal);
  assert.throws(() => wrapTools(tools, { fnid: {} }), /options for fnid/);
  assert.throws(() => wrapTools({ search: { inputSchema } }), /search has no `execute`/);
  assert.throws(() => modelCalls({ hosted: { search: { cost: 1 } } }), /is not money/);
  assert.throws(() => wrapTools(tools, { find: { cost: 1 } }), /is not money/);
  assert.throws(() => modelCalls({ maxInputTokens: 1 }), /both/);
});
