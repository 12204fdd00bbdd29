// What the holder of a branch may do.

import { inspect } from "node:util";

import type { MessageInitShape } from "@bufbuild/protobuf";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";

import type { BoundSchema, ScopeSchema } from "../generated/counterfoil/event/v1/scope_pb.js";
import { checkOptions, isRecord } from "../options.js";
import { type Money, parseMoney } from "./money.js";

/** A closed range for a number among a call's arguments. */
export interface Range {
  min?: number | bigint | string;
  max?: number | bigint | string;
}

/** For each argument a range, its exact text, or the texts that it may be. `payee.iban` reaches into an object. */
export type Bounds = Readonly<Record<string, Range | string | readonly string[]>>;

export interface Budget {
  money?: Money;
  perCall?: Money;
  perDay?: Money;
  /** The IANA time zone in which a day begins. */
  timeZone?: string;
  tokens?: number;
  /** Tool calls and handovers. */
  actions?: number;
  timeMs?: number;
}

/** Terms for the data in a branch. */
export interface DataPolicy {
  retentionMs?: number;
  training?: boolean;
  purposes?: readonly string[];
}

/** A tool, capability or agent that needs an approval, whatever it costs. */
export interface Approval {
  action: string;
  /** A call needs none if it has all these arguments, and they keep their bounds. */
  unless?: Bounds;
  /** How many different people must approve. */
  people?: number;
}

/** A field that is left out is inherited, and an empty list allows nothing. In a pattern, `*` stands for any text. */
export interface Scope {
  /** Patterns of tools and agents, or each pattern with its cap for one call, or with null for none. */
  allow?: readonly string[] | Readonly<Record<string, Money | null>>;
  deny?: readonly string[];
  /** Each planned tool, with bounds on its arguments. */
  intent?: Readonly<Record<string, Bounds>>;
  /** Plain money is the total. */
  budget?: Budget | Money;
  approvalThreshold?: Money;
  approvals?: readonly (Approval | string)[];
  approvalPeople?: number;
  approvers?: readonly string[];
  depth?: number;
  notBefore?: Date;
  notAfter?: Date;
  dataPolicy?: DataPolicy;
  contacts?: readonly string[];
}

type Encoded = MessageInitShape<typeof ScopeSchema>;

/** @internal */
export function encodeScope(scope: Scope | undefined): Encoded | undefined {
  if (scope === undefined) return undefined;
  checkOptions("A scope", scope, {
    allow: isRecord(scope?.allow) ? "other" : "texts",
    deny: "texts",
    intent: "other",
    budget: "other",
    approvalThreshold: "other",
    approvals: "other",
    approvalPeople: "count",
    approvers: "texts",
    depth: "count",
    notBefore: "date",
    notAfter: "date",
    dataPolicy: "other",
    contacts: "texts",
  });
  return {
    allow: ifGiven(scope.allow, grants),
    deny: ifGiven(scope.deny, names),
    intent: ifGiven(scope.intent, plan),
    budget: ifGiven(scope.budget, budget),
    approvalThreshold: parseMoney(scope.approvalThreshold),
    approvals: ifGiven(scope.approvals, approvals),
    approvalPeople: scope.approvalPeople,
    approvers: ifGiven(scope.approvers, names),
    depth: scope.depth,
    notBefore: ifGiven(scope.notBefore, timestampFromDate),
    notAfter: ifGiven(scope.notAfter, timestampFromDate),
    dataPolicy: ifGiven(scope.dataPolicy, dataPolicy),
    contacts: ifGiven(scope.contacts, names),
  };
}

function ifGiven<Given, Result>(value: Given | undefined, encode: (value: Given) => Result): Result | undefined {
  return value === undefined ? undefined : encode(value);
}

function entries<Value>(what: string, record: Readonly<Record<string, Value>>): [string, Value][] {
  if (!isRecord(record)) throw new TypeError(`${what} must be a plain object.`);
  return Object.entries(record);
}

function names(items: readonly string[]): { items: string[] } {
  return { items: [...items] };
}

function isList(value: unknown): value is readonly string[] {
  return Array.isArray(value) && value.every((item) => typeof item === "string");
}

function grants(allow: NonNullable<Scope["allow"]>): Encoded["allow"] {
  if (isList(allow)) return { items: allow.map((pattern) => ({ pattern })) };
  return { items: Object.entries(allow).map(([pattern, cap]) => ({ pattern, cap: parseMoney(cap ?? undefined) })) };
}

function plan(intent: NonNullable<Scope["intent"]>): Encoded["intent"] {
  return { items: entries("A scope's `intent`", intent).map(([action, each]) => ({ action, bounds: bounds(each) })) };
}

function approvals(rules: NonNullable<Scope["approvals"]>): Encoded["approvals"] {
  if (!Array.isArray(rules)) throw new TypeError("A scope must have an array as `approvals`.");
  const items = rules.map((given: Approval | string) => {
    const rule = typeof given === "string" ? { action: given } : given;
    checkOptions<Approval>("An approval", rule, { action: "name", unless: "other", people: "count" });
    return { action: rule.action, unless: ifGiven(rule.unless, bounds), people: rule.people };
  });
  return { items };
}

function bounds(given: Bounds): MessageInitShape<typeof BoundSchema>[] {
  return entries("Bounds on arguments", given).map(([argument, bound]) => {
    if (typeof bound === "string") return { argument, limit: { case: "exact", value: bound } };
    if (isList(bound)) return { argument, limit: { case: "oneOf", value: names(bound) } };
    checkOptions(`The bound on ${argument}, unless it is a string or strings,`, bound, { min: "other", max: "other" });
    return { argument, limit: { case: "range", value: { min: decimal(bound.min), max: decimal(bound.max) } } };
  });
}

function decimal(end: Range["min"]): string {
  if (end === undefined) return "";
  if (/^-?\d+(\.\d+)?$/.test(String(end))) return String(end);
  throw new RangeError(`${inspect(end)} cannot end a range. Write a decimal number with no exponent.`);
}

function budget(given: Budget | Money): Encoded["budget"] {
  if (!isRecord(given)) return { money: parseMoney(given as Money) };
  const limits: Budget = given;
  checkOptions("A budget", limits, {
    money: "other",
    perCall: "other",
    perDay: "other",
    timeZone: "text",
    tokens: "count",
    actions: "count",
    timeMs: "count",
  });
  return {
    money: parseMoney(limits.money),
    perCall: parseMoney(limits.perCall),
    perDay: parseMoney(limits.perDay),
    timeZone: limits.timeZone,
    tokens: ifGiven(limits.tokens, BigInt),
    actions: ifGiven(limits.actions, BigInt),
    time: ifGiven(limits.timeMs, duration),
  };
}

function dataPolicy(policy: DataPolicy): Encoded["dataPolicy"] {
  checkOptions("A data policy", policy, { retentionMs: "count", training: "flag", purposes: "texts" });
  const { retentionMs, training, purposes } = policy;
  return { retention: ifGiven(retentionMs, duration), training, purposes: ifGiven(purposes, names) };
}

function duration(ms: number): { seconds: bigint; nanos: number } {
  return { seconds: BigInt(ms) / 1000n, nanos: (ms % 1000) * 1e6 };
}
