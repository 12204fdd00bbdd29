// HTTP requests that do not keep the process alive. `fetch` cannot do that, nor show a client certificate.

import http, { type IncomingMessage } from "node:http";
import https from "node:https";

import { codeOf, Misconfigured } from "../errors.js";

// A connection with no request is closed after this long, before a server or a firewall forgets it.
const IDLE_MS = 5000;

/** The server closed a connection just as it was used again. Trying once more opens a new one. */
export class ConnectionWentIdle extends Error {}

export interface Request {
  readonly headers?: Record<string, string>;
  /** With a body it is a POST, and otherwise a GET. */
  readonly body?: Uint8Array;
  readonly signal?: AbortSignal;
}

/** A pool of connections. It follows no redirect, and uses no proxy. */
export class Connections {
  readonly #plain = new http.Agent({ keepAlive: true, timeout: IDLE_MS });
  readonly #secure: https.Agent;
  #isClosed = false;

  constructor(tls: https.AgentOptions) {
    // A resumed session would skip the check of the server's identity.
    const checked = { rejectUnauthorized: true, maxCachedSessions: 0 };
    this.#secure = new https.Agent({ keepAlive: true, timeout: IDLE_MS, ...checked, ...tls });
  }

  /** Resolves once the response's headers have come. */
  send(url: string, { headers, body, signal }: Request): Promise<IncomingMessage> {
    return new Promise((resolve, reject) => {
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

/** The URL of a `service`. No message quotes a password. */
export function parseUrl(text: string, service: string, example: string): URL {
  if (text.includes("@")) throw new Misconfigured(`A ${service}'s URL takes no user or password.`);
  const url = /^https?:\/\/[^\s?#]+$/i.test(text) && URL.canParse(text) ? new URL(text) : undefined;
  if (!url) throw new Misconfigured(`${JSON.stringify(text)} is not a ${service}'s URL, such as ${example}.`);
  return url;
}
