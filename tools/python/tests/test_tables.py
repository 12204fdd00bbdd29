"""`counterfoil tables`, read with DuckDB by the queries of docs/questions.md."""

import json
import os
import re
import subprocess
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import duckdb

from services import LIMIT, PROGRAM, ROOT, eventually

NOW = datetime.now(timezone.utc).replace(microsecond=123456) - timedelta(seconds=1)
OLD = NOW - timedelta(days=9)
TRANSFERS, CUSTOMER, SPEND, RULES = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/questions.md").read_text(), re.DOTALL)


def cli(ledger, *words, events=(), status=0):
    lines = "".join(json.dumps(event) + "\n" for event in events)
    done = subprocess.run(
        [PROGRAM, *words], input=lines, env=os.environ | ledger.env, capture_output=True, text=True, timeout=LIMIT
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def money(amount, currency="EUR"):
    return {"micros": int(Decimal(amount) * 1_000_000), "currency": currency}


def event(goal, name, parent="open", time=NOW, **fields):
    return {"goal": goal, "id": name, "parent": parent, "time": time.isoformat(), **fields}


def opening(goal, scope, time=NOW, **fields):
    agent = {"name": "desk", "version": "2", "workload": "spiffe://example.org/desk"}
    opened = {"person": "ada", "agent": agent, "owner": "desk", "stoppers": ["ada"], "scope": scope}
    return event(goal, "open", "", time, opened=opened, **fields)


def transfer(goal, name, arguments, parent="open", time=NOW, **call):
    call = {"tool": "bank.transfer", "outcome": "ok"} | call
    return event(goal, name, parent, time, tool_call=call, content={"arguments": arguments})


def ask(folder, query, *columns):
    """The rows of `query`, or only these columns of them."""
    with duckdb.connect(config={"autoinstall_known_extensions": False, "file_search_path": str(folder)}) as database:
        database.execute("set timezone = 'Pacific/Auckland';" + (folder / "views.sql").read_text())
        rows = database.sql(query)
        return (rows.select(*columns) if columns else rows).fetchall()


def test_the_manuals_questions_get_the_right_answers_over_several_runs(own_ledger, tmp_path):
    ledger, folder = own_ledger, tmp_path / "tables"
    clerk = {"to": {"name": "clerk", "workload": "spiffe://example.org/clerk"}, "cost": {"money": money("0.25")}}
    small = {"action": "bank.transfer", "bounds": [{"argument": "amount", "range": {"max": "2000"}}]}
    chat = {"model": "large", "outcome": "ok", "cost": {"money": money("0.000001"), "input_tokens": 70}}
    events = [
        opening("old", {}, OLD, subjects=["customer-88"]),
        transfer("old", "long-ago", '{"amount": 9000}', time=OLD, cost={"money": money("3", "USD")}),
        opening("pay", {"intent": {"items": [small]}}, content={"task": "Pay Müller & Söhne."}),
        event("pay", "clerk", handover=clerk, subjects=["customer-88", "customer-9"]),
        transfer("pay", "start", '{"amount": "1000.01"}', "clerk", outcome="running"),
        transfer("pay", "end", '{"amount": "1000.01"}', "start", cost={"money": money("0.10")}),
        transfer("pay", "exact", '{"amount": 1000}', "clerk", cost={"money": money("0.20")}),
        transfer("pay", "large", '{"amount": 2500}', "clerk"),
        event("pay", "think", step=chat),
        opening("barred", {"deny": {"items": ["bank.*"]}}, subjects=["customer-880"]),
        transfer("barred", "garbled", "{not JSON"),
    ]
    cli(ledger, "append", "-", events=events)
    cli(ledger, "authorize", "-", events=[transfer("barred", "denied", '{"amount": 7000}', outcome=None)], status=1)
    assert "Wrote 3 goals, 4 handovers, 7 calls" in cli(ledger, "tables", "-o", folder, "--content")
    assert ask(folder, RULES) == [("outside-intent", 1, 1), ("outside-scope", 1, 1)]

    # More breaches than the ledger lists one by one.
    more = [event("barred", f"n{n}", tool_call={"tool": f"bank.t{n}", "outcome": "ok"}) for n in range(1005)]
    cli(ledger, "append", "-", events=[*more, transfer("pay", "later", '{"amount": 1500}', cost={"money": money("1")})])
    assert "Wrote 2 goals" in cli(ledger, "tables", "-o", folder, "--content")
    assert "No goal has changed" in cli(ledger, "tables", "-o", folder, "--content")

    assert ask(folder, TRANSFERS, "goal", "event", "agent", "amount") == [
        ("pay", 5, "clerk", 2500),
        ("pay", 7, "desk", 1500),
        ("pay", 2, "clerk", Decimal("1000.01")),
    ]
    assert sorted(ask(folder, CUSTOMER, "goal", "person")) == [("old", "ada"), ("pay", "ada")]
    assert ask(folder, SPEND) == [
        (OLD.date(), "desk", "USD", 3, 0),
        (NOW.date(), "clerk", "EUR", Decimal("0.55"), 0),
        (NOW.date(), "desk", "EUR", Decimal("1.000001"), 70),
    ]
    assert ask(folder, RULES) == [("outside-scope", 1006, 1), ("outside-intent", 1, 1)]
    assert ask(folder, "from goals where goal = 'pay'", "cost", "verdict", "rules", "agent_version", "run") == [
        (Decimal("1.550001"), "fail", ["outside-intent"], "2", 2)
    ]
    assert ask(folder, "select kind, model, time at time zone 'UTC' from calls where id = 'think'") == [
        ("model", "large", NOW.replace(tzinfo=None))
    ]
    assert ask(folder, "from calls where id = 'denied'", "decision", "ran", "subjects") == [("denied", False, [])]
    assert ask(folder, "from handovers where id = 'clerk'", "giver", "branch", "depth") == [("desk", 0, 1)]
    assert ask(folder, "select id from findings join calls using (goal, event) where rule = 'outside-intent'") == [
        ("large",)
    ]
    assert ask(folder, "select text from content where name = 'task'") == [("Pay Müller & Söhne.",)]

    cli(ledger, "erase", "pay", "--reason", "asked")
    cli(ledger, "tables", "-o", folder, "--content")
    assert ask(folder, TRANSFERS) == []
    assert ask(folder, RULES)[1] == ("outside-intent", 1, 1)


def test_a_trace_adds_up_as_it_is_shown_and_a_stop_that_fails_is_written_again(own_ledger, tmp_path):
    ledger, folder = own_ledger, tmp_path / "tables"
    cli(ledger, "import", ROOT / "examples/pydantic-ai/traces.jsonl")
    cli(ledger, "append", "-", events=[opening("deaf", {}), transfer("deaf", "slow", "private", outcome="running")])
    ledger.post("goals/deaf/stop", by="ada", reason="a test", grace="2s")

    def rules():
        cli(ledger, "tables", "-o", folder)
        return ask(folder, RULES, "rule")

    assert eventually(rules) == [("stop-unanswered",)]
    assert ask(folder, "select count(*) from content") == [(0,)]

    truth = json.loads((ROOT / "examples/pydantic-ai/truth.json").read_text())
    calls = [(call["agent"], call["tool"], call["outcome"]) for call in truth["tool_calls"]]
    calls += [(it["from"], it["via_tool"], "ok") for it in truth["delegations"]]
    assert sorted(
        ask(folder, "from calls where kind = 'tool' and goal != 'deaf'", "agent", "tool", "outcome")
    ) == sorted(calls)
    [(goal, *tokens)] = ask(folder, "select goal, sum(input_tokens), sum(output_tokens) from spend group by goal")
    shown = ledger.tree(goal)["score"]["cost"]
    assert tokens == [int(shown["input_tokens"]), int(shown["output_tokens"])]
