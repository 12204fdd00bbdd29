import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { copyFileSync, readdirSync, readFileSync, utimesSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { after, test } from "node:test";

import { Client, Revoked, Stopped, toolCall, Unauthorized } from "counterfoil";

import { authority } from "./authority.js";
import { agent, count, guarded, logged, never, own, patient, program, recorded, untilAborted } from "./cast.js";
import { eventually, folder, Ledger, LEDGER, LIMIT, output } from "./services.js";

function token({ data }, name, ...options) {
  const role = options.length > 0 ? options : ["--role", "writer", "--agent", "*", "--group", "billing"];
  return output(LEDGER, ["token", "create", data, "--name", name, ...role]);
}

const admin = (at) => token(at, "user-17", "--role", "admin", "--person", "user-17");
const issue = await authority();
const { tlsCa, tlsCert, tlsKey } = await issue("ledger", "IP:127.0.0.1");
const ledger = await Ledger.create({
  async prepare(made) {
    const config = join(made.folder, "ledger.toml");
    writeFileSync(config, '[[workload]]\nid = "spiffe://example.org/*"\nroles = ["writer"]\ngroup = "billing"\n');
    made.options = ["--config", config, "--tls-client-ca", tlsCa, "--tls-cert", tlsCert, "--tls-key", tlsKey];
    made.access = { token: await admin(made), ca: readFileSync(tlsCa) };
  },
});
after(() => ledger.close());

const find = (callback = () => {}) => toolCall({ tool: "find", cost: "0 EUR" }, callback);
// Which of the two it is depends on how long the ledger has refused the client.
const isShutOut = (error) => error instanceof Unauthorized || error instanceof Revoked;
const revoke = (name) => output(LEDGER, ["token", "revoke", ledger.data, name]);

async function submitters(goal, at = ledger) {
  return [...new Set((await at.events(goal)).filter(({ source }) => source).map(({ submitter }) => submitter))];
}

async function tokenFile(name, path = join(folder(), "token")) {
  writeFileSync(path, `${await token(ledger, name)}\n`);
  return path;
}

test("a token from the environment is enough, also on loopback without TLS", async (t) => {
  const plain = await own(t, { prepare: async (made) => (made.access = { token: await admin(made) }) });
  for (const at of [ledger, plain]) {
    const env = { COUNTERFOIL_LEDGER: at.url, COUNTERFOIL_TOKEN: await token(at, "desk"), COUNTERFOIL_TLS_CA: tlsCa };
    const code = `await goal({ agent: "desk", scope: { depth: 1 }, enforce: true, client }, () =>
      toolCall({ tool: "find" }, (call) => console.log(call.goal)));`;
    const { status, stdout, stderr } = await program(code, { env }).done;
    assert.deepEqual([status, stderr, await submitters(stdout.trim(), at)], [0, "", ["token:desk"]]);
  }
});

test("a workload's files are replaced with no loss or alarm, and it hears a stop after that", async () => {
  const credentials = await issue("assistant");
  const client = patient(ledger.url, { credentials });
  let goal;
  const running = guarded({ client }, async (top) => {
    ({ goal } = top);
    for (let turn = 0; turn < 3; turn += 1) {
      const renewed = await issue("assistant");
      await find();
      for (const part of ["tlsCert", "tlsKey"]) copyFileSync(renewed[part], credentials[part]);
    }
    await find(async (call) => {
      await ledger.stop(goal);
      await untilAborted(call);
    });
  });
  await assert.rejects(running, Stopped);
  await client.close();
  assert.deepEqual(
    [await submitters(goal), await ledger.running(goal), logged],
    [["spiffe://example.org/assistant"], [], []],
  );
});

test("a key that is out of step leaves the last pair in use", async () => {
  const credentials = await issue("assistant");
  const client = patient(ledger.url, { credentials });
  copyFileSync(tlsKey, credentials.tlsKey);
  await guarded({ client }, () => eventually(async () => (await find(), logged.length)));
  await client.close();
  assert.match(logged[0], /^warn: Cannot use .* an unencrypted key and its certificate.* stays in use/);
});

test("a revoked token ends enforced work as a stop would, and its last events are kept", async () => {
  const [credentials, spool] = [{ tlsCa, tokenFile: await tokenFile("revoked") }, folder()];
  const client = patient(ledger.url, { credentials, spool });
  let call;
  const unenforced = await recorded({ client }, async () => {
    const running = guarded({ client }, () =>
      find(async (work) => {
        call = work;
        await revoke("revoked");
        await untilAborted(work);
      }),
    );
    await assert.rejects(running, (error) => error instanceof Revoked && error instanceof Stopped);
    await assert.rejects(
      guarded({ client }, () => find(never)),
      isShutOut,
    );
    await assert.rejects(guarded({ client }, untilAborted), Revoked);
    await count(1);
  });
  assert.equal(unenforced.signal.aborted, false);
  await assert.rejects(client.close(), ({ waiting, lost }) => waiting >= 5 && lost === 0);
  assert.match(logged.join("\n"), /^error: The ledger at .* refuses this client, so no events are recorded/m);

  await tokenFile("successor", credentials.tokenFile);
  const code = "await client.flush();";
  const env = { COUNTERFOIL_LEDGER: ledger.url, COUNTERFOIL_TLS_CA: tlsCa, COUNTERFOIL_SPOOL: spool };
  for (const name of readdirSync(spool)) utimesSync(join(spool, name), new Date(0), new Date(0));
  assert.equal(
    (await program(code, { env: { ...env, COUNTERFOIL_TOKEN_FILE: credentials.tokenFile } }).done).stderr,
    "",
  );
  assert.equal((await ledger.endOf(call)).tool_call.outcome, "cancelled");
  assert.deepEqual([await ledger.running(call.goal), readdirSync(spool)], [[], []]);
});

test("a certificate that the ledger no longer accepts ends enforced work", async () => {
  const [credentials, renewed] = [await issue("assistant"), await issue("assistant")];
  const foreign = await (await authority())("assistant");
  const install = (from) => ["tlsCert", "tlsKey"].forEach((part) => copyFileSync(from[part], credentials[part]));
  const client = patient(ledger.url, { credentials });
  let call;
  const running = guarded({ client }, () =>
    find(async (work) => {
      call = work;
      install(foreign);
      // The client takes up new files at its next call.
      await toolCall({ tool: "log", enforce: false }, () => {});
      await untilAborted(work).finally(() => install(renewed));
    }),
  );
  await assert.rejects(running, (error) => error instanceof Revoked && /certificate/.test(error.message));
  await client.close();
  assert.equal((await ledger.endOf(call)).tool_call.outcome, "cancelled");
});

const loner = (name) => token(ledger, name, "--role", "writer", "--agent", "*");
const spooled = (spool) => readdirSync(spool).flatMap((name) => linesOf(join(spool, name)).slice(1));
const linesOf = (path) => readFileSync(path, "utf8").trim().split("\n");

test("events stay in the spool if they are forbidden to the token that replaces a revoked one", async () => {
  const [credentials, spool] = [{ tlsCa, tokenFile: join(folder(), "token") }, folder()];
  writeFileSync(credentials.tokenFile, await loner("first"));
  const client = patient(ledger.url, { credentials, spool });
  const top = await guarded({ client }, () => find(() => revoke("first")));
  writeFileSync(credentials.tokenFile, await loner("second"));
  await assert.rejects(client.flush(), { waiting: 2, lost: 0, message: /`counterfoil spool`/ });
  await client.close();
  assert.equal(spooled(spool).length, 2);
  assert.match(logged.join("\n"), /^error: .* as forbidden.* is kept.*`counterfoil spool`/m);

  for (const name of readdirSync(spool)) utimesSync(join(spool, name), new Date(0), new Date(0));
  const sendAgain = async () => {
    logged.splice(0);
    const next = patient(ledger.url, { credentials, spool });
    await next.flush();
    await next.close();
    return [spooled(spool).length, logged.filter((said) => / is kept.*`counterfoil spool`/.test(said)).length];
  };
  assert.deepEqual(await sendAgain(), [2, 2]);
  writeFileSync(credentials.tokenFile, await loner("first"));
  assert.deepEqual([await sendAgain(), await ledger.running(top.goal)], [[0, 0], []]);
});

test("a held request ends once its token is revoked, and the error says how to send what is left", async () => {
  const spool = folder();
  const client = patient(ledger.url, { credentials: { tlsCa, token: await loner("holder") }, spool });
  const running = guarded({ client }, ({ goal }) =>
    Promise.all([toolCall({ tool: "buy", cost: "6 EUR" }, never), ledger.held(goal).then(() => revoke("holder"))]),
  );
  const error = await running.catch((thrown) => thrown);
  const advice = `\`counterfoil spool send --sender ${readdirSync(spool)[0].slice(0, 16)}\``;
  assert.ok(isShutOut(error) && error.message.includes(advice), error);
  assert.ok(logged.join().includes(advice));
  await assert.rejects(client.close(), { name: "Undelivered", lost: 0 });
});

test("a held request ends if the token that replaces a revoked one may not ask in its goal", async () => {
  const credentials = { tlsCa, tokenFile: join(folder(), "token") };
  writeFileSync(credentials.tokenFile, await loner("asker"));
  const client = patient(ledger.url, { credentials });
  await guarded({ client }, async ({ goal }) => {
    const refused = assert.rejects(toolCall({ tool: "buy", cost: "6 EUR" }, never), Unauthorized);
    await ledger.held(goal);
    writeFileSync(credentials.tokenFile, await loner("stranger"));
    await revoke("asker");
    await refused;
  });
  await assert.rejects(client.close(), /as forbidden/);
});

test("a spool file names where its credential comes from, by absolute paths", async () => {
  const [workload, file] = [await issue("assistant"), join(folder(), "token")];
  writeFileSync(file, "made-up\n");
  const hash = createHash("sha256").update("made-up").digest("hex").slice(0, 16);
  const certified = { ...workload, tlsCert: relative(".", workload.tlsCert) };
  for (const [credentials, source] of [
    [{ tlsCa, token: "unused", tokenFile: relative(".", file) }, `token-file:${file}`],
    [{ tlsCa, token: "made-up\n" }, `token:${hash}`],
    [{ ...certified, token: "made-up" }, `token:${hash} certificate:${workload.tlsCert}`],
    [certified, `certificate:${workload.tlsCert}`],
  ]) {
    const spool = folder();
    const client = patient(ledger.url, { credentials, spool });
    await recorded({ client }, () => {
      assert.equal(JSON.parse(linesOf(join(spool, readdirSync(spool)[0]))[0]).credential, source);
    });
    await client.close().catch(() => {});
  }
});

test("a token that is replaced before it is revoked ends nothing", async () => {
  const credentials = { tlsCa, tokenFile: await tokenFile("old") };
  const client = patient(ledger.url, { credentials });
  const running = guarded({ client }, async (top) => {
    await find();
    await client.flush();
    await tokenFile("new", credentials.tokenFile);
    await revoke("old");
    await find();
    await ledger.stop(top.goal);
    await untilAborted(top);
  });
  await assert.rejects(running, { name: "Stopped" });
  await client.close();
  assert.deepEqual(logged, []);
});

test("a wrong credential is loud and refuses enforced work, whose events wait for a better one", async () => {
  for (const [name, wrong] of [
    ["mended", "made-up"],
    ["promoted", await token(ledger, "reader", "--role", "auditor")],
  ]) {
    const credentials = { tlsCa, tokenFile: join(folder(), "token") };
    writeFileSync(credentials.tokenFile, wrong);
    const client = patient(ledger.url, { credentials });
    const top = await guarded({ client }, () => assert.rejects(find(never), isShutOut));
    await tokenFile(name, credentials.tokenFile);
    await client.close();
    assert.deepEqual(await submitters(top.goal), [`token:${name}`]);
    assert.match(logged.splice(0).join("\n"), /^error: The ledger at .* refuses this client/m);
  }
});

test("a workload cannot open a goal as another agent", async () => {
  const spool = folder();
  const client = patient(ledger.url, { credentials: await issue("clerk"), spool });
  await guarded({ client, agent: agent("assistant") }, () => assert.rejects(find(never), Unauthorized));
  await assert.rejects(client.close(), { name: "Undelivered", message: /as forbidden/ });
  assert.deepEqual(readdirSync(spool), []);
});

test("the ledger is trusted only by its authority, and by its SPIFFE id if that is given", async () => {
  const mine = await issue("assistant");
  const stranger = await (await authority())("assistant");
  const byId = patient(ledger.url.replace("127.0.0.1", "localhost"), {
    credentials: { ...mine, tlsServerId: "spiffe://example.org/ledger" },
  });
  await guarded({ client: byId }, () => find());
  await byId.close();
  for (const [credentials, why] of [
    [{ ...mine, tlsServerId: "spiffe://example.org/other" }, /not that of spiffe:\/\/example\.org\/other/],
    [{ ...mine, tlsCa: stranger.tlsCa }, /certificate/],
  ]) {
    logged.splice(0);
    const client = patient(ledger.url, { credentials, patienceMs: 100, spool: "off" });
    await guarded({ client }, async () => {
      await eventually(() => why.test(logged.join()));
      await assert.rejects(find(never), { name: "Unreachable" });
    });
    await assert.rejects(client.close(), { name: "Undelivered" });
  }
});

test("unfit settings are refused before any connection", () => {
  const url = "https://ledger.invalid";
  for (const [options, why] of [
    [{ url: "http://ledger.invalid", credentials: { token: "secret" } }, /only over https:\/\/ or on loopback/],
    [
      { url: `${url},http://127.0.0.1.invalid`, credentials: { token: "secret" } },
      /is at http:\/\/127\.0\.0\.1\.invalid/,
    ],
    [{ url: "https://ann:secret@ledger.invalid" }, /takes no user or password/],
    [{ url: "ledger.invalid:7420" }, /is not a ledger's URL/],
    [{ url: `${url}/v1` }, /is not a ledger's URL/],
    [{ url, credentials: { token: "two secret words" } }, /one word/],
    [{ url, credentials: { tokenFile: join(folder(), "missing") } }, /Cannot use .*missing: ENOENT/],
    [{ url, credentials: { tlsCert } }, /both tlsCert and tlsKey/],
    [{ url, credentials: { tlsCert, tlsKey: "-----BEGIN secret" } }, /paths of files/],
    [{ url, credentials: { tlsCa: tlsKey } }, /certificates in PEM/],
    [{ url, credentials: { tlsServerId: "spiffe://example.org/ledger" } }, /needs tlsCa/],
    [{ url, patienceMs: LIMIT * 1000 }, /at most a day/],
  ]) {
    assert.throws(
      () => new Client(options),
      ({ message }) => why.test(message) && !message.includes("secret"),
      String(why),
    );
  }
});
