"""Google ADK with a scripted model. The library uploads nothing; only its command line can, and that is not used."""

import asyncio
import os

import harness
from google.adk import Workflow
from google.adk.agents import LlmAgent, ParallelAgent, SequentialAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool
from google.genai import types
from opentelemetry import trace

os.environ["NO_GCE_CHECK"] = "true"
# A span with these attributes keeps two runs of the agent in one branch.
DESK = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "desk"}


class Scripted(BaseLlm):
    """Each turn is a list of (tool, arguments, delegation or None). After the last, the model answers in words."""

    agent: str
    turns: tuple

    async def generate_content_async(self, llm_request, stream=False):
        await asyncio.sleep(0.01)
        # Counting from the history lets two runs of one agent overlap.
        done = sum(any(part.function_call for part in content.parts) for content in llm_request.contents)
        parts = []
        for tool, arguments, delegation in self.turns[done] if done < len(self.turns) else []:
            parts.append(types.Part.from_function_call(name=tool, args=arguments))
            if delegation:
                harness.delegated(self.agent, *delegation)
        harness.used(100 + done, 20)
        yield LlmResponse(
            content=types.Content(role="model", parts=parts or [types.Part(text="Done.")]),
            finish_reason=types.FinishReason.STOP,
            model_version="scripted-001",
            usage_metadata=types.GenerateContentResponseUsageMetadata(
                prompt_token_count=100 + done, candidates_token_count=20, total_token_count=120 + done
            ),
        )


def call(tool):
    return tool, {"invoice": "INV-1"}, None


def ask(worker):
    return worker, {"request": "Check INV-1."}, (worker, "agent_as_tool")


def transfer(taker, mechanism="handoff"):
    return "transfer_to_agent", {"agent_name": taker}, (taker, mechanism)


async def look_up(invoice: str, tool_context):
    """Looks up an invoice."""
    await asyncio.sleep(0.01)
    harness.called(tool_context.agent_name, "look_up")
    return {"amount": 40}


def archive(invoice: str, tool_context):
    """Archives an invoice."""
    harness.called(tool_context.agent_name, "archive")
    return {"archived": invoice}


def pay(invoice: str, tool_context):
    """Pays an invoice."""
    harness.called(tool_context.agent_name, "pay", "failed")
    raise RuntimeError("the bank is closed")


def remote(request: str):
    """Asks a worker in another process."""
    harness.in_another_process("remote_worker")
    return {"answer": "Done."}


def agent(name, *turns, tools=(), **options):
    return LlmAgent(
        name=name,
        model=Scripted(model="scripted", agent=name, turns=turns),
        tools=[look_up, archive, pay, *tools],
        # Without this callback, a tool that raises ends the whole run.
        on_tool_error_callback=lambda tool, args, tool_context, error: {"error": str(error)},
        **options,
    )


def picked_by(workflow):
    return lambda callback_context: harness.delegated(workflow, callback_context.agent_name, "workflow")


def step(workflow, name, tool):
    return agent(name, [call(tool)], before_agent_callback=picked_by(workflow))


def run(root):
    asyncio.run(InMemoryRunner(agent=root).run_debug("Settle INV-1.", quiet=True))
    return root.name


def parallel():
    verifier = agent("verifier", [call("look_up")])
    researcher = agent("researcher", [call("look_up")], [ask("verifier")], tools=[AgentTool(verifier)])
    payer = agent("payer", [call("pay")], [call("archive")])
    return run(agent("desk", [ask("researcher"), ask("payer")], tools=[AgentTool(researcher), AgentTool(payer)]))


def twice():
    researcher = agent("researcher", [call("look_up")])
    turns = [ask("researcher")], [ask("researcher"), ask("researcher")]
    return run(agent("desk", *turns, tools=[AgentTool(researcher)]))


