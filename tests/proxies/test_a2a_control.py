"""Enforcing and stopping remote tasks."""

import json
import threading

import pytest

from services import LIMIT, eventually

from . import keys
from .a2a_proxy import message, next_result
from .goals import Goal, allowing, eur
from .mock_agent import CARD_PATH, Raw, Stream, error, task, update


@pytest.fixture
def proxy(ledger, agent, a2a_proxy, trusting):
    agent.pages[CARD_PATH] = keys.signed(agent.card)
    agent.methods["CancelTask"] = lambda params: task("CANCELED", params["id"])
    return lambda *options: a2a_proxy(agent.url, *trusting, *options)


def test_an_agent_outside_the_scope_gets_no_message(ledger, agent, proxy):
    goal = Goal(ledger).open(**allowing("clerk"))
    assert "outside-scope" in proxy("--enforce").submit(goal.carrier())["error"]["message"]
    goal.await_tasks("denied")
    assert agent.received("SendMessage") == []


def hold(ledger, proxy):
    goal = Goal(ledger).open(budget={"money": eur(10)}, approval_threshold=eur(1))
    waiting = proxy("--enforce", "--max-cost", "2 EUR").start("SendMessage", goal.carrier(), message=message())
    goal.await_tasks("held")
    return goal, waiting


def test_a_held_task_starts_once_approved(ledger, agent, proxy):
    agent.methods["GetTask"] = task("COMPLETED")
    goal, waiting = hold(ledger, proxy)
    assert agent.received("SendMessage") == []
    goal.answer_held("allowed")
    assert json.load(waiting.getresponse())["result"] == {"task": task("COMPLETED")}
    assert goal.await_tasks("returned")[0]["findings"] == []


def test_a_held_task_is_withdrawn_when_its_client_leaves(ledger, agent, proxy):
    goal, waiting = hold(ledger, proxy)
    waiting.close()
    eventually(lambda: goal.states() == ["cancelled"])
    assert agent.received("SendMessage") == []


@pytest.mark.parametrize("options", [[], ["--enforce"]])
def test_a_branch_stop_cancels_its_task_refuses_the_next_and_spares_a_sibling(goal, agent, proxy, options):
    proxy = proxy(*options)
    agent.methods["GetTask"] = lambda params: task("WORKING", params["id"])
    for branch in ("clerk", "auditor"):
        goal.hand_over(branch)
        agent.methods["SendMessage"] = {"task": task("WORKING", f"for-{branch}")}
        proxy.submit(goal.carrier(branch))
    goal.await_tasks("working", "working")
    goal.stop("clerk")
    goal.await_tasks("cancelled", "working")
    assert "stopped" in proxy.submit(goal.carrier("clerk"))["error"]["message"]
    agent.methods["GetTask"] = task("COMPLETED", "for-auditor")
    goal.await_tasks("cancelled", "denied", "completed")
    assert [request.body["params"] for request in agent.received("CancelTask")] == [{"id": "for-clerk"}]


def test_the_answer_is_recorded_even_if_the_stream_tells_of_the_end_first(goal, agent, proxy):
    events = agent.methods["SendStreamingMessage"] = Stream({"task": task("WORKING")})

    def cancel(_):
        events.put(update("CANCELED"))
        goal.await_tasks("cancelled")
        return task("CANCELED")

    agent.methods["CancelTask"] = cancel
    stream = proxy().stream(goal.carrier())
    goal.await_tasks("working")
    goal.stop()
    assert [next_result(stream), next_result(stream)] == [{"task": task("WORKING")}, update("CANCELED")]
    assert eventually(lambda: goal.content("cancel_answer")) == ['{"state":"TASK_STATE_CANCELED"}']
    assert goal.states() == ["admitted", "working", "cancelled"]


def test_a_blocking_client_is_given_the_cancelled_task_with_its_own_credentials(goal, agent, proxy):
    waiting = proxy().start("SendMessage", goal.carrier() | {"authorization": "Bearer s3cret"}, message=message())
    goal.await_tasks("working")
    goal.stop()
    goal.await_tasks("cancelled")
    agent.methods["GetTask"] = task("CANCELED")
    assert json.load(waiting.getresponse())["result"] == {"task": task("CANCELED")}
    assert {look.headers["authorization"] for look in agent.received("GetTask")} == {"Bearer s3cret"}


@pytest.mark.parametrize(("answer", "said"), [(error(-32002), "-32002"), (task("WORKING"), "TASK_STATE_WORKING")])
def test_a_task_that_goes_on_is_unanswered_and_its_late_end_is_a_finding(goal, agent, proxy, answer, said):
    agent.methods["CancelTask"] = answer
    proxy().submit(goal.carrier())
    goal.await_tasks("working")
    goal.stop_with_no_grace()
    assert said in eventually(lambda: goal.content("cancel_answer"))[0]
    assert goal.tasks()[0]["findings"] == ["stop-unanswered"]
    agent.methods["GetTask"] = task("COMPLETED")
    assert goal.await_tasks("completed")[0]["findings"] == ["ran-after-stop"]


