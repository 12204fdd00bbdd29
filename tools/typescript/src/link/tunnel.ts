// Reaching an https:// address through the proxy that the environment names.

import http from "node:http";
import https from "node:https";
import { unescape } from "node:querystring";
import type { Duplex } from "node:stream";
import tls from "node:tls";

import { Misconfigured } from "../errors.js";
import { isLoopback } from "./urls.js";

const CONNECT_MS = 10_000;

/** Only https:// to another machine goes through HTTPS_PROXY, and not if NO_PROXY has its host or a domain above. */
export function proxyFor(url: URL): URL | undefined {
  const { env } = process;
  const given = env.https_proxy ?? env.HTTPS_PROXY;
  const exempt = (env.no_proxy ?? env.NO_PROXY ?? "").toLowerCase().split(",");
  const isExempt = exempt
    .map((name) => name.trim().replace(/^\./, ""))
    .some((name) => name === "*" || [url.hostname, url.host].some((host) => `.${host}`.endsWith(`.${name}`)));
  if (!given || url.protocol !== "https:" || isLoopback(url) || isExempt) return undefined;
  const proxy = given.includes("://") ? given : `http://${given}`;
  if (!proxy.startsWith("http://") || !URL.canParse(proxy)) throw new Misconfigured("HTTPS_PROXY is no http:// URL.");
  return new URL(proxy);
}

/** An agent whose connections are tunnels through `proxy`. */
export class Tunnels extends https.Agent {
  readonly #proxy: URL;

  constructor(proxy: URL, options: https.AgentOptions) {
    super(options);
    this.#proxy = proxy;
  }

  override createConnection(
    options: http.ClientRequestArgs,
    done?: (error: Error | null, socket: Duplex) => void,
  ): undefined {
    const { username, password, origin } = this.#proxy;
    const path = `${options.host?.includes(":") ? `[${options.host}]` : options.host}:${options.port}`;
    const login = Buffer.from(unescape(`${username}:${password}`)).toString("base64");
    const headers = { host: path, ...(username && { "proxy-authorization": `Basic ${login}` }) };
    const fail = (error: Error): void => done?.(error, undefined as never);
    const signal = AbortSignal.timeout(CONNECT_MS);
    http
      .request(origin, { method: "CONNECT", path, headers, signal, agent: false })
      .on("socket", (socket) => socket.unref())
      .on("error", fail)
      .on("connect", ({ statusCode }, socket) => {
        if (statusCode === 200) return done?.(null, tls.connect({ ...(options as tls.ConnectionOptions), socket }));
        socket.destroy();
        fail(new Error(`the proxy answers ${statusCode}`));
      })
      .end();
    return undefined;
  }
}
