import os
import time
from dataclasses import replace

import pytest

import counterfoil
from cast import agent, goal, guarded, run_python
from counterfoil import Client, Credentials
from secured import Authority, SecuredLedger
from services import LIMIT, eventually


@pytest.fixture
def secured(tmp_path):
    with SecuredLedger(tmp_path) as ledger:
        yield ledger


def connect(ledger, credentials=None, patience=LIMIT, **fields):
    credentials = credentials or Credentials(tls_ca=ledger.own.tls_ca, **fields)
    return Client(ledger.url, credentials=credentials, patience=patience)


def variables(credentials):
    return {f"COUNTERFOIL_{name.upper()}": str(value) for name, value in vars(credentials).items() if value}


def call():
    with counterfoil.tool_call("orders.find", cost=counterfoil.Money(0, "EUR")):
        pass


def assert_hears_a_stop(ledger, top):
    ledger.stop(top.goal)
    eventually(lambda: top.stopped)


@pytest.mark.parametrize("tls", [True, False])
def test_a_writers_token_from_the_environment_is_enough(tmp_path, tls):
    with SecuredLedger(tmp_path, tls=tls) as ledger:
        given = Credentials(token=ledger.token("desk"), tls_ca=ledger.own.tls_ca)
        code = """
            import counterfoil
            with counterfoil.goal("assistant", scope=counterfoil.Scope(depth=1), enforce=True) as goal:
                with counterfoil.tool_call("orders.find"):
                    print(goal.goal)
        """
        done = run_python(code, env=os.environ | variables(given) | {"COUNTERFOIL_LEDGER": ledger.url})
        assert (done.returncode, done.stderr) == (0, "")
        assert ledger.submitters(done.stdout.strip()) == {"token:desk"}


def test_a_workload_asks_and_hears_a_stop_after_a_quiet_time(secured, caplog):
    with connect(secured, secured.workload("assistant")) as client, guarded(client=client) as top:
        call()
        time.sleep(2.5)
        call()
        assert secured.submitters(top.goal) == {"spiffe://example.org/assistant"}
        assert_hears_a_stop(secured, top)
    assert caplog.text == ""


def test_rotation_loses_nothing_and_raises_no_alarm(secured, caplog):
    calls, end = 0, time.monotonic() + 5
    with connect(secured, secured.workload("assistant", seconds=4)) as client, guarded(client=client) as top:
        while time.monotonic() < end:
            with counterfoil.step("think"):
                secured.workload("assistant")
            call()
            calls += 1
            time.sleep(0.05)
        assert_hears_a_stop(secured, top)
    assert [each["outcome"] for each in secured.tree(top.goal)["tree"]["calls"]] == ["ok"] * calls
    assert caplog.text == ""


def test_events_outlast_a_certificate_that_is_renewed_too_late(secured, caplog):
    with connect(secured, secured.workload("assistant", seconds=3), patience=1) as client:
        with goal(client=client) as top:
            client.flush(LIMIT)
            time.sleep(3.5)
            call()
            with pytest.raises(counterfoil.Unreachable), counterfoil.tool_call("pay", enforce=True):
                pytest.fail("it ran")
            secured.workload("assistant")
            assert_hears_a_stop(secured, top)
        client.flush(LIMIT)
    assert secured.tree(top.goal)["tree"]["calls"][0]["outcome"] == "ok"
    assert "Events are kept until" in caplog.text


def test_a_new_bundle_is_taken_up(secured, tmp_path):
    bundle = tmp_path / "bundle.pem"
    bundle.write_bytes(Authority("another").pem)
    with connect(secured, Credentials(token=secured.token("desk"), tls_ca=bundle), patience=0.5) as client:
        with guarded(client=client) as top, pytest.raises(counterfoil.Unreachable):
            call()
        bundle.write_bytes(bundle.read_bytes() + secured.authority.pem)
        client.flush(LIMIT)
    assert "closed" in secured.events(top.goal)[-1]


def test_a_key_that_is_out_of_step_leaves_the_last_pair_in_use(secured, caplog):
    own = secured.workload("assistant")
    with connect(secured, own) as client, guarded(client=client):
        own.tls_key.write_bytes(secured.workload("clerk").tls_key.read_bytes())
        call()
        eventually(lambda: "stays in use" in caplog.text)
        call()
    assert "PRIVATE" not in caplog.text


def test_a_revoked_token_refuses_work_until_its_file_is_replaced(secured, tmp_path, caplog):
    file = tmp_path / "token"
    file.write_text(secured.token("old") + "\n")
    with connect(secured, token_file=file, token="unused") as client, guarded(client=client) as top:
        call()
        client.flush()
        secured.revoke("old")
        with pytest.raises(counterfoil.Unauthorized, match="revoked"):
            call()
        eventually(lambda: "no events are recorded" in caplog.text)
        file.write_text(secured.token("new"))
        call()
        assert secured.submitters(top.goal) == {"token:old", "token:new"}
        assert_hears_a_stop(secured, top)
    assert [each["outcome"] for each in secured.tree(top.goal)["tree"]["calls"]] == ["ok", "cancelled", "ok"]


