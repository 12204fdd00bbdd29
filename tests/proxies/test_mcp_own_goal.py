"""The goal that a proxy opens itself, with a scope from a file or from the ledger's ceilings."""

import os

import pytest

from services import eventually

from . import keys
from .goals import Goal, allowing, own_goal, run
from .mcp_proxy import MODERN, trace
from .mock_agent import CARD_PATH

ME = f"uid:{os.getuid()}"


@pytest.fixture
def scope(tmp_path):
    """Gives the option for a file with this TOML."""

    def scope(toml):
        (tmp_path / "scopes.toml").write_text(toml)
        return ["--scope", tmp_path / "scopes.toml"]

    return scope


def listed(proxy, meta=(), **fields):
    """The result that the client gets for the server's list of four tools."""
    proxy.client.send(id="list", method="tools/list", params={"_meta": dict(meta)})
    names = ["orders.find", "orders.wipe", "bank.transfer", "shell"]
    proxy.server.answer("tools/list", {"tools": [{"name": name, "inputSchema": {}} for name in names], **fields})
    result = proxy.client.receive()["result"]
    return result | {"tools": [tool["name"] for tool in result["tools"]]}


def test_a_scope_from_a_file_is_enforced_and_the_goal_is_closed(ledger, mcp_proxy, scope):
    proxy = mcp_proxy("--enforce", *scope('[clerk]\nallow = ["orders.*"]\nbudget = { actions = 2 }'))
    proxy.complete(1, "orders.find")
    proxy.call(2, "bank.debit")
    assert "outside-scope" in proxy.refusal(2)
    proxy.complete(3, "orders.find")
    proxy.call(4, "orders.find")
    assert "budget" in proxy.refusal(4)
    assert proxy.leave() == 0
    goal = own_goal(ledger, proxy)
    assert (goal.tree()["agent"], goal.tree()["person"], len(goal.events("closed"))) == ("clerk", ME, 1)
    assert ledger.findings(goal.id) == []


def test_a_client_cannot_leave_that_scope_by_naming_another_goal(ledger, goal, mcp_proxy, scope):
    proxy = mcp_proxy("--enforce", *scope('[clerk]\nallow = ["orders.*"]'))
    for id, meta in enumerate([goal.carrier(), trace(goal)]):
        proxy.call(id, "bank.debit", meta)
        assert "outside-scope" in proxy.refusal(id)
    assert goal.calls() == []


def test_without_enforcing_the_scope_gives_findings(ledger, mcp_proxy, scope):
    proxy = mcp_proxy(*scope('[clerk]\nallow = ["orders.*"]'))
    proxy.complete(1, "bank.debit")
    assert own_goal(ledger, proxy).await_calls("ok")[0]["findings"] == ["outside-scope"]


def test_a_named_goal_is_opened_and_serves_the_next_run_too(ledger, mcp_proxy, scope):
    goal = Goal(ledger)
    for _ in range(2):
        options = scope('[boss]\n[clerk]\nallow = ["orders.*"]')
        proxy = mcp_proxy("--enforce", "--goal", goal.id, "--agent", "clerk", "--person", "user-17", *options)
        proxy.complete(1, "orders.find")
        assert (proxy.leave(), proxy.errors()) == (0, "")
    goal.await_calls("ok", "ok")
    assert (goal.tree()["person"], ledger.findings(goal.id)) == ("user-17", [])


@pytest.mark.parametrize(
    ("toml", "options", "said"),
    [
        ("[boss]\n[clerk]", [], "choose one with --agent"),
        ("[boss]", ["--agent", "clerk"], "no table [clerk]"),
        ("[boss]\nalow = []", [], "alow"),
    ],
)
def test_a_file_that_gives_no_one_scope_is_refused_at_the_start(ledger, scope, toml, options, said):
    ran = run("proxy", "mcp", "--enforce", *scope(toml), *options, "--", "true")
    assert (ran.returncode, said in ran.stderr) == (2, True), ran.stderr


