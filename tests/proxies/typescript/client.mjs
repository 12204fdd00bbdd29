// A client made with MCP's TypeScript SDK. It works through server.mjs, ends with a call that only a stop ends, and prints what it saw.
// The argument is JSON: `mode`, `marker`, `canAnswer`, and a `url` with `headers` or a `command`.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { mode, marker, canAnswer, url, headers, command } = JSON.parse(process.argv[2]);
const client = new Client({ name: "desk", version: "1.0.0" }, { capabilities: { elicitation: {} }, versionNegotiation: { mode } });
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { agreed: true } }));
await client.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } })
    : new StdioClientTransport({ command: command[0], args: command.slice(1), env: process.env }),
);

const call = async (name, input = {}) => (await client.callTool({ name, arguments: input })).content[0].text;
const seen = {
  revision: client.getNegotiatedProtocolVersion(),
  tools: (await client.listTools()).tools.map(({ name }) => name),
  lookup: await call("lookup", { invoice: "INV-1001" }),
  wipe: await call("wipe"),
  terms: (await client.readResource({ uri: "invoices://terms" })).contents[0].text,
  pay: canAnswer ? await call("pay") : null,
  export: await call("export", { marker }),
};
await client.close();
console.log(JSON.stringify(seen));
