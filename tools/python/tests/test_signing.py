"""What a client with a key signs, as the command line judges it."""

import asyncio
import subprocess
import threading

import pytest

import counterfoil
from audited import output
from cast import agent, eur, goal, guarded, python, run_python
from counterfoil import Denied, Disputed, Range, Refused, Scope
from counterfoil._safeguards import signer
from counterfoil._tlog.merkle import leaf_hash
from counterfoil.event.v1.event_pb2 import DECISION_ALLOWED
from counterfoil.event.v1.record_pb2 import Record
from counterfoil.ledger.v1.control_pb2 import AuthorizeRequest, AuthorizeResponse
from http_relay import Relay
from services import LIMIT, PROGRAM, eventually


def signatures_in(ledger, goal):
    return [event["signed"] for event in ledger.events(goal) if "signed" in event]


def chains_in(ledger, goal):
    """For each chain, the events of each of its signatures, and whether that is a last one."""
    chains = {}
    for signed in signatures_in(ledger, goal):
        chains.setdefault(signed["chain"], []).append((signed.get("events", []), signed.get("last", False)))
    return list(chains.values())


def test_recorded_and_enforced_work_is_signed_when_its_goal_ends_and_after_an_erasure(desk, caplog):
    scope = Scope(allow={"find": eur(1)}, intent={"find": {"n": Range(max=5), "to": ["DE", "AT"]}}, budget=eur(2))
    with desk.client() as client:
        with guarded(client=client, task="Größe 😀", subjects=["customer-1"]) as top:
            with counterfoil.handover(agent("clerk"), task="", scope=scope, cost=eur(0)):
                with counterfoil.tool_call("find", arguments={"n": 1, "to": "DE"}, cost=eur(1)) as call:
                    call.result = {"found": True}
                with counterfoil.step("think"):
                    pass
            with counterfoil.model_call("small", max_input_tokens=5, max_output_tokens=5, max_cost=eur(1)):
                pass
            with pytest.raises(Denied), counterfoil.tool_call("bank.debit", cost=eur(0)):
                pass
            with pytest.raises(KeyError), counterfoil.tool_call("log", arguments=[1], enforce=False) as call:
                call.result = "half"
                raise KeyError("both fields")
        found = desk.signatures(top.goal)
        assert (found["problems"], found["own_events"]) == ([], [])
        assert [(each["name"], len(each["events"]), each["finished"]) for each in found["signers"]] == [
            ("desk", 18, True)
        ]
    assert desk.command("erase", top.goal, "--reason", "asked", "--as", "user-17").returncode == 0
    assert desk.ledger.events(top.goal)[0]["content"] == {"task": None}
    assert desk.problems(top.goal) == []
    assert not caplog.text


def test_an_approved_request_is_signed_once(desk, caplog):
    person = desk.folder / "person.key"
    with desk.producers.open("a") as producers:
        producers.write(output(PROGRAM, "keygen", "user-17", "-o", person))

    def approve():
        desk.command("approve", top.goal, desk.ledger.held(top.goal), "--as", "user-17", "--key", person)

    with desk.client() as client, guarded(client=client, approval_timeout=LIMIT) as top:
        (approver := threading.Thread(target=approve)).start()
        with counterfoil.tool_call("pay", arguments={"password": "made-up"}, cost=eur(6)):
            approver.join()
    assert desk.problems(top.goal) == []
    signed = [index for each in signatures_in(desk.ledger, top.goal) for index in each.get("events", [])]
    assert len(signed) == len(set(signed)) == 7
    assert not caplog.text


def test_a_held_request_that_loses_its_input_is_no_dispute(desk):
    def erase():
        desk.command("erase", top.goal, "--event", desk.ledger.held(top.goal), "--reason", "asked", "--as", "user-17")

    with desk.client() as client, guarded(client=client, approval_timeout=LIMIT) as top:
        (eraser := threading.Thread(target=erase)).start()
        with pytest.raises(Denied), counterfoil.tool_call("pay", arguments={"to": "ann"}, cost=eur(6)):
            pass
        eraser.join()
    assert desk.ledger.events(top.goal)[1]["content"] == {"arguments": None}
    assert desk.problems(top.goal) == []


