"""No answer lands on a request that the person has not seen."""

import re

import pytest
from playwright.sync_api import expect

from .pages import row
from .scene import Goal, euros, scope

LIMITS = scope("*", budget=5000, approval_threshold=euros(10))


def answers(ledger, goal):
    return [
        (it["answered"]["request"], it["answered"]["decision"]) for it in ledger.events(goal.id) if "answered" in it
    ]


def click_at(page, button, **options):
    box = button.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down(**options)
    page.mouse.up(**options)


def test_a_second_click_a_held_key_and_a_list_that_shifts_answer_nothing(ledger, visit):
    goal = Goal(ledger).open(limits=LIMITS).send()
    for name, worst in {"small": 20, "large": 900, "last": 30}.items():
        goal.ask(name, "open", f"pay.{name}", worst, {})
    page = visit(f"{ledger.url}/approvals?goal={goal.id}")
    approve = page.get_by_role("button", name="Approve").first
    # It notes each answer that the page would send, and sends none.
    watch = "window.sent = 0; addEventListener('submit', event => { sent += 1; event.preventDefault() })"
    approve.click()
    expect(page.locator("#answered")).to_contain_text("Approved. user-17 approved small")
    expect(page.locator("#narrowed")).to_be_visible()
    page.evaluate(watch)

    approve.click(trial=True)
    click_at(page, approve, click_count=2)
    assert page.evaluate("sent") == 0
    approve.click(trial=True)
    approve.blur()
    page.keyboard.down("Enter")
    approve.focus()
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert page.evaluate("sent") == 0

    # The click comes in the very moment in which a refresh has moved the button.
    approve.click(trial=True)
    page.evaluate("""() => {
        const notice = document.querySelector('#answered'), button = document.querySelector('[value=allowed]');
        notice.className = 'unseen';
        new MutationObserver(() => { button.click(); window.hasMoved = true }).observe(notice, {attributes: true});
    }""")
    page.wait_for_function("() => window.hasMoved")
    assert page.evaluate("sent") == 0

    page.add_init_script(f"{watch}; addEventListener('load', () => document.querySelector('[value=allowed]').click())")
    page.reload()
    assert page.evaluate("sent") == 0
    approve.click()
    assert (page.evaluate("sent"), answers(ledger, goal)) == (1, [("small", "allowed")])


def test_two_people_approve_a_rejection_looks_unlike_that_and_the_wait_is_drawn_as_one(ledger, visit):
    rule = {"action": "bank.transfer", "people": 2}
    limits = LIMITS | {"approvers": {"items": ["ada", "bo"]}, "approvals": {"items": [rule]}}
    goal = Goal(ledger, age=30).open(limits=limits).send()
    call = {"tool": "bank.transfer", "max_cost": euros(5)}
    goal.add("pay", "open", 10, tool_call=call).send("authorize", 1).ask("other", "open", "pay.other", 20, {})
    ledger.answer(goal.id, "pay", "allowed", by="ada")
    page = visit(f"{ledger.url}/approvals?goal={goal.id}")
    card = page.get_by_role("article").filter(has_text="bank.transfer")
    expect(card).to_contain_text(re.compile("Why it is held.*bank.transfer.*1 of 2 have approved: ada", re.S))
    card.get_by_role("button", name="Approve").click()
    expect(page.locator("#answered.good")).to_contain_text("bo approved pay")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("#answered.bad")).to_contain_text("Rejected. ada rejected other")

    goal.add("pay", "open", 10, tool_call=call).send("authorize")
    page.get_by_role("link", name="Follow the goal").click()
    wait, work = (row(page, "bank.transfer").locator(f"rect.{name}").bounding_box() for name in ("waiting", "bar"))
    assert wait["x"] + wait["width"] == pytest.approx(work["x"], abs=2) and wait["width"] > 50
    expect(row(page, "bank.transfer")).to_contain_text("waited")
