"""The tools of a real MCP server, through each framework's own client."""

import sys
from pathlib import Path

from script import Script
from story import Story

from counterfoil import Scope


def test_an_mcp_servers_tools_are_asked_for(framework, ledger, traces, tmp_path):
    ran, desk = tmp_path / "ran", Script("desk", [["find", "pay"]])
    story = Story(ledger, Scope(allow=["find"]))
    story.await_(
        lambda: framework.run_with_mcp(desk, sys.executable, [str(Path(__file__).parent / "bank.py"), str(ran)])
    )
    assert ran.read_text() == "find\n"
    assert "The call to pay" in desk.requests[1]
    assert story.facts == ["desk calls find: ok", "desk calls pay: denied"]
    story.assert_clean(desk)
