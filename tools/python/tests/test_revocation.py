import asyncio
import threading

import pytest

import counterfoil
from cast import agent, eur, goal, guarded
from counterfoil import Client, Credentials, Stopped, Unauthorized, Undelivered, _notices
from secured import SecuredLedger
from services import LIMIT, eventually


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with SecuredLedger(tmp_path_factory.mktemp("secured"), tls=False) as ledger:
        yield ledger


@pytest.fixture
def token(tmp_path):
    return tmp_path / "token"


def connect(ledger, token):
    credentials = Credentials(token_file=token)
    return Client(ledger.url, credentials=credentials, patience=LIMIT, spool=token.with_name("spool"))


def outcomes(ledger, work):
    return [(call["tool"], call["outcome"]) for call in ledger.tree(work.goal)["tree"]["calls"]]


def test_a_revocation_stops_enforced_work_and_its_last_events_are_kept(secured, token, monkeypatch):
    async def enforced():
        with pytest.raises(Stopped, match=r"UNAUTHENTICATED.*revoked"):
            async with guarded(client=client) as top, counterfoil.tool_call("pay", cost=eur(1)):
                client._link.patience = 0.05
                await asyncio.to_thread(secured.revoke, "revoked")
                await asyncio.Future()
        return top

    monkeypatch.setattr(_notices, "_GRACE", 0.5)
    token.write_text(secured.token("revoked"))
    client, told = connect(secured, token), threading.Event()
    with goal(client=client) as recorded:
        with counterfoil.handover(agent("clerk"), enforce=True) as clerk, counterfoil.step("think") as thinking:
            thinking.on_stop(told.set)
            top = asyncio.run(enforced())
            assert told.wait(LIMIT)
            assert clerk.stopped
            with pytest.raises(Stopped), counterfoil.tool_call("unasked", enforce=False):
                pytest.fail("it ran")
        with counterfoil.tool_call("log"):
            assert not recorded.stopped
    with pytest.raises(Undelivered) as raised:
        client.close()
    assert raised.value.lost == 0
    assert outcomes(secured, top) == [("pay", "running")]

    token.write_text(secured.token("successor"))
    with connect(secured, token) as client:
        client.flush()
    assert (outcomes(secured, top), outcomes(secured, recorded)) == ([("pay", "cancelled")], [("log", "ok")])
    assert secured.running(top.goal) == secured.running(recorded.goal) == []


def test_a_token_file_that_is_gone_for_a_while_and_then_replaced_late_stops_nothing(secured, token, caplog):
    token.write_text(secured.token("old"))
    new = secured.token("new")
    with connect(secured, token) as client, guarded(client=client) as top:
        with counterfoil.tool_call("pay", cost=eur(1)):
            token.unlink()
            eventually(lambda: "stays in use" in caplog.text)
            secured.revoke("old")
            eventually(lambda: "no stops or approvals arrive" in caplog.text)
            token.write_text(new)
        client.flush()
        eventually(lambda: client._link.notices._refused_since is None)
        assert not top.stopped
        secured.stop(top.goal)
        with pytest.raises(Stopped, match="A person"):
            top.sleep(LIMIT)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_held_request_ends_when_its_credential_is_revoked(secured, token, monkeypatch, is_replaced):
    def revoke():
        secured.held(top.goal)
        if is_replaced:
            token.write_text(secured.token("stranger", "--role", "writer", "--agent", "*"))
        client._link.patience = LIMIT if is_replaced else 0.05
        secured.revoke(name)

    monkeypatch.setattr(_notices, "_GRACE", LIMIT if is_replaced else 0)
    token.write_text(secured.token(name := f"holder-{is_replaced}".lower()))
    client = connect(secured, token)
    with guarded(client=client, approval_timeout=LIMIT / 4) as top:
        (thread := threading.Thread(target=revoke)).start()
        with pytest.raises(Unauthorized if is_replaced else Stopped), counterfoil.tool_call("pay", cost=eur(6)):
            pytest.fail("it ran")
        thread.join()
    with pytest.raises(Undelivered):
        client.close()


def test_an_expired_certificate_stops_enforced_work(tmp_path, monkeypatch):
    monkeypatch.setattr(_notices, "_GRACE", 0.5)
    with SecuredLedger(tmp_path) as ledger:
        credentials = ledger.workload("assistant")
        with Client(ledger.url, credentials=credentials, patience=LIMIT, spool=tmp_path / "spool") as client:
            pay = counterfoil.tool_call("pay", cost=eur(1))
            with pytest.raises(Stopped, match="certificate"), guarded(client=client) as top, pay as call:
                client._link.patience = 0.05
                ledger.workload("assistant", seconds=-60)
                call.sleep(LIMIT)
            ledger.workload("assistant")
            client._link.patience = LIMIT
        assert outcomes(ledger, top) == [("pay", "cancelled")]