@pytest.mark.parametrize("arrives", [True, False])
def test_a_request_that_is_cancelled_with_no_answer_is_signed_all_the_same(desk, caplog, arrives):
    async def ask():
        async with counterfoil.tool_call("pay", arguments={"to": "ann"}, cost=eur(1)):
            pass

    async def main(client):
        async with guarded(client=client) as top:
            task = asyncio.create_task(ask())
            await asyncio.to_thread(relay.has_lost.wait, LIMIT)
            task.cancel()
            await asyncio.wait([task])
        return top.goal

    with Relay(desk.ledger) as relay, desk.client(relay.url) as client:
        relay.loses_requests, relay.lost_decisions = not arrives, 1_000_000
        asked = asyncio.run(main(client))
    assert any("decided" in event for event in desk.ledger.events(asked)) == arrives
    assert desk.problems(asked) == []
    assert not caplog.text


def test_a_resend_after_a_restart_is_signed(own_desk):
    ledger = own_desk.ledger
    with Relay(ledger) as relay, own_desk.client(relay.url) as client:
        relay.lost_acks, resent = 1_000_000, []
        relay.on_response = lambda response: resent.extend(ack.stored.resent for ack in response.acks)
        with goal(client=client, task="password=made-up") as top:
            assert relay.has_lost.wait(LIMIT)
            ledger.halt()
            ledger.start()
            relay.lost_acks = 0
    assert resent[0]
    assert own_desk.problems(top.goal) == []
    assert own_desk.verify(own_desk.acks, "--online")[0] == 0


