// The three calls that a runtime makes of the ledger, and finding the ledger that leads.

import type { IncomingMessage } from "node:http";

import { fromBinary, fromJsonString, toBinary } from "@bufbuild/protobuf";

import { messageOf } from "../errors.js";
import {
  type AuthorizeRequest,
  AuthorizeRequestSchema,
  type AuthorizeResponse,
  AuthorizeResponseSchema,
  type WatchResponse,
  WatchResponseSchema,
} from "../generated/counterfoil/ledger/v1/control_pb.js";
import {
  type AppendRequest,
  AppendRequestSchema,
  type AppendResponse,
  AppendResponseSchema,
} from "../generated/counterfoil/ledger/v1/ledger_pb.js";
import { log } from "../log.js";
import { idle, Latch } from "../waiting.js";
import type { Keyring, Secrets } from "./credentials.js";
import { Code, Failure, failureIn, PROTOBUF } from "./failure.js";
import { Connections, ConnectionWentIdle, readBody, type Request } from "./http.js";
import { serverEvents } from "./server-events.js";

/** The pause between two attempts. */
export const PAUSE_MS = 100;
/** The same while the ledger refuses the credential. */
export const LONG_PAUSE_MS = 1000;

// Each request takes a connection, of which the ledger gives one client only so many.
const ASKING_AT_ONCE = 32;
const APPEND_MS = 60_000;
// The ledger writes to a `Watch` at least every two seconds.
const SILENT_SECONDS = 7;
// With several addresses, how often each is asked whether it leads, and how long it may take to answer.
const PROBE_PAUSE_MS = 500;
const PROBE_MS = 2000;
const COMPLAINT_INTERVAL_MS = 60_000;
// A copy of a record comes with each content field that lost a secret.
const ANSWER_BYTES = 128 << 20;

/** Each call throws only `Failure`, and is safe to make again. */
export class Transport {
  /** The address in use. */
  url: string;
  readonly closed = new Latch();
  /** How many requests to `Authorize` the ledger has answered with a decision. */
  decisions = 0;

  readonly #keyring: Keyring;
  #secrets: Secrets;
  #connections: Connections;
  // It rises whenever the address or the credential changes.
  #generation = 0;
  // How many more requests to `Authorize` may be under way, and those that wait for their turn.
  #turns = ASKING_AT_ONCE;
  readonly #waiting: (() => void)[] = [];
  readonly #located = new Latch();
  readonly #complainAt = new Map<string, number>();

  constructor(
    urls: readonly string[],
    keyring: Keyring,
    /** What ends each message about a refused credential. */
    readonly advice: string,
  ) {
    this.url = urls[0] ?? "";
    this.#keyring = keyring;
    this.#secrets = keyring.current();
    this.#connections = new Connections(this.#secrets.tls);
    if (urls.length > 1) void this.#followLeader(urls);
    else this.#located.set();
  }

