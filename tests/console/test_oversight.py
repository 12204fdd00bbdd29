"""A person follows a goal, approves, stops and reports."""

import contextlib
import json
import re
import threading
import zipfile
from datetime import datetime, timedelta, timezone

from playwright.sync_api import expect

import counterfoil
from services import LIMIT, ROOT, eventually

from .pages import choose, download, refreshes, row
from .scene import Goal, euros, run, scope

LIMITS = scope("*", budget=100, approval_threshold=euros(10))


def test_a_person_follows_a_live_goal_approves_stops_and_gets_an_extract_that_verifies(secured, visit, tmp_path):
    goal = Goal(secured).open(limits=LIMITS).send()
    page = secured.sign_in(visit(secured.console), "user-17", "overseer", "compliance")
    page.get_by_role("link", name=goal.id).click()
    expect(row(page, "assistant")).to_contain_text("running")
    page.evaluate("window.wasNotReloaded = true")

    goal.hand("clerk", limits=scope("orders.*", budget=5)).hand("payer", limits=scope("bank.*", budget=60))
    goal.call("search", "clerk", "orders.search", outcome="running", cost=0).send()
    expect(row(page, "orders.search")).to_contain_text("running")
    goal.call("debit", "clerk", "bank.debit", cost=1, content={"arguments": {"from": "a customer"}}).send()
    expect(row(page, "bank.debit")).to_contain_text("outside-scope")
    goal.ask("pay", "payer", "bank.transfer", 49.5, {"to": "a supplier"})
    expect(row(page, "bank.transfer")).to_contain_text("held")
    assert page.evaluate("window.wasNotReloaded")

    page.get_by_role("link", name="Review").click()
    for said in ("49.50 EUR", "user-17 → assistant → payer", '"to": "a supplier"'):
        expect(page.get_by_role("article")).to_contain_text(said)
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#answered")).to_contain_text("user-17 approved pay")
    goal.ask("pay", "payer", "bank.transfer", 49.5, {"to": "a supplier"}, status=0)
    page.get_by_role("link", name="Follow the goal").click()
    expect(row(page, "bank.transfer")).to_contain_text("running")

    choose(page, "clerk").get_by_role("link", name="Stop this branch").click()
    page.get_by_label("Reason").fill("took money")
    page.get_by_label("Grace period").select_option("10m")
    page.get_by_role("button", name="Stop now").click()
    work = page.locator("#flights tbody tr")
    expect(work).to_contain_text(["has not confirmed yet"] * 2)
    goal.call("search-end", "search", "orders.search", outcome="cancelled").send()
    expect(work.filter(has_text="orders.search")).to_contain_text("confirmed its end")
    expect(work.filter(has_text="its branch")).to_contain_text("has not confirmed yet")
    goal.end("clerk", state="cancelled").send()
    expect(page.locator("#given")).to_contain_text("All work has confirmed its end")
    page.set_viewport_size({"width": 360, "height": 740})
    for piece in work.all():
        expect(piece).to_contain_text(re.compile(r"cancelled\s+[\d:.]+ UTC .+ after the stop"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    (stop,) = (event for event in secured.events(goal.id) if "stopped" in event)
    assert (stop["parent"], stop["stopped"]["by"], stop["content"]) == ("clerk", "user-17", {"reason": "took money"})

    page.set_viewport_size({"width": 1440, "height": 900})
    page.get_by_role("link", name="Tree").click()
    choose(page, "bank.debit").get_by_role("link", name="Open an incident here").click()
    aware = datetime.now(timezone.utc) - timedelta(hours=1)
    page.get_by_label("What went wrong").fill('The clerk took "money".\nTwice.')
    page.get_by_label("Death of a person").check()
    page.get_by_label("became aware").fill(f"{aware:%Y-%m-%dT%H:%M}")
    page.get_by_label("Time zone").fill("UTC")
    page.get_by_role("button", name="Open the incident").click()
    expect(page.locator("#deadline")).to_contain_text(f"{aware + timedelta(days=10):%Y-%m-%d %H:%M}:00 UTC")
    page.get_by_label("Only the branches that I choose").check()
    page.locator(".branches").get_by_label("clerk").check()
    with page.expect_navigation():
        page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator(".branches").get_by_label("clerk")).to_be_checked()
    extract = download(page, page.get_by_role("button", name="download the extract"), tmp_path)

    assert "Verified" in run(secured, "verify", extract)
    with zipfile.ZipFile(extract) as files:
        everything = b"".join(files.read(name) for name in files.namelist() if name.endswith(".json")).decode()
        stated = json.loads(files.read("report.json"))
    assert "a customer" in everything and "a supplier" not in everything and "Help me." not in everything
    assert json.dumps('The clerk took "money".\nTwice.') in json.dumps(stated)
    expect(page.locator("#deadline")).to_contain_text("No. 1, initial")


def test_the_stop_button_ends_a_real_runtimes_work(ledger, visit):
    goals, began = [], threading.Event()

    def work():
        with contextlib.suppress(counterfoil.Stopped), counterfoil.goal("assistant", person="user-17") as goal:
            goals.append(goal.goal)
            began.set()
            eventually(lambda: goal.stopped)

    worker = threading.Thread(target=work)
    worker.start()
    assert began.wait(LIMIT)
    counterfoil.flush(LIMIT)
    page = visit(f"{ledger.url}/goals/{goals[0]}")
    page.get_by_role("link", name="Stop the goal").click()
    page.get_by_label("Reason").fill("enough")
    page.get_by_label("Grace period").select_option("10m")
    page.get_by_role("button", name="Stop now").click()
    expect(page.locator("#given")).to_contain_text("All work has confirmed its end")
    worker.join(LIMIT)


def test_work_that_does_not_confirm_shows_as_failed_with_no_new_event(ledger, visit):
    goal = Goal(ledger).open().hand("deaf").send()
    page = visit(f"{ledger.url}/goals/{goal.id}/stop")
    page.get_by_label("Reason").fill("half a sen")
    goal.call("late", "deaf", "slow.tool", outcome="running").send()
    expect(page.locator("#flights")).to_contain_text("slow.tool")
    expect(page.get_by_label("Reason")).to_have_value("half a sen")
    expect(page.get_by_label("Reason")).to_be_focused()
    page.get_by_role("button", name="Stop now").click()
    expect(page.locator("#given")).to_contain_text("The stop has not worked")
    expect(page.locator("#flights .badge")).to_have_text(["has not confirmed"] * 3)


def test_a_request_that_another_answers_keeps_its_place_and_a_rejection_denies(secured, visit):
    goal = Goal(secured).open(limits=LIMITS | {"approvers": {"items": ["ada", "root"]}}).send()
    goal.ask("first", "open", "pay.first", 20, {}).ask("second", "open", "pay.second", 30, {})
    Goal(secured).open(limits=LIMITS).send().ask("other", "open", "pay.other", 20, {})
    page = secured.sign_in(visit(f"{secured.url}/approvals"), "ada", "overseer")
    cards = page.get_by_role("article")
    expect(cards).to_contain_text(["pay.first", "pay.second"])
    expect(cards).to_have_count(2)
    place = cards.last.bounding_box()

    secured.answer(goal.id, "first", "allowed", by="root")
    expect(page.locator("article[inert]")).to_contain_text("pay.first")
    refreshes(page)
    assert page.locator("article").last.bounding_box() == place
    page.locator("article").last.get_by_label("Reason").fill("too much")
    page.locator("article").last.get_by_role("button", name="Reject").click()
    expect(page.locator("#answered")).to_contain_text("ada rejected second")
    assert secured.tree(goal.id)["tree"]["calls"][1]["decision"] == "denied"

    page.get_by_role("link", name="Everyone's").click()
    expect(cards.filter(has_text="pay.other")).to_contain_text("user-17")
    expect(cards.filter(has_text="pay.other").get_by_role("button")).to_have_count(0)


def test_a_held_input_leaves_the_page_when_it_is_erased(ledger, visit):
    goal = Goal(ledger).open(limits=LIMITS).send().ask("pay", "open", "pay", 20, {"to": "someone"})
    card = visit(f"{ledger.url}/approvals?goal={goal.id}").get_by_role("article")
    expect(card).to_contain_text("someone")
    ledger.post("erase", goal=goal.id, by="officer-3", reason="asked")
    expect(card).not_to_contain_text("someone")


def test_a_trace_gets_no_all_clear_while_it_runs_and_no_form_that_cannot_work(own_ledger, visit):
    traces = ROOT / "tests/traces"
    run(own_ledger, "import", *sorted(traces.glob("openai-agents/invoice/*.gz"))[:3])
    run(own_ledger, "import", *traces.glob("langgraph/swarm/*.gz"))
    running, swarm = (goal["goal"] for goal in own_ledger.get("goals")["goals"])
    own_ledger.stop(running)
    page = visit(f"{own_ledger.url}/goals/{running}/stop")
    expect(page.locator("#given")).to_contain_text("It is not known whether the stop has worked")
    expect(page.locator("#flights")).to_contain_text("What is in flight is not known")
    page.goto(f"{own_ledger.url}/goals/{swarm}")
    expect(page.locator("#gaps")).to_have_count(0)
    choose(page, "researcher").get_by_role("link", name="Stop this branch").click()
    page.get_by_role("link", name="Stop the whole goal").click()
    expect(page.locator("#order")).to_contain_text("Stop the whole goal")