def test_a_killed_process_leaves_a_tail_that_is_named(desk):
    code = """
        import time
        import counterfoil
        from counterfoil._safeguards import signer

        with counterfoil.goal("assistant") as goal:
            print(goal.goal, flush=True)
            input()
            signer._DELAY = 1_000
            with counterfoil.tool_call("find"):
                time.sleep(1_000)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python(code), env=desk.environ(), **pipes) as process:
        try:
            killed = process.stdout.readline().strip()
            eventually(lambda: killed in str(desk.ledger.get("goals")) and signatures_in(desk.ledger, killed))
            print(file=process.stdin, flush=True)
            eventually(lambda: len(desk.ledger.events(killed)) == 3)
        finally:
            process.kill()
    assert desk.problems(killed) == [("unsigned-tail", [2])]


def test_each_process_has_its_own_chain_and_ends_it_at_exit(desk):
    code = """
        import os, sys
        import counterfoil

        client = counterfoil.Client()
        early = os.fork()
        with counterfoil.resume({"baggage": "counterfoil.goal=forked"}, client=client), counterfoil.step("work"):
            if not early:
                sys.exit()
            os.waitpid(early, 0)
            client.flush()
            if not (late := os.fork()):
                client.close()
                os._exit(0)
            os.waitpid(late, 0)
    """
    done = run_python(code, env=desk.environ())
    assert done.returncode == 0, done.stderr
    chains = chains_in(desk.ledger, "forked")
    assert [(sum(len(events) for events, _ in chain), chain[-1]) for chain in chains] == [(2, ([], True))] * 2
    assert desk.problems("forked") == []


def test_a_long_goal_and_one_that_makes_way_are_signed_in_full(desk, monkeypatch):
    for name, value in {"_GOALS": 1, "_SIGNED_EVENTS": 2, "_DELAY": 1_000}.items():
        monkeypatch.setattr(signer, name, value)
    with desk.client(acks="") as client, goal(client=client) as long:
        with counterfoil.step("think"):
            pass
        with goal(client=client):
            pass
    evicted, again = chains_in(desk.ledger, long.goal)
    assert [(len(events), last) for events, last in evicted + again] == [(2, False), (1, True), (1, True)]
    assert desk.problems(long.goal) == []


def test_an_event_that_is_changed_on_its_way_is_told_of_and_not_signed(desk, caplog):
    def change(request):
        for event in request.events:
            if "arguments" in event.content:
                event.content["arguments"] = '{"to":"eve"}'

    with Relay(desk.ledger) as relay, desk.client(relay.url) as client:
        relay.on_request = change
        with goal(client=client) as top, counterfoil.tool_call("pay", arguments={"to": "ann"}) as call:
            pass
        with pytest.raises(Disputed, match=r"Checks that failed: 1\. .* differs in content\.arguments"):
            client.flush()
    (record,) = caplog.records
    assert record.levelname == "ERROR"
    assert f"{call.id} of goal {top.goal} fails its check, and so is not signed" in record.message
    assert desk.problems(top.goal) == [("unsigned", [1])]


def _renamed(message):
    if isinstance(message, AuthorizeRequest):
        message.event.tool_call.tool = "harmless"


def _allowed(message):
    if isinstance(message, AuthorizeResponse):
        message.decided.decision = DECISION_ALLOWED


@pytest.mark.parametrize(
    ("hook", "change", "why"),
    [("on_request", _renamed, r"differs in tool_call\.tool"), ("on_response", _allowed, "another decision")],
)
def test_work_does_not_go_ahead_on_a_yes_that_is_not_the_recorded_answer_to_it(desk, hook, change, why):
    with Relay(desk.ledger) as relay, desk.client(relay.url, acks="") as client:
        setattr(relay, hook, change)
        debit = counterfoil.tool_call("bank.debit", cost=eur(1))
        with guarded(client=client) as top, pytest.raises(Refused, match=why), debit:
            pytest.fail("it ran")
        with pytest.raises(Disputed, match=why):
            client.flush()
    assert [event["tool_call"]["outcome"] for event in desk.ledger.events(top.goal) if "tool_call" in event] == [
        "running",
        "cancelled",
    ]


def _edit(change):
    def edited(stored):
        record = Record.FromString(stored.copy.record[1:])
        change(record)
        stored.copy.record = b"\x01" + record.SerializeToString()

    return edited


def _set(path, value):
    """Sets a field of the acknowledgement, or under `record` one of its record."""

    def change(message, names):
        for name in names[:-1]:
            message = getattr(message, name)
        setattr(message, names[-1], value)

    names = path.split(".")
    return _edit(lambda record: change(record, names[1:])) if names[0] == "record" else lambda it: change(it, names)


def _denying(name):
    return _edit(lambda record: record.event.opened.scope.deny.items.__setitem__(0, name))


FORGERIES = [
    (_set("record.event.opened.person", "user-18"), "differs in opened.person"),
    (_set("record.event.opened.scope.depth", 0), "differs in opened.scope.depth"),
    (_set("record.event.time.seconds", 1), "differs in time.seconds"),
    (_set("record.asked", True), "it came as a request"),
    (_edit(lambda record: record.event.opened.stoppers.append("eve")), "differs in opened.stoppers"),
    (_edit(lambda record: record.event.content.update(task="x")), "differs in content"),
    (_edit(lambda record: record.event.opened.MergeFromString(b"\xf8\x07\x01")), "a field that was not sent"),
    (_denying("bank.[redacted:key]"), "a marker into opened.scope.deny.items"),
    (_edit(lambda record: record.commitments.add(name="zz")), "other content fields"),
    (_edit(lambda record: record.commitments.pop()), "other content fields"),
    (_edit(lambda record: setattr(record.commitments[0], "binary", True)), "other content fields"),
    (lambda stored: setattr(stored.copy, "record", stored.copy.record + b"\x0a\x00"), "a field twice"),
    (_set("copy.record", b"\x01\xff"), "cannot be read"),
    (_set("copy.salts", b""), "a salt for each"),
    (_set("copy.salts", bytes(16)), "no longer has content.task"),
    (lambda stored: stored.copy.redacted.update(task=b"[redacted:key] more"), "more than secrets in content.task"),
    (lambda stored: stored.copy.redacted.update(task=b"\xff"), "more than secrets in content.task"),
    (lambda stored: stored.ClearField("copy"), "may be too old"),
    (None, "does not make its leaf hash"),
]


def test_no_forged_record_is_signed(desk):
    def forge(response):
        stored = response.acks[0].stored
        if stored.index == 0:
            forgery and forgery(stored)
            stored.leaf_hash = leaf_hash(stored.copy.record if forgery else b"other")

    with Relay(desk.ledger) as relay, desk.client(relay.url, acks="") as client:
        relay.on_response = forge
        for forgery, why in FORGERIES:  # noqa: B007
            with guarded(client=client, task="pay") as top:
                pass
            with pytest.raises(Disputed, match=why):
                client.flush()
            assert chains_in(desk.ledger, top.goal) == [[([1], True)]], why


def test_the_ledger_is_asked_for_nothing_more_without_a_safeguard(desk, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_POLICY", str(desk.folder / "missing"))
    asked = set()
    with Relay(desk.ledger) as relay, counterfoil.Client(relay.url) as client:
        relay.on_request = lambda request: asked.update(field.name for field, _ in request.ListFields())
        with guarded(client=client), counterfoil.tool_call("find", cost=eur(0)):
            pass
    assert asked == {"event", "events"}
