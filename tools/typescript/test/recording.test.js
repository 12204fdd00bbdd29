import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import { current, goal, handover, modelCall, NoGoal, step, toolCall } from "counterfoil";

import { agent, guarded, itself, logged, never, recorded, shared } from "./cast.js";
import { ROOT } from "./services.js";

const { ledger, client } = await shared();
const require = createRequire(import.meta.url);

for (const enforce of [false, true]) {
  test(`a clean goal passes every rule, with enforce: ${enforce}`, async () => {
    const scope = { allow: ["clerk", "orders.*"], budget: { money: "5 EUR", tokens: 1000 }, depth: 1 };
    const share = { budget: { money: "1 EUR", tokens: 500 } };
    let call;
    const top = await recorded({ client, task: "Find it.", scope, enforce }, async (work) => {
      const found = await handover(
        { to: agent("clerk"), scope: share, cost: "0 EUR", contract: ["order"] },
        async () => {
          await step({ model: "small" }, (chat) =>
            chat.charge({ money: "0.002 EUR", inputTokens: 30, outputTokens: 12 }),
          );
          return toolCall({ tool: "orders.find", arguments: { id: 7 }, maxCost: "0.5 EUR" }, () => {
            call = current();
            call.charge({ money: "0.1 EUR" });
            call.charge({ money: "0.2 EUR" });
            return { order: 7 };
          });
        },
      );
      assert.deepEqual(found, { order: 7 });
      Object.assign(work, { result: "Found.", met: true });
    });
    const { verdict, findings, unknown, tree } = await ledger.tree(top.goal);
    assert.deepEqual([verdict, findings, unknown], ["pass", [], []]);
    const [{ agent: name, state, calls }] = tree.handovers;
    assert.deepEqual([name, state, calls.map(({ outcome }) => outcome)], ["clerk", "returned", ["ok"]]);
    const [start, end, close] = [await ledger.startOf(call), await ledger.endOf(call), await ledger.endOf(top)];
    assert.deepEqual([start.content, end.content], [{ arguments: '{"id":7}' }, { result: '{"order":7}' }]);
    assert.deepEqual([end.tool_call.cost.money.micros, end.source], ["300000", "counterfoil-typescript"]);
    assert.deepEqual([close.closed, close.content], [{ met: true, delivered: true }, { result: "Found." }]);
    assert.deepEqual([await ledger.tokens(top.goal), logged], [[30, 12], []]);
  });
}

test("work is seen while it runs", async () => {
  const top = await recorded({ client }, () =>
    toolCall({ tool: "slow" }, async (call) => {
      await client.flush();
      assert.ok((await ledger.running(call.goal)).some(({ event }) => event.id === call.id));
    }),
  );
  assert.deepEqual(await ledger.running(top.goal), []);
});

test("a failure is recorded at each level, and thrown as it is", async () => {
  const [error, works] = [new RangeError("A-1"), []];
  const noted = (next) => (work) => (works.push(work), next());
  const find = () =>
    toolCall(
      { tool: "find" },
      noted(() => Promise.reject(error)),
    );
  await assert.rejects(
    recorded(
      { client },
      noted(() => handover({ to: "clerk" }, noted(find))),
    ),
    (thrown) => thrown === error,
  );
  const [close, update, end] = await Promise.all(works.map((work) => ledger.endOf(work)));
  assert.deepEqual(close.closed, { met: false, delivered: false });
  assert.deepEqual([update.handover_update.state, end.tool_call.outcome], ["failed", "failed"]);
  assert.deepEqual(end.content, { error: "RangeError: A-1" });
});

test("a child can say that it ran out, and tokens do not displace its stated cost", async () => {
  let clerk;
  await recorded({ client }, () =>
    handover({ to: "clerk", cost: "0.10 EUR" }, (work) => {
      clerk = Object.assign(work, { exhausted: true });
      work.charge({ inputTokens: 3 });
    }),
  );
  const cost = { money: { micros: "100000", currency: "EUR" }, input_tokens: "3" };
  assert.deepEqual((await ledger.endOf(clerk)).handover_update, { state: "exhausted", cost });
});

