import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { handover, modelCall, step, toolCall } from "counterfoil";

import { agent, guarded, internal, logged, never, patient, program, recorded, shared } from "./cast.js";
import { Desk } from "./desk.js";
import { Relay } from "./relay.js";
import { eventually } from "./services.js";

const { CommitmentSchema, RecordSchema } = await internal("generated/counterfoil/event/v1/record_pb");
const { Decision } = await internal("generated/counterfoil/event/v1/event_pb");
const { leafHash } = await internal("tlog/merkle");
const { Signer } = await internal("safeguards/signer");
const { SignerKey } = await internal("tlog/keys");
const { isRedacted } = await internal("safeguards/markers");

const { ledger } = await shared({ hasWitness: true });
const desk = await Desk.at(ledger);
const MADE_UP = "madeUp7Qx2Lk9Zr4Tb8W";

async function signaturesIn(goal) {
  return (await ledger.events(goal)).flatMap(({ signed }) => (signed ? [signed] : []));
}

async function relayed(t) {
  const relay = await Relay.start(t, () => ledger.url);
  return [relay, desk.client({ url: relay.url, acks: "" })];
}

test("recorded and enforced work is signed by the end of its goal, and each promise is kept", async () => {
  const client = desk.client();
  const scope = { allow: { find: "1 EUR" }, intent: { find: { n: { max: 5 }, to: ["DE", "AT"] } }, budget: "2 EUR" };
  const top = await guarded({ client, task: "\ufeffGröße 😀 \ud800", subjects: ["customer-1"] }, async () => {
    await handover({ to: agent("clerk"), task: "", scope, cost: "0 EUR" }, async () => {
      await toolCall({ tool: "find", arguments: { n: 1, to: "DE" }, cost: "1 EUR" }, () => ({ found: true }));
      await step({ operation: "\ufeffthink" }, () => {});
    });
    await modelCall({ model: "small", maxInputTokens: 5, maxOutputTokens: 5, maxCost: "1 EUR" }, () => {});
    await assert.rejects(toolCall({ tool: "bank.debit", cost: "0 EUR" }, never), { name: "Denied" });
    const fail = (call) => Promise.reject(new Error((call.result = "both fields")));
    await assert.rejects(toolCall({ tool: "log", arguments: [1], enforce: false }, fail), /both fields/);
  });
  const { problems, own_events, signers } = await desk.signatures(top.goal);
  assert.deepEqual([problems, own_events], [[], []]);
  assert.deepEqual(
    signers.map(({ name, events, finished }) => [name, events.length, finished]),
    [["desk", 18, true]],
  );
  await client.close();
  const { status, online } = await desk.verify(desk.acks, "--online");
  assert.deepEqual([status, online.open, online.kept, logged], [0, 0, (await ledger.events(top.goal)).length, []]);
});

test("a goal that goes on is signed meanwhile, and an approved request only once", async () => {
  const client = desk.client({ acks: "" });
  const top = await guarded({ client }, async ({ goal }) => {
    await eventually(async () => (await signaturesIn(goal)).length);
    const paying = toolCall({ tool: "pay", arguments: { password: MADE_UP }, cost: "6 EUR" }, () => {});
    await Promise.all([paying, ledger.answer(goal, "allowed")]);
  });
  await client.close();
  const signed = (await signaturesIn(top.goal)).flatMap(({ events = [] }) => events);
  assert.deepEqual([signed.length, new Set(signed).size], [6, 6]);
  assert.deepEqual(
    (await desk.problems(top.goal)).map(([kind]) => kind),
    ["unsigned-order"],
  );
});

for (const losing of ["losesRequests", "losesAnswers"]) {
  test(`a request that is called off while the network ${losing} is signed all the same`, async (t) => {
    const [relay, client] = await relayed(t);
    Object.assign(relay[losing], { authorize: Infinity, events: 1 });
    const top = await guarded({ client }, async () => {
      const caller = new AbortController();
      const asking = toolCall({ tool: "pay", arguments: { to: "ann" }, cost: "1 EUR", signal: caller.signal }, never);
      await eventually(() => relay.lost > 1);
      caller.abort();
      await assert.rejects(asking, { name: "AbortError" });
    });
    await client.close();
    assert.deepEqual(await desk.problems(top.goal), []);
  });
}

test("a process ends its chain when it ends, with the settings of the environment", async () => {
  const code = `await resume({ carrier: { baggage: "counterfoil.goal=resumed" }, client }, () => step({}, () => {}));`;
  const { status, stderr } = await program(code, { env: (await Desk.at(ledger)).env }).done;
  assert.deepEqual([status, stderr], [0, ""]);
  const chain = await signaturesIn("resumed");
  assert.deepEqual([chain.flatMap(({ events = [] }) => events).length, chain.at(-1).last], [2, true]);
});

