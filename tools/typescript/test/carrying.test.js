import assert from "node:assert/strict";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { once } from "node:events";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { Worker } from "node:worker_threads";

import { context, propagation, ROOT_CONTEXT, trace } from "@opentelemetry/api";
import { environ, handover, headers, modelCall, NoGoal, resume, Stopped, toolCall } from "counterfoil";

import { agent, guarded, itself, never, patient, program, recorded, shared, untilAborted } from "./cast.js";
import { Relay } from "./relay.js";
import { COUNTERFOIL, launch, LIMIT, ROOT } from "./services.js";
import { traceTo } from "./tracing.js";

const { ledger, client } = await shared();
const CLERK = { to: agent("clerk"), scope: { allow: ["orders.*"] }, maxCost: "1 EUR" };

async function callsOfClerk(goal) {
  const { calls = [] } = (await ledger.tree(goal)).tree.handovers[0];
  return calls.map(({ tool, outcome }) => `${tool}: ${outcome}`);
}

test("a stop reaches a branch that its notice does not list", async () => {
  await recorded({ client }, () =>
    handover({ to: agent("lead") }, async (lead) => {
      const carrier = await handover(CLERK, () => headers());
      await client.flush();
      await ledger.stop(lead.goal, lead.id);
      await untilAborted(lead).catch(() => {});
      await assert.rejects(resume({ carrier, client }, never), Stopped);
    }),
  );
});

test("headers are W3C, and can be resumed in each form that a server has them in", async () => {
  const id = "Büro, 7; a=b+c";
  await recorded({ client, id }, (top) =>
    handover(CLERK, async (clerk) => {
      const carried = headers();
      const place = `counterfoil.branch=${clerk.id},counterfoil.above=${top.id}`;
      const baggage = `counterfoil.goal=B%C3%BCro%2C%207%3B%20a%3Db%2Bc,${place}`;
      assert.deepEqual(carried, { traceparent: `00-${clerk.id}-01`, baggage });
      for (const carrier of [carried, new Headers(carried), environ(), { Baggage: baggage.split(","), other: 1 }]) {
        await resume({ carrier, client }, () => toolCall({ tool: "orders.find" }, () => {}));
      }
    }),
  );
  assert.deepEqual(await callsOfClerk(id), Array(4).fill("orders.find: ok"));
});

test("what else a carrier has goes on with the work, and one with no branch resumes at the top", async () => {
  const traceparent = `00-${"ab".repeat(16)}-${"cd".repeat(8)}-00`;
  const carrier = { traceparent, tracestate: "a=1", baggage: "user=a+b;p=1, counterfoil.goal = top ,odd" };
  const baggage = "counterfoil.goal=top,counterfoil.branch=,user=a%2Bb";
  await resume({ carrier, client }, async () => {
    assert.deepEqual(headers(), { ...carrier, baggage });
    assert.match((await toolCall({ tool: "find" }, itself)).id, /^(ab){16}-/);
  });
  assert.equal((await ledger.events("top"))[0].parent, undefined);
});

test("a carrier with no goal, or with a damaged branch, is refused", async () => {
  const baggages = ["", "counterfoil.goal=", "counterfoil.goal=a%0Ab", "counterfoil.goal=a,counterfoil.branch=%ff"];
  for (const carrier of [undefined, {}, ...baggages.map((baggage) => ({ baggage }))]) {
    await assert.rejects(resume({ carrier, client }, never), NoGoal);
  }
});

const WORKERS = {
  Node: (env) =>
    program(
      `await resume({ carrier: process.env, enforce: true, client }, async () => {
        await toolCall({ tool: "mail.send", cost: "0 EUR" }, () => {}).catch(({ rule }) => console.log(rule));
        await toolCall({ tool: "orders.find", cost: "0 EUR" }, async ({ signal }) => {
          console.log(JSON.stringify(headers()));
          await new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
        });
      }).catch(({ name }) => console.log(name));`,
      { env },
    ),
  Python: (env) => {
    const code = `
import json, os, counterfoil
free, client = counterfoil.Money(0, "EUR"), counterfoil.Client(patience=${LIMIT / 1000})
try:
    with counterfoil.resume(os.environ, enforce=True, client=client):
        try:
            counterfoil.tool_call("mail.send", cost=free)(lambda: None)()
        except counterfoil.Denied as denial:
            print(denial.rule)
        with counterfoil.tool_call("orders.find", cost=free) as call:
            print(json.dumps(counterfoil.headers()))
            call.sleep(${LIMIT / 1000})
except counterfoil.Stopped:
    print("Stopped")`;
    return launch(join(ROOT, ".deps/python/bin/python"), ["-u", "-c", code], { env });
  },
};

for (const [name, start] of Object.entries(WORKERS)) {
  test(`a ${name} process is bound by the branch's scope, carries it back, and hears its stop`, async () => {
    const top = await guarded({ client }, () => {
      const stopped = handover(CLERK, async (clerk) => {
        const worker = start(environ());
        assert.equal(await worker.line(), "outside-scope");
        const carrier = JSON.parse(await worker.line());
        assert.deepEqual(await resume({ carrier, client }, ({ goal, id }) => [goal, id]), [clerk.goal, clerk.id]);
        await ledger.stop(clerk.goal, clerk.id);
        assert.deepEqual([await worker.line(), (await worker.done).status], ["Stopped", 0]);
        await untilAborted(clerk);
      });
      return assert.rejects(stopped, (error) => error instanceof Stopped && error.cause.name === "Error");
    });
    assert.ok((await callsOfClerk(top.goal)).includes("orders.find: cancelled"));
    assert.deepEqual([await ledger.findings(top.goal), await ledger.running(top.goal)], [[], []]);
  });
}

