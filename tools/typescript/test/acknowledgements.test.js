import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { connect } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { test } from "node:test";

import { resume, step } from "counterfoil";

import { authority } from "./authority.js";
import { count, internal, logged, own, patient, recorded, shared } from "./cast.js";
import { Desk } from "./desk.js";
import { Relay } from "./relay.js";
import { eventually, folder, LIMIT, ORIGIN } from "./services.js";

const { SignerKey } = await internal("tlog/keys");
const { signatureLine } = await internal("tlog/note");

const { ledger } = await shared({ hasWitness: true });
const ledgersKey = new SignerKey(readFileSync(join(ledger.data, "keys"), "utf8"));
const sha256 = (data) => createHash("sha256").update(data).digest();

/** The note that a dishonest ledger would sign over these acknowledgements. */
function note(acks, goal, due) {
  const places = acks.flatMap(({ result: { value } }) => [
    sha256(goal),
    Buffer.of(0, 0, 0, value.index),
    value.leafHash,
  ]);
  const digest = sha256(Buffer.concat(places)).toString("base64");
  const text = `counterfoil-acknowledgement 1\norigin ${ORIGIN}\ndue ${Math.floor(due / 1000)}\nevents ${digest}\n`;
  return `${text}\n${signatureLine(ledgersKey.sign(text))}`;
}

function oneStep(client, goal) {
  return resume({ carrier: { baggage: `counterfoil.goal=${goal}` }, client }, () => step({}, () => {}));
}

test("a file with a line that was cut short is added to", async () => {
  const desk = await Desk.at(ledger);
  writeFileSync(desk.acks, '{"format":"counterfoil/acknowledgement/v1","note":"cut sh');
  const client = desk.client({ key: "" });
  await oneStep(client, "torn");
  await client.close();
  const { status, torn_lines, online } = await desk.verify(desk.acks, "--online");
  assert.deepEqual([status, torn_lines, online.kept, logged], [0, 1, 2, []]);
});

test("a ledger that is restored from a backup breaks its promise, which is found in the background", async (t) => {
  const restored = await own(t, { hasWitness: true });
  const desk = await Desk.at(restored);
  const [front, witness] = [await Relay.start(t, () => restored.url), await Relay.start(t, () => restored.witnessUrl)];
  const policy = join(folder(), "policy");
  writeFileSync(policy, readFileSync(restored.policy, "utf8").replace(restored.witnessUrl, witness.url));
  await restored.haltWitness();
  await restored.backUp();
  const client = desk.client({ url: front.url, key: "", policy });
  await oneStep(client, "restored");
  await restored.restore();
  await restored.startWitness();
  await restored.start();
  const other = patient(restored.url);
  await oneStep(other, "restored");
  await other.close();
  await eventually(() => logged.join().includes("BROKEN A PROMISE: event 0"));
  const { name, proofs } = await client.close().catch((error) => error);
  const { status, kind, broken } = await desk.verify(proofs[0]);
  assert.deepEqual([name, status, kind, broken], ["Disputed", 0, "broken-promise", "replaced"]);
});

test("an event that no witness has when it is due is a broken promise", async (t) => {
  const [desk, relay] = [await Desk.at(ledger), await Relay.start(t, () => ledger.url)];
  relay.onRequest = ({ events }) => events.forEach((event) => (event.goal = "elsewhere"));
  relay.onResponse = (response) => (response.signedAck = note(response.acks, "dropped", Date.now() - 5000));
  const client = desk.client({ url: relay.url, key: "" });
  await oneStep(client, "dropped");
  const { waiting, proofs } = await client.close().catch((error) => error);
  assert.deepEqual([waiting, (await desk.verify(proofs[0])).broken], [0, "missing"]);
});

