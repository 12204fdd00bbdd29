import asyncio

import pytest

import counterfoil
from cast import goal, run_python
from counterfoil import Client, Scope
from http_relay import Relay
from services import LIMIT


def call(times):
    for number in range(times):
        with counterfoil.tool_call("count", arguments={"number": number}):
            pass


def test_nothing_is_lost_or_doubled_across_a_restart(own_ledger, caplog):
    with Client(patience=LIMIT) as client, goal(client=client) as top:
        call(500)
        own_ledger.halt()
        call(1000)
        with pytest.raises(counterfoil.Undelivered) as raised:
            client.flush(0.2)
        own_ledger.start()
        call(500)
    assert raised.value.waiting >= 2000
    assert len(own_ledger.events(top.goal)) == 2 + 2 * 2000
    assert own_ledger.findings(top.goal) == []
    assert "Events are kept until" in caplog.text


def test_with_several_addresses_events_go_to_the_one_that_leads(ledger):
    with Relay(ledger) as gone:
        pass
    with Relay(ledger) as first, Relay(ledger) as second:
        first.is_standby = True
        with Client(f"{gone.url}, {first.url},{second.url}", patience=LIMIT) as client, goal(client=client) as top:
            call(10)
            client.flush()
            first.is_standby, second.is_standby = False, True
            call(10)
    assert len(ledger.events(top.goal)) == 42


def test_a_token_goes_to_none_of_several_addresses_in_the_clear():
    with pytest.raises(ValueError, match=r"the ledger is at http://b\.invalid"):
        Client("https://a.invalid,http://b.invalid", credentials=counterfoil.Credentials(token="secret"))


def test_events_whose_acknowledgement_was_lost_are_not_doubled(ledger):
    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        relay.lost_acks = 3
        with goal(client=client) as top:
            call(10)
    assert relay.lost_acks == 0
    assert len(ledger.events(top.goal)) == 22


def test_a_full_queue_refuses_new_work_and_keeps_every_end(own_ledger):
    own_ledger.halt()
    with Client(patience=0.2, queue_bytes=10_000) as client:
        with goal(client=client) as top, counterfoil.tool_call("outer"), pytest.raises(counterfoil.QueueFull):
            call(1000)
        own_ledger.start()
        client.flush(LIMIT)
    calls = own_ledger.tree(top.goal)["tree"]["calls"]
    assert 1 < len(calls) < 100
    assert {each["outcome"] for each in calls} == {"ok"}


def test_a_full_queue_holds_a_fast_producer_back(ledger):
    async def main(client):
        async with goal(client=client) as top:
            for _ in range(20):
                async with counterfoil.tool_call("count"):
                    pass
        return top

    with Client(patience=LIMIT, queue_bytes=1) as client:
        top = asyncio.run(main(client))
    assert len(ledger.events(top.goal)) == 42


def test_a_refusal_is_logged_and_raised_by_the_next_flush(ledger, caplog):
    with Client(patience=LIMIT) as client:
        with goal(client=client) as top:
            with counterfoil.handover("clerk", scope=Scope(allow=[""])):
                pass
            with counterfoil.tool_call("x", capability="x" * (33 << 20)):
                pass
        with pytest.raises(counterfoil.Undelivered) as raised:
            client.flush()
    assert (raised.value.lost, raised.value.waiting) == (2, 0)
    assert "handover.scope.allow" in caplog.text
    assert "closed" in ledger.events(top.goal)[-1]


def test_closing_with_no_spool_says_what_was_not_delivered(own_ledger, caplog):
    own_ledger.halt()
    client = Client(patience=0.2, spool="off")
    with goal(client=client) as top:
        pass
    assert f"Events of goal {top.goal} have not reached" in caplog.text
    with pytest.raises(counterfoil.Undelivered) as raised:
        client.close()
    assert raised.value.lost == 2
    with pytest.raises(counterfoil.Refused, match="closed"), goal(client=client):
        pass


def test_the_end_of_the_program_delivers_what_is_left(ledger):
    done = run_python("""
        import counterfoil
        block = counterfoil.goal("assistant")
        print(block.__enter__().goal)
        for _ in range(300):
            with counterfoil.tool_call("count"):
                pass
    """)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(ledger.events(done.stdout.strip())) == 601


def test_the_end_of_the_program_says_what_is_left(own_ledger, tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_SPOOL", str(tmp_path / "spool"))
    own_ledger.halt()
    done = run_python("""
        import counterfoil
        with counterfoil.goal("assistant", client=counterfoil.Client(patience=0.2)):
            pass
    """)
    assert f"in {tmp_path / 'spool'}: 2 " in done.stderr
