// The people, agents and goals that the tests have in common.

import assert from "node:assert/strict";
import { once } from "node:events";
import { after, beforeEach } from "node:test";

import { Client, goal, setLogger, toolCall } from "counterfoil";

import { HERE, launch, Ledger, LIMIT } from "./services.js";

/** What the client has logged in this test. */
export const logged = [];
setLogger({ warn: (message) => logged.push(`warn: ${message}`), error: (message) => logged.push(`error: ${message}`) });
beforeEach(() => void logged.splice(0));

/** A module of the installed client that it does not export. */
export function internal(name) {
  return import(`../node_modules/counterfoil/dist/${name}.js`);
}

/** The ledger that the tests of a file share, and a client of it. */
export async function shared(options) {
  const ledger = await Ledger.create(options);
  process.env.COUNTERFOIL_LEDGER = ledger.url;
  const client = new Client({ patienceMs: LIMIT });
  after(() => client.close().finally(() => ledger.close()));
  return { ledger, client };
}

/** A ledger that the test `t` may halt and start. */
export async function own(t, options) {
  const ledger = await Ledger.create(options);
  t.after(() => ledger.close());
  return ledger;
}

export function patient(url, options) {
  return new Client({ url, patienceMs: LIMIT, ...options });
}

export function agent(name) {
  return { name, workload: `spiffe://example.org/${name}` };
}

export const PEOPLE = { person: "user-17", owner: "assistant", stoppers: ["user-17"] };

/** Runs a goal, and gives its work. */
export async function recorded(options, callback = () => {}) {
  let top;
  await goal({ agent: agent("assistant"), ...PEOPLE, scope: { depth: 5 }, ...options }, async (work) => {
    top = work;
    await callback(work);
  });
  return top;
}

/** The same for an enforced goal of 10 EUR, with approval above 5. */
export function guarded(options, callback) {
  const scope = { budget: "10 EUR", approvalThreshold: "5 EUR", deny: ["bank.*"] };
  return recorded({ scope, enforce: true, ...options }, callback);
}

/** A callback that gives its work, and records no result. */
export function itself(work) {
  work.result = null;
  return work;
}

export function never() {
  assert.fail("the callback ran");
}

/** Waits as a library would that was given the work's signal. */
export async function untilAborted({ signal }) {
  if (!signal.aborted) await once(signal, "abort");
  throw new Error("The request was aborted.");
}

export async function count(times) {
  for (let number = 0; number < times; number += 1) await toolCall({ tool: "count", arguments: { number } }, () => {});
}

/** Starts Node on `code`, in which all that the client exports is at hand, and `client` is a patient one. */
export function program(code, options) {
  const head = `import * as all from "counterfoil"; Object.assign(globalThis, all);`;
  return script(`${head} const client = new Client({ patienceMs: ${LIMIT} }); ${code}`, options);
}

export function script(code, options) {
  return launch(process.execPath, ["--input-type=module", "--eval", code], { cwd: HERE, ...options });
}
