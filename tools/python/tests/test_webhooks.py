"""Webhooks, as a receiver that uses Standard Webhooks' own library gets them."""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import urllib.request
from collections import defaultdict
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from services import LIMIT, PROGRAM, Ledger, eventually

SERVICE = PROGRAM.with_name("counterfoil-ledger")
SECRET, OLD_SECRET, OTHER_SECRET = ("whsec_" + base64.b64encode(os.urandom(32)).decode() for _ in range(3))
CONTENT = "what-nobody-may-be-sent"
HOSTILE = "<!channel> <https://evil.example|here> & *x*/../?#"
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Receiver(ThreadingHTTPServer):
    """Keeps each attempt under its path, and answers with the status that `answers` has for that."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.attempts, self.answers = defaultdict(list), defaultdict(lambda: lambda _: 200)

    def taken(self, path, count):
        """Waits until so many messages were taken at `path`, and gives them all without repeats."""

        def each():
            return list({attempt.id: attempt for attempt in self.attempts[path][:] if attempt.status == 200}.values())

        eventually(lambda: len(each()) >= count)
        return each()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        status = self.server.answers[self.path](body)
        attempt = SimpleNamespace(id=self.headers["webhook-id"], headers=dict(self.headers), body=body, status=status)
        self.server.attempts[self.path].append(attempt)
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def configure(tmp_path, monkeypatch, receiver):
    """Writes the file that the ledger reads at its next start. Each webhook goes to the path of its name."""
    (tmp_path / "secret").write_text(f"{SECRET}\n{OLD_SECRET}\n")
    monkeypatch.setenv("COUNTERFOIL_LEDGER_CONFIG", str(tmp_path / "ledger.toml"))

    def table(name, more):
        url = "" if "url" in more else f"url = '{receiver.url}/{name}'"
        return f"[[webhook]]\nname = '{name}'\nsecret-file = 'secret'\n{url}\n{more}\n"

    def write(options="", **webhooks):
        (tmp_path / "ledger.toml").write_text("\n".join([options, *map(table, webhooks, webhooks.values())]))

    return write


@pytest.fixture
def start(tmp_path):
    started = []
    yield lambda: started.append(Ledger(tmp_path / "data")) or started[-1]
    for ledger in started:
        ledger.halt()


def event(goal, name, **fields):
    time = datetime.now(timezone.utc).isoformat()
    return {"goal": goal, "id": name, "time": time, "content": {"arguments": CONTENT}, **fields}


def call(goal, name, tool, **fields):
    return event(goal, name, parent="open", tool_call={"tool": tool, **fields})


def breach(ledger, *goals, tool="bank.debit", options=()):
    """Appends goals with one finding each."""
    scope = {"deny": {"items": ["bank.*"]}, "approval_threshold": {"micros": 1, "currency": "EUR"}}
    opened = {"person": "ada", "agent": {"name": "clerk"}, "owner": "clerk", "stoppers": ["ada"], "scope": scope}
    pairs = [(event(goal, "open", opened=opened), call(goal, "debit", tool, outcome="ok")) for goal in goals]
    lines = "".join(json.dumps(one) + "\n" for pair in pairs for one in pair)
    command = [PROGRAM, "append", "-", "--witnessed", "--ledger", ledger.url, *options]
    subprocess.run(command, input=lines, text=True, check=True, timeout=LIMIT, stdout=subprocess.DEVNULL)


def verified(attempts):
    return [Webhook(SECRET).verify(attempt.body, attempt.headers) for attempt in attempts]


def goals_of(attempts):
    return [message["data"]["goal"] for message in verified(attempts)]


def page(url):
    with _http.open(url, timeout=LIMIT) as response:
        return response.read().decode()


def metric(ledger, name, webhook):
    pattern = rf'^counterfoil_ledger_webhook_{name}{{webhook="{webhook}"}} (\d+)'
    return int(re.search(pattern, page(f"{ledger.url}/metrics"), re.MULTILINE)[1])


def test_alerts_arrive_signed_and_in_order_whatever_other_addresses_do(receiver, configure, start, tmp_path, capfd):
    (tmp_path / "slack.url").write_text(f"{receiver.url}/slack\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (tmp_path / "dead.url").write_text(f"http://127.0.0.1:{closed.getsockname()[1]}/path-that-is-secret")
        configure(
            all="",
            held="topics = ['held', 'stop_failed']",
            ours="groups = ['ours']",
            slack="form = 'slack'\nurl-file = 'slack.url'",
            dead="url-file = 'dead.url'",
            moved="",
        )
        failures = iter([500, 429])
        receiver.answers.update({"/all": lambda _: next(failures, 200), "/moved": lambda _: 307})
        ledger = start()
        breach(ledger, HOSTILE, *(f"goal-{number}" for number in range(30)), tool=f"bank.{HOSTILE}")
        cost = {"money": {"micros": 5_000_000, "currency": "EUR"}}
        for name, tool in [("no", "bank.debit"), ("wait", "buy"), ("run", "look")]:
            priced = cost if name == "wait" else {"money": {"micros": 0, "currency": "EUR"}}
            ledger.post("authorize", event=call("goal-0" if name != "run" else "goal-1", name, tool, cost=priced))
        ledger.post("goals/goal-1/stop", by="ada", reason=CONTENT, grace="0s")
        taken = receiver.taken("/all", 34)
        eventually(lambda: metric(ledger, "failures_total", "dead") and metric(ledger, "backlog", "all") == 0)
        assert metric(ledger, "backlog", "dead") == metric(ledger, "deliveries_total", "all") == 34

    messages, feed = verified(taken), ledger.get("feed")["alerts"]
    links = {(data["topic"], data["goal"]): data.pop("url") for data in (message["data"] for message in messages)}
    assert messages == [{"type": f"counterfoil.{it['topic']}", "timestamp": it["time"], "data": it} for it in feed]
    tries = receiver.attempts["/all"][:3]
    assert [attempt.status for attempt in tries] == [500, 429, 200]
    assert {(attempt.id, attempt.body) for attempt in tries} == {(taken[0].id, taken[0].body)}
    assert Webhook(OLD_SECRET).verify(taken[0].body, taken[0].headers)
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER_SECRET).verify(taken[0].body, taken[0].headers)

    assert "evil.example" in page(links["finding", HOSTILE])
    assert "/approvals?" in links["held", "goal-0"]
    assert "5.00 EUR" in page(links["held", "goal-0"])
    assert "/goals/goal-1/stop" in links["stop_failed", "goal-1"]
    assert "look" in page(links["stop_failed", "goal-1"])
    # Goals that are judged in one round enter the feed in any order.
    wanted = [alert["goal"] for alert in feed if alert["topic"] in ("held", "stop_failed")]
    assert (goals_of(receiver.taken("/held", 2)), sorted(wanted)) == (wanted, ["goal-0", "goal-1"])

    eventually(lambda: metric(ledger, "deliveries_total", "slack") == 34)
    posts = verified(receiver.taken("/slack", 1))
    sections = [block["text"] for post in posts for block in post["blocks"] if block["type"] == "section"]
    assert len(posts) < len(sections) == 34
    assert all(len(post["blocks"]) <= 50 for post in posts)
    assert all(text["type"] == "plain_text" and not set("<>") & set(text["text"]) for text in sections)
    assert "&lt;!channel&gt;" in sections[0]["text"]
    rest = json.dumps([[post["text"], post["blocks"][1::2]] for post in posts])
    assert "evil" not in rest
    assert f"<{links['held', 'goal-0']}|".replace("&", "&amp;") in rest

    create = [SERVICE, "token", "create", tmp_path / "data/ledger", "--name", "w", "--role", "writer", "--agent", "*"]
    (tmp_path / "token").write_bytes(subprocess.check_output([*create, "--group", "ours"]))
    breach(ledger, "own", options=["--token-file", tmp_path / "token"])
    assert goals_of(receiver.taken("/ours", 1)) == ["own"]

    assert receiver.attempts["/moved"]
    assert not receiver.attempts["/elsewhere"]
    assert not any(CONTENT in attempt.body for attempts in list(receiver.attempts.values()) for attempt in attempts)
    log = capfd.readouterr().err
    assert 'webhook="dead"' in log
    assert "path-that-is-secret" not in log


def test_an_alert_that_fails_holds_up_no_other_and_is_never_lost(receiver, configure, start, capfd):
    configure(**dict.fromkeys(["picky", "crashing", "broken"], "set-aside-after = '1s'"))
    receiver.answers["/picky"] = lambda body: 403 if "bad-" in body else 200
    receiver.answers["/crashing"] = lambda body: 500 if "bad-" in body else 200
    receiver.answers["/broken"] = lambda _: 400
    ledger, goals = start(), ["good-0", "bad-0", "good-1", "bad-1", "good-2"]
    breach(ledger, *goals)
    for name in ["picky", "crashing"]:
        assert sorted(goals_of(receiver.taken(f"/{name}", 3))) == ["good-0", "good-1", "good-2"]
        eventually(lambda name=name: metric(ledger, "set_aside_total", name) == metric(ledger, "backlog", name) == 2)
    assert re.search(r'set aside.*webhook="picky" cursor="2"', capfd.readouterr().err)

    # It has been tried with a later alert, and has refused that too.
    eventually(lambda: len({attempt.id for attempt in receiver.attempts["/broken"][:]}) > 1)

    def mend_at_the_first(body):
        if goals[0] not in body:
            return 400
        del receiver.answers["/broken"]
        return 200

    receiver.answers["/broken"] = mend_at_the_first
    assert goals_of(receiver.taken("/broken", 5)) == goals
    assert metric(ledger, "set_aside_total", "broken") == 0

    # One receiver is mended while the ledger runs, and the other while it is down.
    del receiver.answers["/picky"]
    assert sorted(goals_of(receiver.taken("/picky", 5))) == sorted(goals)
    ledger.halt()
    del receiver.answers["/crashing"]
    ledger.start()
    assert goals_of(receiver.taken("/crashing", 5))[3:] == ["bad-0", "bad-1"]
    eventually(lambda: metric(ledger, "backlog", "picky") == metric(ledger, "backlog", "crashing") == 0)


def test_a_receiver_that_asks_for_fewer_messages_gets_no_later_one_first(receiver, configure, start):
    configure(busy="set-aside-after = '1s'")
    failures = iter([429] * 4)
    receiver.answers["/busy"] = lambda body: next(failures, 200) if "first" in body else 200
    ledger = start()
    breach(ledger, "first", "second")
    assert goals_of(receiver.taken("/busy", 2)) == ["first", "second"]
    assert metric(ledger, "set_aside_total", "busy") == 0


def test_a_restart_resumes_and_a_restored_ledger_sends_its_alarm_under_a_new_id(receiver, configure, start, tmp_path):
    configure("public-url = 'https://console.example'", up="", down="")
    receiver.answers["/down"] = lambda _: 503
    ledger, data = start(), tmp_path / "data/ledger"
    breach(ledger, "first")
    receiver.taken("/up", 1)
    eventually(lambda: receiver.attempts["/down"] and metric(ledger, "backlog", "up") == 0)
    ledger.halt()
    subprocess.run([SERVICE, "backup", data, tmp_path / "copy"], check=True, timeout=LIMIT)

    configure("public-url = 'https://console.example'", up="", down="", new="")
    del receiver.answers["/down"]
    ledger.start()
    breach(ledger, "second")
    assert goals_of(receiver.taken("/down", 2)) == ["first", "second"]
    assert receiver.taken("/down", 2)[0].id == receiver.attempts["/down"][0].id
    assert goals_of(receiver.taken("/new", 1)) == ["second"]
    receiver.taken("/up", 2)
    assert goals_of(receiver.attempts["/up"]) == ["first", "second"]
    ledger.halt()

    shutil.rmtree(data)
    (tmp_path / "copy").rename(data)
    ledger.start()
    eventually(lambda: any("has halted" in attempt.body for attempt in receiver.attempts["/up"][:]))
    _, lost, alarm, *_ = verified(receiver.taken("/up", 3))
    assert (alarm["type"], alarm["data"]["url"]) == ("counterfoil.alarm", "https://console.example/witnesses")
    assert alarm["data"]["cursor"] == lost["data"]["cursor"]
    eventually(lambda: metric(ledger, "backlog", "up") == 0)


def test_a_bad_configuration_is_refused_and_no_secret_is_repeated(receiver, tmp_path):
    (tmp_path / "secret").write_text(SECRET)
    (tmp_path / "short").write_text("whsec_aHVzaC1odXNo")
    (tmp_path / "url").write_text("ftp://localhost/hush")
    subprocess.run([SERVICE, "init", tmp_path / "ledger", "--origin", "localhost/test"], check=True, timeout=LIMIT)
    url, signed = f"url = '{receiver.url}/hush'", "secret-file = 'secret'"
    for options, table, why in [
        ("", url, "give `secret-file`"),
        ("", signed, "either `url` or `url-file`"),
        ("", f"{url}\nsecret = '{SECRET}'", "unknown field `secret`"),
        ("", f"{url}\nsecret-file = '{SECRET}'", "cannot read its `secret-file`"),
        ("", f"{url}\nsecret-file = 'short'", "24 to 64 bytes"),
        ("", f"{url}\nform = 'slack'", "a Slack URL is a secret"),
        ("", f"{signed}\nurl-file = 'url'", "must start with https://"),
        ("", f"{signed}\nurl = 'http://receiver.invalid/hush'", "must start with https://"),
        ("", f"{url}\n{signed}\ntopics = ['findings']", "there are finding, denial, held, stop_failed,"),
        ("", f"{url}\n{signed}\ngroups = []", "names no group"),
        ("", f"{url}\n{signed}\n[[webhook]]\nname = 'a'", "two webhooks have the name a"),
        ("public-url = 'https://console.example/path'", f"{url}\n{signed}", "with no path"),
    ]:
        (tmp_path / "ledger.toml").write_text(f"{options}\n[[webhook]]\nname = 'a'\n{table}")
        command = [SERVICE, "serve", "ledger", "--policy", "absent", "--config", "ledger.toml"]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=LIMIT, check=False)
        assert ran.returncode == 2
        assert why in ran.stderr
        assert not any(secret in ran.stderr for secret in [SECRET, "hush", "aHVzaC1odXNo"])
