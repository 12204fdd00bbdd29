"""Model calls, in each framework."""

import pytest
from script import LIMIT, USAGE, Ask, Script
from story import MODES, Story, tool

import counterfoil
from cast import eur
from counterfoil import Budget, Scope
from counterfoil.frameworks._questions import Question
from counterfoil.frameworks._terms import Terms


def requests(story):
    return [event["step"] for event in story.events("step") if event["step"].get("outcome") == "running"]


@MODES
def test_a_call_states_its_bounds_and_is_charged_its_usage(framework, ledger, mode):
    desk = Script("desk", [["read"]], [tool("read", body=lambda: "€" * 5_000)])
    story = Story(ledger).play(framework, framework.build(desk), mode)
    first, second = requests(story)
    assert (first["model"], int(first["max_output_tokens"])) == ("scripted", LIMIT)
    assert 15_000 < int(second["max_input_tokens"]) - int(first["max_input_tokens"]) < 17_000
    costs = [event["step"]["cost"] for event in story.events("step") if event["step"]["outcome"] == "ok"]
    assert [(int(cost["input_tokens"]), int(cost["output_tokens"])) for cost in costs] == [USAGE] * 2


@MODES
def test_a_call_with_no_room_is_not_sent(framework, ledger, traces, mode):
    desk = Script("desk", [["read"]], [tool("read", body=lambda: "x" * 20_000)])
    story = Story(ledger, Scope(budget=Budget(tokens=10_000)))
    with pytest.raises(counterfoil.Denied, match="budget-overcommitted"):
        story.play(framework, framework.build(desk), mode)
    assert len(desk.requests) == 1
    assert story.findings == ["left-open"], "the answer was not delivered"
    assert ledger.running(story.id) == []


def test_a_model_with_no_limit_reserves_the_default(framework, ledger):
    story = Story(ledger).play(framework, framework.build(Script("desk", [], limit=None)))
    assert requests(story)[0]["max_output_tokens"] == "128000"
    framework.enforce(max_output_tokens=900)
    story = Story(ledger).play(framework, framework.build(Script("desk", [], limit=None)))
    assert requests(story)[0]["max_output_tokens"] == "900"


def test_a_model_with_no_price_is_denied_where_money_is_limited(framework, ledger):
    desk = Script("desk", [])
    with pytest.raises(counterfoil.Denied):
        Story(ledger, Scope(budget=eur(5))).play(framework, framework.build(desk))
    assert desk.requests == []


def test_a_goal_with_no_scope_allows_nothing(framework, ledger):
    desk, story = Script("desk", []), Story(ledger)
    story.goal = counterfoil.goal("desk")
    with pytest.raises(counterfoil.Denied, match="scope"):
        story.play(framework, framework.build(desk))
    assert desk.requests == []


def test_the_giver_is_told_when_its_agent_has_no_room(framework, ledger):
    framework.enforce(agents={"payer": Scope(budget=Budget(tokens=10))})
    payer = Script("payer", [])
    desk = Script("desk", [[Ask("payer")]], asks=[payer])
    story = Story(ledger).play(framework, framework.build(desk))
    assert payer.requests == []
    assert "budget-overcommitted" in desk.requests[1]
    story.assert_clean(desk)


def bound(ledger, request, **options):
    with Story(ledger).goal:
        return Question(Terms(), "scripted", request, 1, **options).work._start.step.max_input_tokens


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 1_000_000},
        {"type": "image_url", "image_url": {"url": "https://example.org/a.png"}},
        {"type": "input_file", "file_id": "file-1"},
        {"kind": "binary", "data": b"\0" * 1_000_000},
        {"inline_data": {"mime_type": "image/png", "data": b"\0" * 1_000_000}},
        {"file_data": {"file_uri": "gs://bucket/a.pdf"}},
    ],
)
def test_media_reserve_a_fixed_amount(ledger, part):
    assert 200_000 < bound(ledger, [part]) < 202_000


def test_a_stored_conversation_reserves_it_too(ledger):
    assert 200_000 < bound(ledger, ["Go on."], has_more=True) < 202_000


def test_a_schema_that_names_a_file_is_no_media(ledger):
    assert bound(ledger, {"properties": {"file_id": {"type": "string"}, "type": {"enum": ["image"]}}}) < 2_000


@pytest.mark.parametrize(("status", "is_unbilled"), [(429, True), (504, False)])
def test_a_call_that_the_provider_declines_is_unbilled(framework, ledger, status, is_unbilled):
    story = Story(ledger)

    async def decline():
        raise framework.http_error(status)

    with pytest.raises(Exception, match=str(status)):
        story.play(framework, framework.build(Script("desk", [decline])))
    end = story.events("step")[-1]["step"]
    assert (end["outcome"], bool((end.get("cost") or {}).get("unbilled"))) == ("failed", is_unbilled)
