"""What a proxy has not sent when it is killed or ends, and `counterfoil spool`."""

import json
import os
import re
import stat
from select import select

import pytest

from secured import SecuredLedger
from services import LIMIT, eventually

from .goals import Goal, run
from .mcp_proxy import text


@pytest.fixture
def spool(tmp_path, monkeypatch):
    """The usual folder of a user whose home is new."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("COUNTERFOIL_SPOOL", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / ".local/state/counterfoil/spool"


@pytest.fixture
def goal(own_ledger, spool):
    return Goal(own_ledger).open()


def waiting():
    return [json.loads(line) for line in run("spool", "--json").stdout.splitlines()]


def kill_after_a_call(ledger, goal, mcp_proxy, *options):
    """The ledger has heard that the call began, and not that it ended."""
    proxy = mcp_proxy("--goal", goal.id, *options)
    proxy.begin(1, "transfer")
    goal.await_calls("running")
    eventually(lambda: not waiting())
    ledger.halt()
    proxy.finish(1, text("done"))
    proxy.process.kill()
    proxy.process.wait(LIMIT)
    ledger.start()


def test_the_next_proxy_sends_and_signs_what_a_killed_one_left(own_ledger, goal, spool, mcp_proxy, tmp_path):
    (tmp_path / "producers").write_text(run("keygen", "proxy", "-o", tmp_path / "key").stdout)
    kill_after_a_call(own_ledger, goal, mcp_proxy, "--key", tmp_path / "key")
    assert {stat.S_IMODE(path.stat().st_mode) for path in spool.iterdir()} == {0o600}
    assert stat.S_IMODE(spool.stat().st_mode) == 0o700
    # One that does not have the key is another sender.
    assert mcp_proxy().leave() == 0
    goal.await_calls("running")
    assert mcp_proxy("--key", tmp_path / "key").leave() == 0
    assert ([call["outcome"] for call in goal.calls()], list(spool.iterdir())) == (["ok"], [])
    end = next(at for at, event in enumerate(goal.events()) if event.get("tool_call", {}).get("outcome") == "ok")
    assert any(end in event["signed"].get("events", []) for event in goal.events("signed"))


def test_a_running_proxy_sends_what_a_killed_one_left(own_ledger, goal, mcp_proxy):
    mcp_proxy().complete(1, "search")
    kill_after_a_call(own_ledger, goal, mcp_proxy)
    goal.await_calls("ok")


def test_the_command_lists_and_sends_it(own_ledger, goal, spool, mcp_proxy):
    kill_after_a_call(own_ledger, goal, mcp_proxy)
    [file] = spool.iterdir()
    with file.open("a") as cut_off:
        cut_off.write('{"goal": "')
    assert f"1 event for {own_ledger.url} since " in run("spool").stdout
    elsewhere = own_ledger.url.replace("127.0.0.1", "localhost")
    assert "1 event of other senders left" in run("spool", "send", "--ledger", elsewhere).stdout
    sent = run("spool", "send", "--ledger", elsewhere, "--sender", waiting()[0]["sender"])
    assert (sent.returncode, sent.stdout) == (0, "1 event sent\n")
    assert ([call["outcome"] for call in goal.calls()], list(spool.iterdir())) == (["ok"], [])
    assert run("spool").stdout.startswith("No events wait")


def test_a_damaged_file_is_named_and_kept(own_ledger, goal, spool, mcp_proxy):
    kill_after_a_call(own_ledger, goal, mcp_proxy)
    [file] = spool.iterdir()
    file.write_text(file.read_text() + "not an event\n")
    sent, proxy = run("spool", "send"), mcp_proxy()
    assert (sent.returncode, proxy.leave()) == (1, 0)
    for said in (sent.stderr, proxy.errors()):
        assert re.search(f"{file}.*line 3", said), said
    assert ([call["outcome"] for call in goal.calls()], list(spool.iterdir())) == (["ok"], [file])
    assert [line.strip() for line in file.read_text().splitlines()[1:]] == ["", "not an event"]


def test_no_credential_is_written_to_disk(own_ledger, goal, spool, mcp_proxy, tmp_path):
    (tmp_path / "producers").write_text(run("keygen", "proxy", "-o", tmp_path / "key").stdout)
    key = ["--key", tmp_path / "key"]
    own_ledger.halt()
    spooling, saving = mcp_proxy("--goal", goal.id, *key), mcp_proxy("--goal", goal.id, "--spool", "off")
    for proxy in (spooling, saving):
        proxy.complete(1, "login", arguments={"user": "ann", "password": "made-up"})
    saving.process.terminate()
    copies = {file: file.read_text() for file in spool.iterdir()}
    saving.process.wait(LIMIT)
    [saved] = tmp_path.glob("counterfoil-*.jsonl")
    for written in ("".join(copies.values()), saved.read_text()):
        assert ("ann" in written, "made-up" in written) == (True, False)

    # A kill after the ledger's answer leaves files whose events it already has, from the copies with the credential.
    own_ledger.start()
    goal.await_calls("ok")
    assert spooling.leave() == 0
    for file, written in copies.items():
        file.write_text(written)
    sent = run("spool", "send", *key)
    assert (sent.returncode, sent.stdout, sent.stderr) == (0, "2 events sent\n", "")
    assert goal.content("arguments") == ['{"user": "ann", "password": "[redacted:password]"}']


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_file_is_not_sent(own_ledger, goal, spool, mcp_proxy):
    kill_after_a_call(own_ledger, goal, mcp_proxy)
    os.chown(next(spool.iterdir()), 1234, 1234)
    assert (run("spool", "send").stdout, mcp_proxy().leave()) == ("0 events sent\n", 0)
    goal.await_calls("running")


def test_a_proxy_that_ends_says_what_is_left(own_ledger, goal, mcp_proxy):
    own_ledger.halt()
    spooling, saving = mcp_proxy("--goal", goal.id), mcp_proxy("--goal", goal.id, "--spool", "off")
    for proxy in (spooling, saving):
        proxy.complete(1, "search")
        proxy.process.terminate()
    assert [proxy.process.wait(LIMIT) for proxy in (spooling, saving)] == [2, 2]
    assert re.search("2 events did not reach the ledger.*`counterfoil spool send`", spooling.errors())
    [saved] = re.findall("2 events did not reach the ledger.*`counterfoil append (.*)`", saving.errors())
    own_ledger.start()
    assert (run("spool", "send").stdout, run("append", saved).returncode) == ("2 events sent\n", 0)
    assert [call["outcome"] for call in goal.calls()] == ["ok", "ok"]


def test_new_work_waits_while_the_ledger_is_away_and_the_folder_is_full(own_ledger, goal, spool, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    proxy.complete(1, "search")
    goal.await_calls("ok")
    eventually(lambda: not waiting())
    with (spool / "sparse").open("w") as large:
        large.truncate((1 << 30) + 1)
    own_ledger.halt()
    proxy.begin(2, "search")
    eventually(lambda: "the spool is full" in proxy.errors())
    proxy.finish(2, text("done"))
    proxy.call(3, "search")
    assert select([proxy.server.socket], [], [], 0.5)[0] == []
    own_ledger.start()
    goal.await_calls("ok", "ok", "running")


def test_an_unfit_folder_is_an_error_if_it_was_named_and_else_a_warning(goal, mcp_proxy, tmp_path):
    (tmp_path / ".local").write_text("")
    refused = run("proxy", "mcp", "--spool", tmp_path / ".local/spool", "--", "true")
    assert (refused.returncode, "cannot write the spool" in refused.stderr) == (2, True)
    proxy = mcp_proxy("--goal", goal.id)
    proxy.complete(1, "search")
    goal.await_calls("ok")
    assert "only in memory" in proxy.errors()


def test_a_revoked_token_ends_enforced_work_and_its_end_is_kept(spool, mcp_proxy, tmp_path, monkeypatch):
    with SecuredLedger(tmp_path, tls=False) as ledger:
        monkeypatch.setenv("COUNTERFOIL_LEDGER", ledger.url)
        monkeypatch.setenv("COUNTERFOIL_TOKEN", ledger.token("proxy"))
        goal = Goal(ledger).open()
        enforcing, recording = mcp_proxy("--goal", goal.id, "--enforce"), mcp_proxy("--goal", goal.id)
        enforcing.begin(1, "export")
        recording.begin(1, "search")
        goal.await_calls("running", "running")
        ledger.revoke("proxy")
        assert enforcing.refusal(1)
        recording.finish(1, text("done"))
        for proxy in (enforcing, recording):
            proxy.process.kill()
        assert os.environ["COUNTERFOIL_TOKEN"] not in "".join(file.read_text() for file in spool.iterdir())

        chosen = ["spool", "send", "--sender", waiting()[0]["sender"]]
        monkeypatch.setenv("COUNTERFOIL_TOKEN", ledger.token("stranger", "--role", "writer", "--agent", "other"))
        assert "2 events of other senders left" in run("spool", "send").stdout
        assert (run(*chosen).returncode, waiting()[0]["events"]) == (1, 2)
        monkeypatch.setenv("COUNTERFOIL_TOKEN", ledger.token("next"))
        assert (run(*chosen).returncode, waiting()) == (0, [])
        goal.await_calls("cancelled", "ok")


def test_a_kept_file_holds_only_what_the_ledger_has_refused(spool, mcp_proxy, tmp_path, monkeypatch):
    with SecuredLedger(tmp_path, tls=False) as ledger:
        (token := tmp_path / "token").write_text(ledger.token("first"))
        monkeypatch.setenv("COUNTERFOIL_LEDGER", ledger.url)
        monkeypatch.setenv("COUNTERFOIL_TOKEN_FILE", str(token))
        old, new = Goal(ledger).open(), Goal(ledger)
        token.write_text("not-a-token")
        proxy = mcp_proxy()
        proxy.begin(1, "search", new.carrier())
        eventually(lambda: "will be sent again" in proxy.errors())
        proxy.complete(2, "forbidden-tool", old.carrier())
        proxy.complete(3, "stored-tool", new.carrier())
        token.write_text(ledger.token("second", "--role", "writer", "--agent", "*"))
        eventually(lambda: "stays in the spool" in proxy.errors())
        proxy.leave()
        kept = "".join(file.read_text() for file in spool.iterdir())
        assert (kept.count("forbidden-tool"), kept.count("stored-tool"), waiting()[0]["events"]) == (2, 0, 2)


def test_what_a_token_of_another_group_cannot_send_is_kept(spool, mcp_proxy, tmp_path, monkeypatch):
    with SecuredLedger(tmp_path, tls=False) as ledger:
        (token := tmp_path / "token").write_text(ledger.token("first"))
        monkeypatch.setenv("COUNTERFOIL_LEDGER", ledger.url)
        monkeypatch.setenv("COUNTERFOIL_TOKEN_FILE", str(token))
        goal = Goal(ledger).open(approvals={"items": [{"action": "pay"}]})
        proxy = mcp_proxy("--goal", goal.id, "--enforce")
        proxy.call(1, "pay")
        ledger.held(goal.id)
        ledger.revoke("first")
        assert "revoked" in proxy.refusal(1)
        eventually(lambda: "will be sent again" in proxy.errors())

        token.write_text(ledger.token("second", "--role", "writer", "--agent", "*"))
        eventually(lambda: "stays in the spool" in proxy.errors())
        proxy.leave()
        after = mcp_proxy()
        assert (after.leave(), "stays in the spool" in after.errors(), waiting()[0]["events"]) == (0, True, 1)
        token.write_text(ledger.token("third"))
        monkeypatch.setenv("COUNTERFOIL_TOKEN_FILE", str(tmp_path / "data/../token"))
        assert (mcp_proxy().leave(), waiting()) == (0, [])
        assert goal.events("tool_call")[-1]["tool_call"]["outcome"] == "cancelled"
