"""Ceilings, bans, mandates and the overview."""

import re

import pytest
from playwright.sync_api import expect

from .pages import choose, refreshes, row
from .scene import Goal, governed, scope


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url
    page.set_viewport_size({"width": 1440, "height": 900})


def test_the_limits_show_where_they_bind_and_lost_work_is_settled_from_its_mandate(own_ledger, visit):
    page = visit(f"{own_ledger.url}/ceilings")
    expect(page.get_by_role("main")).to_contain_text("No ceiling is set")
    goal = governed(own_ledger)
    expect(page.locator(".ceiling")).to_contain_text(re.compile(r"support-\*\s+May use\s*shop.\*\s*Budget\s*5.00 EUR"))
    expect(page.get_by_role("row", name="planner-large").get_by_role("cell")).to_have_text(["2.00 EUR", "10.00 EUR"])
    fits_a_phone(page)
    page.get_by_role("link", name="History").first.click()
    expect(choose(page, "root set version 1 of the ceilings for all groups")).to_contain_text("the first limits")

    page.goto(f"{own_ledger.url}/goals/{goal.id}")
    expect(row(page, "planner-large")).to_contain_text("denied")
    panel = choose(page, "support-desk")
    expect(panel.locator("#node-ceilings")).to_contain_text("refunds is shop.refund")
    panel.get_by_role("link", name="chat planner-large").first.click()
    expect(page.locator("#node-cost")).to_contain_text("0.40 EUR, 100,000 tokens in")
    expect(page.locator("#node-priced")).to_contain_text("2.00 EUR for a million tokens in")

    page.get_by_role("link", name="support", exact=True).click()
    expect(page.locator(".meter")).to_contain_text("3.40 EUR of 10.00 EUR")
    fits_a_phone(page)
    page.get_by_role("link", name="3.00 EUR").click()
    page.get_by_role("row", name="shop.refund").get_by_role("link").click()
    page.get_by_text("Settle it").click()
    page.get_by_label("Reason").fill("the worker crashed")
    refreshes(page, 1)
    page.get_by_label("What it cost").fill("1 EUR")
    page.get_by_label("Your id").fill("ada")
    page.get_by_role("button", name="Settle").click()
    expect(page.get_by_role("complementary")).to_contain_text("the worker crashed")
    expect(row(page, "shop.refund").locator(".standing")).to_have_text("settled")
    page.get_by_role("link", name="support", exact=True).click()
    expect(page.locator(".meter")).to_contain_text("1.40 EUR of 10.00 EUR")

    earlier = Goal(own_ledger, age=2 * 86_400).open("<b>clerk", scope("orders.*", budget=9))
    earlier.call("debit", "open", "bank.debit", 1, 2, cost=2.8).send()
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#agents tbody tr")).to_have_text(
        [re.compile(r"support-desk\s+0\s*2\s*1.40 EUR\s*120,000"), re.compile(r"<b>clerk\s+1\s*0\s*2.80 EUR")]
    )
    bars = page.get_by_role("img", name="Spend in EUR by day and agent: 4.20 EUR").locator("rect")
    small, large = sorted((bar.bounding_box() for bar in bars.all()), key=lambda box: box["height"])
    # Spend counts on the day of its receipt, whichever day it claims.
    assert small["x"] == large["x"] and large["height"] == pytest.approx(2 * small["height"], abs=2)
    fits_a_phone(page)
    page.get_by_role("link", name="<b>clerk", exact=True).click()
    expect(page.locator("figcaption b")).to_have_text(["1", "0", "2.80 EUR"])


def test_an_overseer_bans_sees_what_confirms_reads_only_their_own_reasons_and_lifts(secured, visit):
    quick, deaf = (Goal(secured).open().hand("rogue").send() for _ in range(2))
    page, other = (secured.sign_in(visit(f"{secured.url}/bans"), name, "overseer") for name in ("ada", "bo"))
    page.get_by_label(re.compile("^Agent")).fill("rogue")
    page.get_by_label("Reason").fill("it leaks")
    page.get_by_label("Grace period").select_option("10m")
    page.get_by_role("button", name="Ban now").click()
    expect(page.locator("#given")).to_contain_text("it leaks")
    quick.end("rogue", state="cancelled").send()
    expect(page.get_by_role("row", name=quick.id)).to_contain_text("1 confirmed")
    expect(page.get_by_role("row", name=deaf.id)).to_contain_text("1 awaited")
    fits_a_phone(page)
    other.get_by_role("link", name="What it has stopped").click()
    expect(other.locator("#given")).to_contain_text("Withheld")
    reader = secured.sign_in(visit(page.url), "cy", "auditor")
    expect(reader.locator("#given")).to_contain_text("Withheld")
    expect(reader.locator("main form")).to_have_count(0)

    page.get_by_text("Lift it").click()
    page.get_by_label("Why it may work again").fill("mended")
    page.get_by_role("button", name="Lift the ban").click()
    expect(page.locator("#heading")).to_contain_text("not in force")
    assert secured.get("limits")["bans"] == []
    # Reading a reason is recorded in the goal of the limits, which stays out of the list.
    assert [it["disclosed"]["to"] for it in secured.events("counterfoil:limits") if "disclosed" in it] == ["ada"]
    assert "counterfoil:limits" not in [it["goal"] for it in secured.get("goals", page_size=1000)["goals"]]

    page.goto(f"{secured.url}/goals/{deaf.id}/stop")
    page.get_by_label("Reason").fill("to be sure")
    page.get_by_role("button", name="Stop now").click()
    expect(page.locator("#given")).to_contain_text("to be sure")
    other.goto(page.url)
    expect(other.locator("#given")).to_contain_text("Withheld")
    page.get_by_role("link", name="Tree").click()
    expect(choose(page, "assistant")).to_contain_text("Withheld")
