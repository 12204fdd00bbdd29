"""Both proxies sign for what they record, and keep the ledger's acknowledgements."""

import json

import pytest

from .a2a_proxy import message
from .goals import Goal, run


@pytest.fixture
def goal(ledger, tmp_path, monkeypatch):
    """A goal whose opening is signed by the key `desk`. The proxy gets the key `proxy`."""
    for name, value in ledger.env.items():
        monkeypatch.setenv(name, value)
    keys = [run("keygen", name, "-o", tmp_path / f"{name}.key").stdout for name in ("desk", "proxy")]
    (tmp_path / "producers").write_text("".join(keys))
    with monkeypatch.context() as own:
        own.setenv("COUNTERFOIL_KEY", str(tmp_path / "desk.key"))
        return Goal(ledger).open()


def safeguards(folder):
    return "--key", folder / "proxy.key", "--acks", folder / "acks.jsonl"


def signed_by_proxy(goal, folder):
    """How many events the proxy signs for, once the goal and the acknowledgements have verified."""
    assert run("verify", folder / "acks.jsonl", "--online").returncode == 0
    assert run("export", goal.id, "-o", folder / "goal.json").returncode == 0
    verified = run("verify", folder / "goal.json", "--producers", folder / "producers", "--json")
    assert verified.returncode == 0, verified.stdout
    [_, proxy] = json.loads(verified.stdout)["signatures"]["signers"]
    assert proxy["finished"]
    return len(proxy["events"])


@pytest.mark.parametrize("options", [[], ["--enforce"]])
def test_the_mcp_proxy_signs_for_each_call(goal, mcp_proxy, tmp_path, options):
    proxy = mcp_proxy("--goal", goal.id, *safeguards(tmp_path), *options)
    proxy.complete(1, "search", arguments={"password": "made-up"})
    proxy.complete(2, "search")
    assert (proxy.leave(), proxy.errors()) == (0, "")
    assert signed_by_proxy(goal, tmp_path) == (6 if options else 4)


def test_the_a2a_proxy_signs_for_each_task(goal, agent, a2a_proxy, tmp_path):
    proxy = a2a_proxy(agent.url, "--goal", goal.id, *safeguards(tmp_path))
    proxy.call("SendMessage", message=message("Read the orders"), configuration={"returnImmediately": True})
    goal.await_tasks("working")
    proxy.process.terminate()
    assert proxy.process.wait() == 0
    assert signed_by_proxy(goal, tmp_path) == len(goal.events("handover") + goal.events("handover_update"))