def test_whoever_runs_the_proxy_approves_and_stops_its_work(ledger, mcp_proxy, scope):
    proxy = mcp_proxy("--enforce", *scope('[clerk]\napprovals = [{ action = "pay" }]'))
    proxy.call(1, "pay")
    goal = own_goal(ledger, proxy)
    assert run("approve", goal.id, ledger.held(goal.id), "--as", ME).returncode == 0
    proxy.server.expect("tools/call")
    stopped = run("stop", goal.id, "--reason", "a test", "--grace", "60s")
    assert stopped.returncode == 0, stopped.stdout
    assert "stopped" in proxy.refusal(1)
    proxy.call(2, "search")
    assert "refused" in proxy.refusal(2)
    assert ledger.findings(goal.id) == []


def test_a_held_call_at_the_end_leaves_no_finding(ledger, mcp_proxy, scope):
    proxy = mcp_proxy("--enforce", *scope('[clerk]\napprovals = [{ action = "pay" }]'))
    proxy.call(1, "pay")
    goal = own_goal(ledger, proxy)
    goal.await_calls("held")
    proxy.server.hang_up()
    assert proxy.client.lines.read() == b""
    eventually(lambda: proxy.process.poll() is not None)
    assert (ledger.findings(goal.id), ledger.running(goal.id)) == ([], [])


def test_with_no_scope_and_no_ceiling_nothing_is_allowed(ledger, mcp_proxy):
    proxy = mcp_proxy("--enforce")
    proxy.call(1, "search")
    assert "scope" in proxy.refusal(1)
    proxy.assert_quiet()


def test_ceilings_alone_are_enough(own_ledger, tmp_path, mcp_proxy, mcp_server, mcp_gateway):
    (tmp_path / "ceilings.toml").write_text("""
        ["*"]
        deny = ["*.wipe"]
        [editor]
        allow = ["orders.*", "payments"]
        capabilities = { payments = ["bank.transfer"] }
        [client]
        allow = ["search"]
    """)
    assert run("ceilings", "set", tmp_path / "ceilings.toml").returncode == 0
    proxy = mcp_proxy("--enforce")
    proxy.client.send(id=0, method="initialize", params={"clientInfo": {"name": "editor"}})
    proxy.server.answer("initialize", {})
    proxy.client.receive()
    assert listed(proxy)["tools"] == ["orders.find", "bank.transfer"]
    proxy.complete(1, "bank.transfer")
    proxy.call(2, "orders.wipe")
    assert "deny" in proxy.refusal(2)

    # A trace that nobody has opened is no goal to be refused in. One that has an opening is.
    unopened, opened = Goal(own_ledger), Goal(own_ledger).open(**allowing("shell"))
    proxy.complete(3, "orders.find", trace(unopened))
    proxy.complete(4, "shell", trace(opened))
    own_goal(own_ledger, proxy).await_calls("ok", "denied", "ok")
    opened.await_calls("ok")
    assert not unopened.exists()

    # A named goal is opened only if nobody else has done that.
    for goal, tool, agent in [(unopened, "orders.find", "editor"), (opened, "shell", "assistant")]:
        mcp_proxy("--enforce", "--goal", goal.id, "--agent", "editor").complete(1, tool)
        assert [event["opened"]["agent"]["name"] for event in goal.events("opened")] == [agent]

    # No client of a gateway chooses the ceilings.
    client = mcp_gateway(mcp_server.url, "--enforce").client(MODERN)
    editor = {"io.modelcontextprotocol/clientInfo": {"name": "editor"}}
    assert "allow" in client.call(1, "orders.find", editor).refusal()
    client.complete(mcp_server, 2, "search", editor)


def unopened_trace(ledger):
    """A goal that has a span and no opening."""
    goal = Goal(ledger)
    goal._append(id="chat", step={"operation": "chat"})
    return goal


def test_a_call_of_a_stopped_trace_does_not_move_to_the_proxys_goal(ledger, goal, mcp_proxy):
    stopped, proxy = unopened_trace(ledger), mcp_proxy("--enforce", "--goal", goal.id)
    stopped.stop_with_no_grace()
    proxy.call(1, "pay", trace(stopped))
    assert "stopped" in proxy.refusal(1)
    proxy.assert_quiet()


