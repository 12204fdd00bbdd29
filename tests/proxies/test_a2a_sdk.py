"""a2a-sdk's client and server, with the proxy between them."""

import asyncio
import json
from functools import partial

import httpx
import pytest
from a2a.types import CancelTaskRequest, GetTaskRequest, SubscribeToTaskRequest, TaskState
from a2a.utils.errors import A2AError

from services import LIMIT, eventually

from .a2a_proxy import message
from .mock_agent import Raw
from .sdk_agent import connect, last_state, send

either_way = pytest.mark.parametrize("streaming", [True, False], ids=["streaming", "blocking"])


@pytest.fixture
def remote(sdk_agent):
    return sdk_agent()


@pytest.fixture
def proxy(ledger, remote, a2a_proxy, trusting):
    return a2a_proxy(remote.url, *trusting)


@pytest.fixture
def say(goal, proxy):
    return lambda text, **options: asyncio.run(send(proxy.url, text, goal.carrier(), **options))


@either_way
def test_a_completed_task_is_a_remote_handover_that_returned(ledger, goal, say, streaming):
    responses = say("check", streaming=streaming)
    assert last_state(responses) == "TASK_STATE_COMPLETED"
    assert goal.await_tasks("returned")[0]["agent"] == "researcher"
    assert goal.states()[-2:] == ["completed", "returned"]
    assert json.loads(goal.content("task")[0])["parts"] == [{"text": "check"}]
    assert goal.content("task_id") == [responses[0].task.id]
    report = {"artifactId": "report", "parts": [{"text": "In good "}, {"text": "standing."}]}
    assert [json.loads(result) for result in goal.content("result")] == [[report]]
    assert ledger.findings(goal.id) == []


@either_way
def test_failure_rejection_and_a_bare_message_end_the_handover(goal, say, streaming):
    assert last_state(say("failed", streaming=streaming)) == "TASK_STATE_FAILED"
    assert last_state(say("reject", streaming=streaming)) == "TASK_STATE_REJECTED"
    assert say("greet", streaming=streaming)[0].message.parts[0].text == "Hello."
    goal.await_tasks("failed", "rejected", "returned")
    said = [json.loads(message)["parts"][0]["text"] for message in goal.content("error") + goal.content("result")]
    assert said == ["It is failed.", "It is reject.", "Hello."]


def test_an_agent_that_raises_fails_the_handover(goal, say):
    with pytest.raises(A2AError):
        say("crash")
    goal.await_tasks("failed")


@either_way
@pytest.mark.parametrize("need", ["input", "auth"])
def test_a_task_waits_and_goes_on_with_the_next_message(goal, say, streaming, need):
    asked = say(f"requires_{need}", streaming=streaming)
    assert last_state(asked) == f"TASK_STATE_{need.upper()}_REQUIRED"
    goal.await_tasks("waiting")
    assert last_state(say("INV-1001", task_id=asked[0].task.id, streaming=streaming)) == "TASK_STATE_COMPLETED"
    goal.await_tasks("returned")
    assert [json.loads(message)["parts"] for message in goal.content("input")] == [[{"text": "INV-1001"}]]


def test_a_message_to_a_task_that_does_not_exist_is_rejected(goal, say):
    with pytest.raises(A2AError):
        say("check", task_id="no-such-task", streaming=False)
    goal.await_tasks("rejected")


def test_a_result_is_returned_only_when_a_polling_client_fetches_it(goal, remote, proxy, say):
    task = say("audit", streaming=False, polling=True)[0].task
    goal.await_tasks("working")
    remote.release()
    goal.await_tasks("completed")

    async def fetch():
        async with connect(proxy.url, {}) as client:
            return await client.get_task(GetTaskRequest(id=task.id))

    assert asyncio.run(fetch()).artifacts[0].artifact_id == "report"
    goal.await_tasks("returned")


def test_a_subscriber_is_given_the_result(goal, remote, proxy, say):
    task = say("audit", streaming=False, polling=True)[0].task

    async def subscribe():
        async with connect(proxy.url, {}) as client:
            async for response in client.subscribe(SubscribeToTaskRequest(id=task.id)):
                remote.release()
                last = response
        return [last]

    assert last_state(asyncio.run(subscribe())) == "TASK_STATE_COMPLETED"
    goal.await_tasks("returned")
    assert len(goal.content("result")) == 1


def test_the_client_can_cancel_its_task(goal, proxy, say):
    task = say("audit", streaming=False, polling=True)[0].task

    async def cancel():
        async with connect(proxy.url, {}) as client:
            return await client.cancel_task(CancelTaskRequest(id=task.id))

    assert asyncio.run(cancel()).status.state == TaskState.TASK_STATE_CANCELED
    goal.await_tasks("cancelled")


@either_way
def test_a_stop_cancels_the_task_and_records_the_answer(goal, remote, proxy, streaming):
    async def main():
        sending = asyncio.create_task(send(proxy.url, "audit", goal.carrier(), streaming=streaming))
        await asyncio.to_thread(goal.await_tasks, "working")
        goal.stop()
        return await sending

    assert last_state(asyncio.run(main())) == "TASK_STATE_CANCELED"
    assert remote.interrupted.wait(LIMIT)
    assert goal.await_tasks("cancelled")[0]["reaction"] == "confirmed"
    [answer] = eventually(lambda: goal.content("cancel_answer"))
    assert json.loads(answer)["state"] == "TASK_STATE_CANCELED"


def test_a_stop_cancels_a_waiting_task_and_refuses_its_next_message(goal, say):
    task = say("requires_input")[0].task
    goal.await_tasks("waiting")
    goal.stop()
    goal.await_tasks("cancelled")
    with pytest.raises(A2AError, match="stopped"):
        say("INV-1001", task_id=task.id)


def test_a_stop_reaches_a_task_whose_first_answer_a_gateway_has_lost(goal, remote, agent, a2a_proxy):
    def forward(method, params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        answer = httpx.post(f"{remote.url}/rpc", json=request, headers={"A2A-Version": "1.0"}, trust_env=False)
        return Raw(504) if method == "SendMessage" else Raw(200, answer.content)

    agent.methods = {name: partial(forward, name) for name in ("SendMessage", "ListTasks", "GetTask", "CancelTask")}
    sent = a2a_proxy(agent.url).start("SendMessage", goal.carrier(), message=message("audit"))
    assert (sent.getresponse().status, remote.working.wait(LIMIT)) == (504, True)
    goal.stop()
    goal.await_tasks("cancelled")
    assert remote.interrupted.wait(LIMIT)