@pytest.mark.parametrize("kind", ["none", "unknown", "auditor"])
def test_a_wrong_credential_is_loud_and_refuses_enforced_work(secured, caplog, kind):
    token = {"none": None, "unknown": "not-the-token", "auditor": secured.token("ada", "--role", "auditor")}[kind]
    status = "PERMISSION_DENIED" if kind == "auditor" else "UNAUTHENTICATED"
    client = connect(secured, token=token, patience=1)
    with guarded(client=client), pytest.raises(counterfoil.Unauthorized, match=status) as raised:
        call()
    with pytest.raises(counterfoil.Undelivered, match=status):
        client.close()
    errors = [record.message for record in caplog.records if record.levelname == "ERROR"]
    assert sum("no events are recorded" in error and status in error for error in errors) == 1
    assert kind == "auditor" or "no stops or approvals arrive" in caplog.text
    assert not token or token not in caplog.text + str(raised.value)


def test_a_certificate_of_another_authority_refuses_enforced_work(secured, tmp_path, caplog):
    foreign = replace(Authority("another").issue(tmp_path / "foreign", "assistant"), tls_ca=secured.own.tls_ca)
    client = connect(secured, foreign, patience=0.5)
    with guarded(client=client), pytest.raises(counterfoil.Unreachable):
        call()
    with pytest.raises(counterfoil.Undelivered):
        client.close()
    assert secured.url in caplog.text


def test_a_workload_cannot_act_as_another_agent(secured, caplog):
    with connect(secured, secured.workload("assistant")) as client:
        with (
            guarded(client=client),
            counterfoil.handover(agent("clerk"), max_cost=counterfoil.Money(1, "EUR")),
            pytest.raises(counterfoil.Unauthorized, match="PERMISSION_DENIED"),
        ):
            call()
        client.flush()
        with counterfoil.goal("clerk", enforce=True, client=client), pytest.raises(counterfoil.Unauthorized):
            call()
        with pytest.raises(counterfoil.Undelivered):
            client.flush()
    assert "refused it as forbidden" in caplog.text


RESUME = """
    import os
    import counterfoil
    try:
        with counterfoil.resume(os.environ, enforce=True):
            with counterfoil.tool_call("orders.find", cost=counterfoil.Money(0, "EUR")):
                print("ran")
    except counterfoil.Error as error:
        print(type(error).__name__)
"""


def test_two_workloads_of_a_group_share_a_goal_and_an_outsider_is_refused(secured):
    def resume_as(name):
        return run_python(RESUME, env=os.environ | counterfoil.environ() | variables(secured.workload(name)))

    with (
        connect(secured, secured.workload("assistant")) as client,
        goal(client=client, enforce=True) as top,
        counterfoil.handover(agent("clerk")),
    ):
        done = resume_as("clerk")
        assert (done.stdout, done.stderr) == ("ran\n", "")
        assert resume_as("outsider").stdout == "Unauthorized\n"
    assert secured.submitters(top.goal) == {"spiffe://example.org/assistant", "spiffe://example.org/clerk"}
    assert secured.findings(top.goal) == []


def test_another_groups_stop_does_not_hold_a_resume_up(secured):
    own, carriers = secured.workload("assistant"), {}
    with connect(secured, own) as client:
        for name in ("going", "stopped"):
            with goal(client=client, id=name):
                carriers[name] = counterfoil.headers()
    with (
        connect(secured, secured.workload("outsider")) as client,
        counterfoil.goal("outsider", stoppers=["user-17"], id="foreign", client=client),
    ):
        pass
    secured.stop("stopped")
    secured.stop("foreign")
    began = time.monotonic()
    with connect(secured, own) as client:
        with pytest.raises(counterfoil.Stopped), counterfoil.resume(carriers["stopped"], client=client):
            pytest.fail("it ran")
        with counterfoil.resume(carriers["going"], client=client):
            assert time.monotonic() - began < LIMIT / 4


def test_unfit_settings_are_refused_before_any_connection(tmp_path, monkeypatch):
    secret = Credentials(token="hush")
    assert "hush" not in repr(secret)
    for url in ("http://localhost:1", "http://[::1]:1", "https://ledger.invalid"):
        Client(url, credentials=secret)
    (tmp_path / "junk").write_text("hush hush")
    for url, fields, words in [
        ("http://ledger.invalid", {"token": "hush"}, "only over https"),
        ("https://:hush@localhost:1", {}, "no user or password"),
        ("https://localhost:1", {"token": "hush\nhush"}, "printable ASCII"),
        ("https://localhost:1", {"token_file": tmp_path / "missing"}, "missing"),
        ("https://localhost:1", {"tls_ca": tmp_path / "junk"}, "certificates in PEM"),
        ("https://localhost:1", {"tls_cert": tmp_path / "junk"}, "or neither"),
    ]:
        with pytest.raises(ValueError, match=words) as raised:
            Client(url, credentials=Credentials(**fields))
        assert "hush" not in str(raised.value)
    monkeypatch.setenv("COUNTERFOIL_TLS_SERVER_ID", "spiffe://example.org/ledger")
    with pytest.raises(ValueError, match="DNS name or address"):
        Client("https://localhost:1")
