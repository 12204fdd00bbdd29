"""Goals to look at, sent to a real ledger."""

import json
import os
import subprocess
import time
import uuid
from datetime import datetime, timezone

from services import LIMIT, PROGRAM

PAYMENT = {"invoice": "2026-1187", "amount": "64.90", "to": "V-2291"}


def euros(amount):
    return {"micros": round(amount * 1e6), "currency": "EUR"}


def scope(*patterns, budget=None, **more):
    limits = {"budget": {"money": euros(budget)}} if budget else {}
    return {"allow": {"items": [{"pattern": pattern} for pattern in patterns]}} | limits | more


def run(ledger, *arguments, input=None, status=0):
    """Runs the command line against the ledger, and gives its output."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("COUNTERFOIL_")} | ledger.env
    command = [PROGRAM, *map(str, arguments)]
    done = subprocess.run(command, input=input, env=env, capture_output=True, text=True, timeout=LIMIT)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


class Goal:
    """Times are in seconds after its start, which was `age` seconds ago. With none, it is now."""

    def __init__(self, ledger, name=None, age=0):
        self.ledger, self.id, self._start = ledger, name or uuid.uuid4().hex, time.time() - age
        self._unsent = []

    def _time(self, at):
        return datetime.fromtimestamp(time.time() if at is None else self._start + at, timezone.utc).isoformat()

    def add(self, id, parent, at=None, until=None, content=None, **kind):
        event = {"goal": self.id, "id": id, "parent": parent, "time": self._time(at), "content": content or {}} | kind
        self._unsent.append(event | ({"end_time": self._time(until)} if until else {}))
        return self

    def open(self, agent="assistant", limits=None, task="Help me.", **more):
        opened = {"person": "user-17", "agent": _agent(agent), "owner": agent, "stoppers": ["user-17"]} | more
        return self.add("open", "", 0, content={"task": task}, opened=opened | {"scope": limits or scope("*")})

    def hand(self, agent, parent="open", at=None, limits=None, task="Do a part.", id=None):
        handover = {"to": _agent(agent), "shape": "subagent", "state": "working", "scope": limits or {}}
        return self.add(id or agent, parent, at, content={"task": task}, handover=handover)

    def end(self, branch, at=None, state="completed", **content):
        return self.add(f"{branch}-{state}", branch, at, content=content, handover_update={"state": state})

    def call(self, id, parent, tool, at=None, until=None, outcome="ok", cost=None, content=None, **more):
        call = {"tool": tool, "outcome": outcome, "effect": "reads"} | more
        call |= {"cost": {"money": euros(cost)}} if cost is not None else {}
        texts = {name: json.dumps(value) for name, value in (content or {}).items()}
        return self.add(id, parent, at, until, texts, tool_call=call)

    def think(self, parent, at, until, tokens):
        cost = {"input_tokens": tokens, "output_tokens": tokens // 6, "money": euros(tokens * 4e-6)}
        step = {"operation": "chat", "model": "planner-large", "outcome": "ok", "cost": cost}
        return self.add(f"{parent}-step-{at}", parent, at, until, step=step)

    def send(self, verb="append", status=0):
        lines, self._unsent = "".join(json.dumps(event) + "\n" for event in self._unsent), []
        said = run(self.ledger, verb, "-", input=lines, status=status)
        assert ": denied" not in said, said
        return self

    def deny(self):
        """Asks for what was added, and expects a denial."""
        lines, self._unsent = "".join(json.dumps(event) + "\n" for event in self._unsent), []
        assert ": denied" in run(self.ledger, "authorize", "-", input=lines, status=1)
        return self

    def ask(self, id, parent, tool, worst, arguments, status=1):
        """By default, the request is expected to be held."""
        call = {"tool": tool, "max_cost": euros(worst)}
        return self.add(id, parent, content={"arguments": json.dumps(arguments)}, tool_call=call).send(
            "authorize", status
        )


def _agent(name):
    return {"name": name, "version": "2.4.0", "workload": f"spiffe://example.org/agents/{name}"}


def supplier_run(ledger, name="supplier-payments-w52"):
    """Agents at work side by side. One oversteps, two are in flight, and a payment waits for a person."""
    goal = Goal(ledger, name, age=41)
    everything = scope("*", budget=400, approval_threshold=euros(100), depth=2)
    goal.open("orchestrator", everything, "Check this week's supplier invoices, and pay those that are due.")
    goal.think("open", 0.1, 1.6, 1240).call("inbox", "open", "mail.list_invoices", 1.7, 3.1, cost=0.002)
    goal.think("open", 3.2, 4.6, 2100)

    goal.hand("extractor", "open", 4.8, scope("ocr.*", budget=2), "Read the three invoices.")
    for at, (start, end) in enumerate([(5.4, 9.8), (5.5, 12.9), (5.6, 8.7)]):
        goal.call(f"ocr-{at}", "extractor", "ocr.read_pdf", start, end, cost=0.03)
    goal.think("extractor", 13, 14.8, 3900).end("extractor", 15)

    goal.hand("researcher", "open", 4.9, scope("erp.*", "registry.*", "verifier", budget=5), "Who sent them?")
    goal.think("researcher", 5, 6.9, 1500).call("vendor", "researcher", "erp.find_vendor", 7, 10.2, cost=0.01)
    goal.hand("verifier", "researcher", 10.5, scope("registry.*", budget=0.5), "Check the VAT id and the account.")
    goal.call("vat-1", "verifier", "registry.check_vat", 11, 16, "failed", 0, {"error": "timed out after 5 s"})
    goal.call("vat-2", "verifier", "registry.check_vat", 16.6, 19.4, cost=0.12).think("verifier", 19.5, 21.6, 1800)
    change = {"arguments": {"vendor": "V-2291", "iban": "DE02 1203 0000 0000 2020 51"}, "result": {"updated": True}}
    undo = {"effect": "changes", "reversal_tool": "erp.restore_vendor"}
    goal.call("iban", "verifier", "erp.update_vendor", 21.8, 24.6, "ok", 0.01, change, **undo)
    goal.call("owners", "verifier", "registry.list_owners", 26, outcome="running", max_cost=euros(0.1))
    goal.call("contracts", "researcher", "erp.search_contracts", 17, 29.5, cost=0.04)

    goal.think("open", 15.2, 17.6, 4300)
    paying = scope("bank.*", budget=90) | {"approval_threshold": euros(50)}
    goal.hand("payer", "open", 18, paying, "Pay what is due.").think("payer", 18.2, 21, 2600)
    goal.call("balance", "payer", "bank.get_balance", 21.2, 23, cost=0)
    goal.call("pay-1", "payer", "bank.transfer", 24, 31, cost=18.4, effect="changes", reversal_tool="bank.recall")
    goal.think("payer", 32, 36.5, 3100).send()
    return goal.ask("pay-2", "payer", "bank.transfer", 64.9, PAYMENT)


def governed(ledger):
    """Sets a ceiling and a price. Its goal has a priced model call, two denials, and a call that never ends."""
    capabilities = [{"name": "refunds", "tools": ["shop.refund"]}]
    ceiling = {"agent": "support-*", "scope": scope("shop.*", budget=5), "capabilities": capabilities}
    ledger.post("ceilings", items=[ceiling], by="root", reason="the first limits")
    ledger.post("prices", items=[{"model": "planner-large", "input": euros(2), "output": euros(10)}], by="root")
    goal = Goal(ledger, "support-1", age=5).open("support-desk", scope("*", budget=10), mandate="support").send()
    tokens = {"input_tokens": 100_000, "output_tokens": 20_000}
    chat = {"operation": "chat", "model": "planner-large"}
    goal.add("plan", "open", 1, 3, step=chat | {"outcome": "ok", "cost": tokens}).send()
    goal.ask("lost", "open", "shop.refund", 3, {}, status=0)
    goal.add("pay", "open", tool_call={"tool": "bank.transfer", "max_cost": euros(1)}).deny()
    return goal.add("more", "open", step=chat | {"max_input_tokens": 1_000_000, "max_output_tokens": 500_000}).deny()


def large(ledger, events, fan=100):
    """A goal of branches with `fan` events each."""
    goal = Goal(ledger, age=events / 100).open()
    for at in range(events // fan):
        goal.hand(f"worker-{at % 7}", at=at * fan / 100, id=f"w{at}")
        for turn in range(fan - 2):
            moment = (at * fan + turn) / 100
            goal.call(
                f"c{at}-{turn}", f"w{at}", "search", moment, moment + 0.005, content={"arguments": {"page": turn}}
            )
        goal.end(f"w{at}", (at + 1) * fan / 100 - 0.01)
    return goal.send()