test("an acknowledgement that would prove nothing is told of, and not kept", async (t) => {
  const [desk, relay] = [await Desk.at(ledger), await Relay.start(t, () => ledger.url)];
  const client = desk.client({ url: relay.url, key: "" });
  for (const [forge, why] of [
    [() => "", "has not signed it"],
    [(real) => real.replaceAll("\n", "\r\n"), "control character"],
    [(real) => `${real}— stranger AA\n`, "not base64"],
    [(real) => real.replace("due 1", "due 2"), "does not verify"],
    [(real) => real.replace(`— ${ORIGIN}`, "— other"), "no key of"],
    [(real) => real.replace(`origin ${ORIGIN}`, "origin other"), 'comes from "other"'],
    [() => note([], "", Date.now()), "for other events"],
  ]) {
    relay.onResponse = (response) => (response.signedAck = forge(response.signedAck));
    await oneStep(client, "forged-notes");
    await assert.rejects(client.flush(), {
      name: "Disputed",
      message: new RegExp(`held to an acknowledgement: .*${why}`),
    });
  }
  await client.close();
  assert.equal(readFileSync(desk.acks, "utf8"), "");
});

test("a witness that answers wrongly confirms nothing, and accuses nobody", { concurrency: true }, async (t) => {
  const policy = join(folder(), "policy");
  writeFileSync(policy, readFileSync(ledger.policy, "utf8").replace(ledger.witnessUrl, ""));
  const wrongLeaf = `${Buffer.alloc(32).toString("base64")}\n`;
  const cases = {
    "it answers 302": () => [302, ""],
    "longer than": (body) => [200, body.repeat(10_000)],
    "another goal": (body) => [200, body.replace("/goal/", "/goal/0")],
    "not in the policy": (body) => [200, body.replace("/goals ", "/other ")],
    "does not begin with": (body, url) => [200, url.includes("/leaves/") ? body.slice(0, -45) + wrongLeaf : body],
  };
  const check = async (why, answer) => {
    const between = await Relay.start(t, () => undefined);
    between.intercept = async ({ url }, response) => {
      const [status, body] = answer(await (await fetch(ledger.witnessUrl + url)).text(), url);
      return response.writeHead(status, { location: ledger.witnessUrl + url }).end(body);
    };
    const client = patient(ledger.url, { acks: join(folder(), "acks"), policy, witness: between.url, patienceMs: 100 });
    await recorded({ client });
    await client.flush(LIMIT);
    await eventually(() => client.connect().outbox.guard.acks.delay.includes(why));
    await assert.rejects(client.close(), {
      name: "Undelivered",
      waiting: 2,
      lost: 0,
      message: /not confirmed: 2, .* --online/,
    });
  };
  await Promise.all(Object.entries(cases).map(([why, answer]) => check(why, answer)));
});

test("a witness on another machine is asked through the environment's proxy, and one on loopback directly", async (t) => {
  const { tlsCa, tlsCert, tlsKey } = await (await authority())("witness", "DNS:witness.invalid", "IP:127.0.0.1");
  const front = https.createServer({ cert: readFileSync(tlsCert), key: readFileSync(tlsKey) }, ({ url }, response) =>
    http.get(ledger.witnessUrl + url, (answer) => answer.pipe(response.writeHead(answer.statusCode))),
  );
  const tunnels = [];
  const proxy = http.createServer().on("connect", ({ url, headers }, socket) => {
    tunnels.push(`${url} ${headers["proxy-authorization"]}`);
    if (tunnels.length === 1) return socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(socket, connect(front.address().port, "127.0.0.1"), socket, () => {});
  });
  await Promise.all([front, proxy].map((server) => once(server.listen(0, "127.0.0.1"), "listening")));
  const { env } = process;
  process.env = {
    ...env,
    https_proxy: `http://ann:p%40ss@127.0.0.1:${proxy.address().port}`,
    no_proxy: "other.invalid",
  };
  t.after(() => {
    process.env = env;
    for (const server of [front, proxy]) server.close();
  });
  const policy = join(folder(), "policy");
  writeFileSync(policy, readFileSync(ledger.policy, "utf8").replace(ledger.witnessUrl, ""));
  for (const witness of ["https://witness.invalid", `https://127.0.0.1:${front.address().port}`]) {
    const client = patient(ledger.url, { acks: join(folder(), "acks"), policy, witness, witnessCa: tlsCa });
    await recorded({ client });
    await client.close();
  }
  assert.ok(tunnels.length > 1);
  assert.deepEqual([...new Set(tunnels)], [`witness.invalid:443 Basic ${btoa("ann:p@ss")}`]);
});

