import dataclasses
import decimal
import enum
import hashlib
import json
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

import counterfoil
from cast import end_of, eur, goal
from counterfoil import Approval, Budget, DataPolicy, Money, Range, Scope


def test_money_is_exact_in_any_decimal_context():
    with decimal.localcontext() as context:
        context.prec = 3
        assert (eur("1234.567891") + eur(Decimal("0.000009"))).amount == Decimal("1234.5679")
    assert eur(2) == eur("2.00")


@pytest.mark.parametrize("amount", ["-1", "0.0000001", "1.0000001", "1e-999999999", "1e30", "NaN", "one"])
def test_money_refuses_what_the_ledger_cannot_hold(amount):
    with pytest.raises(ValueError):
        eur(amount)


def test_money_refuses_floats_and_odd_currencies():
    with pytest.raises(TypeError, match="exact"):
        eur(1.5)
    with pytest.raises(ValueError, match="currency"):
        Money(1, "eur")
    with pytest.raises(ValueError, match="cannot be added"):
        eur(1) + Money(1, "USD")


def test_every_field_of_a_scope_arrives(ledger):
    scope = Scope(
        allow={"a.*": eur(1), "b": None},
        deny=[],
        intent={"a.pay": {"amount": Range(max="12.50"), "to": ["x", "y"], "unit": "EUR"}},
        budget=Budget(money=eur(9), per_day=eur(3), time_zone="Europe/Berlin", actions=0, time=timedelta(minutes=1)),
        approval_threshold=eur(2),
        approvals=["b", Approval("a.pay", unless={"amount": Range(max=5)}, people=3)],
        approval_people=2,
        approvers=["boss"],
        depth=0,
        not_after=datetime(2100, 1, 1, 1, tzinfo=timezone(timedelta(hours=1))),
        data_policy=DataPolicy(retention=timedelta(days=1), training=False, purposes=["support"]),
        contacts=["peer"],
    )
    with goal(scope=scope, subjects=["customer-4"]) as top:
        pass
    opening, close = ledger.events(top.goal)
    sent = opening["opened"]["scope"]
    assert [(grant["pattern"], "cap" in grant) for grant in sent.pop("allow")["items"]] == [("a.*", True), ("b", False)]
    assert sent.pop("intent")["items"][0]["bounds"] == [
        {"argument": "amount", "range": {"max": "12.50"}},
        {"argument": "to", "one_of": {"items": ["x", "y"]}},
        {"argument": "unit", "exact": "EUR"},
    ]
    assert set(sent.pop("budget")) == {"money", "per_day", "time_zone", "actions", "time"}
    assert int(sent.pop("approval_threshold")["micros"]) == 2_000_000
    assert datetime.fromisoformat(sent.pop("not_after").replace("Z", "+00:00")) == scope.not_after
    assert sent.pop("approvals")["items"] == [
        {"action": "b"},
        {"action": "a.pay", "unless": [{"argument": "amount", "range": {"max": "5"}}], "people": 3},
    ]
    assert sent == {
        "approval_people": 2,
        "deny": {},
        "approvers": {"items": ["boss"]},
        "depth": 0,
        "data_policy": {"retention": "86400s", "training": False, "purposes": {"items": ["support"]}},
        "contacts": {"items": ["peer"]},
    }
    assert opening["subjects"] == close["subjects"] == ["customer-4"]


@pytest.mark.parametrize(
    ("scope", "message"),
    [
        (Scope(allow="orders.*"), "A list is needed"),
        (Scope(approvals="bank.*"), "A list is needed"),
        (Scope(approvals={"pay": {"amount": Range(max=1)}}), "A list is needed"),
        (Scope(approvals=[{"action": "pay"}]), "neither a pattern nor an Approval"),
        (Scope(budget=1.5), "is not money"),
        (Scope(not_after=datetime(2100, 1, 1)), "time zone"),
        (Scope(intent={"pay": {"amount": Range(max=0.1)}}), "exact"),
    ],
)
def test_a_scope_that_could_be_misread_is_refused(ledger, scope, message):
    with pytest.raises((TypeError, ValueError), match=message), goal(scope=scope):
        pass


def test_any_arguments_become_json_whose_bounds_are_checked(ledger):
    class Unprintable:
        def __repr__(self):
            raise OSError

    @dataclasses.dataclass
    class Payee:
        iban: str
        pin: str = dataclasses.field(repr=False)

    loop = []
    loop.append(loop)
    arguments = {
        "amount": Decimal("12.50"),
        "payee": Payee("DE1", "1234"),
        "odd": [Unprintable(), float("nan"), b"\xff", {(1, 2): 3}, date(2030, 1, 2), enum.Enum("E", "A").A, loop],
        "half\ud800": "\udc00",
    }
    scope = Scope(intent={"pay": {"amount": Range(max=13), "payee.iban": "DE1"}})
    with goal(scope=scope, enforce=True) as top, counterfoil.tool_call("pay", arguments=arguments) as call:
        call.result = "half \ud800"
    assert json.loads(ledger.events(top.goal)[1]["content"]["arguments"]) == {
        "amount": "12.50",
        "payee": {"iban": "DE1"},
        "odd": ["<Unprintable>", "nan", r"b'\xff'", {"(1, 2)": 3}, "2030-01-02", 1, ["..."]],
        r"half\ud800": r"\udc00",
    }
    assert end_of(ledger, call)["content"] == {"result": r"half \ud800"}


def test_oversize_content_leaves_its_hash_and_a_warning(ledger, caplog):
    large = "x" * (17 << 20)
    with goal(), counterfoil.tool_call("dump") as call:
        call.result = large
    digest = hashlib.sha256(large.encode()).hexdigest()
    assert end_of(ledger, call)["content"] == {"omitted": f"result: {len(large)} bytes with SHA-256 {digest}\n"}
    assert f"The result of event {end_of(ledger, call)['id']} is too large" in caplog.text
