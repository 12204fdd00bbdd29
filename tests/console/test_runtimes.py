"""A TypeScript orchestrator, forked Python workers and a remote MCP server, in one goal."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from proxies.goals import Goal
from proxies.mcp_gateway import McpGateway
from proxies.sdk_tools import SERVER, await_mark, serving

from services import LIMIT, ROOT, eventually

SCRIPTS = Path(__file__).with_name("runtimes")


@pytest.fixture
def orchestrator(tmp_path):
    """Its script, in a project that has the packed client and MCP's SDK."""
    (tmp_path / "node_modules").mkdir()
    for folder, package in [("typescript", "counterfoil"), ("mcp-typescript", "@modelcontextprotocol")]:
        (tmp_path / "node_modules" / package).symlink_to(ROOT / ".deps" / folder / "node_modules" / package)
    return shutil.copy(SCRIPTS / "orchestrator.mjs", tmp_path)


def test_one_stop_ends_all_three_and_a_worker_killed_in_an_outage_loses_nothing(
    own_ledger, orchestrator, visit, tmp_path, monkeypatch
):
    monkeypatch.setenv("COUNTERFOIL_SPOOL", str(spool := tmp_path / "spool"))
    with serving(sys.executable, SERVER, "http") as server, McpGateway(server, "--enforce") as gateway:
        given = {"worker": [sys.executable, str(SCRIPTS / "worker.py")], "folder": str(tmp_path), "url": gateway.url}
        with subprocess.Popen(["node", orchestrator, json.dumps(given)], stdout=subprocess.PIPE, text=True) as desk:
            try:
                goal = Goal(own_ledger, desk.stdout.readline().strip())

                def calls():
                    return {call["tool"]: call["outcome"] for call in goal.calls()}

                running = dict.fromkeys(["index.rebuild", "bank.transfer", "export"], "running")
                await_mark(tmp_path / "export", "running")
                payer = int(eventually(lambda: (tmp_path / "payer").exists() and (tmp_path / "payer").read_text()))
                eventually(lambda: calls() == running)

                own_ledger.halt()
                (tmp_path / "pay").touch()
                eventually((tmp_path / "paid").exists)
                os.killpg(payer, signal.SIGKILL)
                own_ledger.start()
                eventually(lambda: calls() == running | {"bank.transfer": "ok"})
                assert "paid" in goal.content("result")
                eventually(lambda: "Error: payer has died." in goal.content("error"))

                page = visit(f"{own_ledger.url}/goals/{goal.id}")
                page.get_by_role("link", name="Stop the goal").click()
                page.get_by_label("Reason").fill("enough")
                page.get_by_label("Grace period").select_option("10m")
                page.get_by_role("button", name="Stop now").click()
                expect(page.locator("#given")).to_contain_text("All work has confirmed its end")
                assert (desk.communicate(timeout=LIMIT)[0], desk.returncode) == ("Stopped\n", 0)
            finally:
                desk.kill()
        await_mark(tmp_path / "export", "interrupted")
    assert calls() == {"index.rebuild": "cancelled", "bank.transfer": "ok", "export": "cancelled"}
    assert (own_ledger.findings(goal.id), list(spool.iterdir())) == ([], [])
