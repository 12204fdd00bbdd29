// HTTP requests that do not keep the process alive. `fetch` cannot do that, nor show a client certificate.

import http, { type IncomingMessage } from "node:http";
import https from "node:https";

import { context, createContextKey, ROOT_CONTEXT } from "@opentelemetry/api";

import { codeOf } from "../errors.js";
import { Tunnels } from "./tunnel.js";

// A connection with no request is closed after this long, before a server or a firewall forgets it.
const IDLE_MS = 5000;
// A program that traces its HTTP requests would otherwise record the client's own as work of a goal.
const UNTRACED = ROOT_CONTEXT.setValue(createContextKey("OpenTelemetry SDK Context Key SUPPRESS_TRACING"), true);

/** The server closed a connection just as it was used again. Trying once more opens a new one. */
export class ConnectionWentIdle extends Error {}

export interface Request {
  readonly headers?: Record<string, string>;
  /** With a body it is a POST, and otherwise a GET. */
  readonly body?: Uint8Array;
  readonly signal?: AbortSignal;
}

/** A pool of connections. It follows no redirect. */
export class Connections {
  readonly #plain = new http.Agent({ keepAlive: true, timeout: IDLE_MS });
  readonly #secure: https.Agent;
  #isClosed = false;

  constructor(tls: https.AgentOptions, proxy?: URL) {
    // A resumed session would skip the check of the server's identity.
    const checked = { rejectUnauthorized: true, maxCachedSessions: 0 };
    const options = { keepAlive: true, timeout: IDLE_MS, ...checked, ...tls };
    this.#secure = proxy ? new Tunnels(proxy, options) : new https.Agent(options);
  }

  /** Resolves once the response's headers have come. */
  send(url: string, request: Request): Promise<IncomingMessage> {
    return context.with(UNTRACED, () => this.#send(url, request));
  }

  #send(url: string, { headers, body, signal }: Request): Promise<IncomingMessage> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#isClosed) throw new Error("the connection was closed");
      const [protocol, agent] = new URL(url).protocol === "https:" ? [https, this.#secure] : [http, this.#plain];
      const request = protocol.request(url, { method: body ? "POST" : "GET", agent, headers, signal }, resolve);
      request.on("socket", (socket) => socket.unref());
      request.on("error", (error) => {
        const wentIdle = request.reusedSocket && !this.#isClosed && ["ECONNRESET", "EPIPE"].includes(codeOf(error));
        reject(wentIdle ? new ConnectionWentIdle(error.message) : error);
      });
      request.end(body);
    });
  }

  /** Fails the requests that are under way. */
  close(): void {
    this.#isClosed = true;
    this.#plain.destroy();
    this.#secure.destroy();
  }
}

export async function readBody(response: IncomingMessage, limit: number): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of response as AsyncIterable<Buffer>) {
    bytes += chunk.length;
    if (bytes > limit) throw new Error(`its answer is longer than ${limit} bytes`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