test("each event comes with a proof that the command line accepts, and no other is saved", async (t) => {
  const [desk, relay, proofs] = [
    await Desk.at(ledger),
    await Relay.start(t, () => ledger.url),
    join(folder(), "new/proofs"),
  ];
  const client = desk.client({ url: relay.url, key: "", acks: "", proofs });
  relay.losesRequests.events = Infinity;
  const top = await recorded({ client }, () => count(130).then(() => (relay.losesRequests.events = 0)));
  const last = join(proofs, `${sha256(top.goal).toString("hex")}-261.tlog-proof`);
  const { status, index } = await desk.verify(last, "--goal", top.goal);
  assert.deepEqual([status, index], [0, 261]);
  for (const [forge, why] of [
    [() => readFileSync(last, "utf8"), "that of another event"],
    [(real) => real.slice(0, real.indexOf("— witness")), "quorum has not cosigned"],
    [(real) => real.replace("\nindex ", "\nindex 99"), "has no leaf"],
    [(real) => real.slice(1), "not an event's tlog-proof"],
    [() => "", "may be too old"],
  ]) {
    relay.onResponse = ({ acks }) => acks.forEach(({ result: { value } }) => (value.proof = forge(value.proof)));
    await oneStep(client, "proven");
    await assert.rejects(client.flush(), { name: "Disputed", message: new RegExp(`is not saved: .*${why}`) });
  }
  await client.close();
  assert.equal(readdirSync(proofs).length, 262);
});

test("files work as Windows saves them, and a wrong one is named without a private key being quoted", async () => {
  const desk = await Desk.at(ledger);
  const [secret, policy] = [desk.key, ledger.policy].map((path) => readFileSync(path, "utf8"));
  const file = (data) => {
    const path = join(folder(), "file");
    writeFileSync(path, data);
    return path;
  };
  const windows = (text) => file(Buffer.from(`\ufeff${text.replaceAll("\n", "\r\n")}`, "utf16le"));
  const client = desk.client({ key: windows(secret), policy: windows(policy) });
  await oneStep(client, "windows");
  await client.close();
  assert.deepEqual(await desk.problems("windows"), []);
  for (const [options, why] of [
    [{ key: desk.producers }, /that is the public key/],
    [{ key: secret }, /in place of the path/],
    [{ key: file(secret.replace("desk", "dusk")) }, /id does not match/],
    [{ key: "missing" }, /Cannot use the key in missing: ENOENT/],
    [{ policy: "" }, /need the keys that you trust/],
    [{ policy: desk.key }, /line 1: a line starts with/],
    [{ policy: file(`quorum ${secret}`) }, /no earlier line defines a private key/],
    [{ policy: file(`log ${ledger.key}\nquorum none`) }, /a witness that checks goals/],
    [{ policy: file(policy.replace(ledger.witnessUrl, "")) }, /no URL for its witness/],
    [{ policy: file(policy.replace("quorum w", "group g 2 w\nquorum g")) }, /line 3: the threshold/],
    [{ origin: "other" }, /has no key of other/],
    [{ witness: "ftp://127.0.0.1" }, /not a witness's URL/],
    [{ witnessCa: desk.key }, /certificates in PEM/],
    [{ acks: desk.key }, /holds something else/],
  ]) {
    const isClear = ({ name, message }) =>
      name === "Misconfigured" && why.test(message) && !message.includes(secret.trim().slice(-20));
    assert.throws(() => desk.client(options), isClear, String(why));
  }
});
