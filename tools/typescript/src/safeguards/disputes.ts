// What the safeguards have found wrong. Each dispute is logged at once, and thrown by the next flush.

import { Disputed, type Undelivered } from "../errors.js";
import { log } from "../log.js";

export class Disputes {
  #count = 0;
  #first = "";
  #proofs: string[] = [];

  add(message: string, ...proofs: string[]): void {
    this.#count += 1;
    this.#first ||= message;
    this.#proofs.push(...proofs);
    log.error(message);
  }

  /** Those since the last time, together with what is `undelivered`. */
  take(undelivered: Undelivered | undefined): Undelivered | undefined {
    if (this.#count === 0) return undelivered;
    const { message, waiting, lost } = undelivered ?? { message: "", waiting: 0, lost: 0 };
    const said = `Checks that failed: ${this.#count}. ${this.#first} ${message}`.trim();
    [this.#count, this.#first] = [0, ""];
    return new Disputed(said, waiting, lost, this.#proofs.splice(0));
  }
}
