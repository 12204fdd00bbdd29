"""Microsoft Agent Framework with a scripted model."""

import asyncio
import os
import uuid

# Read on import. The framework's only report to its vendor is a note in the User-Agent of model requests.
os.environ["AGENT_FRAMEWORK_USER_AGENT_DISABLED"] = "true"

import harness
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    agent_middleware,
    tool,
)
from agent_framework.observability import ChatTelemetryLayer, enable_sensitive_telemetry
from agent_framework.orchestrations import (
    ConcurrentBuilder,
    GroupChatBuilder,
    HandoffBuilder,
    SequentialBuilder,
)


class Scripted(FunctionInvocationLayer, ChatMiddlewareLayer, ChatTelemetryLayer, BaseChatClient):
    """Each turn is a list of (tool, arguments, delegation or None). After the last, the model answers in words."""

    OTEL_PROVIDER_NAME = "scripted"
    model = "scripted"

    def __init__(self, agent, turns):
        super().__init__()
        self.agent, self.turns = agent, turns

    async def reply(self, messages):
        await asyncio.sleep(0.01)
        # Counting from the history lets two runs of one agent overlap.
        own = [message for message in messages if message.author_name in (None, self.agent)]
        done = sum(any(content.type == "function_call" for content in message.contents) for message in own)
        calls = []
        for name, arguments, delegation in self.turns[done] if done < len(self.turns) else []:
            calls.append(Content.from_function_call(uuid.uuid4().hex[:12], name, arguments=arguments))
            if delegation:
                harness.delegated(self.agent, *delegation)
        harness.used(100 + done, 20)
        usage = Content.from_usage({"input_token_count": 100 + done, "output_token_count": 20})
        yield ChatResponseUpdate(
            role="assistant",
            author_name=self.agent,
            contents=[*(calls or [Content.from_text("Done.")]), usage],
            model="scripted-001",
            finish_reason="tool_calls" if calls else "stop",
        )

    def _inner_get_response(self, *, messages, stream, options, **kwargs):
        if stream:
            return self._build_response_stream(self.reply(messages))
        return ChatResponse.from_update_generator(self.reply(messages))


def call(name):
    return name, {"invoice": "INV-1"}, None


def ask(worker, through=None):
    return through or worker, {"task": "Check INV-1."}, (worker, "agent_as_tool")


def transfer(taker, mechanism="handoff"):
    return f"handoff_to_{taker}", {}, (taker, mechanism)


@tool
def remote(task: str):
    """Asks a worker in another process."""
    harness.in_another_process("remote_worker")
    return "Done."


def agent(name, *turns, tools=(), **options):
    async def look_up(invoice: str):
        await asyncio.sleep(0.01)
        harness.called(name, "look_up")
        return "40"

    def archive(invoice: str):
        harness.called(name, "archive")
        return "Archived."

    def pay(invoice: str):
        harness.called(name, "pay", "failed")
        raise RuntimeError("the bank is closed")

    return Agent(client=Scripted(name, turns), name=name, tools=[look_up, archive, pay, *tools], **options)


def step(workflow, name, job):
    @agent_middleware
    async def picked(context, call_next):
        harness.delegated(workflow, name, "workflow")
        await call_next()

    return agent(name, [call(job)], middleware=[picked])


def run(root):
    async def once():
        await root.run("Settle INV-1.")

    asyncio.run(once())
    return root.name


def parallel():
    verifier = agent("verifier", [call("look_up")])
    researcher = agent("researcher", [call("look_up")], [ask("verifier")], tools=[verifier.as_tool()])
    payer = agent("payer", [call("pay")], [call("archive")])
    return run(agent("desk", [ask("researcher"), ask("payer")], tools=[researcher.as_tool(), payer.as_tool()]))


def twice():
    researcher = agent("researcher", [call("look_up")])
    turns = [ask("researcher")], [ask("researcher"), ask("researcher")]
    return run(agent("desk", *turns, tools=[researcher.as_tool()]))


def hand_back():
    scripts = {
        "desk": [[call("look_up")], [transfer("researcher")], [call("archive")]],
        "researcher": [[call("look_up")], [transfer("payer")]],
        "payer": [[call("pay")], [transfer("desk", "hand_back")]],
    }
    team = [agent(name, *turns, require_per_service_call_history_persistence=True) for name, turns in scripts.items()]
    run(HandoffBuilder(name="settle", participants=team).with_start_agent(team[0]).build())
    return "desk"


def hand_back_sensitive():
    enable_sensitive_telemetry()
    return hand_back()


def two_processes():
    return run(agent("desk", [ask("researcher", "remote")], [call("archive")], tools=[remote]))


def remote_worker():
    return run(agent("researcher", [call("look_up")]))


def workflow():
    steps = [step("settle", "intake", "look_up"), step("settle", "payer", "pay")]
    return run(SequentialBuilder(name="settle", participants=steps).build())


def concurrent():
    steps = [step("checks", "researcher", "look_up"), step("checks", "verifier", "look_up")]
    return run(ConcurrentBuilder(name="checks", participants=steps).build())


def group_chat():
    """Its directed messages look like handoffs, and are none."""
    steps = [step("panel", "researcher", "look_up"), step("panel", "payer", "pay")]
    order = iter(["researcher", "payer"])
    builder = GroupChatBuilder(name="panel", participants=steps, selection_func=lambda state: next(order), max_rounds=2)
    return run(builder.build())


if __name__ == "__main__":
    scenarios = [parallel, twice, hand_back, hand_back_sensitive, two_processes, workflow, concurrent, group_chat]
    harness.main(lambda provider: None, scenarios, [remote_worker])
