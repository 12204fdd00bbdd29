"""The `mcp` package's client and server, with the proxy between them."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client
from mcp.types import ElicitResult

from services import LIMIT

from .goals import Goal
from .mcp_proxy import LEGACY, MODERN
from .sdk_tools import SERVER, await_mark, command, connect, serving


async def agree(context, params):
    return ElicitResult(action="accept", content={"agreed": True})


@pytest.fixture(scope="module")
def remote_server():
    with serving(sys.executable, SERVER, "http") as url:
        yield url


@pytest.fixture(params=["stdio", "http"])
def reach(request, mcp_gateway):
    """Gives a client for the server behind a proxy with these options."""

    def over_http(*options, **settings):
        return Client(mcp_gateway(request.getfixturevalue("remote_server"), *options).url, **settings)

    return connect if request.param == "stdio" else over_http


@pytest.mark.parametrize(("mode", "revision"), [("legacy", LEGACY), ("auto", MODERN)])
def test_a_whole_session_is_recorded_enforced_and_stopped(ledger, tmp_path, reach, mode, revision):
    goal = Goal(ledger).open(deny={"items": ["wipe"]})

    async def slow_call(tools, marker):
        call = asyncio.create_task(tools.call_tool("export", {"marker": str(marker)}))
        await asyncio.to_thread(await_mark, marker, "running")
        return call

    async def main():
        async with reach("--goal", goal.id, "--enforce", mode=mode, elicitation_callback=agree) as tools:
            assert tools.protocol_version == revision
            assert [tool.name for tool in (await tools.list_tools()).tools] == ["lookup", "pay", "export"]
            assert (await tools.call_tool("lookup", {"invoice": "INV-1001"})).content[0].text == "1250.50 EUR"
            assert (await tools.call_tool("lookup", {"invoice": "INV-0"})).is_error
            assert (await tools.call_tool("pay")).content[0].text == "paid"
            assert (await tools.read_resource("invoices://terms")).contents[0].text == "30 days"
            assert (await tools.get_prompt("reminder", {"invoice": "7"})).messages[0].content.text == "Ask for 7."
            refused = await tools.call_tool("wipe")
            assert (refused.is_error, "outside-scope" in refused.content[0].text) == (True, True)

            (await slow_call(tools, tmp_path / "abandoned")).cancel()
            await asyncio.to_thread(await_mark, tmp_path / "abandoned", "interrupted")

            call = await slow_call(tools, tmp_path / "stopped")
            goal.stop()
            assert "a person stopped the work" in (await call).content[0].text
            await asyncio.to_thread(await_mark, tmp_path / "stopped", "interrupted")

    asyncio.run(main())
    calls = goal.await_calls("ok", "failed", "ok", "denied", "cancelled", "cancelled")
    assert calls[-1]["reaction"] == "confirmed"
    done = [operation for operation, outcome in goal.steps() if outcome == "ok"]
    assert done == ["input_required", "input_given", "resources/read", "prompts/get"]
    assert '"agreed":true' in goal.content("input")[0]


def test_clients_of_both_revisions_share_a_gateway_and_a_stop_reaches_only_its_own(
    ledger, tmp_path, remote_server, mcp_gateway
):
    url, modes = mcp_gateway(remote_server, "--enforce").url, ["legacy", "auto"] * 2
    goals = [Goal(ledger).open() for _ in modes]

    async def export(goal, mode):
        async with Client(url, mode=mode) as tools:
            return await tools.call_tool("export", {"marker": str(tmp_path / goal.id)}, meta=goal.carrier())

    async def main():
        calls = [asyncio.create_task(export(goal, mode)) for goal, mode in zip(goals, modes, strict=True)]
        for goal in goals:
            await asyncio.to_thread(await_mark, tmp_path / goal.id, "running")
        for goal, call in zip(goals, calls, strict=True):
            assert ((tmp_path / goal.id).read_text(), goal.calls()[0]["outcome"]) == ("running", "running")
            goal.stop()
            assert (await call).is_error
            await asyncio.to_thread(await_mark, tmp_path / goal.id, "interrupted")

    asyncio.run(main())


def test_a_call_that_a_trace_reports_too_is_shown_once_in_the_spans_branch(ledger):
    host = [sys.executable, Path(__file__).with_name("traced_host.py"), *command()]
    env = os.environ | {"TRACES_URL": f"{ledger.url}/v1/traces"}
    goal = Goal(ledger, subprocess.check_output(host, env=env, text=True, timeout=LIMIT).strip())
    sources = [event["source"] for event in goal.events("tool_call")]
    assert [sources.count(source) for source in ("host", "counterfoil proxy mcp", "invoices")] == [5, 6, 3]
    tree = ledger.tree(goal.id)
    [clerk] = tree["tree"]["handovers"]
    assert (tree["tree"]["calls"], tree["detached"], clerk["agent"]) == ([], [], "clerk")
    assert [(call["tool"], call["outcome"]) for call in clerk["calls"]] == [
        ("lookup", "ok"),
        ("lookup", "failed"),
        ("lookup", "ok"),
    ]
