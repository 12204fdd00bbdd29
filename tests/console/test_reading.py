"""Finding goals, and reading one."""

import json
import re
import uuid

import pytest
from playwright.sync_api import expect

from services import Ledger, eventually

from .pages import choose, download, refreshes, row
from .scene import Goal, euros, large, run, scope, supplier_run

TABS = ("", "/findings", "/receipt", "/undo-plan", "/stop", "/custody", "/incident")


def test_an_empty_ledger_says_how_to_begin_and_shows_the_first_goal_by_itself(own_ledger, visit):
    page = visit(own_ledger.console)
    expect(page.get_by_role("main")).to_contain_text(f"export OTEL_EXPORTER_OTLP_ENDPOINT={own_ledger.url}")
    own_ledger.halt()
    expect(page.get_by_role("status")).to_contain_text("Not live")
    own_ledger.start()
    goal = Goal(own_ledger).open().send()
    expect(page.get_by_role("link", name=goal.id)).to_be_visible()
    expect(page.get_by_role("status")).to_have_text("Live")


def test_the_examples_load_and_can_be_searched(tmp_path, visit):
    ledger = Ledger(tmp_path, "--examples")
    try:
        ledger.halt()
        ledger.start()
        page = visit(ledger.console)
        names = page.locator("tbody th")
        expect(names).to_have_count(4)
        expect(page.get_by_role("row").filter(has_text="invoice-1001")).to_contain_text(
            re.compile(r"closed\s+user-17\s+assistant, extractor\s+within the rules\s+0.03 EUR\s+6\s+all")
        )
        page.get_by_label("Search").fill("BANK.deb")
        page.keyboard.press("Enter")
        expect(names).to_have_text(["refund-1"])
        for query, found in {
            "verdict=fail": ["refund-1"],
            "state=open&person=user-17&within=1h": ["pipeline-1", "refund-1"],
            "agent=verif*": ["daf8a09799af0d93a040bccbfd23beb7"],
            f"q={ledger.get('goals/invoice-1001')['key']}": ["invoice-1001"],
            "person=nobody": [],
        }.items():
            page.goto(f"{ledger.url}/?{query}")
            expect(names).to_have_text(found)
        page.get_by_role("link", name="Approvals").click()
        page.get_by_role("button", name="Approve").click()
        expect(page.locator("#answered")).to_contain_text("user-17 approved pipeline")
    finally:
        ledger.halt()


def test_a_search_covers_all_goals_counts_them_and_fits_a_laptop(own_ledger, visit):
    long = "accounts-payable-reconciliation-agent"
    oldest = Goal(own_ledger, str(uuid.uuid4())).open(long, scope("orders.*"), person=str(uuid.uuid4()))
    oldest.hand(f"{long}-2").call("a", "open", "bank.debit", cost=12_345.67).think("open", 0, 1, 123_456_789).send()
    opening = {"id": "open", "time": "2026-01-01T00:00:00Z", "opened": {"person": "bo", "agent": {"name": "filler"}}}
    lines = "".join(json.dumps(opening | {"goal": f"g{it}"}) + "\n" for it in range(2100))
    run(own_ledger, "append", "--witnessed", "-", input=lines)
    # Until the judge has caught up, each search would judge all those goals itself.
    eventually(lambda: not int(own_ledger.get("overview").get("unjudged", 0)))
    page = visit(f"{own_ledger.url}/?person=bo", viewport={"width": 1280, "height": 720})
    expect(page.locator("#count b")).to_have_text("2,100 goals")
    refreshes(page, 1)
    expect(page.locator("#count b")).to_have_text("2,100 goals")
    page.get_by_label("Person").clear()
    page.get_by_label("Broken rule").select_option("outside-scope")
    page.get_by_label("Tool").fill("bank.debit")
    page.keyboard.press("Enter")
    expect(page.locator("#count b")).to_have_text("1 goal")
    expect(page.get_by_role("row", name=oldest.id)).to_contain_text("outside-scope")
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert page.locator("#goals td, .id").evaluate_all("all => all.every(it => it.scrollWidth <= it.clientWidth)")
    for query, found in {"tool=bank": "0 goals", "q=RECONCIL": "1 goal"}.items():
        page.goto(f"{own_ledger.url}/?{query}")
        expect(page.locator("#count b")).to_have_text(found)


