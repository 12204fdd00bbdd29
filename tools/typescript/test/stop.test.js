import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { handover, headers, modelCall, resume, Stopped, toolCall } from "counterfoil";

import { agent, count, guarded, itself, never, own, patient, recorded, shared, untilAborted } from "./cast.js";
import { Relay } from "./relay.js";
import { eventually, LIMIT } from "./services.js";

const { ledger, client } = await shared();

for (const enforce of [false, true]) {
  test(`a stop aborts all work in a goal and is confirmed, with enforce: ${enforce}`, async () => {
    const works = [];
    const noted = (callback) => (work) => (works.push(work), callback(work));
    const running = recorded({ client, enforce }, async () => {
      const ends = await Promise.allSettled([
        handover({ to: agent("clerk") }, () => toolCall({ tool: "slow" }, noted(untilAborted))),
        modelCall(
          { model: "small" },
          noted(({ signal }) => sleep(LIMIT, undefined, { signal })),
        ),
      ]);
      assert.ok(ends.every(({ reason }) => reason instanceof Stopped));
      await toolCall({ tool: "later" }, never);
    });
    await eventually(() => works.length === 2);
    await Promise.all([assert.rejects(running, Stopped), ledger.stop(works[0].goal)]);
    const ends = await Promise.all(works.map((work) => ledger.endOf(work)));
    assert.deepEqual(
      ends.map((end) => (end.tool_call ?? end.step).outcome),
      ["cancelled", "cancelled"],
    );
    assert.ok(works.every(({ signal }) => signal.reason instanceof Stopped));
    assert.deepEqual([await ledger.running(works[0].goal), await ledger.findings(works[0].goal)], [[], []]);
  });
}

test("a stopped branch ends, and its parent goes on", async () => {
  const top = await recorded({ client }, async ({ signal }) => {
    const stopped = handover({ to: agent("clerk") }, async (clerk) => {
      await ledger.stop(clerk.goal, clerk.id);
      await untilAborted(clerk);
    });
    await assert.rejects(
      stopped,
      (error) => error instanceof Stopped && error.cause.message === "The request was aborted.",
    );
    assert.equal(signal.aborted, false);
    await toolCall({ tool: "later" }, () => {});
  });
  const { tree, findings } = await ledger.tree(top.goal);
  assert.deepEqual([tree.handovers[0].state, tree.calls[0].outcome, findings], ["cancelled", "ok", []]);
});

test("a call that outlives its handover is still stopped", async () => {
  await recorded({ client }, async () => {
    let outliving;
    const clerk = await handover({ to: agent("clerk") }, (work) => {
      outliving = assert.rejects(toolCall({ tool: "slow" }, untilAborted), Stopped);
      return itself(work);
    });
    await ledger.stop(clerk.goal, clerk.id);
    await outliving;
  });
});

test("work that finishes in spite of the stop says so, and keeps its result", async () => {
  let call;
  await recorded({ client }, async () => {
    const paid = await toolCall({ tool: "pay" }, async (work) => {
      call = work;
      await ledger.stop(work.goal);
      return untilAborted(work).catch(() => "paid");
    });
    assert.equal(paid, "paid");
  });
  const { tool_call: end, content } = await ledger.endOf(call);
  assert.deepEqual([end.outcome, content], ["ok", { result: "paid" }]);
});

test("a loop of quick calls hears its stop", async () => {
  let stopping;
  const looping = recorded({ client }, ({ goal }) => {
    stopping = ledger.stop(goal);
    return count(Infinity);
  });
  await assert.rejects(looping, Stopped);
  await stopping;
});

test("a caller's signal reaches all work inside, and is no stop", async () => {
  const caller = new AbortController();
  const [calls, warnings] = [[], []];
  process.on("warning", (warning) => warnings.push(warning));
  const slow = (signal) => toolCall({ tool: "slow", signal }, (call) => (calls.push(call), untilAborted(call)));
  const running = recorded({ client, signal: caller.signal }, async () => {
    const ends = await Promise.allSettled([slow(), ...Array.from({ length: 20 }, () => slow(caller.signal))]);
    throw ends[0].reason;
  });
  await eventually(() => calls.length === 21);
  caller.abort();
  await assert.rejects(running, { name: "Error", message: "The request was aborted." });
  assert.deepEqual([(await ledger.endOf(calls[0])).tool_call.outcome, warnings], ["cancelled", []]);
  await assert.rejects(recorded({ client, signal: caller.signal }, never), { name: "AbortError" });
});

test("a stop ends the wait for an approval", async () => {
  const top = await guarded({ client }, async ({ goal }) => {
    const waiting = assert.rejects(toolCall({ tool: "buy", cost: "6 EUR" }, never), Stopped);
    await ledger.held(goal);
    await ledger.stop(goal);
    await waiting;
  });
  assert.deepEqual(await ledger.running(top.goal), []);
});

test("a denial brings a stop or a ban before its notice", async (t) => {
  const relay = await Relay.start(t, () => ledger.url);
  relay.losesRequests.watch = Infinity;
  const deaf = patient(relay.url);
  await recorded({ client: deaf, enforce: true }, async (top) => {
    await handover({ to: agent("rogue") }, async ({ signal }) => {
      await ledger.call("bans", { agent: "rogue", by: "admin", reason: "a test" });
      await assert.rejects(modelCall({ model: "small" }, never), Stopped);
      assert.deepEqual([signal.aborted, top.signal.aborted], [true, false]);
    });
    await assert.rejects(handover({ to: agent("rogue") }, never), { name: "Denied", rule: "banned" });
    await ledger.stop(top.goal);
    await assert.rejects(toolCall({ tool: "find" }, never), Stopped);
    assert.equal(top.signal.aborted, true);
  });
  await deaf.close();
});

test("work that is resumed after its stop does not begin", async () => {
  let carrier;
  const top = await recorded({ client }, () => (carrier = headers()));
  await ledger.stop(top.goal);
  const late = patient(ledger.url);
  await assert.rejects(resume({ carrier, client: late }, never), Stopped);
  await late.close();
});

test("a stop arrives after the ledger is restored, and numbers its notices anew", async (t) => {
  const restored = await own(t);
  const through = patient((await Relay.start(t, () => restored.url)).url);
  const stopItself = async (work) => {
    await restored.stop(work.goal);
    await untilAborted(work);
  };
  await restored.backUp();
  for (let turn = 0; turn < 2; turn += 1) await assert.rejects(recorded({ client: through }, stopItself), Stopped);
  await restored.restore();
  await restored.start();
  await assert.rejects(recorded({ client: through }, stopItself), Stopped);
  await through.close();
});

test("events and stops find a way round connections that have fallen silent", async (t) => {
  const relay = await Relay.start(t, () => ledger.url);
  const unheard = new Set(["watch", "events"]);
  relay.intercept = ({ url }) => unheard.delete(/\w+(?=\?|$)/.exec(url)[0]);
  const through = patient(relay.url);
  const stopped = recorded({ client: through }, async (work) => {
    await ledger.stop(work.goal);
    await untilAborted(work);
  });
  await assert.rejects(stopped, Stopped);
  await through.close();
  assert.equal(unheard.size, 0);
});
