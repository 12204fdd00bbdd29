"""A remote agent and its client, both made with a2a-sdk."""

import asyncio
import json
import socket
import threading
from contextlib import asynccontextmanager

import httpx
import uvicorn
from a2a.client import ClientConfig, create_client
from a2a.helpers.proto_helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import Role, SendMessageRequest, TaskState
from starlette.applications import Starlette

from services import LIMIT

from . import keys
from .mock_agent import WIRE


class SdkAgent(AgentExecutor):
    """It does what the message's text says. `audit` works until `release` is called, or it is cancelled."""

    def __init__(self, ignores_cancel=False):
        self.working, self.asked_to_cancel, self.interrupted = threading.Event(), threading.Event(), threading.Event()
        self._ignores_cancel = ignores_cancel
        self._released = asyncio.Event()
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        card = json.loads((WIRE / "agent-card.jsonl").read_text())
        card["supportedInterfaces"][0]["url"] = f"{self.url}/rpc"
        card = keys.sign(card)
        self._handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(self._handler, "/rpc")])
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve(listener)])
        self._thread.start()
        return self

    async def _serve(self, listener):
        await self._server.serve([listener])
        await self._handler.aclose()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def __exit__(self, *_):
        self.release()
        self._server.should_exit = True
        self._thread.join(LIMIT)
        self._loop.close()

    def release(self):
        self._loop.call_soon_threadsafe(self._released.set)

    async def execute(self, context, event_queue):
        order = context.get_user_input()
        if order == "greet":
            return await event_queue.enqueue_event(new_text_message("Hello."))
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if order == "audit":
            await self._audit()
        elif order == "crash":
            raise RuntimeError("a fault of the agent's")
        if order in ("failed", "reject", "requires_input", "requires_auth"):
            return await getattr(task, order)(task.new_agent_message([new_text_part(f"It is {order}.")]))
        await task.add_artifact([new_text_part("In good ")], artifact_id="report")
        await task.add_artifact([new_text_part("standing.")], artifact_id="report", append=True, last_chunk=True)
        await task.complete()

    async def _audit(self):
        self.working.set()
        try:
            await self._released.wait()
        except asyncio.CancelledError:
            self.interrupted.set()
            raise

    async def cancel(self, context, event_queue):
        self.asked_to_cancel.set()
        if self._ignores_cancel:
            await self._released.wait()
        else:
            await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def connect(url, headers, **config):
    async with httpx.AsyncClient(headers=headers, timeout=LIMIT, trust_env=False, verify=False) as http:
        yield await create_client(url, ClientConfig(httpx_client=http, **config))


async def send(url, text, headers, task_id=None, **config):
    """Sends a message with the SDK's client, and gives each response."""
    request = SendMessageRequest(message=new_text_message(text, task_id=task_id, role=Role.ROLE_USER))
    async with connect(url, headers, **config) as client:
        return [response async for response in client.send_message(request)]


def last_state(responses):
    last = responses[-1]
    return TaskState.Name((last.task if last.HasField("task") else last.status_update).status.state)