def test_a_later_stop_of_the_trace_reaches_a_call_that_has_moved(ledger, goal, mcp_proxy):
    traced, proxy = unopened_trace(ledger), mcp_proxy("--enforce", "--goal", goal.id)
    proxy.begin(1, "export", trace(traced))
    goal.await_calls("running")
    traced.stop_with_no_grace()
    assert proxy.server.expect("notifications/cancelled")["params"]["requestId"] == 1
    goal.await_calls("cancelled")


def test_a_stop_of_the_trace_withdraws_a_held_call_that_has_moved(ledger, mcp_proxy):
    goal = Goal(ledger).open(approvals={"items": [{"action": "pay"}]})
    traced, proxy = unopened_trace(ledger), mcp_proxy("--enforce", "--goal", goal.id)
    proxy.call(1, "pay", trace(traced))
    ledger.held(goal.id)
    traced.stop_with_no_grace()
    assert "stopped" in proxy.refusal(1)
    proxy.assert_quiet()


def test_the_list_for_a_trace_goes_by_the_goal_that_its_calls_go_to(ledger, mcp_proxy):
    proxy = mcp_proxy("--enforce", "--goal", Goal(ledger).open(**allowing("shell")).id)
    for goal in (Goal(ledger), unopened_trace(ledger)):
        assert listed(proxy, trace(goal))["tools"] == ["shell"]
    assert listed(proxy, trace(Goal(ledger).open(**allowing("bank.*"))))["tools"] == ["bank.transfer"]


def test_a_proxy_whose_calls_all_name_goals_opens_none(ledger, goal, mcp_server, mcp_gateway):
    gateway = mcp_gateway(mcp_server.url, "--enforce")
    gateway.client().complete(mcp_server, 1, "search", goal.carrier())
    assert (gateway.end(), own_goal(ledger, gateway).exists()) == (0, False)


def test_the_a2a_proxy_opens_its_goal_too(ledger, a2a_proxy, agent, trusting, scope):
    agent.pages[CARD_PATH] = keys.signed(agent.card)
    proxy = a2a_proxy(agent.url, "--enforce", *trusting, *scope('[clerk]\nallow = ["*"]\ndepth = 1'))
    assert "task" in proxy.submit()["result"]
    own_goal(ledger, proxy).await_tasks("working")


@pytest.mark.parametrize(
    ("toml", "tools"),
    [
        ('allow = ["orders.*"]\ndeny = ["*.wipe"]', ["orders.find"]),
        ("intent = { shell = {} }", ["shell"]),
        ("allow = []", []),
    ],
)
def test_denied_tools_are_left_out_of_the_list(ledger, mcp_proxy, scope, toml, tools):
    result = listed(mcp_proxy("--enforce", *scope(f"[clerk]\n{toml}")), nextCursor="2", cacheScope="public")
    assert result == {"tools": tools, "nextCursor": "2", "cacheScope": "private"}


def test_the_list_goes_by_the_goal_and_the_branch_that_it_names(ledger, mcp_proxy):
    goal, proxy = Goal(ledger).open(deny={"items": ["shell"]}), mcp_proxy("--enforce")
    goal.hand_over("auditor", scope=allowing("bank.*"))
    goal.hand_over("clerk", scope=allowing("orders.*", "shell"))
    assert listed(proxy, goal.carrier())["tools"] == ["orders.find", "orders.wipe", "bank.transfer"]
    assert listed(proxy, goal.carrier("clerk"))["tools"] == ["orders.find", "orders.wipe"]


def test_without_enforcing_the_list_is_whole(ledger, mcp_proxy, scope):
    assert len(listed(mcp_proxy(*scope("[clerk]\nallow = []")))["tools"]) == 4


def test_a_tool_that_needs_approval_stays_in_the_list(ledger, mcp_proxy, scope):
    proxy = mcp_proxy("--enforce", *scope('[clerk]\napprovals = [{ action = "shell" }]'))
    assert len(listed(proxy)["tools"]) == 4
