"""Incidents, their extracts, legal holds and erasure."""

import json
import re
import zipfile

from playwright.sync_api import expect

from .scene import Goal, run


def save(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Save", exact=True).click()


def test_an_incidents_form_survives_a_mistake_and_is_there_on_the_next_visit(ledger, visit):
    goal = Goal(ledger).open().send()
    page = visit(f"{ledger.url}/goals/{goal.id}/incident", timezone_id="Europe/Athens")
    text = "Δοκιμή \\ ''' \"\"\" <b>\u200f\nsecond line"
    page.get_by_label("What went wrong").fill(text)
    page.get_by_label("became aware").fill("2026-07-01T12:00")
    page.get_by_label("Your id").fill("officer-3")
    page.get_by_label("Where it went wrong").fill("#99")
    page.get_by_text("2 The AI system").click()
    page.get_by_label("Software version").fill("4.2")
    for said, mend in [
        ("Fill in “Classification”", lambda: page.get_by_label("Serious harm to property").check()),
        ("“Where it went wrong”: there is no event", lambda: page.get_by_label("Where it went wrong").fill("#0")),
    ]:
        page.get_by_role("button", name="Open the incident").click()
        expect(page.locator("form [role=alert]")).to_contain_text(said)
        mend()
    page.get_by_role("button", name="Open the incident").click()
    expect(page).to_have_url(re.compile("/incidents/incident-"))

    page = visit(f"{ledger.url}/incidents")
    page.get_by_role("row").filter(has_text=goal.id).filter(has_text="cautious date passed").get_by_role(
        "link"
    ).first.click()
    expect(page.locator("#deadline")).to_contain_text("2026-07-16 09:00:00 UTC")
    expect(page.get_by_label("What went wrong")).to_have_value(text)
    expect(page.get_by_label("Software version")).to_have_value("4.2")
    sizes = []
    for _ in range(2):
        with page.expect_navigation():
            page.get_by_role("button", name="Save", exact=True).click()
        sizes.append(len(ledger.events(goal.id)))
    assert sizes[0] == sizes[1]


def test_one_persons_statement_is_not_replaced_unawares(secured, visit):
    goal = Goal(secured).open().send()
    ada, bo = (
        secured.sign_in(visit(f"{secured.url}/goals/{goal.id}/incident"), it, "compliance") for it in ("ada", "bo")
    )
    for page in (ada, bo):
        page.get_by_label("What went wrong").fill("first")
        page.get_by_label("Serious harm to property").check()
        page.get_by_label("became aware").fill("2026-07-01T12:00")
        page.get_by_role("button", name="Open the incident").click()
        page.locator("#deadline, form [role=alert]").wait_for()
    expect(bo.locator("form [role=alert]")).to_contain_text("would replace the statement of incident-")
    bo.goto(ada.url)
    for page, text in ((ada, "newer"), (bo, "stale")):
        page.get_by_label("What went wrong").fill(text)
        with page.expect_navigation():
            page.get_by_role("button", name="Save", exact=True).click()
    expect(bo.locator("form [role=alert]")).to_contain_text(re.compile(r"would replace this:\s+newer"))
    expect(bo.get_by_label("What went wrong")).to_have_value("stale")
    ada.reload()
    expect(ada.get_by_label("What went wrong")).to_have_value("newer")


def open_incident(ledger, visit, goal):
    page = visit(f"{ledger.url}/goals/{goal.id}/incident")
    page.get_by_label("What went wrong").fill("It paid\ntwice.")
    page.get_by_label("Serious harm to property").check()
    page.get_by_label("became aware").fill("2026-07-01T12:00")
    page.get_by_label("Your id").fill("officer-3")
    page.get_by_role("button", name="Open the incident").click()
    expect(page).to_have_url(re.compile("/incidents/incident-"))
    return page


def disclosed(page, button, tmp_path):
    """The texts in the evidence of the extract that `button` gives."""
    with page.expect_download() as started:
        page.get_by_role("button", name=button).click()
    started.value.save_as(tmp_path / "extract.zip")
    events = json.loads(zipfile.ZipFile(tmp_path / "extract.zip").read("evidence-1.json"))["events"]
    return [field["text"] for event in events for field in event.get("content", []) if "text" in field]


def test_the_choice_of_content_belongs_to_the_incident_and_is_shown_before_it_goes_out(ledger, visit, tmp_path):
    goal = Goal(ledger).open().hand("clerk").hand("payer")
    goal.call("look", "clerk", "orders.search", content={"result": "Erika Mustermann, Lindenweg 12"})
    goal.call("pay", "payer", "bank.pay", content={"arguments": "<b>40</b>", "result": "paid Erika Mustermann"}).send()
    page = open_incident(ledger, visit, goal)
    page.get_by_label("No content").check()
    with page.expect_navigation():
        page.get_by_role("button", name="Save", exact=True).click()

    page = visit(page.url.split("?")[0])
    expect(page.get_by_label("No content")).to_be_checked()
    assert disclosed(page, "Save and download", tmp_path) == []

    page.get_by_label("Only the branches that I choose").check()
    page.get_by_label("payer").check()
    page.get_by_role("button", name="Save and see what goes out").click()
    expect(page.locator(".preview")).to_contain_text("result is withheld, since it quotes #3")
    shown = page.locator(".preview pre").all_text_contents()
    assert json.dumps("<b>40</b>") in shown and "Mustermann" not in page.content()
    assert disclosed(page, "Download the extract", tmp_path) == shown
    expect(page.get_by_label("payer")).to_be_checked()
    expect(page.get_by_label("What went wrong")).to_have_value("It paid\ntwice.")


def test_every_branch_of_a_large_goal_can_be_chosen(ledger, visit, tmp_path):
    goal = Goal(ledger).open()
    for number in range(5010):
        goal.hand(f"worker-{number}")
    goal.call("last", "worker-5009", "orders.search", content={"result": "the last one"}).send()
    page = open_incident(ledger, visit, goal)
    page.locator("[name=disclose][value=chosen]").check()
    expect(page.locator(".branches input")).to_have_count(5000)
    page.locator("textarea[name=branches]").fill("worker-5009\n")
    assert json.dumps("the last one") in disclosed(page, "Save and download", tmp_path)
    page.reload()
    expect(page.locator("textarea[name=branches]")).to_have_value("#5010")


def test_an_older_tab_of_the_same_person_overwrites_nothing(ledger, visit):
    newer = open_incident(ledger, visit, Goal(ledger).open().send())
    older = visit(newer.url)
    newer.get_by_label("What went wrong").fill("newer\ntext")
    newer.get_by_label("No content").check()
    save(newer)
    expect(newer.locator("form [role=status]")).to_have_text("Saved.")
    older.get_by_label("Where it went wrong").fill("#0")
    older.get_by_role("button", name="download the extract").click()
    expect(older.locator("form [role=alert]")).to_contain_text("“What went wrong” now has the newer version")
    expect(older.locator("#deadline")).to_contain_text("None yet")
    save(older)
    newer.reload()
    expect(newer.get_by_label("What went wrong")).to_have_value("newer\ntext")
    expect(newer.get_by_label("No content")).to_be_checked()
    expect(newer.get_by_label("Where it went wrong")).to_have_value("#0")


def test_each_extract_is_issued_once_reaches_its_person_and_is_listed(ledger, visit, tmp_path):
    goal = Goal(ledger).open().send()
    page = open_incident(ledger, visit, goal)
    page.get_by_label("Where it went wrong").fill("#99")
    page.get_by_role("button", name="download the extract").click()
    expect(page.locator("form [role=alert]")).to_contain_text("there is no event")
    page.get_by_label("Where it went wrong").fill("")
    # The second submission aborts the first, as a double click does.
    twice = "button => { button.click(); setTimeout(() => button.click(), 60); }"
    with page.expect_download() as started:
        page.get_by_role("button", name="download the extract").evaluate(twice)
    started.value.save_as(tmp_path / "first.zip")
    assert "Verified: report 1" in run(ledger, "verify", tmp_path / "first.zip")
    expect(page.locator("form [role=status]")).to_contain_text("extract no. 1 is issued")
    expect(page.locator("form [role=alert]")).to_have_count(0)
    assert sum("issued" in event for event in ledger.events(goal.id)) == 1
    disclosed(page, "download the extract", tmp_path)
    expect(page.locator("#extracts tbody th")).to_have_text(["No. 2, initial", "No. 1, initial"])


def test_a_slip_is_corrected_with_a_reason_and_refusals_are_in_the_forms_words(ledger, visit):
    page = open_incident(ledger, visit, Goal(ledger).open().send())
    cases = [
        ("became aware", "2999-07-01T12:00", "“The provider or deployer became aware” lies in the future."),
        ("became aware", "2026-07-02T12:00", "“Reason for a correction”: this would put the deadline off"),
        ("Reason for a correction", "It was the 2nd.", None),
        ("Only these fields", "typo", "have no content named"),
        ("Your id", " ", "“Your id”"),
    ]
    for label, text, said in cases:
        page.get_by_label(label).fill(text)
        save(page)
        expect(page.locator("form .notice")).to_contain_text(said or "Saved.")
        assert not re.search("--|`|_", page.locator("form .notice").inner_text())
    expect(page.locator("#deadline")).to_contain_text("2026-07-17")


def test_what_was_typed_outlives_the_closing_of_its_incident(secured, visit):
    goal = Goal(secured).open().send()
    ada = secured.sign_in(visit(f"{secured.url}/goals/{goal.id}/incident"), "ada", "compliance")
    ada.get_by_label("What went wrong").fill("first")
    ada.get_by_label("Serious harm to property").check()
    ada.get_by_label("became aware").fill("2026-07-01T12:00")
    ada.get_by_role("button", name="Open the incident").dblclick()
    expect(ada).to_have_url(re.compile("/incidents/incident-"))
    ada.get_by_label("What went wrong").fill("an hour's work")

    bo = secured.sign_in(visit(ada.url), "bo", "compliance")
    bo.get_by_role("link", name="Close the incident").click()
    expect(bo.locator("#order")).to_contain_text("No extract has been issued")
    bo.get_by_label("Reason").fill("opened by mistake")
    bo.get_by_role("button", name="Close the incident").click()
    expect(bo).to_have_url(re.compile("/custody"))

    expect(ada.locator("#heading")).to_contain_text("It has been closed")
    save(ada)
    expect(ada.locator("form [role=alert]")).to_contain_text("that incident has been closed")
    ada.get_by_role("button", name="Open the incident").click()
    expect(ada.locator("#deadline")).to_be_visible()
    expect(ada.get_by_label("What went wrong")).to_have_value("an hour's work")


def test_a_hold_is_placed_and_lifted_and_an_erasure_takes_only_what_it_showed(ledger, visit):
    goal = Goal(ledger).open().hand("clerk").call("look", "clerk", "orders.find", content={"result": "Erika"}).send()
    page = visit(f"{ledger.url}/goals/{goal.id}/custody")

    def order(button):
        page.get_by_label("Reason").fill("request 41")
        page.get_by_label("Your id").fill("officer-3")
        with page.expect_navigation():
            page.get_by_role("button", name=button).click()

    def plan():
        page.goto(f"{ledger.url}/goals/{goal.id}/custody")
        page.get_by_role("link", name="Erase content").click()
        page.get_by_label("One branch").check()
        page.get_by_label("Which one").fill("clerk")
        order("See what would go")

    page.get_by_role("link", name="Place a legal hold").click()
    order("Place a legal hold")
    plan()
    expect(page.locator("form [role=alert]")).to_contain_text("on hold")
    page.goto(f"{ledger.url}/incidents")
    page.get_by_role("row").filter(has_text=goal.id).get_by_role("link", name="Lift").click()
    order("Lift the legal hold")

    plan()
    expect(page.locator("#plan")).to_contain_text("2 fields of 2 events")
    goal.call("more", "clerk", "orders.find", content={"result": "Max"}).send()
    order("Erase for good")
    expect(page.locator("#plan")).to_contain_text("Nothing has been erased yet. This would take 3 fields")
    order("Erase for good")
    left = json.dumps(ledger.events(goal.id))
    assert "Help me." in left and "Erika" not in left and "Max" not in left
