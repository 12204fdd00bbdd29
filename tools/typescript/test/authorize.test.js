import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, handover, modelCall, resume, toolCall } from "counterfoil";

import { agent, guarded, itself, logged, never, own, patient, program, recorded, shared } from "./cast.js";
import { Relay } from "./relay.js";
import { eventually } from "./services.js";

const { ledger, client } = await shared();

const KINDS = {
  "tool call": (cost, options, callback) => toolCall({ tool: "buy", cost, ...options }, callback),
  handover: (cost, options, callback) => handover({ to: agent("buyer"), cost, maxCost: cost, ...options }, callback),
  "model call": (maxCost, options, callback) => modelCall({ model: "small", maxCost, ...options }, callback),
};
const buy = (cost, callback = () => {}) => KINDS["tool call"](cost, {}, callback);

/** It is allowed only if nothing is spent or reserved. */
async function spendTen() {
  await buy("5 EUR");
  await buy("5 EUR");
}

test("a denied call does not run", async () => {
  const top = await guarded({ client }, () =>
    assert.rejects(toolCall({ tool: "bank.debit", cost: "0 EUR" }, never), { name: "Denied", rule: "outside-scope" }),
  );
  assert.deepEqual([await ledger.findings(top.goal), await ledger.running(top.goal)], [[], []]);
});

test("enforcement can be chosen for one branch", async () => {
  const debit = (callback) => toolCall({ tool: "bank.debit", cost: "0 EUR" }, callback);
  const top = await guarded({ client, enforce: false }, async () => {
    await debit(() => {});
    await handover({ to: agent("clerk"), maxCost: "1 EUR", enforce: true }, () =>
      assert.rejects(debit(never), { name: "Denied" }),
    );
  });
  assert.deepEqual(await ledger.findings(top.goal), ["outside-scope"]);
});

test("an end frees its reservation before the next request", async () => {
  const top = await guarded({ client }, async () => {
    for (let turn = 0; turn < 5; turn += 1) {
      await toolCall({ tool: "buy", maxCost: "5 EUR" }, (call) => call.charge({ money: "0 EUR" }));
    }
    await spendTen();
    await assert.rejects(buy("0.01 EUR", never), { rule: "budget-overcommitted" });
  });
  assert.deepEqual(await ledger.findings(top.goal), []);
});

for (const kind of ["tool call", "handover"]) {
  test(`a held ${kind} goes ahead once it is approved, and not once it is rejected`, async () => {
    await guarded({ client }, async ({ goal }) => {
      const rejected = assert.rejects(KINDS[kind]("6 EUR", {}, never), /user-17 rejected it/);
      await Promise.all([rejected, ledger.answer(goal, "denied")]);
      const [value] = await Promise.all([KINDS[kind]("6 EUR", {}, () => "bought"), ledger.answer(goal, "allowed")]);
      assert.equal(value, "bought");
    });
  });

  test(`a ${kind} whose wait times out leaves nothing behind`, async () => {
    const top = await guarded({ client, approvalTimeoutMs: 1 }, async ({ goal }) => {
      await assert.rejects(KINDS[kind]("6 EUR", {}, never), { name: "Held", approvers: ["user-17"], people: 1 });
      await ledger.answer(goal, "allowed");
      await spendTen();
    });
    assert.deepEqual([await ledger.running(top.goal), await ledger.findings(top.goal), logged], [[], [], []]);
  });
}

test("a call above its bound waits for two people", async () => {
  const scope = {
    approvals: [{ action: "pay", unless: { amount: { max: 50 } }, people: 2 }],
    approvers: ["ann", "bob"],
  };
  await guarded({ client, scope }, async ({ goal }) => {
    await toolCall({ tool: "pay", arguments: { amount: 50 } }, () => {});
    const answers = [];
    const paying = toolCall({ tool: "pay", arguments: { amount: 51 } }, () => answers.length);
    for (const person of ["ann", "bob"]) await ledger.answer(goal, "allowed", (answers.push(person), person));
    assert.equal(await paying, 2);
  });
});

