// Hashes, base64 and numbers, read as strictly as `counterfoil verify` reads them.

import { createHash } from "node:crypto";

/** Text is hashed as UTF-8. */
export function sha256(...parts: (Uint8Array | string)[]): Buffer {
  const hash = createHash("sha256");
  for (const part of parts) hash.update(part);
  return hash.digest();
}

export function same(left: Uint8Array, right: Uint8Array): boolean {
  return Buffer.compare(left, right) === 0;
}

/** `value` in so many bytes, big-endian. */
export function unsigned(value: number, bytes: number): Buffer {
  const wide = Buffer.alloc(8);
  wide.writeBigUInt64BE(BigInt(value));
  return wide.subarray(8 - bytes);
}

export function toBase64(data: Uint8Array): string {
  return Buffer.from(data).toString("base64");
}

/** No message quotes `text`, which may be a private key. */
export function fromBase64(text: string): Buffer {
  const data = Buffer.from(text, "base64");
  if (data.toString("base64") !== text) throw new Error("a part of it is not base64");
  return data;
}

export function parseHash(text: string): Buffer {
  const hash = fromBase64(text);
  if (hash.length !== 32) throw new Error("a hash does not have 32 bytes");
  return hash;
}

export function parseNumber(text: string): number {
  if (!/^(0|[1-9][0-9]*)$/.test(text) || !Number.isSafeInteger(Number(text))) {
    throw new Error(`${quoted(text)} is not a plain decimal number below 2^53`);
  }
  return Number(text);
}

/** The start of a text from outside, fit for a message. */
export function quoted(text: string): string {
  return text.includes("PRIVATE+KEY+") ? "a private key" : JSON.stringify(text.slice(0, 200));
}

/** It throws for bytes that are not UTF-8. */
export function utf8(bytes: Uint8Array): string {
  return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
}
