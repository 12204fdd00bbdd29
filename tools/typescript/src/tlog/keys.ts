// The keys of signed notes.

import { createPrivateKey, createPublicKey, type KeyObject, sign, verify } from "node:crypto";

import { fromBase64, same, sha256, toBase64, unsigned } from "./bytes.js";
import { isName, type Note, parseCheckpoint, type Signature } from "./note.js";

// The signature types of c2sp.org/signed-note.
export const LOG = 1;
export const COSIGNER = 4;
const ML_DSA_44 = 6;

// Node takes keys in DER, where each type has a fixed prefix.
const ED25519 = { bytes: 32, prefix: "302a300506032b6570032100" };
const TYPES = new Map([
  [LOG, ED25519],
  [COSIGNER, ED25519],
  [ML_DSA_44, { bytes: 1312, prefix: "30820532300b06096086480165030403110382052100" }],
]);
const ED25519_PRIVATE_PREFIX = "302e020100300506032b657004220420";

const PRIVATE = "PRIVATE+KEY+";
// With the rest of the public key, a signer's name must fit where an id does.
const SIGNER_NAME_BYTES = 200;

const PRIME = 2n ** 255n - 19n;
const Y_OF_ORDER_8 = 0x05fc536d880238b13933c6d305acdfd5f098eff289f4c345b027b2c28f95e826n;
const Y_OF_SMALL_ORDER = new Set([0n, 1n, PRIME - 1n, Y_OF_ORDER_8, PRIME - Y_OF_ORDER_8]);

/** A public key with its name. One of a type that cannot be checked here is not usable, and signs nothing. */
export class VerifierKey {
  readonly id: Buffer;
  readonly #key: KeyObject | undefined;

  constructor(
    readonly name: string,
    readonly type: number,
    readonly material: Buffer,
  ) {
    this.id = sha256(name, "\n", Buffer.of(type), material).subarray(0, 4);
    this.#key = publicKey(type, material);
  }

  static parse(text: string): VerifierKey {
    if (text.startsWith(PRIVATE)) throw new Error("this is a private key; give the public one");
    const { name, id, type, material } = split(text);
    const key = new VerifierKey(name, type, material);
    if (TYPES.has(type)) key.checkId(id);
    return key;
  }

  get isUsable(): boolean {
    return this.#key !== undefined;
  }

  /** The name and the id, which together tell one key from another. */
  get label(): string {
    return `${this.name}+${this.id.toString("hex")}`;
  }

  toString(): string {
    return `${this.label}+${toBase64(Buffer.concat([Buffer.of(this.type), this.material]))}`;
  }

  checkId(stated: string): void {
    if (stated.toLowerCase() !== this.id.toString("hex")) {
      throw new Error("the key's id does not match its name and key; part of it was changed");
    }
  }

  /** When this key signed `note`, if it did. That is 0 for a log's key. A bad signature in its name is an error. */
  check(note: Note): number | undefined {
    const key = this.#key;
    const own = note.signatures.filter(({ name, keyId }) => name === this.name && same(keyId, this.id));
    return key && own.map(({ data }) => this.#verify(key, note, data))[0];
  }

  #verify(key: KeyObject, note: Note, data: Buffer): number {
    const signature = this.type === LOG ? data : data.subarray(8);
    if (signature.length >= 64 && (this.type === ML_DSA_44 || !isWeak(signature))) {
      const time = this.type === LOG ? 0 : Number(data.readBigUInt64BE());
      if (Number.isSafeInteger(time) && verify(null, this.#message(note, time), key, signature)) return time;
    }
    throw new Error(`the signature by ${this.name} does not verify`);
  }

  #message(note: Note, time: number): Buffer {
    if (this.type === LOG) return Buffer.from(note.text);
    if (this.type === COSIGNER) return Buffer.from(`cosignature/v1\ntime ${time}\n${note.text}`);
    const { origin, tree } = parseCheckpoint(note);
    const subtree = [unsigned(0, 8), unsigned(tree.size, 8), tree.root];
    return Buffer.concat([
      Buffer.from("subtree/v1\n\0"),
      short(this.name),
      unsigned(time, 8),
      short(origin),
      ...subtree,
    ]);
  }
}

/** A private key, from the text that `counterfoil keygen` writes. No message quotes that. */
export class SignerKey {
  readonly verifier: VerifierKey;
  readonly #key: KeyObject;

  constructor(text: string) {
    const word = text.trim();
    if (/\s/.test(word) || word.split("+").length < 3) {
      throw new Error("it is not a key as `counterfoil keygen` writes one");
    }
    if (!word.startsWith(PRIVATE))
      throw new Error("that is the public key; give the file that `counterfoil keygen` wrote");
    const { name, id, type, material } = split(word.slice(PRIVATE.length));
    if (type !== LOG || Buffer.byteLength(name) > SIGNER_NAME_BYTES) {
      throw new Error("it is another sort of key than `counterfoil keygen` writes");
    }
    this.#key = createPrivateKey({ key: der(ED25519_PRIVATE_PREFIX, material), format: "der", type: "pkcs8" });
    const spki = createPublicKey(this.#key).export({ format: "der", type: "spki" });
    this.verifier = new VerifierKey(name, LOG, spki.subarray(-ED25519.bytes));
    this.verifier.checkId(id);
  }

  sign(text: string): Signature {
    return { name: this.verifier.name, keyId: this.verifier.id, data: sign(null, Buffer.from(text), this.#key) };
  }
}

function split(text: string): { name: string; id: string; type: number; material: Buffer } {
  const [, name = "", id = "", encoded = ""] = /^([^+]*)\+([^+]*)\+(.+)$/.exec(text) ?? [];
  if (!isName(name)) throw new Error("a key is NAME+ID+BASE64");
  const typed = fromBase64(encoded);
  const [type, material] = [typed.readUInt8(), typed.subarray(1)];
  const bytes = TYPES.get(type)?.bytes ?? material.length;
  if (material.length !== bytes)
    throw new Error(`a key of type ${type} has ${bytes} bytes, and this has ${material.length}`);
  return { name, id, type, material };
}

function der(prefix: string, material: Buffer): Buffer {
  return Buffer.concat([Buffer.from(prefix, "hex"), material]);
}

function publicKey(type: number, material: Buffer): KeyObject | undefined {
  const prefix = TYPES.get(type)?.prefix;
  try {
    return prefix ? createPublicKey({ key: der(prefix, material), format: "der", type: "spki" }) : undefined;
  } catch {
    // Only a recent Node has ML-DSA.
    return undefined;
  }
}

/** A text after its length in one byte. */
function short(text: string): Buffer {
  const bytes = Buffer.from(text);
  if (bytes.length > 255) throw new Error("a name is too long for an ML-DSA-44 signature");
  return Buffer.concat([Buffer.of(bytes.length), bytes]);
}

/**
 * Whether an Ed25519 signature's point has a small order. OpenSSL accepts that and `counterfoil verify` does not, so a
 * ledger could otherwise sign a promise that it cannot be held to.
 */
function isWeak(signature: Buffer): boolean {
  const y = BigInt(`0x${Buffer.from(signature.subarray(0, 32).toReversed()).toString("hex")}`);
  return Y_OF_SMALL_ORDER.has((y % 2n ** 255n) % PRIME);
}