def test_a_cancellation_that_does_not_get_through_is_sent_again(goal, agent, proxy):
    answers = iter([Raw(503), Raw(503), task("CANCELED")])
    agent.methods["CancelTask"] = lambda _: next(answers)
    proxy().submit(goal.carrier())
    goal.await_tasks("working")
    goal.stop()
    goal.await_tasks("cancelled")
    failure, answer = goal.content("cancel_answer")
    assert ("503" in failure, "CANCELED" in answer) == (True, True)


def test_a_task_whose_id_comes_after_the_stop_is_cancelled(goal, agent, proxy):
    is_stopped = threading.Event()
    agent.methods["SendMessage"] = lambda _: is_stopped.wait(LIMIT) and {"task": task("WORKING")}
    proxy().start("SendMessage", goal.carrier(), message=message(), tenant="acme")
    goal.await_tasks("admitted")
    goal.stop()
    is_stopped.set()
    goal.await_tasks("cancelled")
    assert agent.await_request("CancelTask").body["params"] == {"id": "t-1", "tenant": "acme"}


def test_a_task_that_began_behind_an_error_is_found_by_its_message_and_cancelled(goal, agent, proxy):
    def listed(id, message_id="m-1"):
        return task("WORKING", id, history=[message(messageId=message_id)])

    # The client's second try began t-1, and somebody else began t-2.
    pages = {
        None: {"tasks": [listed("t-1"), listed("t-2", "m-2")], "nextPageToken": "2"},
        "2": {"tasks": [listed("t-3")]},
    }
    answers = iter([Raw(504), {"task": task("WORKING")}])
    agent.methods |= {
        "SendMessage": lambda _: next(answers),
        "GetTask": lambda params: task("WORKING", params["id"]),
        "CancelTask": lambda params: task("CANCELED", params["id"]),
    }
    proxy, headers = proxy(), goal.carrier() | {"authorization": "Bearer the-clients"}
    assert proxy.start("SendMessage", headers, message=message(contextId="c-1")).getresponse().status == 504
    proxy.submit(headers, contextId="c-1")
    agent.methods["ListTasks"] = lambda params: pages[params.get("pageToken")]
    goal.stop()
    goal.await_tasks("cancelled", "cancelled")
    assert sorted(request.body["params"]["id"] for request in agent.received("CancelTask")) == ["t-1", "t-3"]
    request = agent.await_request("ListTasks")
    assert (request.body["params"]["contextId"], request.headers["authorization"]) == ("c-1", "Bearer the-clients")


def test_tasks_use_up_a_budget_at_their_price(ledger, agent, proxy):
    goal, proxy = Goal(ledger).open(budget={"money": eur(1)}), proxy("--enforce", "--cost", "0.60 EUR")
    agent.methods["SendMessage"] = {"task": task("COMPLETED")}
    assert proxy.submit(goal.carrier())["result"] == {"task": task("COMPLETED")}
    assert "budget" in proxy.submit(goal.carrier())["error"]["message"]
    goal.await_tasks("returned", "denied")
    assert ledger.findings(goal.id) == []


@pytest.mark.parametrize("method", ["GetTask", "SubscribeToTask"])
def test_a_task_that_old_credentials_cannot_find_is_cancelled_with_new_ones(goal, agent, proxy, method):
    def cancel(_):
        is_renewed = agent.received("CancelTask")[-1].headers["authorization"] == "Bearer new"
        return task("CANCELED") if is_renewed else error(-32001)

    proxy = proxy()
    agent.methods |= {"GetTask": error(-32001), "CancelTask": cancel}
    proxy.submit(goal.carrier() | {"authorization": "Bearer old"})
    eventually(lambda: len(agent.received("GetTask")) > 2)
    goal.stop()
    assert "sent again" in eventually(lambda: goal.content("cancel_answer"))[0]
    agent.methods[method] = task("WORKING") if method == "GetTask" else Stream({"task": task("WORKING")}, None)
    proxy.start(method, {"authorization": "Bearer new"}, id="t-1").getresponse().read()
    goal.await_tasks("cancelled")
    assert ["-32001" in said for said in goal.content("error")] == [True]


def test_a_stop_of_the_proxys_own_goal_is_confirmed_once_its_task_has_ended(
    ledger, agent, a2a_proxy, trusting, tmp_path
):
    agent.pages[CARD_PATH], agent.methods["CancelTask"] = keys.signed(agent.card), task("CANCELED")
    (tmp_path / "scopes.toml").write_text('[desk]\nallow = ["*"]\ndepth = 1\n')
    goal = Goal(ledger)
    a2a_proxy(agent.url, "--enforce", "--goal", goal.id, "--scope", tmp_path / "scopes.toml", *trusting).submit()
    goal.await_tasks("working")
    goal.stop()
    eventually(lambda: goal.events("closed"))
    assert (goal.states()[-1], ledger.running(goal.id)) == ("cancelled", [])


def test_a_web_page_hands_nothing_over(goal, agent, a2a_proxy):
    proxy = a2a_proxy(agent.url, "--public-url", "https://front.example/a2a")
    from_page = proxy.start("SendMessage", goal.carrier() | {"origin": "https://page.example"}, message=message())
    assert (from_page.getresponse().status, agent.received("SendMessage")) == (403, [])
    assert "result" in proxy.submit(goal.carrier() | {"origin": "https://front.example"})