  append(request: AppendRequest): Promise<AppendResponse> {
    const [headers, body] = [{ "content-type": PROTOBUF }, toBinary(AppendRequestSchema, request)];
    return this.#call("/v1/events", { headers, body, signal: AbortSignal.timeout(APPEND_MS) }, async (response) => {
      const answer = fromBinary(AppendResponseSchema, await readBody(response, ANSWER_BYTES));
      const answered = answer.acks.filter(({ result }) => result.case).length;
      if (answered === request.events.length && answered === answer.acks.length) return answer;
      throw new Error(`it answered for ${answered} of ${request.events.length} events`);
    });
  }

  /** It sets `hasTurn` once the request no longer waits behind others. */
  async authorize(request: AuthorizeRequest, signal: AbortSignal, hasTurn: Latch): Promise<AuthorizeResponse> {
    const [headers, body] = [{ "content-type": PROTOBUF }, toBinary(AuthorizeRequestSchema, request)];
    if (--this.#turns < 0) await new Promise<void>((resolve) => this.#waiting.push(resolve));
    hasTurn.set();
    try {
      const answer = await this.#call("/v1/authorize", { headers, body, signal }, async (response) =>
        fromBinary(AuthorizeResponseSchema, await readBody(response, ANSWER_BYTES)),
      );
      this.decisions += 1;
      return answer;
    } finally {
      this.#turns += 1;
      this.#waiting.shift()?.();
    }
  }

  /** Gives `take` each notice that follows `after`, until the stream fails. */
  async watch(after: bigint, take: (notice: WatchResponse) => void): Promise<never> {
    // Nothing else shows so soon that the network has dropped the connections, so this ends all of them. It counts
    // ticks, so that time in which the program has blocked the event loop is not taken for silence.
    let silent = 0;
    const ticks = setInterval(() => ++silent % SILENT_SECONDS === 0 && this.#reconnect(), 1000).unref();
    try {
      return await this.#call(`/v1/watch?after=${after}`, {}, async (response) => {
        for await (const { name, data } of serverEvents(response.setEncoding("utf8"), () => (silent = 0))) {
          if (name === "failure") {
            const { code, message } = JSON.parse(data) as { code: number; message: string };
            throw new Failure(code, message);
          }
          take(fromJsonString(WatchResponseSchema, data, { ignoreUnknownFields: true }));
        }
        throw new Error("it ended the stream");
      });
    } finally {
      clearInterval(ticks);
    }
  }

  /** Logs that the credential is refused, and again every minute for as long as it is. */
  complain(consequence: string, failure: Failure): void {
    if (performance.now() < (this.#complainAt.get(consequence) ?? 0)) return;
    this.#complainAt.set(consequence, performance.now() + COMPLAINT_INTERVAL_MS);
    log.error(`The ledger at ${this.url} refuses this client, so ${consequence}: ${failure.message}${this.advice}`);
  }

  close(): void {
    this.closed.set();
    this.#located.set();
    this.#connections.close();
  }

  async #call<Answer>(
    path: string,
    request: Request,
    read: (response: IncomingMessage) => Promise<Answer>,
  ): Promise<Answer> {
    await idle(Infinity, this.#located);
    this.#refresh();
    const [generation, { token }] = [this.#generation, this.#secrets];
    const headers = token ? { ...request.headers, authorization: `Bearer ${token}` } : request.headers;
    try {
      const response = await this.#connections.send(this.url + path, { ...request, headers });
      if (response.statusCode !== 200) throw failureIn(response, await readBody(response, ANSWER_BYTES));
      return await read(response);
    } catch (error) {
      if (error instanceof ConnectionWentIdle) return this.#call(path, request, read);
      const why = request.signal?.aborted ? "it did not answer" : messageOf(error);
      const failure = error instanceof Failure ? error : new Failure(Code.UNAVAILABLE, why);
      this.#refresh();
      failure.isStale = generation !== this.#generation;
      throw failure;
    }
  }

  /** Takes up credentials that have changed. New certificates need new connections. */
  #refresh(): void {
    const [old, current] = [this.#secrets, this.#keyring.current()];
    const hasNewTls = (["ca", "cert", "key"] as const).some((part) => old.tls[part] !== current.tls[part]);
    this.#secrets = current;
    if (hasNewTls || old.token !== current.token) this.#generation += 1;
    if (hasNewTls) this.#reconnect();
  }

  /** Fails the calls that are under way. */
  #reconnect(): void {
    if (this.closed.isSet) return;
    this.#connections.close();
    this.#connections = new Connections(this.#secrets.tls);
  }

  /** Moves to an address that leads when the one in use does not. */
  async #followLeader(urls: readonly string[]): Promise<void> {
    while (!this.closed.isSet) {
      this.#refresh();
      const probes = urls.map((url) => this.#probe(url));
      const anyLeader = Promise.any(probes).catch(() => this.url);
      // At the start no call is under way, so the first address has no claim, and is not waited for if it is silent.
      const own = this.#located.isSet ? probes[urls.indexOf(this.url)] : undefined;
      const leader = await (own?.catch(() => anyLeader) ?? anyLeader);
      if (leader !== this.url) {
        this.url = leader;
        this.#generation += 1;
        this.#reconnect();
      }
      this.#located.set();
      await Promise.allSettled(probes);
      await idle(PROBE_PAUSE_MS, this.closed);
    }
  }

  /** Resolves with `url` if that leads. */
  async #probe(url: string): Promise<string> {
    const response = await this.#connections.send(`${url}/readyz`, { signal: AbortSignal.timeout(PROBE_MS) });
    await readBody(response, ANSWER_BYTES);
    if (response.statusCode !== 200) throw new Error("it does not lead");
    return url;
  }
}
