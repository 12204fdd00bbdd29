import asyncio
import hashlib
import json
import os
import re
import secrets
import shutil
import subprocess
import time
from datetime import timedelta

import pytest

import counterfoil
from cast import eur, goal, guarded, python, run_python
from counterfoil import Budget, Client, Credentials, Scope, Undelivered, _leftovers, _outbox
from http_relay import Relay
from secured import Authority
from services import LIMIT, PROGRAM, eventually

# No process has a number above 2**22.
DEAD = 2**22 + 1


@pytest.fixture
def spool(tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_SPOOL", str(tmp_path / "spool"))
    return tmp_path / "spool"


@pytest.fixture
def away(ledger):
    """An address at which the ledger takes nothing, until `is_standby` is unset."""
    with Relay(ledger) as relay:
        relay.is_standby = True
        yield relay


def call(**options):
    with counterfoil.tool_call("find", **options):
        pass


def spooled(spool):
    return [json.loads(line) for file in sorted(spool.glob("*.jsonl")) for line in file.read_bytes().splitlines()[1:]]


def abandon(client):
    """Records a goal, and closes the client while the ledger is away."""
    with goal(client=client) as top:
        pass
    with pytest.raises(Undelivered) as raised:
        client.close()
    return top.goal, raised.value


def step(goal_id, event_id):
    return json.dumps({"goal": goal_id, "id": event_id, "time": "2026-01-01T00:00:00Z", "step": {}}) + "\n"


def leave(spool, url, text, *, process=DEAD, micros=1):
    """Writes a file as the specification has it."""
    header = f'{{"spool":1,"client":"python","ledger":"{url}","credential":"","key":""}}'
    spool.mkdir(exist_ok=True)
    file = spool / f"{hashlib.sha256(header.encode()).hexdigest()[:16]}-{micros:017}-{process}-abc.jsonl"
    file.write_text(f"{header}\n{text}")
    return file


def ids(ledger, goal_id):
    return [event["id"] for event in ledger.events(goal_id)]


def test_a_process_that_is_killed_while_the_ledger_is_down_loses_nothing(own_desk, spool):
    code = """
        import counterfoil
        with counterfoil.goal("assistant") as goal:
            counterfoil.flush(60)
            print(goal.goal, flush=True)
            input()
            with counterfoil.tool_call("bank.transfer", arguments={"to": "Größe 😀\\u2028"}) as call:
                call.result = "sent"
            print("sent", flush=True)
            input()
    """
    ledger, pipes = own_desk.ledger, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python(code), env=own_desk.environ(), **pipes) as process:
        try:
            killed = process.stdout.readline().strip()
            ledger.halt()
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "sent\n"
        finally:
            process.kill()
    ledger.start()
    done = run_python("import counterfoil; counterfoil.flush(60)", env=own_desk.environ())
    assert (done.returncode, done.stderr) == (0, "")
    assert [(each["tool"], each["outcome"]) for each in ledger.tree(killed)["tree"]["calls"]] == [
        ("bank.transfer", "ok")
    ]
    assert {"arguments": '{"to":"Größe 😀\u2028"}'} in [event["content"] for event in ledger.events(killed)]
    assert own_desk.problems(killed) == []
    assert own_desk.verify(own_desk.acks, "--online")[0] == 0
    assert list(spool.iterdir()) == []


def test_what_is_left_at_the_close_is_private_and_goes_before_the_next_clients_events(ledger, away, spool):
    first, error = abandon(Client(away.url, patience=0.05))
    assert (error.waiting, error.lost) == (2, 0)
    assert str(spool) in str(error)
    assert {each.stat().st_mode & 0o777 for each in spool.iterdir()} == {0o600}
    assert spool.stat().st_mode & 0o777 == 0o700
    sent = []
    away.is_standby, away.on_request = False, lambda request: sent.extend(event.goal for event in request.events)
    with Client(away.url, patience=LIMIT) as client, goal(client=client) as second:
        pass
    assert sent[-4:] == [first, first, second.goal, second.goal]
    assert (len(ledger.events(first)), list(spool.iterdir())) == (2, [])


