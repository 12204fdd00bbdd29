"""Saves a picture of each page into the folder that is given: light, dark and narrow. `make screenshots` runs it."""

import sys
import tempfile
from datetime import datetime, timezone
from pathlib import Path

from playwright.sync_api import sync_playwright

from services import ROOT, Ledger

from . import scene
from .browser import launch

LOOKS = {
    "": {"viewport": {"width": 1440, "height": 900}},
    "-dark": {"viewport": {"width": 1440, "height": 900}, "color_scheme": "dark"},
    "-narrow": {"viewport": {"width": 390, "height": 844}},
}


def tour(ledger, browser, folder):
    def save(name, path):
        for suffix, look in LOOKS.items():
            page = browser.new_page(**look)
            page.goto(ledger.url + path)
            page.screenshot(path=folder / f"{name}{suffix}.png", full_page=True)
            page.close()

    save("empty", "/")
    scene.run(ledger, "import", ROOT / "examples/pydantic-ai/traces.jsonl")
    scene.run(ledger, "append", ROOT / "examples/invoice.jsonl", ROOT / "examples/overstep/events.jsonl")
    save("large", f"/goals/{scene.large(ledger, 15_000).id}")
    goal = scene.supplier_run(ledger)
    index = {event["id"]: at for at, event in enumerate(ledger.events(goal.id))}
    own = f"/goals/{goal.id}"
    save("call", f"{own}?node={index['iban']}")
    save("branch", f"{own}?node={index['verifier']}")
    for name, path in {"tree": own, "goals": "/", "approvals": "/approvals", "witnesses": "/witnesses"}.items():
        save(name, path)
    save("trace", "/goals/daf8a09799af0d93a040bccbfd23beb7?node=13")
    for name in ("findings", "receipt", "undo-plan", "stop", "incident"):
        save(name, f"{own}/{name}")

    ledger.post(f"goals/{goal.id}/stop", branch="researcher", by="user-17", reason="changed an account", grace="0s")
    goal.end("researcher", state="cancelled").send()
    save("stopped", f"{own}/stop?branch={index['researcher']}")
    save("stopped-tree", own)
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    stated = f"classification = ['property']\naware_at = {now}\ndescription = 'An agent changed a bank account.'"
    hold = ledger.post("incidents", goals=[goal.id], by="officer-3", incident_file=stated)["hold"]
    for name, path in {"incidents": "/incidents", "opened": f"/incidents/{hold['id']}", "lost": "/goals/x"}.items():
        save(name, path)
    save("custody", f"{own}/custody")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        running = Ledger(scratch)
        try:
            tour(running, launch(playwright), Path(sys.argv[1]))
        finally:
            running.halt()
