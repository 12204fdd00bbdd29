import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Client, flush, Misconfigured, QueueFull, toolCall } from "counterfoil";

import { count, internal, logged, never, own, patient, program, recorded, shared } from "./cast.js";
import { Desk } from "./desk.js";
import { Relay } from "./relay.js";
import { COUNTERFOIL, eventually, folder, LIMIT, output } from "./services.js";

const { ledger } = await shared({ hasWitness: true });

const sha256 = (text) => createHash("sha256").update(text).digest("hex");
const files = (spool) =>
  fs
    .readdirSync(spool)
    .sort()
    .map((name) => join(spool, name));
const waiting = (spool) =>
  files(spool)
    .flatMap((path) => fs.readFileSync(path, "utf8").split("\n").slice(1))
    .filter((text) => text.trim());
const header = (url, more) =>
  JSON.stringify({ spool: 1, client: "typescript", ledger: url, credential: "", key: "", ...more });
const line = (goal, id, more) => `${JSON.stringify({ goal, id, time: "2026-01-01T00:00:00Z", step: {}, ...more })}\n`;
const ids = async (goal) => (await ledger.events(goal)).map(({ id }) => id);

/** Writes a file as another process would have. By default it is one that has been renamed, and so is left over. */
function leave(spool, first, text, { time = 1, pid = 0 } = {}) {
  const path = join(spool, `${sha256(first).slice(0, 16)}-${String(time).padStart(17, "0")}-${pid}-abcd.jsonl`);
  fs.writeFileSync(path, `${first}\n${text}`, { mode: 0o600 });
  return path;
}

/** A relay to the shared ledger that is away until `isBack` is set. */
async function away(t) {
  const relay = await Relay.start(t, () => (relay.isBack ? ledger.url : undefined));
  return relay;
}

async function send(url, spool, options) {
  const client = patient(url, { spool, ...options });
  await client.flush().finally(() => client.close());
}

test("a worker that is killed while the ledger is down loses nothing", async (t) => {
  const down = await own(t);
  const [{ url }, spool] = [await Relay.start(t, () => down.url), join(folder(), "new")];
  await down.halt();
  const worker = program(
    `await goal({ agent: "payer", client }, async (work) => {
      await toolCall({ tool: "bank.transfer", arguments: { amount: 5 } }, () => "sent");
      console.log(work.goal);
      await new Promise(() => {});
    });`,
    { env: { COUNTERFOIL_LEDGER: `${url}/`, COUNTERFOIL_SPOOL: spool } },
  );
  const goal = await worker.line();
  await worker.kill("SIGKILL");

  assert.equal(fs.statSync(spool).mode & 0o777, 0o700);
  for (const path of files(spool)) {
    assert.match(path, new RegExp(`/${sha256(header(url)).slice(0, 16)}-\\d{17}-${worker.pid}-[0-9a-f]+\\.jsonl$`));
    assert.equal(fs.readFileSync(path, "utf8").split("\n")[0], header(url));
    assert.equal(fs.statSync(path).mode & 0o777, 0o600);
  }
  await down.start();
  const next = patient(url, { spool });
  await recorded({ client: next, id: goal });
  await next.close();
  const events = await down.events(goal);
  assert.deepEqual(
    events.map((event) => event.opened?.agent.name ?? event.tool_call?.outcome),
    ["payer", "running", "ok", "assistant", undefined],
  );
  assert.deepEqual([events[2].content, files(spool)], [{ result: "sent" }, []]);
});

test("what process.exit() leaves is checked and signed by the next process, and its signatures are sent as they are", async () => {
  const [desk, spool] = [await Desk.at(ledger), folder()];
  const { stdout, stderr } = await program(
    `await goal({ agent: "payer", task: "password=made-up", client }, async (work) => {
      console.log(work.goal);
      await client.flush();
      toolCall({ tool: "pay", arguments: "\\ufeffhalf \\ud800" }, () => process.exit());
      await new Promise(() => {});
    });`,
    { env: { ...desk.env, COUNTERFOIL_SPOOL: spool } },
  ).done;
  assert.match(stderr, /Events that wait in the spool .*: 2 /);
  const { key } = JSON.parse(fs.readFileSync(files(spool)[0], "utf8").split("\n")[0]);
  assert.equal(key, fs.readFileSync(desk.producers, "utf8").split("+", 2).join("+"));

  await send(ledger.url, spool);
  assert.notDeepEqual(files(spool), [], "a client with no key is another sender");
  await send(ledger.url, spool, { key: desk.key });
  const chains = Object.values(
    (await ledger.events(stdout.trim())).reduce(
      (all, { signed }) => (signed ? { ...all, [signed.chain]: signed.last } : all),
      {},
    ),
  );
  assert.deepEqual([await desk.problems(stdout.trim()), chains, files(spool), logged], [[], [true, true], [], []]);
});

