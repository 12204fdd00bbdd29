// Amounts of money, which are never rounded.

import { inspect } from "node:util";

/** An amount with at most six decimal places, a space and a currency, such as `"1.50 EUR"`. */
export type Money = string;

/** @internal */
export interface Amount {
  micros: bigint;
  currency: string;
}

const MOST_MICROS = 2n ** 63n - 1n;

/** @internal */
export function parseMoney(money: Money | undefined): Amount | undefined {
  if (money === undefined) return undefined;
  const [, whole, fraction = "", currency] = /^(\d+)(?:\.(\d+))? ([A-Z0-9]{3,12})$/.exec(String(money)) ?? [];
  if (!whole || !currency)
    throw new TypeError(`${inspect(money)} is not money. Write it as a string such as "1.50 EUR".`);
  if (/[1-9]/.test(fraction.slice(6)))
    throw new RangeError(`${money} has more than six decimal places. Round it first.`);
  return checked({ micros: BigInt(whole + fraction.slice(0, 6).padEnd(6, "0")), currency });
}

/** @internal */
export function addMoney(left: Amount | undefined, right: Amount | undefined): Amount | undefined {
  if (!left || !right) return left ?? right;
  if (left.currency !== right.currency) throw new RangeError(`${left.currency} and ${right.currency} cannot be added.`);
  return checked({ micros: left.micros + right.micros, currency: left.currency });
}

function checked(amount: Amount): Amount {
  if (amount.micros > MOST_MICROS) throw new RangeError("Money must be at most 9223372036854.775807.");
  return amount;
}
