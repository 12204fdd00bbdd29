import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, handover, QueueFull, Stopped, toolCall } from "counterfoil";

import { count, guarded, logged, never, own, patient, program, recorded, shared, untilAborted } from "./cast.js";
import { Relay } from "./relay.js";
import { eventually } from "./services.js";

const { ledger, client } = await shared();

test("nothing is lost or doubled when the ledger is killed and started again", async (t) => {
  const restarted = await own(t);
  const through = patient((await Relay.start(t, () => restarted.url)).url);
  const top = await recorded({ client: through }, async () => {
    await count(20);
    await restarted.halt();
    await count(520);
    await assert.rejects(through.flush(0), ({ waiting, lost }) => waiting >= 1040 && lost === 0);
    await eventually(() => logged.join().includes("warn: Events are kept until"));
    await restarted.start();
    await count(20);
  });
  await through.close();
  assert.equal((await restarted.events(top.goal)).length, 2 + 2 * 560);
  assert.deepEqual(await restarted.findings(top.goal), []);
});

test("with several addresses, events, requests and stops follow the one that leads", async (t) => {
  const [gone, silent, first, second] = await Promise.all(
    [undefined, undefined, ledger.url, ledger.url].map((url) => Relay.start(t, () => url)),
  );
  const standBy = (_, response) => response.writeHead(503).end();
  [silent.intercept, first.intercept] = [() => true, standBy];
  const moving = patient(`${silent.url}, ${gone.url},${first.url}/,${second.url}`);
  let goal;
  const running = guarded({ client: moving }, async (top) => {
    ({ goal } = top);
    await toolCall({ tool: "find", cost: "1 EUR" }, () => {});
    await moving.flush();
    // The leader hangs, and closes no connection.
    [first.intercept, second.intercept] = [undefined, () => true];
    await toolCall({ tool: "find", cost: "1 EUR" }, async (call) => {
      second.cut();
      await ledger.stop(goal);
      await untilAborted(call);
    });
  });
  await assert.rejects(running, Stopped);
  await moving.close();
  assert.deepEqual(
    (await ledger.tree(goal)).tree.calls.map(({ outcome }) => outcome),
    ["ok", "cancelled"],
  );
});

test("an answer that is not the ledger's acknowledges nothing", async (t) => {
  const relay = await Relay.start(t, () => ledger.url);
  const answers = [
    [502, "<h1>Bad Gateway</h1>"],
    [200, ""],
    [200, "<html>"],
    [307, ""],
  ];
  relay.intercept = ({ url }, response) => {
    const [status, body] = (url === "/v1/events" && answers.shift()) || [];
    return status && response.writeHead(status, { location: `${ledger.url}/v1/events` }).end(body);
  };
  const through = patient(relay.url);
  const top = await recorded({ client: through });
  await through.close();
  assert.deepEqual([answers, (await ledger.events(top.goal)).length], [[], 2]);
  assert.match(logged[0], /it answers 502: "<h1>Bad Gateway/);
});

test("a full queue refuses new work, and keeps every end", async (t) => {
  let isAway = true;
  const relay = await Relay.start(t, () => (isAway ? undefined : ledger.url));
  const small = new Client({ url: relay.url, patienceMs: 100, queueBytes: 10_000 });
  const top = await recorded({ client: small }, () =>
    toolCall({ tool: "outer" }, () => assert.rejects(count(1000), QueueFull)),
  );
  isAway = false;
  await small.flush(Infinity);
  await small.close();
  const { calls } = (await ledger.tree(top.goal)).tree;
  assert.ok(calls.length > 1 && calls.length < 100 && calls.every(({ outcome }) => outcome === "ok"));
});

test("a full queue holds a fast producer back", async () => {
  const small = patient(ledger.url, { queueBytes: 1 });
  const top = await recorded({ client: small }, () => count(10));
  await small.close();
  assert.equal((await ledger.events(top.goal)).length, 22);
});

test("a refusal is logged, and thrown by the next flush", async () => {
  const top = await recorded({ client }, async () => {
    await handover({ to: "clerk", scope: { allow: [""] } }, () => {});
    await toolCall({ tool: "x", capability: "x".repeat(25 << 20) }, () => {});
  });
  await assert.rejects(client.flush(), { name: "Undelivered", lost: 2, waiting: 0 });
  await client.flush();
  assert.match(logged.join("\n"), /^error: .* the ledger refused it: handover\.scope\.allow/m);
  assert.ok((await ledger.events(top.goal)).at(-1).closed);
});

test("with no spool, closing says what is lost", async (t) => {
  const hasty = new Client({ url: (await Relay.start(t, () => undefined)).url, patienceMs: 100, spool: "off" });
  const top = await recorded({ client: hasty });
  assert.ok(logged.some((line) => line.startsWith(`warn: Events of goal ${top.goal} have not reached`)));
  await assert.rejects(hasty.close(), { name: "Undelivered", lost: 2, waiting: 0 });
  await assert.rejects(recorded({ client: hasty }, never), /has been closed/);
});

test("a program ends by itself, once it has delivered what came after its goal", async () => {
  const code = `
    await goal({ agent: "assistant", client }, (work) => {
      console.log(work.goal);
      toolCall({ tool: "late" }, () => new Promise((resolve) => globalThis.finish = resolve));
    });
    finish();`;
  const env = { COUNTERFOIL_SPOOL: "off", COUNTERFOIL_LEDGER: `${ledger.url},${ledger.url}` };
  const { status, stdout, stderr } = await program(code, { env }).done;
  assert.deepEqual([status, stderr], [0, ""]);
  assert.equal((await ledger.tree(stdout.trim())).tree.calls[0].outcome, "ok");
});

test("work that another listener begins at the end of the program is delivered too", async () => {
  const code = `
    await goal({ agent: "assistant", client }, () => {});
    process.once("beforeExit", () => goal({ agent: "assistant", client }, (work) => console.log(work.goal)));`;
  const { stdout, stderr } = await program(code, { env: { COUNTERFOIL_SPOOL: "off" } }).done;
  assert.deepEqual([stderr, (await ledger.events(stdout.trim())).length], ["", 2]);
});

test("a program whose ledger never answers ends all the same, and says what is lost", async (t) => {
  const silent = await Relay.start(t, () => undefined);
  silent.intercept = () => true;
  const code = `await goal({ agent: "assistant", client: new Client({ patienceMs: 100 }) }, () => {});`;
  const { status, stderr } = await program(code, { env: { COUNTERFOIL_SPOOL: "off", COUNTERFOIL_LEDGER: silent.url } })
    .done;
  assert.equal(status, 0);
  assert.match(stderr, /counterfoil: Events that are lost: 2\./);
});

test("a program that only waits for its stop stays alive", async () => {
  const worker = program(`
    await goal({ agent: "assistant", client }, (work) => {
      console.log(work.goal);
      return new Promise((resolve) => work.signal.addEventListener("abort", resolve));
    });
    console.log("heard");`);
  await ledger.stop(await worker.line());
  assert.deepEqual([await worker.line(), (await worker.done).status], ["heard", 0]);
});