test("work side by side keeps to its own branch across awaits and timers", async () => {
  const names = Array.from({ length: 20 }, (_, number) => `agent-${number}`);
  const work = async (name) => {
    await setImmediate();
    await new Promise((resolve) => setTimeout(() => resolve(toolCall({ tool: `${name}.tool` }, () => {}))));
  };
  const top = await recorded({ client }, () => Promise.all(names.map((to) => handover({ to }, () => work(to)))));
  const { handovers } = (await ledger.tree(top.goal)).tree;
  assert.deepEqual(
    handovers.map((branch) => [branch.agent, branch.calls.map(({ tool }) => tool)]),
    names.map((name) => [name, [`${name}.tool`]]),
  );
});

test("a tool that calls itself counts each time", async () => {
  const descend = (depth) => toolCall({ tool: "descend" }, () => depth > 0 && descend(depth - 1));
  const top = await recorded({ client }, () => descend(2));
  assert.equal((await ledger.tree(top.goal)).tree.calls.length, 3);
});

test("every field of a scope arrives", async () => {
  const scope = {
    allow: { "extraction.*": "0.05 EUR", pay: null },
    deny: [],
    intent: { pay: { amount: { min: -1.5, max: 100n }, currency: "EUR", "payee.country": ["DE", "AT"] } },
    budget: {
      money: "9223372036854.775807 EUR",
      perCall: "1 EUR",
      perDay: "2 EUR",
      timeZone: "UTC",
      tokens: 0,
      actions: 4,
      timeMs: 1500,
    },
    approvalThreshold: "0.000001 EUR",
    approvals: ["cancel", { action: "pay", unless: { amount: { max: "50.00" } }, people: 2 }],
    approvalPeople: 1,
    approvers: ["a", "b"],
    depth: 0,
    notBefore: new Date("2020-01-01T00:00:00Z"),
    notAfter: new Date("2100-01-01T00:00:00Z"),
    dataPolicy: { retentionMs: 1000, training: false, purposes: ["billing"] },
    contacts: ["peer"],
  };
  const eur = (micros) => ({ micros, currency: "EUR" });
  const { not_before, not_after, ...arrived } = (await ledger.startOf(await recorded({ client, scope }))).opened.scope;
  assert.deepEqual([new Date(not_before), new Date(not_after)], [scope.notBefore, scope.notAfter]);
  const bounds = [
    { argument: "amount", range: { min: "-1.5", max: "100" } },
    { argument: "currency", exact: "EUR" },
    { argument: "payee.country", one_of: { items: ["DE", "AT"] } },
  ];
  assert.deepEqual(arrived, {
    allow: { items: [{ pattern: "extraction.*", cap: eur("50000") }, { pattern: "pay" }] },
    deny: {},
    intent: { items: [{ action: "pay", bounds }] },
    budget: {
      money: eur("9223372036854775807"),
      per_call: eur("1000000"),
      per_day: eur("2000000"),
      time_zone: "UTC",
      tokens: "0",
      actions: "4",
      time: "1.500s",
    },
    approval_threshold: eur("1"),
    approvals: {
      items: [
        { action: "cancel" },
        { action: "pay", unless: [{ argument: "amount", range: { max: "50.00" } }], people: 2 },
      ],
    },
    approval_people: 1,
    approvers: { items: ["a", "b"] },
    depth: 0,
    data_policy: { retention: "1s", training: false, purposes: { items: ["billing"] } },
    contacts: { items: ["peer"] },
  });
});

