"""Agents as tools and handoffs, in each framework."""

import pytest
from script import Ask, Script, Transfer
from story import ASYNC_MODES, MODES, Story, all_but, only, tool

import counterfoil
from counterfoil import Scope

HAND_BACK = only("openai_agents", "langgraph", "google_adk")


def work(story):
    """The facts without the calls that carry handovers, whose names differ between the frameworks."""
    carriers = ("ask_", "transfer_to_", "payer", "researcher", "auditor")
    return [fact for fact in story.facts if not fact.partition(" calls ")[2].startswith(carriers)]


def team(how, ran):
    payer = Script("payer", [["pay", "wire"]], [tool("pay", ran), tool("wire", ran)])
    key = "asks" if how is Ask else "transfers"
    return Script("desk", [["find"], [how("payer")]], [tool("find", ran)], **{key: [payer]}), payer


@MODES
@pytest.mark.parametrize("how", [Ask, Transfer])
def test_an_agent_works_under_its_own_scope(framework, ledger, traces, mode, how):
    ran = []
    framework.enforce(agents={"payer": Scope(allow=["pay"])})
    desk, payer = team(how, ran)
    scope = Scope(allow=["find", "pay", "wire", "payer", "ask_payer", "transfer_to_*"])
    story = Story(ledger, scope).play(framework, framework.build(desk), mode)
    assert ran == ["find", "pay"]
    assert work(story) == [
        "desk > payer calls pay: ok",
        "desk > payer calls wire: denied",
        "desk > payer: returned",
        "desk calls find: ok",
    ]
    story.assert_clean(desk, payer)


@pytest.mark.parametrize("how", [Ask, Transfer])
def test_a_denied_agent_does_not_run_and_the_giver_is_told(framework, ledger, traces, how):
    ran = []
    framework.enforce(agents={"payer": counterfoil.handover("treasury")})
    desk, payer = team(how, ran)
    story = Story(ledger, Scope(deny=["treasury"])).play(framework, framework.build(desk))
    assert (ran, payer.requests) == (["find"], [])
    assert "outside-scope: The handover to treasury" in desk.requests[2]
    assert work(story) == ["desk > treasury: denied", "desk calls find: ok"]
    story.assert_clean(desk)


def test_a_handover_has_its_terms_and_its_task(framework, ledger):
    framework.enforce(agents={"payer": counterfoil.handover(counterfoil.Agent("payer", version="2"))})
    desk, payer = team(Ask, [])
    story = Story(ledger).play(framework, framework.build(desk))
    assert [event["handover"]["to"]["version"] for event in story.events("handover")] == ["2"]
    assert "Check INV-1." in story.events("handover")[0]["content"]["task"]
    story.assert_clean(desk, payer)


@pytest.mark.parametrize("how", [Ask, Transfer])
def test_a_held_handover_waits_for_the_person(framework, ledger, how):
    framework.enforce(agents={"payer": counterfoil.handover("treasury")})
    desk, payer = team(how, [])

    def person():
        request = ledger.held(story.id)
        assert payer.requests == []
        ledger.answer(story.id, request, "allowed")

    story = Story(ledger, Scope(approvals=["treasury"]))
    story.play_beside(framework, framework.build(desk), "run", person)
    assert "desk > treasury calls pay: ok" in story.facts
    story.assert_clean(desk, payer)


def test_agents_side_by_side_and_nested_keep_their_branches(framework, ledger, traces):
    auditor = Script("auditor", [["read"]], [tool("read")])
    payer = Script("payer", [["pay"], [Ask("auditor")]], [tool("pay")], asks=[auditor])
    researcher = Script("researcher", [["find"]], [tool("find")])
    desk = Script("desk", [[Ask("payer"), Ask("researcher")]], asks=[payer, researcher])
    story = Story(ledger).play(framework, framework.build(desk))
    assert work(story) == [
        "desk > payer > auditor calls read: ok",
        "desk > payer > auditor: returned",
        "desk > payer calls pay: ok",
        "desk > payer: returned",
        "desk > researcher calls find: ok",
        "desk > researcher: returned",
    ]
    story.assert_clean(desk, payer, researcher, auditor)


