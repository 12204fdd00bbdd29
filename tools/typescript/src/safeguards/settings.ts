// The files that signing, acknowledgements and proofs need. All are checked before the client starts.

import { mkdirSync, readFileSync, statSync } from "node:fs";
import { resolve } from "node:path";

import { messageOf, Misconfigured } from "../errors.js";
import { parseAuthorities } from "../link/credentials.js";
import { proxyFor } from "../link/tunnel.js";
import { parseUrl } from "../link/urls.js";
import { LOG, SignerKey } from "../tlog/keys.js";
import { Policy } from "../tlog/policy.js";
import { AcksFile } from "./acks-file.js";

const FILE_BYTES = 4 << 20;
const UNUSABLE = "ML-DSA-44 needs Node 24.6 or later, and other types than that and Ed25519 are not supported";

/** Each but `proofs` defaults to its variable, such as COUNTERFOIL_KEY, and "" turns one off. */
export interface SafeguardOptions {
  /** A file from `counterfoil keygen`. Each record is checked against what was sent, and then signed. */
  key?: string;
  /** A file for the ledger's signed acknowledgements, which are held against the witnesses. It needs `policy`. */
  acks?: string;
  /** A folder for the proof of each appended event. Delivery then waits for the witnesses. It needs `policy`. */
  proofs?: string;
  /** A file with the keys that you trust. */
  policy?: string;
  /** The ledger's name, if the policy lists several. */
  origin?: string;
  /** The URL of a witness to ask before those of the policy. */
  witness?: string;
  /** A file with the authorities of the witnesses' certificates. */
  witnessCa?: string;
}

/** @internal The ledger's name, the keys, and the URLs of the witnesses that check goals. */
export interface Trust {
  readonly origin: string;
  readonly policy: Policy;
  readonly witnesses: readonly string[];
  readonly authorities: string | undefined;
}

/** @internal */
export interface Safeguards {
  readonly key?: SignerKey;
  readonly trust?: Trust;
  readonly acks?: string;
  readonly proofs?: string;
}

/** @internal */
export function loadSafeguards(options: SafeguardOptions): Safeguards {
  const { env } = process;
  const { key: keyFile = env.COUNTERFOIL_KEY, acks = env.COUNTERFOIL_ACKS, proofs } = options;
  const key = keyFile ? read("key", keyFile, (text) => new SignerKey(text)) : undefined;
  if (!acks && !proofs) return { key };
  const trust = loadTrust(options);
  if (acks) {
    checkWitnesses(trust);
    new AcksFile(acks).close();
  }
  if (proofs) prepareProofs(trust.policy, proofs);
  return { key, trust, acks: acks && resolve(acks), proofs: proofs && resolve(proofs) };
}

function loadTrust(options: SafeguardOptions): Trust {
  const { env } = process;
  const { policy: file = env.COUNTERFOIL_POLICY, origin: named = env.COUNTERFOIL_ORIGIN } = options;
  const { witness = env.COUNTERFOIL_WITNESS, witnessCa = env.COUNTERFOIL_WITNESS_CA } = options;
  if (!file) {
    throw new Misconfigured(
      "Acknowledgements and proofs need the keys that you trust. Give `policy`, or set COUNTERFOIL_POLICY.",
    );
  }
  const policy = read("policy", file, (text) => new Policy(text));
  const logs = policy.logs.filter(({ type, name }) => type === LOG && (!named || name === named));
  const [origin, other] = new Set(logs.map(({ name }) => name));
  if (!origin) throw new Misconfigured(`The policy ${file} has no key of ${named || "a ledger"}.`);
  if (other) {
    throw new Misconfigured("The policy lists several ledgers. Name yours in `origin`, or in COUNTERFOIL_ORIGIN.");
  }
  const urls = [witness, ...policy.checkingGoals.map((name) => policy.witnesses.get(name)?.url)];
  const witnesses = [...new Set(urls.flatMap((url) => (url ? [url.replace(/\/+$/, "")] : [])))];
  const authorities = witnessCa ? read("authorities", witnessCa, parseAuthorities) : undefined;
  return { origin, policy, witnesses, authorities };
}

function checkWitnesses({ policy, witnesses }: Trust): void {
  if (policy.checkingGoals.length === 0) {
    const lack = policy.usable.length < policy.witnesses.size ? `none whose key can be used here: ${UNUSABLE}` : "none";
    throw new Misconfigured(
      `Acknowledgements are held against a witness that checks goals, and the policy has ${lack}.`,
    );
  }
  if (witnesses.length === 0) {
    throw new Misconfigured("The policy has no URL for its witness. Give `witness`, or set COUNTERFOIL_WITNESS.");
  }
  for (const url of witnesses) proxyFor(parseUrl(url, "witness", "https://witness.example.org"));
}

function prepareProofs(policy: Policy, folder: string): void {
  if (!policy.isMet(policy.usable)) {
    throw new Misconfigured(`Proofs cannot be checked, since the quorum needs a key of no use here: ${UNUSABLE}.`);
  }
  try {
    mkdirSync(folder, { recursive: true });
  } catch (error) {
    throw new Misconfigured(`Cannot keep proofs in ${folder}: ${messageOf(error)}.`);
  }
}

/** Parses a file that a person has saved: in UTF-8, or in the encoding that its byte order mark names. */
function read<T>(what: string, path: string, parse: (text: string) => T): T {
  if (path.includes("PRIVATE+KEY+")) {
    throw new Misconfigured(`A private key was given in place of the path of the ${what}. Give the name of a file.`);
  }
  try {
    if (statSync(path).size > FILE_BYTES) throw new Error(`it is past the limit of ${FILE_BYTES} bytes`);
    const bytes = readFileSync(path);
    const mark = bytes.toString("hex", 0, 2);
    const text = new TextDecoder(mark === "fffe" ? "utf-16le" : mark === "feff" ? "utf-16be" : "utf-8").decode(bytes);
    if (text.includes("\ufffd") || text.includes("\0")) throw new Error("it is not UTF-8; save the file as UTF-8");
    return parse(text);
  } catch (error) {
    throw new Misconfigured(`Cannot use the ${what} in ${path}: ${messageOf(error)}.`);
  }
}
