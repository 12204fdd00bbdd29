// A server made with MCP's TypeScript SDK. `export` runs until it is cancelled, and marks its progress in a file.
// The argument is `stdio`, `stateless`, or `sessions` for the earlier revision with sessions. Over HTTP it prints its URL.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { NodeStreamableHTTPServerTransport, toNodeHandler } from "@modelcontextprotocol/node";
import { acceptedContent, createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const text = (words) => ({ content: [{ type: "text", text: words }] });

function invoices() {
  const server = new McpServer({ name: "invoices", version: "1.0.0" });
  server.registerTool("lookup", { inputSchema: z.object({ invoice: z.string() }) }, () => text("1250.50 EUR"));
  server.registerTool("wipe", {}, () => text("wiped"));
  server.registerTool("pay", {}, ({ mcpReq }) => {
    const requestedSchema = z.object({ agreed: z.boolean() });
    if (acceptedContent(mcpReq.inputResponses, "consent", requestedSchema)?.agreed) return text("paid");
    return inputRequired({ inputRequests: { consent: inputRequired.elicit({ message: "Pay?", requestedSchema }) } });
  });
  server.registerTool("export", { inputSchema: z.object({ marker: z.string() }) }, async ({ marker }, { mcpReq }) => {
    writeFileSync(marker, "running");
    await once(mcpReq.signal, "abort");
    writeFileSync(marker, "interrupted");
    return text("interrupted");
  });
  server.registerResource("terms", "invoices://terms", {}, ({ href }) => ({ contents: [{ uri: href, text: "30 days" }] }));
  return server;
}

const sessions = new Map();

async function serveSession(request, response) {
  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (!transport) {
    const onsessioninitialized = (id) => sessions.set(id, transport);
    transport = new NodeStreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
    await invoices().connect(transport);
  }
  await transport.handleRequest(request, response);
}

const kind = process.argv[2];
if (kind === "stdio") {
  serveStdio(invoices);
} else {
  const http = createServer(kind === "sessions" ? serveSession : toNodeHandler(createMcpHandler(invoices)));
  await once(http.listen(0, "127.0.0.1"), "listening");
  console.log(`http://127.0.0.1:${http.address().port}/mcp`);
}