def test_a_handoff_does_not_escape_the_givers_scope(framework, ledger, traces):
    ran = []
    framework.enforce(agents={"payer": all_but("wire")})
    auditor = Script("auditor", [["wire", "read"]], [tool("wire", ran), tool("read", ran)])
    payer = Script("payer", [[Transfer("auditor")]], transfers=[auditor])
    desk = Script("desk", [[Transfer("payer")]], transfers=[payer])
    story = Story(ledger).play(framework, framework.build(desk))
    assert ran == ["read"]
    assert work(story) == [
        "desk > payer > auditor calls read: ok",
        "desk > payer > auditor calls wire: denied",
        "desk > payer > auditor: returned",
        "desk > payer: returned",
    ]
    story.assert_clean(desk, payer, auditor)


@HAND_BACK
def test_an_agent_that_gets_control_back_goes_on_in_its_branch(framework, ledger, traces):
    framework.enforce(agents={"auditor": Scope(allow=["transfer_to_*"]), "payer": Scope(deny=["close"])})
    auditor = Script("auditor", [[Transfer("payer")]])
    payer = Script("payer", [[Transfer("auditor")], ["pay"], [Transfer("desk")]], [tool("pay")])
    desk = Script("desk", [[Transfer("payer")], ["close"]], [tool("close")], transfers=[payer])
    payer.transfers, auditor.transfers = [auditor, desk], [payer]
    story = Story(ledger).play(framework, framework.build(desk))
    assert work(story) == [
        "desk > payer > auditor: returned",
        "desk > payer calls pay: ok",
        "desk > payer: returned",
        "desk calls close: ok",
    ]
    story.assert_clean(desk, payer, auditor)


@ASYNC_MODES
def test_a_first_agent_that_is_not_the_goals_is_handed_the_work(framework, ledger, traces, mode):
    payer = Script("payer", [["pay"]], [tool("pay")])
    story = Story(ledger, Scope(allow=["payer", "pay"])).play(framework, framework.build(payer), mode)
    assert story.facts == ["desk > payer calls pay: ok", "desk > payer: returned"]
    story.assert_clean(payer)


@MODES
def test_a_denied_first_agent_raises(framework, ledger, mode):
    payer = Script("payer", [])
    with pytest.raises(counterfoil.Denied, match="handover to payer"):
        Story(ledger, Scope(deny=["payer"])).play(framework, framework.build(payer), mode)
    assert payer.requests == []


def test_the_goals_own_agent_gets_its_scope_too(framework, ledger, traces):
    framework.enforce(agents={"desk": all_but("pay")})
    desk = Script("desk", [["pay"]], [tool("pay")])
    story = Story(ledger).play(framework, framework.build(desk))
    assert story.facts == ["desk > desk calls pay: denied", "desk > desk: returned"]
    story.assert_clean(desk)


def test_a_handover_block_around_a_run_is_its_handover(framework, ledger, traces):
    payer = Script("payer", [["pay"]], [tool("pay")])

    async def delegate():
        async with counterfoil.handover("payer", scope=all_but("pay")):
            await framework.run(framework.build(payer))
        return "fine"

    desk = Script("desk", [["delegate"]], [tool("delegate", None, True, delegate)])
    story = Story(ledger).play(framework, framework.build(desk))
    assert story.facts == ["desk > payer calls pay: denied", "desk > payer: returned"]
    story.assert_clean(desk, payer)


def test_a_resumed_branch_is_the_first_agents(framework, ledger):
    payer, story = Script("payer", [["pay"]], [tool("pay")]), Story(ledger)

    async def work_elsewhere():
        async with counterfoil.handover("payer"), counterfoil.resume(counterfoil.headers()):
            await framework.run(framework.build(payer))

    story.await_(work_elsewhere)
    assert story.facts == ["desk > payer calls pay: ok", "desk > payer: returned"]


def test_a_taker_that_fails_ends_its_branch(framework, ledger):
    async def fail():
        raise ValueError("no answer")

    desk = Script("desk", [[Transfer("payer")]], transfers=[Script("payer", [fail])])
    story = Story(ledger)
    with pytest.raises(Exception, match=r"no answer|Connection error"):
        story.play(framework, framework.build(desk))
    assert work(story) == ["desk > payer: failed"]
    assert ledger.running(story.id) == []