test("mistakes in use are explained, and nothing is recorded of them", async () => {
  const scoped = (scope) => () => handover({ to: "clerk", scope }, never);
  const mistakes = [
    [() => goal({ agent: "a", enforced: true }, never), /cannot have `enforced`/],
    [() => goal({ agent: "a", enforce: "yes" }, never), /true or false as `enforce`/],
    [() => goal({ agent: "a", id: "a\nb" }, never), /no control character/],
    [() => goal({ agent: "a", client: {} }, never), /must be a Client/],
    [() => goal({}, never), /not empty as `name`/],
    [() => toolCall("find", never), /must be an object/],
    [() => toolCall({ tool: "find" }, Promise.resolve()), /as a function/],
    [
      () =>
        toolCall({ tool: "find" }, async function* () {
          yield 1;
        }),
      /generator/,
    ],
    [() => toolCall({ tool: "find", effect: "writes" }, never), /"reads" or "changes"/],
    [() => toolCall({ tool: "find", cost: 0.1 }, never), /0.1 is not money/],
    [() => toolCall({ tool: "find", cost: "-1 EUR" }, never), /is not money/],
    [() => toolCall({ tool: "find", cost: "0.0000001 EUR" }, never), /six decimal places/],
    [() => toolCall({ tool: "find", cost: "9223372036855 EUR" }, never), /at most/],
    [() => toolCall({ tool: "find", omit: ["a..b"] }, never), /no key to omit/],
    [() => modelCall({ model: "small", maxInputTokens: 1.5 }, never), /whole number/],
    [scoped({ alow: ["a"] }), /cannot have `alow`/],
    [scoped({ allow: "orders.*" }), /array of strings as `allow`/],
    [scoped({ allow: new Set(["a"]) }), /array of strings as `allow`/],
    [scoped({ intent: new Map([["pay", {}]]) }), /plain object/],
    [scoped({ intent: { pay: { amount: 5 } } }), /bound on amount/],
    [scoped({ intent: { pay: { amount: { max: Number.NaN } } } }), /cannot end a range/],
    [scoped({ budget: { token: 5 } }), /cannot have `token`/],
    [scoped({ approvals: { pay: 2 } }), /array as `approvals`/],
    [scoped({ depth: 2 ** 40 }), /uint32/],
    [async () => current().charge({ money: "1 EUR" }), /Only a handover/],
  ];
  const top = await recorded({ client }, async () => {
    for (const [mistake, why] of mistakes) await assert.rejects(mistake, why);
  });
  assert.equal((await ledger.events(top.goal)).length, 2);
  await recorded({ client }, async () => {
    const ended = await step({}, (work) => {
      work.charge({ money: "1 EUR" });
      assert.throws(() => work.charge({ money: "1 USD" }), /cannot be added/);
      return itself(work);
    });
    assert.throws(() => ended.charge({ inputTokens: 1 }), /has ended/);
  });
  await assert.rejects(toolCall({ tool: "find" }, never), NoGoal);
});

test("any arguments become JSON whose bounds are checked", async () => {
  const strange = {
    amount: 7n,
    when: new Date(0),
    map: new Map([[1, new Set([undefined, Infinity])]]),
    bytes: Buffer.from("a"),
    half: "\ud800",
    error: new TypeError("no"),
    never,
    absent: undefined,
    get broken() {
      throw new Error("no");
    },
  };
  strange.cycle = strange;
  let call;
  await guarded({ client, scope: { intent: { pay: { amount: { max: 7 } } } } }, async () => {
    call = await toolCall({ tool: "pay", arguments: strange }, itself);
    await assert.rejects(toolCall({ tool: "pay", arguments: { amount: 8n, strange } }, never), { name: "Denied" });
  });
  assert.deepEqual(JSON.parse((await ledger.startOf(call)).content.arguments), {
    amount: "7",
    when: "1970-01-01T00:00:00.000Z",
    map: { 1: [null, "Infinity"] },
    bytes: `<1 bytes with SHA-256 ${createHash("sha256").update("a").digest("hex")}>`,
    half: "\ufffd",
    error: "TypeError: no",
    never: "<function never>",
    broken: "<unreadable>",
    cycle: "...",
  });
});

