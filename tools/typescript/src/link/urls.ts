// The URLs of ledgers and witnesses.

import { Misconfigured } from "../errors.js";

/** `URL` has brought the address into its one canonical form. */
export function isLoopback({ hostname }: URL): boolean {
  return /^(localhost|127(\.\d+){3}|\[::1\]|\[::ffff:7f[0-9a-f]{2}:[0-9a-f]+\])$/.test(hostname);
}

/** The URL of a `service`. No message quotes a password. */
export function parseUrl(text: string, service: string, example: string): URL {
  if (text.includes("@")) throw new Misconfigured(`A ${service}'s URL takes no user or password.`);
  const url = /^https?:\/\/[^\s?#]+$/i.test(text) && URL.canParse(text) ? new URL(text) : undefined;
  if (!url) throw new Misconfigured(`${JSON.stringify(text)} is not a ${service}'s URL, such as ${example}.`);
  return url;
}
