// Opens a goal, hands work to two Python workers, and calls a remote MCP server. It prints the goal's id, and then how the goal ended.
// The argument is JSON: the `worker`'s command, a `folder` for marks, and the MCP server's `url`.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { environ, goal, handover, headers } from "counterfoil";

const { worker, folder, url } = JSON.parse(process.argv[2]);

// A worker is sent no signal. It hears the stop from the ledger.
const delegate = (to, allow) =>
  handover({ to, scope: { allow } }, async ({ signal }) => {
    const options = { env: { ...process.env, ...environ() }, stdio: ["ignore", "ignore", "inherit"], detached: true };
    const [status] = await once(spawn(worker[0], [...worker.slice(1), to, folder], options), "exit");
    signal.throwIfAborted();
    if (status !== 0) throw new Error(`${to} has died.`);
  });

async function exportInvoices() {
  const client = new Client({ name: "desk", version: "1.0.0" });
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: headers() } }));
  await client.callTool({ name: "export", arguments: { marker: `${folder}/export` } }, { timeout: 600_000 });
  await client.close();
}

const people = { person: "user-17", owner: "desk", stoppers: ["user-17"] };
const scope = { allow: ["indexer", "payer", "index.*", "bank.*", "export"] };
await goal({ agent: "desk", ...people, scope, enforce: true }, async (work) => {
  console.log(work.goal);
  await Promise.allSettled([delegate("indexer", ["index.*"]), delegate("payer", ["bank.*"]), exportInvoices()]);
  work.signal.throwIfAborted();
}).catch((error) => console.log(error.name));
