"""Each program runs in a process of its own, so that pytest's is never forked."""

import contextlib
import http.client
import json
import os
import secrets
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from cast import python, run_python
from http_relay import Relay
from secured import SecuredLedger
from services import LIMIT, eventually
from test_credentials import variables
from test_signing import chains_in
from test_spool import leave, step

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")

HERE = Path(__file__).parent
PRELUDE = f"""
import multiprocessing, os, sys, time, warnings
sys.path.insert(0, {str(HERE)!r})
import counterfoil
from cast import eur, goal, guarded
from services import LIMIT

warnings.filterwarnings("ignore", ".*multi-threaded")
# The default until Python 3.14.
multiprocessing.set_start_method("fork")

def attempt(tool, seconds=0):
    try:
        with counterfoil.tool_call(tool, cost=eur(0)) as call:
            call.sleep(seconds)
            return "ran"
    except counterfoil.Error as error:
        return type(error).__name__

def say(*words):
    print(*words, flush=True)
"""


def lines_of(code, **options):
    done = run_python(PRELUDE + textwrap.dedent(code), **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@contextlib.contextmanager
def started(code, **options):
    """Gives functions that read a line of the program's, and that let its `input()` return."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python(PRELUDE + textwrap.dedent(code)), **pipes, **options) as process:
        try:
            yield lambda: process.stdout.readline().strip(), lambda: print(file=process.stdin, flush=True)
            assert process.wait(LIMIT) == 0
        finally:
            process.kill()


def calls(ledger, goal):
    return sorted((call["tool"], call.get("outcome", "")) for call in ledger.tree(goal)["tree"]["calls"])


def has_running(ledger, goal, tool):
    is_known = any(each["goal"] == goal for each in ledger.get("goals", order="newest")["goals"])
    return is_known and (tool, "running") in calls(ledger, goal)


@pytest.mark.parametrize("end", ["terminate", "close"])
def test_a_pool_in_a_goal_is_enforced_signed_and_acknowledged(desk, end):
    code = f"""
        with guarded() as top:
            attempt("before")
            pool = multiprocessing.Pool(2)
            say(top.goal)
            say(*pool.map(attempt, ["find", "bank.debit", "find", "find"], 1))
            pool.{end}()
            pool.join()
            attempt("after")
    """
    goal, outcomes = lines_of(code, env=desk.environ())
    assert outcomes == "ran Denied ran ran"
    assert [tool for tool, outcome in calls(desk.ledger, goal) if outcome == "ok"] == ["after", "before", *["find"] * 3]
    events = desk.ledger.events(goal)
    assert sum("closed" in event for event in events) == 1
    assert (desk.problems(goal), desk.ledger.findings(goal)) == ([], [])
    chains = chains_in(desk.ledger, goal)
    signed = [index for chain in chains for indexes, _ in chain for index in indexes]
    assert len(chains) > 1
    assert len(signed) == len(set(signed)) == sum("signed" not in event for event in events)
    assert end == "terminate" or all(chain[-1][1] for chain in chains)
    assert desk.verify(desk.acks, "--online")[0] == 0


def test_a_worker_that_is_terminated_at_once_has_delivered_what_it_only_records(ledger):
    code = """
        with goal() as top, multiprocessing.Pool(2) as pool:
            pool.map(attempt, ["find"] * 20)
        say(top.goal)
    """
    (goal,) = lines_of(code, env=os.environ | {"COUNTERFOIL_SPOOL": "off"})
    assert calls(ledger, goal) == [("find", "ok")] * 20


def test_one_stop_reaches_a_workers_own_work_what_it_inherited_and_the_parent(ledger):
    code = """
        def task(tool):
            if tool:
                return attempt(tool, LIMIT)
            try:
                counterfoil.current().sleep(LIMIT)
            except counterfoil.Stopped:
                return "woken"

        with guarded() as top, multiprocessing.Pool(2) as pool:
            say(top.goal)
            say(*pool.map(task, ["", "pay"], 1))
            # The workers may have heard the stop first.
            while not top.stopped:
                time.sleep(0.01)
            say(attempt("parent"))
    """
    with started(code) as (read, _):
        goal = read()
        eventually(lambda: has_running(ledger, goal, "pay"))
        ledger.stop(goal)
        assert (read(), read()) == ("woken Stopped", "Stopped")
    assert ("pay", "cancelled") in calls(ledger, goal)
    assert (ledger.running(goal), ledger.findings(goal)) == ([], [])


def test_a_worker_that_was_idle_during_a_stop_begins_nothing(ledger):
    code = """
        with goal() as top, multiprocessing.Pool(1) as pool:
            counterfoil.flush(LIMIT)
            say(top.goal)
            input()
            say(pool.apply(attempt, ["late"]))
    """
    with started(code) as (read, go_on):
        ledger.stop(goal := read())
        go_on()
        assert read() == "Stopped"
    assert calls(ledger, goal) == []


def test_a_pool_that_outlives_its_goal_works_only_for_one_that_it_is_told_of(ledger):
    first, second, untold, told = lines_of("""
        def resumed(headers):
            with counterfoil.resume(headers, enforce=True):
                return attempt("told")

        with goal() as first:
            pool = multiprocessing.Pool(1)
            pool.apply(attempt, ["early"])
        with pool, guarded() as second:
            untold, told = pool.apply(attempt, ["untold"]), pool.apply(resumed, [counterfoil.headers()])
        say(first.goal, second.goal, untold, told)
    """)[0].split()
    assert (untold, told) == ("NoGoal", "ran")
    assert (calls(ledger, first), calls(ledger, second)) == ([("early", "ok")], [("told", "ok")])


@pytest.mark.parametrize(
    ("pool", "run"),
    [
        ("multiprocessing.Pool(1)", "pool.apply(task, [tool])"),
        ("multiprocessing.Pool(1)", "next(pool.imap(func=task, iterable=[tool]))"),
        ("concurrent.futures.ProcessPoolExecutor(1)", "pool.submit(task, tool).result()"),
    ],
)
def test_a_worker_does_no_work_of_another_goal_or_branch_in_the_one_that_forked_it(ledger, pool, run):
    goals, outcomes = lines_of(f"""
        import concurrent.futures

        def resumed(headers):
            with counterfoil.resume(headers):
                return attempt("told")

        def run(tool, task=attempt):
            outcomes.append({run})

        outcomes = []
        with goal() as first, {pool} as pool:
            run("own")
            with goal() as second:
                run("of-another-goal")
                run(counterfoil.headers(), resumed)
            with counterfoil.handover("clerk", scope=counterfoil.Scope(deny=["*"])):
                run("of-another-branch")
            with counterfoil.tool_call("strict", enforce=True):
                run("unasked")
            with counterfoil.step("think"):
                run("own")
        say(first.goal, second.goal)
        say(*outcomes)
    """)
    assert outcomes == "ran NoGoal ran NoGoal NoGoal ran"
    first, second = (calls(ledger, goal) for goal in goals.split())
    assert (first, second) == ([("own", "ok"), ("own", "ok"), ("strict", "ok")], [("told", "ok")])


def test_a_worker_that_ends_at_once_has_delivered_the_end_of_a_request_that_it_gave_up(ledger):
    code = """
        with guarded(approval_timeout=0) as top:
            if not (child := os.fork()):
                try:
                    with counterfoil.tool_call("pay", cost=eur(6)):
                        pass
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
        say(top.goal)
    """
    (goal,) = lines_of(code, env=os.environ | {"COUNTERFOIL_SPOOL": "off"})
    assert calls(ledger, goal) == [("pay", "cancelled")]


def test_a_child_that_leaves_its_parents_blocks_ends_and_charges_none_of_them(ledger):
    refusal, goal = lines_of("""
        with goal() as top, counterfoil.tool_call("outer") as outer:
            if not (child := os.fork()):
                attempt("inner")
                try:
                    outer.charge(eur(1))
                except RuntimeError as error:
                    say(error)
                sys.exit(3)
            os.waitpid(child, 0)
        say(top.goal)
    """)
    assert "Only the process that began" in refusal
    assert len(ledger.events(goal)) == 6
    assert calls(ledger, goal) == [("inner", "ok"), ("outer", "ok")]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_child_has_neither_the_queue_nor_the_files_and_sockets_of_its_parent(ledger, tmp_path):
    code = """
        def handles():
            paths = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
            return sum("socket:" in path for path in paths), sum(path.endswith(".jsonl") for path in paths)

        with goal(client=counterfoil.Client(patience=LIMIT)) as top:
            say(top.goal)
            input()
            attempt("parent")
            say(*map(bool, handles()))
            if not (child := os.fork()):
                say(*handles())
                attempt("child")
                sys.exit()
            os.waitpid(child, 0)
            say("joined")
    """
    sent, is_held = [], [True]

    def hold_the_first(request):
        sent.extend(event.id for event in request.events)
        if request.events[0].HasField("opened"):
            eventually(lambda: not is_held)

    with Relay(ledger) as relay:
        relay.on_request = hold_the_first
        env = os.environ | {"COUNTERFOIL_LEDGER": relay.url, "COUNTERFOIL_SPOOL": str(tmp_path)}
        with started(code, env=env, stderr=subprocess.DEVNULL) as (read, go_on):
            goal = read()
            eventually(lambda: sent and any("watch" in path for path in relay.paths))
            go_on()
            assert (read(), read(), read()) == ("True True", "0 0", "joined")
            is_held.clear()
    assert sent.count(ledger.events(goal)[-2]["id"]) == 1
    assert calls(ledger, goal) == [("child", "ok"), ("parent", "ok")]
    assert list(tmp_path.iterdir()) == []


def test_a_fork_waits_for_a_connection_that_is_being_made_and_the_child_closes_it():
    code = """
        import socket, threading, time
        from counterfoil import _connection, _fork

        def connect_slowly(*arguments):
            begun.set()
            time.sleep(0.1)
            return connect(*arguments)

        _fork._SECTION_SECONDS, begun = LIMIT / 4, threading.Event()
        connect, socket.create_connection = socket.create_connection, connect_slowly
        server = socket.create_server(("127.0.0.1", 0))
        connection = _connection.Connection(*server.getsockname())
        threading.Thread(target=connection.connect).start()
        begun.wait()
        if child := os.fork():
            os.waitpid(child, 0)
        say(connection.sock.fileno() >= 0)
    """
    assert lines_of(code) == ["False", "True"]


def test_the_clients_threads_hold_a_fork_back_while_they_import_or_read_a_time(desk, tmp_path):
    """A child that inherited one of those locks would never hear a stop."""
    code = """
        import threading
        from counterfoil import _fork

        def note(what):
            if threading.current_thread() is not threading.main_thread() and not _fork._sections:
                say("unguarded", what)

        def look(frame, event, _):
            if event == "call" and frame.f_code.co_name in ("<module>", "_strptime"):
                note(frame.f_globals["__name__"])

        threading.setprofile(look)
        with guarded() as top:
            attempt("find")
            counterfoil.flush(LIMIT)
            say(top.goal)
            input()
            while not top.stopped:
                time.sleep(0.01)
        counterfoil.flush(LIMIT)
        say("end")
    """
    leave(tmp_path / "spool", desk.ledger.url, step(secrets.token_hex(8), "left"))
    plain = os.environ | {"COUNTERFOIL_LEDGER": desk.ledger.url, "COUNTERFOIL_SPOOL": str(tmp_path / "spool")}
    for env in (desk.environ(), plain):
        with started(code, env=env) as (read, go_on):
            goal = read()
            assert "unguarded" not in goal
            desk.ledger.stop(goal)
            go_on()
            assert read() == "end"
    assert list((tmp_path / "spool").iterdir()) == []


def test_forks_in_the_middle_of_handshakes_and_requests_harm_nobody(tmp_path):
    code = """
        import contextvars, logging, threading

        # This ledger hangs up on a client that a busy machine holds back for a second.
        logging.disable(logging.WARNING)

        def busy():
            while not done.is_set():
                assert attempt("parent") == "ran"

        done = threading.Event()
        with guarded(client=counterfoil.Client(patience=LIMIT)) as top:
            thread = threading.Thread(target=contextvars.copy_context().run, args=[busy])
            thread.start()
            children = [multiprocessing.Process(target=attempt, args=["child"]) for _ in range(8)]
            for child in children:
                child.start()
            for child in children:
                child.join()
            done.set()
            thread.join()
        say(top.goal)
    """
    with SecuredLedger(tmp_path) as ledger:
        env = os.environ | variables(ledger.workload("assistant")) | {"COUNTERFOIL_LEDGER": ledger.url}
        (goal,) = lines_of(code, env=env)
        assert calls(ledger, goal).count(("child", "ok")) == 8
        assert ledger.running(goal) == []


def test_gunicorn_with_a_goal_at_start_up(desk):
    run, ledger = secrets.token_hex(8), desk.ledger

    def ask(tool):
        connection = http.client.HTTPConnection(*listener.getsockname(), timeout=LIMIT)
        connection.request("GET", f"/{tool}")
        return connection

    def answer(connection):
        with contextlib.closing(connection):
            return json.load(connection.getresponse())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--preload", "--workers", "2", "--bind", f"fd://{listener.fileno()}", "--no-control-socket"]
        command = [sys.executable, "-m", "gunicorn", *options, "--timeout", str(LIMIT), "preloaded:application"]
        with subprocess.Popen(
            command, cwd=HERE, env=desk.environ() | {"RUN": run}, pass_fds=[listener.fileno()]
        ) as server:
            try:
                assert answer(ask("bank.debit"))[0] == "Denied"
                paying = ask("pay")
                eventually(lambda: has_running(ledger, f"{run}-pay", "pay"))
                ran, other = answer(ask("find"))
                ledger.stop(f"{run}-pay")
                stopped, payer = answer(paying)
            finally:
                server.terminate()
    assert (ran, stopped, len({server.pid, payer, other}), server.returncode) == ("ran", "Stopped", 3, 0)
    assert calls(ledger, f"{run}-start") == [("warm-up", "ok")]
    assert calls(ledger, f"{run}-pay") == [("pay", "cancelled")]
    assert [desk.problems(f"{run}-{name}") for name in ("start", "bank.debit", "find")] == [[]] * 3
    assert desk.verify(desk.acks, "--online")[0] == 0