test("the command line lists and sends what the client has left", async (t) => {
  const env = { COUNTERFOIL_SPOOL: folder() };
  const code = `await goal({ agent: "payer", id: "by-command", scope: { budget: "1 EUR" }, client }, () =>
    toolCall({ tool: "pay", cost: "1 EUR" }, () => process.exit()));`;
  await program(code, { env: { ...env, COUNTERFOIL_LEDGER: (await away(t)).url } }).done;
  const { client, events } = JSON.parse(await output(COUNTERFOIL, ["spool", "--json"], { env }));
  const sender = fs.readdirSync(env.COUNTERFOIL_SPOOL)[0].slice(0, 16);
  await output(COUNTERFOIL, ["spool", "send", "--sender", sender], { env });
  assert.deepEqual([client, events, (await ids("by-command")).length], ["typescript", 2, 2]);
  assert.deepEqual(files(env.COUNTERFOIL_SPOOL), []);
});

test("the command line takes the files of a client with its own token file and key for its own", async () => {
  const [desk, spool, token] = [await Desk.at(ledger), folder(), join(folder(), "token")];
  fs.writeFileSync(token, "made-up");
  const env = { COUNTERFOIL_SPOOL: spool, COUNTERFOIL_KEY: desk.key, COUNTERFOIL_TOKEN_FILE: token };
  await program(`await goal({ agent: "payer", id: "same-sender", client }, () => process.exit());`, { env }).done;
  await output(COUNTERFOIL, ["spool", "send"], { env });
  assert.deepEqual([(await ledger.events("same-sender"))[0].opened.agent.name, files(spool)], ["payer", []]);
});

test("a left-over event that the ledger refuses is logged, and fails no flush", async () => {
  const spool = folder();
  leave(spool, header(ledger.url), line("refused", "counterfoil:a") + line("refused", "b"));
  await send(ledger.url, spool);
  assert.deepEqual([await ids("refused"), files(spool)], [["b"], []]);
  assert.match(logged.join(), /^error: Event counterfoil:a of goal refused is not recorded/);
});

test("a file stays after a refusal as damaged, and only the next client sends it again", async (t) => {
  const [relay, spool] = [await Relay.start(t, () => ledger.url), folder()];
  const { Reason } = await internal("generated/counterfoil/ledger/v1/ledger_pb");
  const refusal = { $typeName: "counterfoil.ledger.v1.Refusal", reason: Reason.DAMAGED, field: "goal", message: "" };
  relay.onResponse = ({ acks }) => acks.forEach((ack) => (ack.result = { case: "refusal", value: refusal }));
  leave(spool, header(relay.url), line("damaged", "a"));
  const client = patient(relay.url, { spool });
  await recorded({ client });
  await assert.rejects(client.flush(), { waiting: 2, lost: 0 });
  relay.onResponse = undefined;
  const kept = files(spool);
  await recorded({ client });
  await client.close();
  assert.deepEqual([files(spool), logged.filter((said) => said.includes("is kept")).length], [kept, 3]);
  for (const path of kept) fs.utimesSync(path, new Date(0), new Date(0));
  await send(relay.url, spool);
  assert.deepEqual(files(spool), []);
});

test("a kept file holds only what the ledger has refused", async (t) => {
  const [relay, spool] = [await away(t), folder()];
  const { Reason } = await internal("generated/counterfoil/ledger/v1/ledger_pb");
  const refusal = { $typeName: "counterfoil.ledger.v1.Refusal", reason: Reason.DAMAGED, field: "goal", message: "" };
  relay.onResponse = ({ acks }) => acks.slice(1).forEach((ack) => (ack.result = { case: "refusal", value: refusal }));
  const kinds = () => waiting(spool).map((text) => ("closed" in JSON.parse(text) ? "closed" : "call"));
  // The opening is being sent while the other three events gather in one file.
  const client = patient(relay.url, { spool });
  await recorded({ client }, async () => {
    await eventually(() => logged.length);
    await toolCall({ tool: "find" }, () => {});
    relay.isBack = true;
  });
  await assert.rejects(client.close(), { waiting: 2, lost: 0 });
  assert.deepEqual(kinds(), ["call", "closed"]);
  for (const path of files(spool)) fs.utimesSync(path, new Date(0), new Date(0));
  await send(relay.url, spool);
  assert.deepEqual(kinds(), ["closed"]);
});