def test_the_command_sends_what_the_client_has_left(own_ledger, spool):
    own_ledger.halt()
    client, scope = Client(patience=0.05), Scope(allow={"find": eur("0.5")}, budget=Budget(time=timedelta(seconds=1.5)))
    with goal(client=client, scope=scope) as top, counterfoil.handover("clerk", task="Größe 😀"):
        call(cost=eur("0.25"), effect="reads")
    with pytest.raises(Undelivered):
        client.close()
    own_ledger.start()
    copy = shutil.copytree(spool, spool.with_name("copy"))
    for file in spool.iterdir():
        file.rename(file.with_name(file.name.replace(f"-{os.getpid()}-", f"-{DEAD}-")))
    subprocess.run([PROGRAM, "spool", "send"], timeout=LIMIT, check=True)
    sent = own_ledger.events(top.goal)
    assert (len(sent), list(spool.iterdir())) == (6, [])

    # The client reads the same events from those lines, or the ledger would see conflicts.
    with Relay(own_ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        resent = []
        relay.on_response = lambda response: resent.extend(ack.stored.resent for ack in response.acks)
        leave(spool, relay.url, "".join(f"{json.dumps(event)}\n" for event in spooled(copy)))
        client.flush()
    assert resent == [True] * 6


def test_a_file_says_whose_it_is(desk, away, spool, monkeypatch):
    monkeypatch.chdir(desk.folder)
    (desk.folder / "token").write_text("hush")
    workload = Authority().issue(desk.folder / "svid", "assistant")
    secure = away.url.replace("http:", "https:")
    digest = hashlib.sha256(b"hush").hexdigest()[:16]
    key = re.search(r"desk\+[0-9a-f]{8}", desk.producers.read_text())[0]
    for url, credentials, options, said in [
        (f"{secure}/, {away.url}", Credentials(token="hush"), {}, (f"{away.url},{secure}", f"token:{digest}", "")),
        (
            away.url,
            Credentials(token_file="token"),
            {"key": desk.key},
            (away.url, f"token-file:{desk.folder}/token", key),
        ),
        (
            secure,
            Credentials(**vars(workload) | {"token": "hush"}),
            {},
            (secure, f"token:{digest} certificate:{workload.tls_cert}", ""),
        ),
    ]:
        abandon(Client(url, credentials=credentials, patience=0.01, **options))
        header = '{{"spool":1,"client":"python","ledger":"{}","credential":"{}","key":"{}"}}'.format(*said)
        files = list(spool.iterdir())
        assert files
        for file in files:
            assert file.read_text().partition("\n")[0] == header
            sender = hashlib.sha256(header.encode()).hexdigest()[:16]
            assert re.fullmatch(rf"{sender}-\d{{17}}-{os.getpid()}-\w+\.jsonl", file.name)
            file.unlink()


def test_only_this_senders_leftovers_are_sent_and_in_order(ledger, spool):
    name, url = secrets.token_hex(8), ledger.url
    leave(spool, url, step(name, "third") + step(name, "cut off")[:30], micros=3)
    leave(spool, url, step(name, "first"), process=os.getpid(), micros=1)
    leave(spool, url, step(name, "second"), process=0, micros=2)
    leave(spool, url, "", micros=4).write_text('{"spo')
    stale = leave(spool, url, step(name, "stale"), process=os.getppid(), micros=5)
    os.utime(stale, (0, time.time() - 31))
    fresh = leave(spool, url, step(name, "fresh"), process=os.getppid(), micros=6)
    os.utime(fresh, (0, time.time() + LIMIT))
    foreign = leave(spool, f"{url}1", step(name, "foreign"))
    target = leave(spool, url, step(name, "linked"), micros=7).rename(spool / "elsewhere")
    (link := stale.with_name(stale.name.replace(f"-{os.getppid()}-", "-0-"))).symlink_to(target)
    with Client(patience=LIMIT) as client:
        client.flush()
    assert ids(ledger, name) == ["first", "second", "third", "stale"]
    assert set(spool.iterdir()) == {fresh, foreign, target, link}


def test_another_users_file_is_not_sent(ledger, spool, monkeypatch):
    file = leave(spool, ledger.url, step("other-user", "e"))
    monkeypatch.setattr(os, "geteuid", lambda: file.stat().st_uid + 1)
    with Client(patience=LIMIT) as client, goal(client=client):
        pass
    assert list(spool.iterdir()) == [file]


def test_a_bad_leftover_is_told_of_and_holds_nothing_up(ledger, spool, caplog):
    name = secrets.token_hex(8)
    leave(spool, ledger.url, step(name, "") + step(name, "good"), micros=1)
    damaged = leave(spool, ledger.url, f'\0\0\n[1]\n{{"novelty":1}}\n{step(name, "beside")}', micros=2)
    (misnamed := leave(spool, ledger.url, "", micros=3)).write_text(f"{{}}\n{step(name, 'misnamed')}")
    with Client(patience=LIMIT) as client, goal(client=client):
        pass
    assert ids(ledger, name) == ["good", "beside"]
    assert set(spool.iterdir()) == {damaged, misnamed}
    assert [line.strip() for line in damaged.read_text().splitlines()[1:]] == ["\0\0", "[1]", '{"novelty":1}', ""]
    for said in ("the ledger refused it", "3 of its lines cannot be read", "does not fit its name"):
        assert caplog.text.count(said) == 1


def test_a_running_client_finds_leftovers_and_loses_no_line_that_comes_meanwhile(ledger, spool, monkeypatch):
    def grow(request):
        if [event.id for event in request.events] == ["early"]:
            with file.open("a") as writer:
                writer.write(step(name, "late"))

    monkeypatch.setattr(_outbox, "_LEFTOVER_SECONDS", 0.02)
    name = secrets.token_hex(8)
    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        with goal(client=client):
            pass
        relay.on_request = grow
        written = leave(spool.parent, relay.url, step(name, "early"))
        written.rename(file := spool / written.name)
        eventually(lambda: not any(spool.iterdir()))
    assert ids(ledger, name) == ["early", "late"]


def test_a_writer_whose_file_was_taken_writes_again(away, spool):
    with Client(away.url, patience=LIMIT) as client, goal(client=client):
        eventually(lambda: "/v1/events" in away.paths)
        call()
        for file in spool.iterdir():
            file.unlink()
        spool.rmdir()
        call(arguments="kept")
        assert [event.get("content") for event in spooled(spool)] == [{"arguments": "kept"}, None]
        away.is_standby = False
    assert list(spool.iterdir()) == []


def test_a_client_does_not_take_the_files_of_another_in_its_process(away, spool, monkeypatch):
    monkeypatch.setattr(_leftovers, "_STALE_SECONDS", 0)
    with Client(away.url, patience=LIMIT) as client, goal(client=client):
        assert _leftovers.Leftovers(client._setup.sender).find() == []
        assert len(spooled(spool)) == 1
        away.is_standby = False


def test_files_are_small_and_synced_only_while_the_ledger_is_away(away, spool, monkeypatch):
    synced, sync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino) or sync(descriptor))
    away.is_standby = False
    with Client(away.url, patience=LIMIT) as client, goal(client=client):
        client.flush()
        assert (synced, list(spool.iterdir())) == (set(), [])
        away.is_standby = True
        for _ in range(8):
            call(arguments="x" * 400_000)
        assert max(file.stat().st_size for file in spool.iterdir()) < (1 << 20) + 401_000
        eventually(lambda: synced >= {each.stat().st_ino for each in (spool, *spool.iterdir())})
        away.is_standby = False
    assert list(spool.iterdir()) == []