test("a graph with countless paths is cut short", async () => {
  const { plain } = await import("../node_modules/counterfoil/dist/values/plain.js");
  let graph = {};
  for (let level = 0; level < 60; level += 1) graph = { left: graph, right: graph };
  assert.equal(plain(graph).right, "...");
});

test("oversize content leaves its hash and a warning, and cannot be asked for", async () => {
  const large = "x".repeat((16 << 20) + 1);
  let call;
  await guarded({ client }, async () => {
    await toolCall({ tool: "read", cost: "0 EUR" }, (work) => ((call = work), large));
    await assert.rejects(toolCall({ tool: "write", arguments: large }, never), /larger than the ledger takes/);
  });
  const omitted = `result: ${large.length} bytes with SHA-256 ${createHash("sha256").update(large).digest("hex")}\n`;
  assert.deepEqual((await ledger.endOf(call)).content, { omitted });
  assert.match(logged[0], /^warn: The result of event .* is too large/);
  assert.deepEqual(await ledger.running(call.goal), []);
});

test("omit leaves keys out at any depth, and warns once of one that is not there", async () => {
  const cases = [
    [{ PIN: 1, card: { pin: 2, n: 3 } }, ["pin"], '{"card":{"n":3}}'],
    [{ pin: 1, card: [{ pin: 2 }] }, ["card.pin"], '{"pin":1,"card":[{}]}'],
    [{ a: { b: { pin: 1 } }, pin: 2 }, ["a.*.pin"], '{"a":{"b":{}},"pin":2}'],
    [{ sent: [["pin", "1"]], map: new Map([["pin", 1]]) }, ["pin"], '{"sent":[["pin"]],"map":{}}'],
    [{ body: '{"pin": 1}', other: '{"n": 1}' }, ["body.pin"], '{"body":"{}","other":"{\\"n\\": 1}"}'],
    ['{"pin": 1, "cut', ["pin"], "<omitted>"],
    [{ n: 1 }, ["slip"], '{"n":1}'],
    [{ n: 1 }, ["slip"], '{"n":1}'],
  ];
  const top = await recorded({ client, task: { pin: 1, n: 2 }, omit: ["pin"] }, async () => {
    for (const [given, omit] of cases) await toolCall({ tool: "pay", arguments: given, omit }, () => {});
  });
  const kept = (await ledger.events(top.goal)).flatMap(({ content }) => Object.values(content));
  assert.deepEqual(kept, ['{"n":2}', ...cases.map((each) => each[2])]);
  assert.deepEqual(logged, ['warn: The input of pay has no key "slip" to omit, so nothing is left out for that name.']);
});

test("the ledger's warning is logged once", async () => {
  await recorded({ client, person: "ann@example.org" });
  await recorded({ client, person: "ann@example.org" });
  assert.equal(logged.filter((line) => line.includes("The ledger warns of")).length, 1);
});

test("the package has its licence", () => {
  const manifest = require.resolve("counterfoil/package.json");
  assert.equal(require(manifest).license, "Apache-2.0");
  assert.deepEqual(readFileSync(manifest.replace("package.json", "LICENSE")), readFileSync(`${ROOT}/LICENSE`));
});

test("the repository's root, which npm installs from git, is the same package", () => {
  const read = (path) => JSON.parse(readFileSync(`${ROOT}/${path}`, "utf8").replaceAll("tools/typescript/", ""));
  const [root, client] = [read("package.json"), read("tools/typescript/package.json")];
  for (const key of ["name", "version", "engines", "type", "exports", "files", "dependencies", "peerDependencies"]) {
    assert.deepEqual(root[key], client[key], key);
  }
});

test("require gives the same client as import", { skip: !process.features.require_module }, () => {
  assert.equal(require("counterfoil").goal, goal);
  assert.equal(typeof require("counterfoil/ai").wrapTools, "function");
});
