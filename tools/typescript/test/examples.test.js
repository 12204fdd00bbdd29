// The examples of docs/typescript.md, and the package's types.

import assert from "node:assert/strict";
import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { script, shared } from "./cast.js";
import { Desk } from "./desk.js";
import { eventually, HERE, launch, ROOT } from "./services.js";

const { ledger } = await shared({ hasWitness: true });
const MANUAL = readFileSync(join(ROOT, "docs/typescript.md"), "utf8");
const unused = new Set(Array.from(MANUAL.matchAll(/```[jt]s\n(.*?)```/gs), ([, code]) => code));

/** Takes the manual's first example with `word` in it. */
function example(word) {
  const code = [...unused].find((each) => each.includes(word));
  assert.ok(unused.delete(code), word);
  return code;
}

async function linesOf({ done }) {
  const { status, stdout, stderr } = await done;
  assert.deepEqual([status, stderr], [0, ""]);
  return stdout.trim().split("\n");
}

test("the smallest example has no finding", async () => {
  const [goal] = await linesOf(script(example("counterfoil show")));
  assert.deepEqual(await ledger.findings(goal), []);
});

test("the enforced example passes", async () => {
  const [denial, goal] = await linesOf(script(example("bank.debit")));
  assert.match(denial, /^outside-scope: /);
  assert.equal((await ledger.tree(goal)).verdict, "pass");
});

test("the scope is one that the ledger takes", async () => {
  const open = `import { goal } from "counterfoil"; await goal({ agent: "desk", id: "scoped", scope }, () => {});`;
  await linesOf(script(example("approvalThreshold") + open));
  assert.equal((await ledger.events("scoped"))[0].opened.scope.approvals.items[1].people, 2);
});

test("the model loop ends at its budget", async () => {
  assert.deepEqual(await linesOf(script(example("for (;;)"))), [
    "answered",
    "answered",
    "answered",
    "budget-overcommitted",
  ]);
});

test("the slow tool is stopped", async () => {
  const running = script(example("orders.export"));
  const goal = await running.line();
  await eventually(async () => (await ledger.events(goal)).length === 2);
  await ledger.stop(goal);
  assert.deepEqual([await linesOf(running), await ledger.findings(goal)], [[goal, "stopped"], []]);
});

test("the server works in its caller's branch", async () => {
  const [goal] = await linesOf(script(example("createServer")));
  assert.equal((await ledger.tree(goal)).tree.handovers[0].calls[0].tool, "orders.find");
});

test("the AI SDK's tool and model are recorded", async () => {
  const model = `
    import { MockLanguageModelV4 } from "ai/test";
    const usage = { inputTokens: { total: 100 }, outputTokens: { total: 10 } };
    const call = { type: "tool-call", toolCallId: "1", toolName: "findOrder", input: '{"order":"A-1001"}' };
    const turns = [["tool-calls", call], ["stop", { type: "text", text: "It is shipped." }]];
    const doGenerate = turns.map(([unified, part]) => ({ content: [part], finishReason: { unified }, usage, warnings: [] }));
    const providerModel = new MockLanguageModelV4({ doGenerate });`;
  const [text, goal] = await linesOf(script(model + example("wrapTools")));
  const { tree, findings } = await ledger.tree(goal);
  assert.deepEqual([text, tree.calls.map(({ tool }) => tool), findings], ["It is shipped.", ["orders.find"], []]);
  assert.deepEqual(await ledger.tokens(goal), [200, 20]);
});

test("the signed example verifies", async () => {
  const desk = await Desk.at(ledger);
  copyFileSync(ledger.policy, join(desk.folder, "policy"));
  const [goal] = await linesOf(script(`process.chdir(${JSON.stringify(desk.folder)}); ${example("desk.key")}`));
  assert.deepEqual([await desk.problems(goal), (await desk.verify(desk.acks, "--online")).status], [[], 0]);
});

test("no example has been left out", () => assert.deepEqual([...unused], []));

test("the types fit their use, and each version of the AI SDK", async () => {
  const tools = join(ROOT, "tools/typescript/node_modules");
  const options = ["--strict", "--noEmit", "--skipLibCheck", "--module", "nodenext", "--types", "node"];
  const tsc = [join(tools, "typescript/bin/tsc"), ...options, "--typeRoots", join(tools, "@types"), "typed.ts"];
  const { status, stdout } = await launch(process.execPath, tsc, { cwd: HERE }).done;
  assert.deepEqual([stdout, status], ["", 0]);
});