def test_a_full_folder_holds_new_work_back_only_while_the_ledger_is_away(ledger, away, spool):
    spool.mkdir()
    with (spool / "sparse").open("wb") as file:
        file.truncate((1 << 30) + 1)
    with Client(away.url, patience=0.05) as client:
        with pytest.raises(counterfoil.QueueFull, match="The spool"), goal(client=client) as top:
            eventually(call)
        assert "closed" in spooled(spool)[-1]
        away.is_standby = False
        client.flush(LIMIT)
        with goal(client=client):
            call()
        client.flush(LIMIT)
    assert ledger.running(top.goal) == []


def test_an_event_that_cannot_be_written_waits_in_memory(ledger, away, spool):
    code = """
        import resource, signal
        import counterfoil
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5_000, 5_000))
        with counterfoil.goal("assistant", client=counterfoil.Client(patience=60)) as goal:
            for size in (1, 9_000, 2):
                with counterfoil.tool_call("find", arguments="x" * size):
                    pass
            print(goal.goal, flush=True)
            input()
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        python(code), env=os.environ | {"COUNTERFOIL_LEDGER": away.url}, text=True, **pipes
    ) as process:
        name = process.stdout.readline().strip()
        whole = [line for file in spool.iterdir() for line in file.read_text().split("\n")[1:-1]]
        away.is_standby = False
        said = process.communicate("\n", LIMIT)[1]
    assert len([json.loads(line) for line in whole]) == 6
    assert said.count("wait only in memory") == 1
    assert (len(ledger.events(name)), list(spool.iterdir())) == (8, [])


def test_a_withdrawal_is_kept_and_what_only_fetches_a_record_is_not(desk, spool, caplog):
    async def ask():
        async with counterfoil.tool_call("pay", cost=eur(1)):
            pytest.fail("it ran")

    async def main():
        async with guarded(client=client) as top:
            task = asyncio.create_task(ask())
            await asyncio.to_thread(relay.has_lost.wait, LIMIT)
            client._link.patience = 0.05
            task.cancel()
            await asyncio.wait([task])
        return top

    with Relay(desk.ledger) as relay:
        client = desk.client(relay.url, acks="")
        relay.lost_decisions, relay.meanwhile = 1, lambda: setattr(relay, "is_standby", True)
        top = asyncio.run(main())
        with pytest.raises(Undelivered) as raised:
            client.close()
        kept = spooled(spool)
        calls = [event["tool_call"] for event in kept if "tool_call" in event]
        assert [each.get("decision", each["outcome"]) for each in calls] == ["DECISION_DENIED", "OUTCOME_CANCELLED"]
        assert (raised.value.waiting, raised.value.lost) == (len(kept), 0)
        relay.is_standby = False
        caplog.clear()
        with desk.client(relay.url, acks="") as client:
            client.flush()
    assert {event["id"] for event in kept if "signed" in event} < set(ids(desk.ledger, top.goal))
    assert (desk.ledger.running(top.goal), caplog.text, list(spool.iterdir())) == ([], "", [])
    assert {kind for kind, _ in desk.problems(top.goal)} == {"unsigned"}


def test_where_the_spool_is(away, tmp_path, monkeypatch, caplog):
    def kept(**options):
        return abandon(Client(away.url, patience=0.01, **options))[1].waiting

    (blocked := tmp_path / "file").touch()
    monkeypatch.setenv("COUNTERFOIL_SPOOL", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    for state, folder in [("", ".local/state"), (str(tmp_path / "state"), "state")]:
        monkeypatch.setenv("XDG_STATE_HOME", state)
        assert kept() == len(spooled(tmp_path / folder / "counterfoil/spool")) == 2
    assert kept(spool=tmp_path / "given") == len(spooled(tmp_path / "given")) == 2
    assert (kept(spool="off"), "only in memory" in caplog.text) == (0, False)
    monkeypatch.setenv("XDG_STATE_HOME", str(blocked))
    assert (kept(), "only in memory" in caplog.text) == (0, True)
    monkeypatch.setenv("COUNTERFOIL_SPOOL", str(blocked / "spool"))
    with pytest.raises(ValueError, match="Cannot keep the spool"):
        Client(away.url)
