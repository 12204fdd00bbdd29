"""Saves a picture of each page into the folder that is given: light, dark and narrow. `make screenshots` runs it."""

import subprocess
import sys
import tempfile
import uuid
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from playwright.sync_api import sync_playwright

from services import PROGRAM, ROOT, Ledger, eventually

from . import scene
from .browser import launch
from .secured import Secured

LOOKS = {
    "": {"viewport": {"width": 1440, "height": 900}},
    "-dark": {"viewport": {"width": 1440, "height": 900}, "color_scheme": "dark"},
    "-narrow": {"viewport": {"width": 390, "height": 844}},
}


def capture(browser, folder, ledger, name, path):
    for suffix, look in LOOKS.items():
        page = browser.new_page(**look)
        page.goto(ledger.url + path)
        page.screenshot(path=folder / f"{name}{suffix}.png", full_page=True)
        page.close()


def tour(ledger, save):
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
    for name in ("findings", "receipt", "undo-plan", "stop", "signatures", "incident"):
        save(name, f"{own}/{name}")

    ledger.answer(goal.id, "pay-2", "allowed")
    goal.ask("pay-2", "payer", "bank.transfer", 64.9, scene.PAYMENT, status=0)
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


def tour_of_limits(ledger, save):
    goal = scene.governed(ledger)
    for day, agent in enumerate(["payer", "researcher", "clerk"] * 6):
        earlier = scene.Goal(ledger, str(uuid.uuid4()), age=day // 2 * 86_400).open(agent, scene.scope("erp.*"))
        earlier.call("work", "open", "erp.find" if day % 4 else "bank.debit", 1, 2, cost=day * 1.7).send()
    index = {event["id"]: at for at, event in enumerate(ledger.events(goal.id))}
    for name, node in {"ceiling": "open", "priced": "plan", "denied": "more", "unsettled": "lost"}.items():
        save(name, f"/goals/{goal.id}?node={index[node]}")
    save("mandate", "/mandate?name=support")
    ledger.post(f"goals/{goal.id}/settle", work="lost", by="ada", reason="The worker crashed.")
    goal.call("big", "open", "shop.refund", cost=8).send()
    ban = ledger.post("bans", agent="clerk", by="ada", reason="It debits customers.", grace="0s")["ban"]
    save("ban", f"/bans?ban={ban['id']}")
    save("history", "/goals/counterfoil:limits?node=0")
    for name in ("bans", "ceilings", "overview"):
        save(name, f"/{name}")
    save("limits", f"/goals/{goal.id}?node=0")
    save("search", "/?rule=outside-scope")


def fork(ledger, folder):
    """Runs a copy of the ledger beside it, which raises an alarm."""
    service = PROGRAM.with_name("counterfoil-ledger")
    subprocess.run([service, "backup", folder / "ledger", folder / "copy"], check=True)
    (folder / "copy/restored").unlink(missing_ok=True)
    serve = [service, "serve", folder / "copy", "--listen", "127.0.0.1:0", "--policy", folder / "policy"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as copy:
        url = copy.stdout.readline().split()[-1]
        scene.run(ledger, "append", "--witnessed", "--ledger", url, ROOT / "examples/pipeline/open.jsonl")
        copy.terminate()
    scene.Goal(ledger).open().send()
    eventually(lambda: ledger.get("witnesses")["witnesses"][0]["alarm"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        save = partial(capture, launch(playwright), Path(sys.argv[1]))
        with Secured(Path(scratch)) as secured:
            save(secured, "sign-in", "/sign-in")
        running = Ledger(data := Path(scratch) / "open")
        try:
            tour(running, partial(save, running))
            tour_of_limits(running, partial(save, running))
            fork(running, data)
            save(running, "alarm", "/witnesses")
        finally:
            running.halt()