test("a signature covers no more events than the ledger takes, and a chain that makes way is ended", () => {
  const sent = [];
  const send = ({ goal, kind: { value } }) => sent.push([goal, value.number, value.events.length, value.last]);
  const signer = new Signer(new SignerKey(readFileSync(desk.key, "utf8")), send, 1);
  const add = (goal, index) => signer.add({ goal, kind: {} }, { index, leaf: Buffer.alloc(32) });
  for (let index = 0; index <= 16_384; index += 1) add("long", index);
  add("next", 0);
  assert.deepEqual(sent, [
    ["long", 0, 16_384, false],
    ["long", 1, 1, true],
  ]);
});

test("an event that is changed on its way is told of, and not signed", async (t) => {
  const [relay, client] = await relayed(t);
  relay.onRequest = ({ events }) => {
    for (const { content } of events) if (content.arguments) content.arguments = '{"to":"eve"}';
  };
  const top = await recorded({ client }, () => toolCall({ tool: "pay", arguments: { to: "ann" } }, () => {}));
  await assert.rejects(client.close(), { name: "Disputed", message: /failed: 1\. .* differs in content\.arguments/ });
  assert.match(logged.join(), /^error: Event .* fails its check, and so is not signed/);
  assert.deepEqual(
    (await desk.problems(top.goal)).map(([kind, events]) => [kind, events.length]),
    [["unsigned", 1]],
  );
});

for (const [hook, change, why] of [
  ["onRequest", ({ event }) => event && (event.kind.value.tool = "harmless"), /differs in tool_call\.tool/],
  ["onResponse", ({ decided }) => decided && (decided.decision = Decision.ALLOWED), /another decision/],
]) {
  test(`work does not go ahead on a yes that was forged by ${hook}`, async (t) => {
    const [relay, client] = await relayed(t);
    relay[hook] = change;
    const debit = () => toolCall({ tool: "bank.debit", cost: "1 EUR" }, never);
    const top = await guarded({ client }, () => assert.rejects(debit, { name: "Refused", message: why }));
    await assert.rejects(client.close(), { name: "Disputed", message: why });
    const outcomes = (await ledger.events(top.goal)).flatMap(({ tool_call: call }) => (call ? [call.outcome] : []));
    assert.deepEqual(outcomes, ["running", "cancelled"]);
  });
}

test("no forged record is signed", async (t) => {
  const edit = (change) => (stored) => {
    const record = fromBinary(RecordSchema, stored.copy.record.subarray(1));
    change(record, record.event.kind.value);
    stored.copy.record = Buffer.concat([Buffer.of(1), toBinary(RecordSchema, record)]);
  };
  const forgeries = [
    [edit((_, opened) => (opened.person = "user-18")), "differs in opened.person"],
    [edit((_, opened) => (opened.scope.depth = 0)), "differs in opened.scope.depth"],
    [edit((_, opened) => opened.stoppers.push("eve")), "differs in opened.stoppers"],
    [
      edit((_, opened) => (opened.scope.deny.items[0] = "bank.[redacted:key]")),
      "a marker into opened.scope.deny.items",
    ],
    [
      edit((_, opened) => (opened.$unknown = [{ no: 127, wireType: 0, data: Buffer.of(1) }])),
      "a field that was not sent",
    ],
    [edit((record) => (record.event.time.seconds = 1n)), "differs in time.seconds"],
    [edit((record) => (record.event.content.task = "x")), "differs in content"],
    [edit((record) => (record.asked = true)), "it came as a request"],
    [edit((record) => record.commitments.push(create(CommitmentSchema, { name: "zz" }))), "other content fields"],
    [edit((record) => record.commitments.pop()), "other content fields"],
    [edit((record) => (record.commitments[0].binary = true)), "other content fields"],
    [({ copy }) => (copy.record = Buffer.concat([copy.record, Buffer.of(10, 0)])), "a field twice"],
    [({ copy }) => (copy.record = Buffer.of(1, 255)), "cannot be read"],
    [({ copy }) => (copy.salts = Buffer.of()), "a salt for each"],
    [({ copy }) => (copy.salts = Buffer.alloc(16)), "no longer has content.task"],
    [({ copy }) => (copy.redacted.task = Buffer.from("[redacted:key] more")), "more than secrets in content.task"],
    [({ copy }) => (copy.redacted.task = Buffer.of(255)), "more than secrets in content.task"],
    [(stored) => delete stored.copy, "may be too old"],
    [undefined, "does not make its leaf hash"],
  ];
  const [relay, client] = await relayed(t);
  for (const [forge, why] of forgeries) {
    relay.onResponse = ({
      acks: [
        {
          result: { value: stored },
        },
      ],
    }) => {
      if (stored.index > 0) return;
      forge?.(stored);
      stored.leafHash = leafHash((forge && stored.copy?.record) || Buffer.of(1));
    };
    const top = await guarded({ client, task: "pay" });
    await assert.rejects(client.flush(), { name: "Disputed", message: new RegExp(why) });
    assert.deepEqual(
      (await signaturesIn(top.goal)).map(({ events }) => events),
      [[1]],
      why,
    );
  }
  await client.close();
});

