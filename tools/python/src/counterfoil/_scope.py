"""What the holder of a branch may do."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from ._money import Money, Number, encode_money, exact
from .event.v1 import scope_pb2


@dataclass(frozen=True)
class Range:
    """A closed range for a number among a call's arguments."""

    min: Number | None = None
    max: Number | None = None


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on spending. `actions` counts tool calls and handovers, and `time_zone` says when a day begins."""

    money: Money | None = None
    per_call: Money | None = None
    per_day: Money | None = None
    time_zone: str = ""
    tokens: int | None = None
    actions: int | None = None
    time: timedelta | None = None


@dataclass(frozen=True, kw_only=True)
class DataPolicy:
    """Terms for the data in a branch."""

    retention: timedelta | None = None
    training: bool | None = None
    purposes: Collection[str] | None = None


Bound = Range | str | Collection[str]


@dataclass(frozen=True)
class Approval:
    """A tool, capability or agent that needs an approval, whatever it costs, by so many different `people`.

    A call needs none if it has all the arguments in `unless`, and they keep those bounds.
    """

    action: str
    _: KW_ONLY
    unless: Mapping[str, Bound] = field(default_factory=dict)
    people: int | None = None


@dataclass(frozen=True, kw_only=True)
class Scope:
    """A field that is left out is inherited, and an empty list allows nothing. In a pattern, `*` stands for any text.

    `allow` lists patterns, or maps each to its cap for one call. `intent` maps each planned tool to bounds on its
    arguments: a `Range`, the exact text, or a list of texts. A `budget` that is plain money is the total.
    `approvals` lists the work that needs an approval, by its pattern or as an `Approval`. `approval_people` is how
    many different people must give one.
    """

    allow: Collection[str] | Mapping[str, Money | None] | None = None
    deny: Collection[str] | None = None
    intent: Mapping[str, Mapping[str, Bound]] | None = None
    budget: Budget | Money | None = None
    approval_threshold: Money | None = None
    approvals: Collection[Approval | str] | None = None
    approval_people: int | None = None
    approvers: Collection[str] | None = None
    depth: int | None = None
    not_before: datetime | None = None
    not_after: datetime | None = None
    data_policy: DataPolicy | None = None
    contacts: Collection[str] | None = None


def listed(names: Collection[str]) -> list[str]:
    # Taken letter by letter, "orders.*" would hold the pattern "*".
    if isinstance(names, str):
        raise TypeError(f"A list is needed here. Write [{names!r}].")
    return list(names)


def encode_scope(scope: Scope | None) -> scope_pb2.Scope | None:
    if scope is None:
        return None
    return scope_pb2.Scope(
        allow=None if scope.allow is None else _grants(scope.allow),
        deny=_names(scope.deny),
        intent=None if scope.intent is None else _plan(scope.intent),
        budget=None if scope.budget is None else _budget(scope.budget),
        approval_threshold=encode_money(scope.approval_threshold),
        approvals=None if scope.approvals is None else _approvals(scope.approvals),
        approval_people=scope.approval_people,
        approvers=_names(scope.approvers),
        depth=scope.depth,
        not_before=_timestamp(scope.not_before),
        not_after=_timestamp(scope.not_after),
        data_policy=None if scope.data_policy is None else _data_policy(scope.data_policy),
        contacts=_names(scope.contacts),
    )


def _names(names: Collection[str] | None) -> scope_pb2.Names | None:
    return None if names is None else scope_pb2.Names(items=listed(names))


def _grants(allow: Collection[str] | Mapping[str, Money | None]) -> scope_pb2.Grants:
    caps = allow if isinstance(allow, Mapping) else dict.fromkeys(listed(allow))
    return scope_pb2.Grants(items=[scope_pb2.Grant(pattern=name, cap=encode_money(cap)) for name, cap in caps.items()])


def _plan(intent: Mapping[str, Mapping[str, Bound]]) -> scope_pb2.Plan:
    plan = scope_pb2.Plan()
    for tool, bounds in intent.items():
        plan.items.add(action=tool, bounds=[_bound(argument, bound) for argument, bound in bounds.items()])
    return plan


def _approvals(approvals: Collection[Approval | str]) -> scope_pb2.ApprovalRules:
    if isinstance(approvals, str | Approval):
        raise TypeError(f"A list is needed here. Write [{approvals!r}].")
    if isinstance(approvals, Mapping):
        # Only its keys would be read.
        raise TypeError('A list is needed here, such as [Approval("bank.pay", unless={"amount": Range(max=100)})].')
    rules = scope_pb2.ApprovalRules()
    for each in approvals:
        rule = Approval(each) if isinstance(each, str) else each
        if not isinstance(rule, Approval):
            raise TypeError(f"{rule!r} is neither a pattern nor an Approval.")
        unless = [_bound(argument, bound) for argument, bound in rule.unless.items()]
        rules.items.append(scope_pb2.ApprovalRule(action=rule.action, unless=unless, people=rule.people))
    return rules


def _bound(argument: str, bound: Bound) -> scope_pb2.Bound:
    if isinstance(bound, Range):
        low, high = ("" if end is None else f"{exact(end):f}" for end in (bound.min, bound.max))
        return scope_pb2.Bound(argument=argument, range=scope_pb2.Range(min=low, max=high))
    if isinstance(bound, str):
        return scope_pb2.Bound(argument=argument, exact=bound)
    return scope_pb2.Bound(argument=argument, one_of=_names(bound))


def _budget(budget: Budget | Money) -> scope_pb2.Budget:
    if not isinstance(budget, Budget):
        return scope_pb2.Budget(money=encode_money(budget))
    return scope_pb2.Budget(
        money=encode_money(budget.money),
        per_call=encode_money(budget.per_call),
        per_day=encode_money(budget.per_day),
        time_zone=budget.time_zone,
        tokens=budget.tokens,
        actions=budget.actions,
        time=_duration(budget.time),
    )


def _data_policy(policy: DataPolicy) -> scope_pb2.DataPolicy:
    encoded = scope_pb2.DataPolicy(retention=_duration(policy.retention), purposes=_names(policy.purposes))
    if policy.training is not None:
        encoded.training = policy.training
    return encoded


def _timestamp(time: datetime | None) -> Timestamp | None:
    if time is None:
        return None
    if time.utcoffset() is None:
        raise ValueError(f"{time} needs a time zone.")
    encoded = Timestamp()
    encoded.FromDatetime(time)
    return encoded


def _duration(span: timedelta | None) -> Duration | None:
    if span is None:
        return None
    encoded = Duration()
    encoded.FromTimedelta(span)
    return encoded