def test_bars_show_which_work_ran_side_by_side_and_which_is_in_flight(ledger, visit):
    goal = Goal(ledger, age=40).open().call("a", "open", "early", 0, 10).call("b", "open", "beside", 5, 20)
    goal.call("c", "open", "going", 30, outcome="running").call("d", "open", "wrong-clock", -1e9).send()
    page = visit(f"{ledger.url}/goals/{goal.id}")
    boxes = "rows => rows.map(row => row.querySelector('rect.bar').getBoundingClientRect())"
    root, early, beside, going = page.locator("li.row:has(rect.bar)").evaluate_all(boxes)
    second = early["width"] / 10
    assert [beside["x"] - early["x"], beside["width"]] == pytest.approx([5 * second, 15 * second], abs=1)
    assert [going["x"] - early["x"], going["right"]] == pytest.approx([30 * second, root["right"]], abs=1)
    assert [row(page, name).locator(".stripes").count() for name in ("early", "going")] == [0, 1]
    page.get_by_role("link", name="Zoom in from 0").click()
    expect(row(page, "going").locator("rect.bar")).to_have_count(0)
    assert row(page, "early").locator("rect.bar").bounding_box()["width"] > 2 * early["width"]


def test_a_node_shows_who_it_is_what_it_may_do_and_a_proof_that_verifies(ledger, visit, tmp_path):
    goal = supplier_run(ledger, None)
    page = visit(f"{ledger.url}/goals/{goal.id}")
    panel = choose(page, "verifier")
    expect(panel.get_by_role("row", name="May use").get_by_role("cell")).to_have_text(
        ["registry.*", "erp.*, registry.*, verifier"]
    )
    for said in ("0.1372 EUR of 0.50 EUR", "spiffe://example.org/agents/verifier", "Check the VAT id"):
        expect(panel).to_contain_text(said)
    panel = choose(page, "erp.update_vendor")
    for said in ('"vendor": "V-2291"', '"updated": true', "by verifier is not on that agent"):
        expect(panel).to_contain_text(said)
    proof, event = (download(page, panel.get_by_role("link", name=name), tmp_path) for name in ("Proof of", "Event #"))
    assert "Verified" in run(ledger, "verify", proof, "--event", event)
    assert "Verified" in run(ledger, "verify", download(page, page.get_by_role("link", name="Evidence"), tmp_path))

    ledger.post("erase", goal=goal.id, event="iban", by="officer-3", reason="asked")
    expect(panel.locator(".absent")).to_contain_text(["Erased", "Erased"])
    expect(panel).not_to_contain_text("V-2291")
    page.get_by_role("link", name="Undo plan").click()
    expect(page.get_by_role("row").filter(has_text="erp.update_vendor")).to_contain_text("Call erp.restore_vendor")
    page.get_by_role("link", name="Receipt").click()
    expect(page.get_by_role("row").filter(has_text="extractor")).to_contain_text("0.1056 EUR")


def test_the_tree_works_by_keyboard_and_its_address_holds_what_was_done(ledger, visit):
    goal = Goal(ledger).open().hand("one").call("a", "one", "inner").hand("two").call("b", "two", "other").send()
    page = visit(f"{ledger.url}/goals/{goal.id}")
    row(page, "assistant").locator(".pick").focus()
    for key in ("ArrowDown", "ArrowLeft"):
        page.keyboard.press(key)
    expect(row(page, "inner")).to_have_count(0)
    for key in ("End", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("complementary")).to_contain_text("other")
    refreshes(page)
    expect(row(page, "other").locator(".pick")).to_be_focused()

    linked = visit(page.url, java_script_enabled=False)
    expect(linked.locator("li.row .pick bdi")).to_have_text(["assistant", "one", "two", "other"])
    expect(linked.get_by_role("complementary")).to_contain_text("other")
    linked.get_by_role("link", name="The work of one").click()
    expect(row(linked, "inner")).to_have_count(1)

    page.keyboard.press("Escape")
    expect(page.get_by_role("complementary")).to_have_count(0)
    page.evaluate("history.go(-3)")
    expect(row(page, "inner")).to_have_count(1)


