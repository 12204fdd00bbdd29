// A client: its settings, and the link that it makes when it is first used.

import { Misconfigured, Refused } from "../errors.js";
import { checkOptions } from "../options.js";
import { loadSafeguards, type SafeguardOptions } from "../safeguards/settings.js";
import { Folder } from "../spool/folder.js";
import { type Credentials, credentialsFromEnvironment, Keyring } from "./credentials.js";
import { closeAtExit } from "./exit.js";
import { Link, type Settings } from "./link.js";
import { parseUrl } from "./urls.js";

const DEFAULT_URL = "http://127.0.0.1:7420";
const DAY_MS = 86_400_000;

export interface ClientOptions extends SafeguardOptions {
  /** By default COUNTERFOIL_LEDGER. For a ledger with standbys it lists all, with commas between. */
  url?: string;
  /** By default those of the environment, of which none are read if you give this. */
  credentials?: Credentials;
  /** How long to wait for a decision, for room in the queue, or for delivery. The default is 5,000. */
  patienceMs?: number;
  /** Once so many bytes of events wait, no new work begins. The default is 64 MiB. */
  queueBytes?: number;
  /** The folder in which events wait for the ledger, or "off". By default COUNTERFOIL_SPOOL. */
  spool?: string;
}

/** A link to a ledger with settings of your own, for `goal` and `resume`. It connects when it is first used. */
export class Client {
  readonly url: string;
  readonly #settings: Settings;
  #link: Link | undefined;
  #isClosed = false;

  constructor(options: ClientOptions = {}) {
    checkOptions("The options of a Client", options, {
      url: "text",
      credentials: "other",
      patienceMs: "wait",
      queueBytes: "count",
      spool: "text",
      key: "text",
      acks: "text",
      proofs: "text",
      policy: "text",
      origin: "text",
      witness: "text",
      witnessCa: "text",
    });
    const { url = process.env.COUNTERFOIL_LEDGER || DEFAULT_URL, patienceMs = 5000, queueBytes = 64 << 20 } = options;
    if (patienceMs === 0 || patienceMs > DAY_MS || queueBytes === 0) {
      throw new RangeError("queueBytes must be above 0, and patienceMs above 0 and at most a day.");
    }
    this.url = url;
    const urls = url.split(",").map((each) => each.trim().replace(/\/+$/, ""));
    const keyring = new Keyring(urls.map(ledgerUrl), options.credentials ?? credentialsFromEnvironment());
    const safeguards = loadSafeguards(options);
    const sender = { ledgers: urls, credential: keyring.source, key: safeguards.key?.verifier.label ?? "" };
    const spool = Folder.open(options.spool ?? process.env.COUNTERFOIL_SPOOL, sender);
    this.#settings = { urls, keyring, patienceMs, queueBytes, safeguards, spool };
  }

  /**
   * Waits until the events so far, and those that were left in the spool, are in the ledger and signed.
   *
   * It rejects with `Undelivered` if some are not after `timeoutMs`, or if any were lost since the last flush. That is
   * a `Disputed` if a check has failed since then.
   */
  async flush(timeoutMs: number = this.#settings.patienceMs): Promise<void> {
    checkOptions("A flush", { timeoutMs }, { timeoutMs: "wait" });
    const undelivered = this.#isClosed ? undefined : await this.connect().flush(timeoutMs);
    if (undelivered) throw undelivered;
  }

  /**
   * Flushes and disconnects. The end of the program does this too.
   *
   * With `acks` it also waits for the witnesses, and events that they have not confirmed count as `waiting`.
   */
  async close(): Promise<void> {
    this.#isClosed = true;
    const undelivered = await this.#link?.close();
    if (undelivered) throw undelivered;
  }

  /** @internal */
  connect(): Link {
    if (this.#isClosed) throw new Refused("The client has been closed.");
    // A program that seemed to have ended can be given more to do by a listener of `beforeExit`.
    if (!this.#link || this.#link.isClosing) this.#link = closeAtExit(new Link(this.#settings));
    return this.#link;
  }
}

function ledgerUrl(text: string): URL {
  const url = parseUrl(text, "ledger", DEFAULT_URL);
  if (url.pathname !== "/") throw new Misconfigured(`"${text}" is not a ledger's URL, such as ${DEFAULT_URL}.`);
  return url;
}

const VARIABLES = ["LEDGER", "SPOOL", "KEY", "ACKS", "POLICY", "ORIGIN", "WITNESS", "WITNESS_CA"];
const defaults = new Map<string, Client>();

/** @internal The client that the environment describes now. */
export function defaultClient(): Client {
  const variables = VARIABLES.map((name) => process.env[`COUNTERFOIL_${name}`]);
  const settings = JSON.stringify([variables, credentialsFromEnvironment()]);
  const client = defaults.get(settings) ?? new Client();
  defaults.set(settings, client);
  return client;
}

/** Does `Client.flush` for the goals that were given no client. */
export async function flush(timeoutMs?: number): Promise<void> {
  await defaultClient().flush(timeoutMs);
}