for (const [kind, work] of Object.entries(KINDS)) {
  for (const losing of ["losesRequests", "losesAnswers"]) {
    test(`a ${kind} that is called off while the network ${losing} leaves nothing behind`, async (t) => {
      const relay = await Relay.start(t, () => ledger.url);
      const through = patient(relay.url);
      const top = await guarded({ client: through }, async () => {
        relay[losing].authorize = Infinity;
        const caller = new AbortController();
        const refused = assert.rejects(work("5 EUR", { signal: caller.signal }, never), /changed my mind/);
        await eventually(() => relay.lost);
        caller.abort(new Error("changed my mind"));
        await refused;
        relay[losing].authorize = 0;
        await spendTen();
      });
      await through.close();
      assert.deepEqual([await ledger.running(top.goal), await ledger.findings(top.goal), logged], [[], [], []]);
    });
  }
}

test("a yes that no longer holds is not acted on, and frees its reservation", async (t) => {
  const relay = await Relay.start(t, () => ledger.url);
  const through = patient(relay.url);
  const top = await guarded({ client: through }, async ({ goal }) => {
    await through.flush();
    relay.losesAnswers.authorize = 1;
    relay.onResponse = async () => {
      relay.onResponse = undefined;
      await ledger.call("erase", { goal, by: "user-17", reason: "a test" });
    };
    await assert.rejects(toolCall({ tool: "buy", arguments: "book", cost: "5 EUR" }, never), /may no longer go ahead/);
    await spendTen();
  });
  await through.close();
  assert.deepEqual(await ledger.running(top.goal), []);
});

test("many requests at once take their turns, and together keep the budget", async (t) => {
  const relay = await Relay.start(t, () => ledger.url);
  let [underWay, most] = [0, 0];
  relay.onRequest = ({ event }) => event && (most = Math.max(most, ++underWay));
  relay.onResponse = ({ decided }) => decided && (underWay -= 1);
  const through = patient(relay.url);
  let ends;
  await guarded({ client: through }, async () => {
    ends = await Promise.allSettled(Array.from({ length: 80 }, () => buy("0.25 EUR")));
  });
  await through.close();
  assert.equal(ends.filter(({ status }) => status === "fulfilled").length, 40);
  assert.ok(most <= 32, `${most} were under way`);
});

/** A program's clock and timers, which move only by `pass`. They do not keep it alive, so it must exit by itself. */
const STILL_TIME = `
  const [timers, { setImmediate: turn }] = [new Set(), await import("node:timers/promises")];
  setInterval(() => {}, 1000);
  let now = 0;
  performance.now = () => now;
  globalThis.setTimeout = (fire, ms) => {
    const timer = { fire, at: now + ms, unref() {} };
    return timers.add(timer), timer;
  };
  globalThis.clearTimeout = (timer) => timers.delete(timer);
  function pass(ms) {
    now += ms;
    for (const timer of [...timers]) if (timer.at <= now && timers.delete(timer)) timer.fire();
  }`;

test("the patience does not run out while the ledger answers the requests ahead", async () => {
  const code = `${STILL_TIME}
    await goal({ agent: "desk", scope: { depth: 1 }, enforce: true, client: new Client({ spool: "off" }) }, () =>
      Promise.all(Array.from({ length: 400 }, () => toolCall({ tool: "find" }, () => pass(15)))));
    process.exit();`;
  const { status, stderr } = await program(code).done;
  assert.deepEqual([status, stderr], [0, ""]);
});

test("the patience does not run out while the program blocks the event loop", async () => {
  const code = `${STILL_TIME}
    await goal({ agent: "desk", scope: { depth: 1 }, enforce: true, client: new Client({ spool: "off" }) }, async () => {
      for (let call = 0; call < 2; call += 1) {
        const finding = toolCall({ tool: "find" }, () => {});
        await turn();
        pass(60_000);
        await finding;
      }
    });
    process.exit();`;
  const { status, stderr } = await program(code).done;
  assert.deepEqual([status, stderr], [0, ""]);
});

test("a request that gets no answer is given up, though the ledger answers others", async (t) => {
  const relay = await Relay.start(t, () => ledger.url);
  relay.onRequest = ({ event }) => event?.kind.value.tool === "ignored" && new Promise(() => {});
  const hasty = new Client({ url: relay.url, patienceMs: 200 });
  await guarded({ client: hasty }, async () => {
    let error;
    toolCall({ tool: "ignored" }, never).catch((thrown) => (error = thrown));
    await eventually(async () => (await buy("0 EUR").catch(() => {}), error));
    assert.equal(error.name, "Unreachable");
  });
  await hasty.flush(Infinity);
  await hasty.close();
});

