// What a client shows the ledger and whom it trusts, kept up to date with the files that hold it.

import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import type { ConnectionOptions, PeerCertificate } from "node:tls";

import { messageOf, Misconfigured } from "../errors.js";
import { log } from "../log.js";
import { checkOptions } from "../options.js";
import { sha256 } from "../tlog/bytes.js";
import { isLoopback } from "./urls.js";

// Files that are being replaced may be missing, empty or out of step for so long.
const SETTLING_MS = 1000;
const WARNING_INTERVAL_MS = 60_000;

/** Who a client is to the ledger. Each file is read again when it changes. The TLS files are PEM, for https:// only. */
export interface Credentials {
  /** An API token or an OIDC token. */
  token?: string;
  /** A file with one, which wins over `token`. */
  tokenFile?: string;
  /** A file with the authorities of the ledger's certificate. */
  tlsCa?: string;
  /** The file with a workload's certificate. */
  tlsCert?: string;
  /** The file with its key. */
  tlsKey?: string;
  /** The SPIFFE id that the ledger must have, in place of its host name. */
  tlsServerId?: string;
}

/** @internal */
export function credentialsFromEnvironment(): Credentials {
  const { env } = process;
  return {
    token: env.COUNTERFOIL_TOKEN,
    tokenFile: env.COUNTERFOIL_TOKEN_FILE,
    tlsCa: env.COUNTERFOIL_TLS_CA,
    tlsCert: env.COUNTERFOIL_TLS_CERT,
    tlsKey: env.COUNTERFOIL_TLS_KEY,
    tlsServerId: env.COUNTERFOIL_TLS_SERVER_ID,
  };
}

/** @internal What the credentials amount to at one time. */
export interface Secrets {
  readonly token: string | undefined;
  readonly tls: Pick<ConnectionOptions, "ca" | "cert" | "key" | "checkServerIdentity">;
}

/** @internal It throws for credentials that are unfit at first. Later, it keeps the last that were fit. */
export class Keyring {
  /** Where the credential comes from, as the spool names it. */
  readonly source: string;
  /** Whether the token is given as it is, so that a client with another is another sender. */
  readonly hasFixedToken: boolean;
  readonly #token: () => string | undefined;
  readonly #authorities: (() => string) | undefined;
  readonly #identity: (() => { key: string; cert: string }) | undefined;
  readonly #serverId: string | undefined;

  constructor(urls: readonly URL[], given: Credentials) {
    check(urls, given);
    const { tokenFile } = given;
    const { tlsCa, tlsCert, tlsKey, tlsServerId } = urls.some(isSecure) ? given : ({} as Credentials);
    const token = given.token && !tokenFile ? parseToken(given.token) : undefined;
    this.#token = tokenFile ? watch([tokenFile], parseToken) : () => token;
    this.#authorities = tlsCa ? watch([tlsCa], parseAuthorities) : undefined;
    this.#identity = tlsKey && tlsCert ? watch([tlsKey, tlsCert], parseIdentity) : undefined;
    this.#serverId = tlsServerId;
    this.hasFixedToken = token !== undefined;
    const sources = [
      tokenFile && `token-file:${resolve(tokenFile)}`,
      token && `token:${sha256(token).toString("hex", 0, 8)}`,
      tlsCert && `certificate:${resolve(tlsCert)}`,
    ];
    this.source = sources.filter(Boolean).join(" ");
  }

  current(): Secrets {
    const id = this.#serverId;
    const byId = id ? { checkServerIdentity: (_: string, peer: PeerCertificate) => checkServerId(id, peer) } : {};
    return { token: this.#token(), tls: { ca: this.#authorities?.(), ...this.#identity?.(), ...byId } };
  }
}

function isSecure(url: URL): boolean {
  return url.protocol === "https:";
}

function check(urls: readonly URL[], given: Credentials): void {
  const texts = { token: "text", tokenFile: "text", tlsCa: "text", tlsCert: "text", tlsKey: "text" } as const;
  checkOptions("Credentials", given, { ...texts, tlsServerId: "text" });
  const exposed = urls.find((url) => !isSecure(url) && !isLoopback(url));
  if (exposed && (given.token || given.tokenFile)) {
    throw new Misconfigured(
      `A token is sent only over https:// or on loopback, and the ledger is at ${exposed.origin}.`,
    );
  }
  if (Boolean(given.tlsCert) !== Boolean(given.tlsKey)) {
    throw new Misconfigured("Give both tlsCert and tlsKey (COUNTERFOIL_TLS_CERT, COUNTERFOIL_TLS_KEY), or neither.");
  }
  if (given.tlsServerId && !given.tlsCa) {
    throw new Misconfigured("tlsServerId (COUNTERFOIL_TLS_SERVER_ID) needs tlsCa, the trust domain's bundle.");
  }
  if ([given.tlsCa, given.tlsCert, given.tlsKey].some((path) => path?.includes("-----BEGIN"))) {
    throw new Misconfigured("tlsCa, tlsCert and tlsKey are the paths of files, and one of them is PEM itself.");
  }
}

/** A value from files. Their texts are compared, since a quick rewrite can leave the size and time as they were. */
function watch<Value>(files: string[], parse: (...texts: string[]) => Value): () => Value {
  const paths = files.map((file) => resolve(file));
  const problem = (error: unknown): string => `Cannot use ${paths.join(" and ")}: ${messageOf(error)}`;
  const load = (last?: { texts: string[]; value: Value }): { texts: string[]; value: Value } => {
    const texts = paths.map((path) => readFileSync(path, "utf8"));
    return last?.texts.every((text, at) => text === texts[at]) ? last : { texts, value: parse(...texts) };
  };
  let loaded: ReturnType<typeof load>;
  try {
    loaded = load();
  } catch (error) {
    throw new Misconfigured(problem(error));
  }
  let warnAt: number | undefined;
  return () => {
    try {
      loaded = load(loaded);
      warnAt = undefined;
    } catch (error) {
      warnAt ??= performance.now() + SETTLING_MS;
      if (performance.now() > warnAt) {
        warnAt = performance.now() + WARNING_INTERVAL_MS;
        log.warn(`${problem(error)} What was read before stays in use.`);
      }
    }
    return loaded.value;
  };
}

function parseToken(text: string): string {
  const token = text.trim();
  if (!/^[!-~]+$/.test(token)) throw new Misconfigured("A token must be one word of printable ASCII.");
  return token;
}

/** @internal Node would silently take a file with no certificate, and then trust nobody. */
export function parseAuthorities(text: string): string {
  try {
    void new X509Certificate(text);
  } catch {
    throw new Error("It must hold certificates in PEM.");
  }
  return text;
}

function parseIdentity(key: string, cert: string): { key: string; cert: string } {
  try {
    if (new X509Certificate(cert).checkPrivateKey(createPrivateKey(key))) return { key, cert };
  } catch {
    // OpenSSL's own message says less than the one below.
  }
  throw new Error("They must be an unencrypted key and its certificate, in PEM.");
}

/** Node has checked the chain and its key usages. It escapes a comma inside a name, so splitting is safe. */
function checkServerId(id: string, peer: PeerCertificate): Error | undefined {
  const certificate = new X509Certificate(peer.raw);
  const uris = (certificate.subjectAltName ?? "").split(", ").filter((name) => name.startsWith("URI:"));
  const isIt = !certificate.ca && uris.length === 1 && uris[0] === `URI:${id}`;
  return isIt ? undefined : new Error(`its certificate is not that of ${id}`);
}