test("a withdrawn request that is left over is no loss", async (t) => {
  const [relay, spool] = [await Relay.start(t, () => ledger.url), folder()];
  relay.losesAnswers.authorize = Infinity;
  const worker = program(
    `await goal({ agent: "payer", scope: { depth: 1 }, enforce: true, client }, async (work) => {
      const caller = new AbortController();
      process.stdin.once("data", () => caller.abort());
      await toolCall({ tool: "pay", signal: caller.signal }, () => {}).catch(() => console.log(work.goal));
      await new Promise(() => {});
    });`,
    { env: { COUNTERFOIL_LEDGER: relay.url, COUNTERFOIL_SPOOL: spool } },
  );
  await eventually(() => relay.lost);
  relay.losesRequests.events = Infinity;
  worker.stdin.write("\n");
  const goal = await worker.line();
  await worker.kill("SIGKILL");
  relay.losesRequests.events = 0;
  await send(relay.url, spool);
  assert.deepEqual([(await ledger.tree(goal)).tree.calls[0].outcome, logged], ["cancelled", []]);
});

test("files are sent in the order of their names, in either spelling, and without a line that was cut off", async () => {
  const [spool, first] = [folder(), header(ledger.url)];
  const call = (name, outcome) => ({ step: undefined, [name]: { tool: "pay", outcome } });
  leave(spool, first, line("spelling", "b", call("toolCall", "OUTCOME_FAILED")) + '{"goal":"spelling","id":"cu', {
    time: 3,
  });
  leave(spool, first, line("spelling", "a", call("tool_call", "ok")), { time: 2 });
  fs.writeFileSync(leave(spool, first, ""), first.slice(0, 9));
  await send(ledger.url, spool);
  const sent = (await ledger.events("spelling")).map(({ id, tool_call }) => [id, tool_call.outcome]);
  assert.deepEqual(
    [sent, files(spool), logged],
    [
      [
        ["a", "ok"],
        ["b", "failed"],
      ],
      [],
      [],
    ],
  );
});

test("only what is left over, by the same sender and the same user, is sent", async () => {
  const [spool, first] = [folder(), header(ledger.url)];
  const kept = [
    leave(spool, header("http://127.0.0.1:1"), line("whose", "other-ledger")),
    leave(spool, header(ledger.url, { credential: "token:0123456789abcdef" }), line("whose", "other-credential")),
    leave(spool, first, line("whose", "running"), { time: 1, pid: process.ppid }),
    leave(spool, first, "", { time: 2 }),
  ];
  fs.utimesSync(kept[2], new Date(), new Date(Date.now() + LIMIT));
  fs.rmSync(kept[3]);
  fs.symlinkSync(leave(folder(), first, line("whose", "linked")), kept[3]);
  if (process.geteuid() === 0) {
    kept.push(leave(spool, first, line("whose", "other-user"), { time: 3 }));
    fs.chownSync(kept.at(-1), 12345, 12345);
  }
  fs.utimesSync(leave(spool, first, line("whose", "stale"), { time: 4, pid: process.ppid }), new Date(0), new Date(0));
  leave(spool, first, line("whose", "same-pid-earlier"), { time: 5, pid: process.pid });
  await send(ledger.url, spool);
  assert.deepEqual([await ids("whose"), files(spool), logged], [["stale", "same-pid-earlier"], kept.sort(), []]);
});

test("a file with a line that cannot be read is told of and kept, and its other lines are sent", async () => {
  const spool = folder();
  const path = leave(spool, header(ledger.url), `${line("unreadable", "a")}secret\n${line("unreadable", "b")}`);
  await send(ledger.url, spool);
  assert.deepEqual([await ids("unreadable"), files(spool)], [["a", "b"], [path]]);
  assert.deepEqual(waiting(spool), ["secret"]);
  assert.deepEqual(logged, [
    `error: ${path} cannot be sent in full, and stays in the spool: line 3 is no event that this version can read.`,
  ]);
});

