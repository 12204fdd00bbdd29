"""The proxy between the TypeScript SDK's client and server. It needs Node: `make test-mcp-typescript` runs it."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from services import LIMIT, PROGRAM

from .goals import Goal
from .mcp_proxy import LEGACY, MODERN
from .sdk_tools import await_mark, serving


@pytest.fixture
def scripts(tmp_path):
    """A folder in which the scripts find the SDK."""
    folder = shutil.copytree(Path(__file__).with_name("typescript"), tmp_path / "scripts")
    (folder / "node_modules").symlink_to(Path(os.environ["MCP_TYPESCRIPT"]) / "node_modules")
    return folder


@pytest.mark.parametrize(
    ("kind", "revision"),
    [("stdio", LEGACY), ("stdio", MODERN), ("sessions", LEGACY), ("stateless", LEGACY), ("stateless", MODERN)],
)
def test_a_whole_session_is_recorded_enforced_and_stopped(ledger, tmp_path, scripts, mcp_gateway, kind, revision):
    goal, marker = Goal(ledger).open(deny={"items": ["wipe"]}), tmp_path / "marker"
    server = ["node", str(scripts / "server.mjs"), kind]
    # With no session, a server of the earlier revision has no way to ask.
    can_answer = (kind, revision) != ("stateless", LEGACY)
    settings = {"mode": "legacy" if revision == LEGACY else "auto", "marker": str(marker), "canAnswer": can_answer}
    with ExitStack() as running:
        if kind == "stdio":
            settings["command"] = [str(PROGRAM), "proxy", "mcp", "--enforce", "--goal", goal.id, "--", *server]
        else:
            gateway = mcp_gateway(running.enter_context(serving(*server)), "--enforce")
            settings |= {"url": gateway.url, "headers": goal.carrier()}
        client = running.enter_context(
            subprocess.Popen(["node", scripts / "client.mjs", json.dumps(settings)], stdout=subprocess.PIPE)
        )
        running.callback(client.kill)
        await_mark(marker, "running")
        goal.stop()
        await_mark(marker, "interrupted")
        seen = json.loads(client.communicate(timeout=LIMIT)[0])

    assert (seen["revision"], seen["tools"]) == (revision, ["lookup", "pay", "export"])
    assert (seen["lookup"], seen["terms"], seen["pay"]) == ("1250.50 EUR", "30 days", "paid" if can_answer else None)
    assert ("outside-scope" in seen["wipe"], "a person stopped the work" in seen["export"]) == (True, True)
    calls = goal.await_calls("ok", "denied", *["ok"] * can_answer, "cancelled")
    assert (calls[-1]["reaction"], goal.content("uri")) == ("confirmed", ["invoices://terms"])
    assert ['"agreed":true' in answer for answer in goal.content("input")] == [True] * can_answer