def hand_back():
    researcher = agent("researcher", [call("look_up")], [transfer("payer")])
    payer = agent("payer", [call("pay")], [transfer("desk", "hand_back")])
    turns = [call("look_up")], [transfer("researcher")], [call("archive")]
    return run(agent("desk", *turns, sub_agents=[researcher, payer]))


def hand_back_content():
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    return hand_back()


def hand_back_legacy():
    os.environ["ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN"] = "1"
    return hand_back()


def two_processes():
    turn = [("remote", {"request": "Check INV-1."}, ("researcher", "agent_as_tool"))]
    return run(agent("desk", turn, [call("archive")], tools=[remote]))


def remote_worker():
    return run(agent("researcher", [call("look_up")]))


def workflow():
    checkers = [step("checks", "researcher", "look_up"), step("checks", "verifier", "look_up")]
    checks = ParallelAgent(name="checks", sub_agents=checkers, before_agent_callback=picked_by("settle"))
    steps = [step("settle", "intake", "look_up"), checks, step("settle", "payer", "pay")]
    return run(SequentialAgent(name="settle", sub_agents=steps))


def workflow_handoff():
    """Below a SequentialAgent, the taker's span is a child of the giver's and not a sibling."""
    payer = agent("payer", [call("pay")])
    intake = agent("intake", [transfer("payer")], sub_agents=[payer], before_agent_callback=picked_by("settle"))
    return run(SequentialAgent(name="settle", sub_agents=[intake, step("settle", "clerk", "archive")]))


def single_turn():
    """The worker's span lies beside the span of the tool that carries it."""
    researcher = agent("researcher", [call("look_up")], mode="single_turn")
    return run(agent("desk", [ask("researcher")], [call("archive")], sub_agents=[researcher]))


def task():
    """No tool span carries this delegation, and the giver goes on in a second span."""
    researcher = agent("researcher", [call("look_up")], [("finish_task", {"result": "Done."}, None)], mode="task")
    return run(agent("desk", [ask("researcher")], [call("archive")], sub_agents=[researcher]))


def graph():
    """Workflow is the successor of SequentialAgent and ParallelAgent."""

    def tidy(node_input):
        return "Pay INV-1."

    edges = [("START", step("settle", "intake", "look_up"), tidy, step("settle", "payer", "pay"))]
    return run(Workflow(name="settle", edges=edges))


def guarded():
    """A callback blocks one call. Another waits for a person, who rejects it. Its two spans are one call."""
    os.environ.update(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY", ADK_EXPERIMENTAL_TELEMETRY="true")

    def refund(invoice: str):
        """Refunds an invoice."""
        harness.called("desk", "refund")

    def block(tool, args, tool_context):
        if tool.name == "archive":
            harness.called("desk", "archive", "denied")
            return {"error": "Not today."}
        return None

    async def ask_and_reject(runner):
        events = await runner.run_debug("Settle INV-1.", user_id="pat", session_id="one", quiet=True)
        [asked] = [one for event in events for one in event.get_function_calls() if "confirmation" in one.name]
        answer = types.FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": False})
        message = types.Content(role="user", parts=[types.Part(function_response=answer)])
        async for _ in runner.run_async(user_id="pat", session_id="one", new_message=message):
            pass
        harness.called("desk", "refund", "denied")

    turns = [call("look_up")], [call("archive")], [call("refund")]
    desk = agent("desk", *turns, tools=[FunctionTool(refund, require_confirmation=True)], before_tool_callback=block)
    with trace.get_tracer("app").start_as_current_span("invoke_agent desk", attributes=DESK):
        asyncio.run(ask_and_reject(InMemoryRunner(agent=desk)))
    return "desk"


if __name__ == "__main__":
    scenarios = [parallel, twice, hand_back, hand_back_content, hand_back_legacy, two_processes]
    scenarios += [workflow, workflow_handoff, single_turn, task, graph, guarded]
    harness.main(lambda provider: None, scenarios, [remote_worker])