test("a worker thread goes on in the branch, and ends by itself", async () => {
  const code = `import("${import.meta.resolve("counterfoil")}").then(({ Client, resume, toolCall }) =>
    resume({ carrier: process.env, client: new Client({ patienceMs: ${LIMIT} }) }, () =>
      toolCall({ tool: "orders.find" }, () => {})));`;
  const top = await recorded({ client }, () =>
    handover(CLERK, () => once(new Worker(code, { eval: true, env: { ...process.env, ...environ() } }), "exit")),
  );
  assert.deepEqual(await callsOfClerk(top.goal), ["orders.find: ok"]);
});

test("the MCP proxy takes the branch from `_meta`", async () => {
  const server = `require("node:readline").createInterface({ input: process.stdin }).on("line", (line) =>
    console.log(JSON.stringify({ jsonrpc: "2.0", id: JSON.parse(line).id, result: { content: [] } })));`;
  const proxy = launch(COUNTERFOIL, ["proxy", "mcp", "--", process.execPath, "--eval", server]);
  const top = await recorded({ client }, () =>
    handover(CLERK, async () => {
      const params = { name: "orders.find", arguments: {}, _meta: headers() };
      proxy.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params })}\n`);
      assert.equal(JSON.parse(await proxy.line()).id, 1);
      proxy.stdin.end();
      await proxy.done;
    }),
  );
  assert.deepEqual(await callsOfClerk(top.goal), ["orders.find: ok"]);
});

describe("with OpenTelemetry's SDK", () => {
  let provider;
  before(() => (provider = traceTo(ledger)));
  after(() => provider.shutdown());
  const inSpan = (name, attributes, callback) =>
    trace
      .getTracer("test")
      .startActiveSpan(name, { attributes }, (span) => Promise.resolve(callback(span)).finally(() => span.end()));
  const toolSpan = (name, callback) =>
    inSpan(name, { "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name }, callback);

  test("a framework's spans land under the work, in a goal of any id", async () => {
    const top = await recorded({ client, id: "chosen" }, () =>
      handover(CLERK, () => toolSpan("orders.find", () => {})),
    );
    await provider.forceFlush();
    assert.deepEqual(await callsOfClerk(top.goal), ["orders.find: ok"]);
  });

  test("a call and its span of another name are one", async () => {
    const top = await recorded({ client }, () =>
      handover(CLERK, async () => {
        await toolSpan("find_order", async (span) => {
          const call = await toolCall({ tool: "orders.find", alias: "find_order" }, itself);
          await client.flush();
          assert.ok((await ledger.startOf(call)).span.endsWith(span.spanContext().spanId));
        });
        await provider.forceFlush();
      }),
    );
    assert.deepEqual([await callsOfClerk(top.goal), await ledger.findings(top.goal)], [["orders.find: ok"], []]);
  });

  test("such a call keeps its span waiting for its delivery, but not for ever", async (t) => {
    const relay = await Relay.start(t, () => ledger.url);
    let hear;
    const isHeard = new Promise((resolve) => (hear = resolve));
    relay.onRequest = () => isHeard;
    const slow = patient(relay.url);
    await recorded({ client: slow }, async () => {
      const began = performance.now();
      await toolSpan("find_order", () => toolCall({ tool: "orders.find", alias: "find_order" }, () => {}));
      assert.ok(performance.now() - began >= 1000);
      hear();
    });
    await slow.close();
  });

  test("a model call and the provider's span in it count once", async () => {
    const usage = { "gen_ai.operation.name": "chat", "gen_ai.request.model": "small", "gen_ai.usage.input_tokens": 30 };
    const top = await recorded({ client }, () =>
      modelCall({ model: "small" }, (call) => inSpan("chat small", usage, () => call.charge({ inputTokens: 30 }))),
    );
    await provider.forceFlush();
    assert.deepEqual(await ledger.tokens(top.goal), [30, 0]);
  });

  test("what a library carries by itself can be resumed", async () => {
    const carrier = {};
    let clerk;
    await recorded({ client }, async () => {
      clerk = await handover(CLERK, (work) => (propagation.inject(context.active(), carrier), itself(work)));
    });
    const resumed = await context.with(propagation.extract(ROOT_CONTEXT, carrier), () => resume({ client }, itself));
    assert.deepEqual([resumed.goal, resumed.id], [clerk.goal, clerk.id]);
  });

  test("the client's own requests are not traced", async (t) => {
    const traced = [];
    const instrument = () => traced.push(trace.getTracer("http").startSpan("POST").isRecording());
    subscribe("http.client.request.start", instrument);
    t.after(() => unsubscribe("http.client.request.start", instrument));
    await guarded({ client }, () => toolCall({ tool: "find", cost: "0 EUR" }, () => {}));
    assert.deepEqual([...new Set(traced)], [false]);
  });
});