test("work under a refused opening or handover is refused at once, with the reason", async () => {
  const [through, scope] = [patient(ledger.url), { budget: { perDay: "1 EUR", timeZone: "Europe/Berln" } }];
  const refused = (message) => assert.rejects(buy("0 EUR", never), { name: "Refused", message });
  await guarded({ client: through, scope }, () => refused(/opening was refused: .*time_zone/));
  await guarded({ client: through, enforce: false }, () =>
    handover({ to: "clerk", scope }, () =>
      assert.rejects(toolCall({ tool: "buy", enforce: true }, never), /handover above it was refused: .*time_zone/),
    ),
  );
  await assert.rejects(through.close(), { lost: 2 });
});

test("a request that the ledger does not take is refused", async () => {
  await guarded({ client }, () =>
    assert.rejects(handover({ to: "clerk", scope: { allow: [""] } }, never), /does not take the request: .*allow/),
  );
});

test("work is refused while the ledger is away, and that is recorded", async (t) => {
  let isAway = true;
  const relay = await Relay.start(t, () => (isAway ? undefined : ledger.url));
  const hasty = new Client({ url: relay.url, patienceMs: 200 });
  const top = await guarded({ client: hasty }, () => assert.rejects(buy("1 EUR", never), { name: "Unreachable" }));
  isAway = false;
  await hasty.flush(Infinity);
  await hasty.close();
  const calls = (await ledger.events(top.goal)).flatMap(({ tool_call: call }) =>
    call ? [call.decision ?? call.outcome] : [],
  );
  assert.deepEqual(calls, ["denied", "cancelled"]);
});

test("a held request outlasts a restart", async (t) => {
  const restarted = await own(t);
  const through = patient((await Relay.start(t, () => restarted.url)).url);
  await guarded({ client: through }, async ({ goal }) => {
    const buying = buy("6 EUR", () => "bought");
    await restarted.held(goal);
    await restarted.halt();
    await restarted.start();
    await restarted.answer(goal, "allowed");
    assert.equal(await buying, "bought");
  });
  await through.close();
});

const chat = (options, callback) =>
  modelCall({ model: "small", maxInputTokens: 300, maxOutputTokens: 200, ...options }, callback);
const THRIFTY = { scope: { budget: { tokens: 1000 } }, enforce: true };

test("a loop of model calls ends when the worst case no longer fits, though answers are lost", async (t) => {
  const relay = await Relay.start(t, () => ledger.url);
  relay.losesAnswers = { authorize: 2, events: 2 };
  const through = patient(relay.url);
  const top = await recorded({ client: through, ...THRIFTY }, async () => {
    for (let turn = 0; turn < 3; turn += 1)
      await chat({}, (call) => call.charge({ inputTokens: 150, outputTokens: 50 }));
    await assert.rejects(chat({}, never), { rule: "budget-overcommitted" });
    await chat({ enforce: false }, (call) => call.charge({ inputTokens: 1 }));
  });
  await through.close();
  assert.deepEqual([relay.lost, await ledger.tokens(top.goal), await ledger.findings(top.goal)], [4, [451, 150], []]);
});

test("a failed model call counts at its worst unless it is unbilled", async () => {
  const top = await recorded({ client, ...THRIFTY }, async () => {
    for (const unbilled of [true, false]) {
      const fail = (call) => Promise.reject(new Error(`overloaded ${Object.assign(itself(call), { unbilled }).id}`));
      await assert.rejects(chat({}, fail), /overloaded/);
    }
  });
  assert.deepEqual(await ledger.tokens(top.goal), [300, 200]);
});

test("in a branch that began after a stop above it, resumed work is stopped only once it asks", async () => {
  await recorded({ client }, async ({ goal }) => {
    const above = await handover({ to: agent("clerk") }, itself);
    await ledger.stop(goal, above.id);
    const late = { goal, id: "late", parent: above.id, time: new Date(), handover: { to: agent("buyer") } };
    await ledger.call("events", { events: [late] });
    const carrier = { baggage: `counterfoil.goal=${goal},counterfoil.branch=late` };
    assert.equal(await resume({ carrier, client }, () => buy("0 EUR", () => "bought")), "bought");
    await assert.rejects(
      resume({ carrier, client, enforce: true }, () => buy("0 EUR", never)),
      { name: "Stopped" },
    );
  });
});
