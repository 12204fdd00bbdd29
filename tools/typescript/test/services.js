// The real ledger and witness. COUNTERFOIL_BIN names the folder with the programs.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const HERE = fileURLToPath(new URL(".", import.meta.url));
export const ROOT = resolve(HERE, "../../..");
export const ORIGIN = "example.org/ledger";
/** No test expects to wait this long. It only turns a hang into a failure. */
export const LIMIT = 90_000;

const BIN = resolve(process.env.COUNTERFOIL_BIN || join(ROOT, "target/debug"));
export const [COUNTERFOIL, LEDGER, WITNESS] = ["", "-ledger", "-witness"].map((name) =>
  join(BIN, `counterfoil${name}`),
);

const SCRATCH = mkdtempSync(join(tmpdir(), "counterfoil-test-"));
const children = new Set();
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(SCRATCH, { recursive: true, force: true, maxRetries: 5 });
});

export function folder() {
  return mkdtempSync(join(SCRATCH, "folder-"));
}

for (const name of Object.keys(process.env)) if (/^(COUNTERFOIL|OTEL)_/.test(name)) delete process.env[name];
process.env.COUNTERFOIL_SPOOL = folder();

/** Gives what `probe` gives, once that is truthy. */
export async function eventually(probe) {
  const deadline = Date.now() + LIMIT;
  for (;;) {
    const found = await probe();
    if (found) return found;
    assert.ok(Date.now() < deadline, `it never happened: ${probe}`);
    await sleep(20);
  }
}

/** Starts a program. `line()` gives its next line of output, and `done` resolves at its end. */
export function launch(program, args, { env, cwd } = {}) {
  const child = spawn(program, args, { cwd, env: { ...process.env, ...env } });
  children.add(child);
  const said = { stdout: "", stderr: "" };
  for (const name of Object.keys(said)) child[name].setEncoding("utf8").on("data", (chunk) => (said[name] += chunk));
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const done = once(child, "close").then(([status]) => {
    children.delete(child);
    return { status, ...said };
  });
  return {
    done,
    pid: child.pid,
    stdin: child.stdin,
    line: async () => (await lines.next()).value ?? assert.fail(`it has ended: ${(await done).stderr}`),
    kill: (signal) => (child.kill(signal), done),
  };
}

/** The output of a program that must succeed. */
export async function output(program, args, options) {
  const { status, stdout, stderr } = await launch(program, args, options).done;
  assert.equal(status, 0, stderr);
  return stdout.trim();
}

async function serve(program, data, options) {
  const service = launch(program, ["serve", data, "--listen", "127.0.0.1:0", ...options]);
  const [, url] = /^listening on (.+)/.exec(await service.line());
  return [service, url];
}

/** A ledger, and what a person can see and do there. Each start has a new port, so a client goes through a `Relay`. */
export class Ledger {
  folder = folder();
  data = join(this.folder, "ledger");
  policy = join(this.folder, "policy");
  options = [];
  /** For the reads and orders of the test itself. */
  access = {};

  /** `prepare` is called before the first start. */
  static async create({ hasWitness = false, prepare } = {}) {
    const ledger = new Ledger();
    ledger.key = (await output(LEDGER, ["init", ledger.data, "--origin", ORIGIN])).split(/\s/).at(-1);
    writeFileSync(ledger.policy, "quorum none\n");
    if (hasWitness) {
      const keys = await output(WITNESS, ["init", join(ledger.folder, "witness"), "--name", "witness.example.org"]);
      ledger.witnessKey = keys.split(/\s/).find((key) => key.includes("/goals+"));
      await ledger.startWitness();
    }
    await prepare?.(ledger);
    await ledger.start();
    return ledger;
  }

  async start() {
    [this.process, this.url] = await serve(LEDGER, this.data, ["--policy", this.policy, ...this.options]);
  }

  async startWitness() {
    [this.witness, this.witnessUrl] = await serve(WITNESS, join(this.folder, "witness"), ["--ledger", this.key]);
    writeFileSync(this.policy, `log ${this.key}\nwitness w ${this.witnessKey} ${this.witnessUrl}\nquorum w\n`);
  }

  async halt() {
    await this.process.kill("SIGKILL");
    this.url = undefined;
  }

  async haltWitness() {
    await this.witness?.kill("SIGKILL");
    this.witnessUrl = undefined;
  }

  async close() {
    await Promise.all([this.halt(), this.haltWitness()]);
  }

  async backUp() {
    await output(LEDGER, ["backup", this.data, join(this.folder, "backup")]);
  }

  /** Loses the ledger with its disk, and puts the backup in its place without starting it. */
  async restore() {
    await this.halt();
    rmSync(this.data, { recursive: true });
    renameSync(join(this.folder, "backup"), this.data);
  }

  async call(route, body) {
    const { token, ca } = this.access;
    const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
    const options = { method: body ? "POST" : "GET", headers, ca, agent: false };
    const request = (ca ? https : http).request(`${this.url}/v1/${route}`, options).end(body && JSON.stringify(body));
    const [response] = await once(request, "response");
    const answer = await text(response);
    if (response.statusCode === 404) return undefined;
    assert.equal(response.statusCode, 200, `${route}: ${answer}`);
    return JSON.parse(answer);
  }

  read(goal, route) {
    return this.call(`goals/${encodeURIComponent(goal)}/${route}`);
  }

  tree(goal) {
    return this.read(goal, "tree");
  }

  async findings(goal) {
    return (await this.tree(goal)).findings.map(({ rule }) => rule);
  }

  /** The events in the ledger's order, each with its text `content` and its `submitter`. */
  async events(goal) {
    const events = [];
    let token = "";
    do {
      const page = await this.read(goal, `events?page_size=1000&page_token=${encodeURIComponent(token)}`);
      for (const { event, submitter, content = [] } of page?.entries ?? []) {
        events.push({
          ...event,
          submitter,
          content: Object.fromEntries(content.map((field) => [field.name, field.text])),
        });
      }
      token = page?.next_page_token;
    } while (token);
    return events;
  }

  /** The first report of `work`. */
  async startOf(work) {
    return (await this.events(work.goal)).find(({ id }) => id === work.id);
  }

  /** The last report under `work`. */
  async endOf(work) {
    const isReport = (event) => event.tool_call ?? event.handover_update ?? event.step ?? event.closed;
    return (await this.events(work.goal)).findLast((event) => event.parent === work.id && isReport(event));
  }

  async running(goal) {
    return (await this.read(goal, "in-flight")).work.filter(({ running }) => running);
  }

  async tokens(goal) {
    const { total = {} } = (await this.read(goal, "receipt")).lines[0];
    return [Number(total.input_tokens ?? 0), Number(total.output_tokens ?? 0)];
  }

  /** Waits until a request of the goal is held, and gives its id. */
  held(goal) {
    return eventually(async () => (await this.call(`held-requests?goal=${goal}`))?.requests[0]?.request.id);
  }

  async answer(goal, decision, by = "user-17") {
    await this.call(`goals/${goal}/answer`, { request: await this.held(goal), by, decision, reason: "a test" });
  }

  async stop(goal, branch = "") {
    await eventually(async () => (await this.events(goal)).some(({ id }) => !branch || id === branch));
    await this.call(`goals/${goal}/stop`, { branch, by: "user-17", reason: "a test", grace: "600s" });
  }
}