test("a file that grew while it was sent is left over again, and a running client finds it", async (t) => {
  const [relay, spool] = [await Relay.start(t, () => ledger.url), folder()];
  const path = leave(spool, header(relay.url), line("grown", "a"), { pid: process.pid });
  relay.onRequest = () => {
    relay.onRequest = undefined;
    fs.appendFileSync(path, line("grown", "b"));
  };
  const client = patient(relay.url, { spool });
  await eventually(async () => (await client.flush(), files(spool).length === 0));
  await client.close();
  assert.deepEqual(await ids("grown"), ["a", "b"]);
});

test("a writer whose file is taken away writes its event again, and starts a new file at 1 MiB", async (t) => {
  const [relay, spool] = [await away(t), folder()];
  const client = patient(relay.url, { spool });
  const top = await recorded({ client }, async () => {
    await eventually(() => logged.length);
    await count(1);
    for (const path of files(spool)) fs.rmSync(path);
    await toolCall({ tool: "after", arguments: "x".repeat(1 << 20) }, () => {});
    const lines = files(spool).map((path) => fs.readFileSync(path, "utf8").trim().split("\n").slice(1));
    const outcomes = lines.map((each) => each.map((text) => JSON.parse(text).tool_call.outcome));
    assert.deepEqual(outcomes, [["OUTCOME_RUNNING"], ["OUTCOME_OK"]]);
    relay.isBack = true;
  });
  await client.close();
  assert.deepEqual([(await ids(top.goal)).length, files(spool)], [6, []]);
});

test("closing leaves what waits in the spool, with the end of work that outlasts it", async (t) => {
  const [relay, spool] = [await away(t), folder()];
  const hasty = new Client({ url: relay.url, spool, patienceMs: 100 });
  const top = await recorded({ client: hasty }, () => assert.rejects(hasty.close(), { waiting: 1, lost: 0 }));
  relay.isBack = true;
  for (const path of files(spool)) fs.utimesSync(path, new Date(0), new Date(0));
  await send(relay.url, spool);
  assert.ok((await ledger.endOf(top)).closed);
});

test("new work is refused while the ledger is away and the folder holds more than 1 GiB", async (t) => {
  const [relay, spool] = [await away(t), folder()];
  fs.truncateSync(leave(spool, header("http://127.0.0.1:1"), ""), 2 ** 30 + 1);
  const hasty = new Client({ url: relay.url, spool, patienceMs: 100 });
  await recorded({ client: hasty }, async () => {
    await eventually(() => logged.length);
    await assert.rejects(toolCall({ tool: "find" }, never), QueueFull);
    relay.isBack = true;
    await hasty.flush(LIMIT);
    await count(1);
    await hasty.flush(LIMIT);
  });
  await hasty.flush(LIMIT);
  await hasty.close();
});

test("events that cannot be written are kept in memory, with one warning", async () => {
  const spool = folder();
  const client = patient(ledger.url, { spool });
  await client.flush();
  fs.rmdirSync(spool);
  fs.writeFileSync(spool, "");
  const top = await recorded({ client }, () => count(2));
  await client.close();
  assert.equal((await ids(top.goal)).length, 6);
  assert.equal(logged.filter((said) => said.startsWith("warn: Events wait only in memory")).length, 1);
});

test("a folder that was named must be usable, and the default one need not be", async (t) => {
  const { env } = process;
  t.after(() => (process.env = env));
  const [home, file] = [folder(), join(folder(), "file")];
  fs.writeFileSync(file, "");
  assert.throws(() => new Client({ spool: join(file, "spool") }), Misconfigured);
  const where = `import("node:fs").then((fs) => console.log(fs.readdirSync(process.env.HOME, { recursive: true }).at(-1)))`;
  const { stdout } = await program(where, { env: { HOME: home, XDG_STATE_HOME: "", COUNTERFOIL_SPOOL: "" } }).done;
  assert.equal(stdout, ".local/state/counterfoil/spool\n");

  process.env = { ...env, XDG_STATE_HOME: file, COUNTERFOIL_SPOOL: "" };
  const top = await recorded({});
  await flush(LIMIT);
  assert.equal((await ids(top.goal)).length, 2);
  assert.match(logged[0], /^warn: Events wait only in memory, since there is no spool/);
});
