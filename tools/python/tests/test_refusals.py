"""What becomes of an event that the ledger refuses, and of the work below it."""

import json

import pytest

import counterfoil
from cast import eur, goal, guarded
from counterfoil import Budget, Client, Credentials, Refused, Scope, Stopped, Undelivered, _notices, _outbox
from counterfoil.ledger.v1.ledger_pb2 import REASON_DAMAGED, AppendResponse
from http_relay import Relay
from secured import SecuredLedger
from services import LIMIT, eventually


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with SecuredLedger(tmp_path_factory.mktemp("secured"), tls=False) as ledger:
        yield ledger


def lone_token(ledger, name):
    """A writer's that is in no group, and so is forbidden the goals of any other."""
    return ledger.token(name, "--role", "writer", "--agent", "*")


def connect(ledger, folder):
    credentials = Credentials(token_file=folder / "token")
    return Client(ledger.url, credentials=credentials, patience=LIMIT, spool=folder / "spool")


def spooled(folder):
    files = sorted((folder / "spool").iterdir())
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()[1:] if line.strip()]


def pay():
    with counterfoil.tool_call("pay", cost=eur(1), enforce=True):
        pytest.fail("it ran")


def test_ends_that_only_a_new_token_is_forbidden_stay_in_the_spool(secured, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(_notices, "_GRACE", 0)
    monkeypatch.setattr(_outbox, "_LEFTOVER_SECONDS", 0.02)
    (token := tmp_path / "token").write_text(lone_token(secured, "a1"))
    with connect(secured, tmp_path) as client:
        with pytest.raises(Stopped), guarded(client=client) as top, counterfoil.tool_call("pay", cost=eur(1)) as call:
            client._link.patience = 0.05
            secured.revoke("a1")
            call.sleep(LIMIT)
        token.write_text(lone_token(secured, "a2"))
        eventually(lambda: caplog.text.count("as forbidden") == 2)
        with pytest.raises(Undelivered, match=r"is kept.*`counterfoil spool`") as raised:
            client.flush()
        assert (raised.value.waiting, raised.value.lost, len(spooled(tmp_path))) == (2, 0, 2)

    with connect(secured, tmp_path) as client:
        client.flush()
        with goal(client=client):
            pass
    assert (caplog.text.count("is kept"), len(spooled(tmp_path))) == (4, 2)

    token.write_text(lone_token(secured, "a1"))
    with connect(secured, tmp_path) as client:
        client.flush()
    assert (spooled(tmp_path), secured.running(top.goal)) == ([], [])


def test_what_an_accepted_token_is_forbidden_is_deleted(secured, tmp_path):
    (tmp_path / "token").write_text(secured.token("clerk", "--role", "writer", "--agent", "clerk"))
    with connect(secured, tmp_path) as client:
        with goal(client=client):
            pass
        with pytest.raises(Undelivered, match="are lost"):
            client.flush()
    assert spooled(tmp_path) == []


def test_an_event_of_a_damaged_goal_stays_until_it_is_taken(ledger, tmp_path):
    def damage(response):
        for ack in response.acks if isinstance(response, AppendResponse) else ():
            ack.refusal.reason = REASON_DAMAGED

    with Relay(ledger) as relay:
        relay.on_response = damage
        client = Client(relay.url, patience=LIMIT, spool=tmp_path / "spool")
        with pytest.raises(Undelivered, match="is kept"), client, goal(client=client):
            pass
        with Client(relay.url, patience=LIMIT, spool=tmp_path / "spool") as client:
            client.flush()
        assert len(spooled(tmp_path)) == 2
        relay.on_response = lambda response: None
        with Client(relay.url, patience=LIMIT, spool=tmp_path / "spool") as client:
            client.flush()
    assert spooled(tmp_path) == []


def test_a_kept_file_holds_only_what_the_ledger_has_refused(ledger, tmp_path):
    def damage(response):
        for ack in response.acks[-refused:] if isinstance(response, AppendResponse) else ():
            ack.refusal.reason = REASON_DAMAGED

    with Relay(ledger) as relay:
        relay.on_response, refused = damage, 2
        client = Client(relay.url, patience=LIMIT, spool=tmp_path / "spool")
        # With the lock, the four events get into one file and one batch.
        with pytest.raises(Undelivered, match="is kept"), client, client._connect().outbox._changed:
            client._link.patience = 0
            with goal(client=client), counterfoil.tool_call("find"):
                pass
            client._link.patience = LIMIT
        assert ["closed" in event for event in spooled(tmp_path)] == [False, True]
        refused = 1
        with Client(relay.url, patience=LIMIT, spool=tmp_path / "spool") as client:
            client.flush()
        assert ["closed" in event for event in spooled(tmp_path)] == [True]


def test_work_below_a_refused_event_is_refused_with_the_ledgers_reason(ledger):
    unfit = Scope(budget=Budget(money=eur(5), time_zone="Mars/Olympus"))
    with Client(patience=LIMIT) as client:
        with goal(client=client, scope=unfit), pytest.raises(Refused, match=r"opening.*time_zone") as first:
            pay()
        with (
            goal(client=client),
            counterfoil.tool_call("find", enforce=True),
            counterfoil.handover("clerk", scope=unfit, enforce=False),
            pytest.raises(Refused, match=r"above it.*time_zone") as second,
        ):
            pay()
        assert first.type is second.type is Refused
        with pytest.raises(Undelivered):
            client.flush()