def test_a_large_goal_loads_by_branch_and_hides_nothing_that_went_wrong(ledger, visit):
    goal = large(ledger, 15_000)
    goal.call("bad", "w77", "needle", 77.5, outcome="failed").send()
    page = visit(f"{ledger.url}/goals/{goal.id}")
    rows = page.locator("li.row")
    assert 50 < rows.count() <= 210
    expect(row(page, "needle")).to_contain_text("failed")
    expect(page.locator(".gap")).to_have_text([re.compile("37 more"), re.compile("62 more")])
    before = rows.count()
    row(page, "worker-0").first.locator(".fold").click()
    expect(rows).to_have_count(before + 98)
    page.get_by_role("link", name="37 more").click()
    expect(page.locator(".gap")).to_have_text([re.compile("40 more"), re.compile("10 more")])
    page.goto(f"{ledger.url}/goals/{goal.id}?node=12345")
    expect(page.locator(".is-chosen")).to_be_in_viewport()
    page.get_by_role("link", name="Receipt").first.click()
    expect(page.get_by_role("navigation", name="Pages")).to_contain_text("1 to 300 of 14,852")


def test_a_deep_chain_is_reached_from_either_end(ledger, visit):
    goal = Goal(ledger).open()
    for level in range(3000):
        goal.hand(f"level-{level}", f"level-{level - 1}" if level else "open")
    page = visit(f"{ledger.url}/goals/{goal.send().id}")
    row(page, "level-9").locator(".fold").click()
    expect(row(page, "level-19")).to_be_visible()
    page.goto(f"{ledger.url}/goals/{goal.id}?node=3000")
    expect(page.locator(".is-chosen")).to_contain_text("level-2999")
    page.get_by_role("link", name="In flight and stop").click()
    expect(page.locator("#order")).to_contain_text("Stop the branch of level-2993")


def test_a_detached_branch_stays_chosen_when_its_parent_arrives(ledger, visit):
    goal = Goal(ledger).open().call("c", "late", "stray").send()
    page = visit(f"{ledger.url}/goals/{goal.id}?node=g1")
    expect(page.locator(".is-chosen")).to_contain_text("unreported")
    expect(page.locator("#gaps")).to_be_visible()
    goal.hand("late").send()
    expect(page.locator(".is-chosen .pick bdi")).to_have_text("late")
    expect(page.locator("#gaps")).to_have_count(0)


def test_whatever_an_agent_wrote_stays_text_on_every_page(ledger, visit):
    evil = "\"'><img src=x onerror=alert(1)><script>alert(2)</script>\u202e/../?#"
    goal = Goal(ledger, f"goal{evil}")
    limits = scope(f"{evil}*", approval_threshold=euros(1), approvers={"items": [evil]})
    opened = {"person": evil, "agent": {"name": f"a{evil}", "version": evil}, "stoppers": [evil], "scope": limits}
    goal.add("open", "", content={evil: evil}, opened=opened).hand(f"b{evil}", task=f"</pre>{evil}", id=evil)
    goal.call("c", evil, f"t{evil}", effect="changes", reversal_tool=evil).send().ask(
        "r", "open", f"{evil}!", 2, {evil: evil}
    )
    key = next(it["key"] for it in ledger.get("goals", order="newest")["goals"] if it["goal"] == goal.id)
    nodes = [f"/goals/{key}?node={index}" for index in range(4)]
    for path in ["/", "/approvals", *nodes, *(f"/goals/{key}{tab}" for tab in TABS)]:
        page = visit(ledger.url + path)
        expect(page.get_by_role("main")).to_contain_text("<script>alert(2)</script>\\u{202e}")
        assert page.locator("main img, main script").count() == 0, path
        assert "\u202e" not in page.get_by_role("main").inner_text(), path
        page.close()
    page = visit(f"{ledger.url}/approvals?goal={key}")
    page.get_by_role("button", name="Approve").click()
    page.get_by_role("link", name="Follow the goal").click()
    expect(page.locator("#rows")).to_contain_text("approved the call to")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_narrow_screen_and_loads_nothing_from_elsewhere(ledger, visit, scheme):
    goal, asked = supplier_run(ledger, None), []
    page = visit(ledger.console, viewport={"width": 360, "height": 740}, color_scheme=scheme)
    page.on("request", lambda request: asked.append(request.url))
    own = [f"/goals/{goal.id}{tab}" for tab in (*TABS, "?node=13", "?node=17")]
    for path in ["/", "/approvals", "/incidents", "/witnesses", "/goals/none", *own]:
        policy = page.goto(ledger.url + path).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    red = int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red > 128) == (scheme == "light")
    assert asked and all(url.startswith(ledger.url) for url in asked)