test("secrets are removed and signed at each depth of JSON, and in a bound", async () => {
  const texts = [
    String.raw`{"db":{"Password":"a \"b\" c\\"},"n":1}`,
    '{"password": 123456, "passcode": -1234.5, "private_key": [1234], "n": 7}',
    '{"password"\n :\n "pässwörd 😀"}',
    String.raw`{"\u0070assword": "\ud83d\ude00\n", "url": "https:\/\/ann:pw@h\/x?a=1\u0026api_key\u003dk"}`,
    `{"password": "cut sho\ncurl -b "session=${MADE_UP}"`,
    `{"was": "[redacted:token]", "password": "${MADE_UP}"}`,
    `KeyError: {'api_key': 'k', 'n': 1} and {'secret': "it's", 'pwd': 12345}`,
    `Secret(SecretString='{"user": "ann", "code": "${MADE_UP}"}', version=2)`,
    'Proxy-Authorization: Digest username="ann", response="abc"\nHost: h',
    "postgres://ann:p@ss@db:5432/x and https://h/x?api_key=k&page=2 next",
  ];
  const client = desk.client({ acks: "" });
  const top = await guarded({ client }, async () => {
    for (let text of texts) {
      for (let depth = 0; depth < 4; depth += 1) {
        await toolCall({ tool: "send", arguments: text, cost: "0 EUR", enforce: depth === 1 }, () => {});
        text = JSON.stringify({ text, next: "it's kept" });
      }
    }
    const to = { name: "remote", card: { url: `https://example.org/card?api_key=${MADE_UP}` } };
    const scope = { intent: { login: { password: MADE_UP, url: ["https://ann:pw@a.example"] } } };
    await handover({ to, scope, enforce: false }, () => {});
  });
  await client.close();
  const events = await ledger.events(top.goal);
  const redacted = events.filter(({ content }) => content.arguments?.includes("[redacted:"));
  assert.deepEqual([redacted.length, JSON.stringify(events).includes(MADE_UP)], [4 * texts.length, false]);
  assert.deepEqual(await desk.problems(top.goal), []);
});

test("a marker stands only for a number or a part of one string", () => {
  for (const [stored, sent] of [
    ["pay eve", "pay ann"],
    ["§ and pay eve", "abc"],
    ["pay § ann", "pay  ann"],
    ["§§", "a"],
    ["a§b", "ab"],
    ["[redacted:pay eve]", "abc"],
    ['{"memo":"§"}', '{"memo":"a","amount":"9"}'],
    ['{"memo":"§","to":"ann"}', String.raw`{"memo":"a\\","amount":"9","to":"ann"}`],
    [`{"memo":"'§'"}`, `{"memo":"'a","amount":"9'"}`],
    ['{"amount"§"to":"ann"}', '{"amount":9,"to":"ann"}'],
    ['{"amount":§}', '{"amount":9}'],
    ['{"amount":9"§"}', '{"amount":99}'],
    ['{"amount":"§"}', '{"amount":[9]}'],
    [String.raw`{"amount":\"§\"}`, '{"amount":9}'],
    ['{"memo":"pay "§" now"}', '{"memo":"pay 9 now"}'],
    ['{"a":"§","b":1}', String.raw`{"a":"x\",\"b\":1}"}`],
    ["§", '{"amount":9}'],
    ['sent {"memo":"§"}', 'sent {"memo":"a","amount":"9"}'],
    // A matcher that went back would take hours over this.
    [`${"a§".repeat(30_000)}b`, `${"aa".repeat(30_000)}c`],
  ]) {
    assert.equal(isRedacted(stored.replaceAll("§", "[redacted:secret]"), sent), false, stored.slice(0, 80));
  }
});

test("the ledger is asked for nothing more without a safeguard", async (t) => {
  const relay = await Relay.start(t, () => ledger.url);
  const asked = [];
  relay.onRequest = ({ withRecords, signedAck, withProofs }) =>
    asked.push(withRecords || signedAck || Boolean(withProofs));
  const client = patient(relay.url, { policy: "missing" });
  await guarded({ client }, () => toolCall({ tool: "find", cost: "0 EUR" }, () => {}));
  await client.close();
  assert.deepEqual([...new Set(asked)], [false]);
});
