// What a piece of work has cost.

import { checkOptions } from "../options.js";
import { addMoney, type Amount, parseMoney } from "../values/money.js";
import type { Charge } from "./work.js";

export class Meter {
  #money: Amount | undefined;
  #inputTokens = 0n;
  #outputTokens = 0n;

  /** `price` is the cost that was known beforehand. */
  constructor(private readonly price?: Amount) {}

  charge(charge: Charge): void {
    checkOptions("A charge", charge, { money: "other", inputTokens: "count", outputTokens: "count" });
    this.#money = addMoney(this.#money, parseMoney(charge.money));
    this.#inputTokens += BigInt(charge.inputTokens ?? 0);
    this.#outputTokens += BigInt(charge.outputTokens ?? 0);
  }

  /** Nothing if no cost is known, which is not the same as a cost of 0. */
  get cost(): { money?: Amount; inputTokens: bigint; outputTokens: bigint } | undefined {
    const [money, inputTokens, outputTokens] = [this.#money ?? this.price, this.#inputTokens, this.#outputTokens];
    return money || inputTokens || outputTokens ? { money, inputTokens, outputTokens } : undefined;
  }
}
