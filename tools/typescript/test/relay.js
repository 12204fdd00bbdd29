// A stand-in for the network between the client and a service, which loses or changes what a test tells it to.

import { once } from "node:events";
import http from "node:http";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";

import { fromBinary, toBinary } from "@bufbuild/protobuf";

import { internal } from "./cast.js";

const control = await internal("generated/counterfoil/ledger/v1/control_pb");
const ledger = await internal("generated/counterfoil/ledger/v1/ledger_pb");
const SCHEMAS = {
  events: [ledger.AppendRequestSchema, ledger.AppendResponseSchema],
  authorize: [control.AuthorizeRequestSchema, control.AuthorizeResponseSchema],
};

async function changed(bytes, schema, change) {
  if (!schema || !change) return bytes;
  const message = fromBinary(schema, bytes);
  await change(message);
  return toBinary(schema, message);
}

export class Relay {
  /** For `events`, `authorize` and `watch`: how many requests to lose, and how many answers. */
  losesRequests = {};
  losesAnswers = {};
  /** How many of either it has lost. */
  lost = 0;
  /** Each is called with every message of `Append` and `Authorize`, and may change it. */
  onRequest;
  onResponse;
  /** It may answer a request itself, and then gives true. */
  intercept;

  #server = http.createServer((request, response) => this.#pass(request, response).catch(() => response.destroy()));
  #target;

  /** `target` gives the service's URL, or nothing while that is away. The relay ends with the test `t`. */
  static async start(t, target) {
    const relay = new Relay();
    relay.#target = target;
    await once(relay.#server.listen(0, "127.0.0.1"), "listening");
    relay.url = `http://127.0.0.1:${relay.#server.address().port}`;
    t.after(() => {
      relay.#server.close();
      relay.cut();
    });
    return relay;
  }

  cut() {
    this.#server.closeAllConnections();
  }

  #loseIf(counts, route) {
    if (!counts[route]) return;
    counts[route] -= 1;
    this.lost += 1;
    throw new Error("lost on the way");
  }

  async #pass(request, response) {
    if (await this.intercept?.(request, response)) return;
    const [, route] = /^\/v1\/(\w+)/.exec(request.url) ?? [];
    const [asked, answered] = SCHEMAS[route] ?? [];
    this.#loseIf(this.losesRequests, route);
    const body = await changed(await buffer(request), asked, this.onRequest);
    const headers = { ...request.headers, "content-length": body.length };
    const onward = http.request(new URL(request.url, this.#target()), {
      method: request.method,
      headers,
      agent: false,
    });
    response.on("close", () => onward.on("error", () => {}).destroy());
    const [answer] = await once(onward.end(body), "response");
    delete answer.headers["content-length"];
    if (!answered || answer.statusCode !== 200) {
      return pipeline(answer, response.writeHead(answer.statusCode, answer.headers));
    }
    const bytes = await changed(await buffer(answer), answered, this.onResponse);
    this.#loseIf(this.losesAnswers, route);
    response.writeHead(200, answer.headers).end(bytes);
  }
}
