"""A piece of work, as the code inside its block sees it."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp
from opentelemetry.context import Context, get_current

from ._client import Client
from ._errors import NoGoal, Stopped
from ._money import Money
from ._spans import new_event_id, with_baggage, with_span
from ._tlog.proof import Position
from ._waiting import Blocking, Signal, Waiter, finish
from .event.v1.event_pb2 import Event

CURRENT: ContextVar["Work | None"] = ContextVar("counterfoil", default=None)


@dataclass(frozen=True)
class Place:
    """Where new work would lie, and what it inherits."""

    client: Client
    goal: str
    trace_id: str
    parent: str
    # The branches that this process knows to lie around it, with the nearest last.
    branches: tuple[str, ...]
    subjects: tuple[str, ...]
    enforce: bool
    approval_timeout: float
    # If the parent is a call, its tool.
    tool: str = ""
    # The agent that holds the nearest branch, if this process began that.
    agent: str = ""

    def inside(self, *, tool: str = "", enforce: bool | None = None, approval_timeout: float | None = None) -> "Place":
        """The place under a new event that lies here: a call of `tool`, or else the start of a branch."""
        event_id = new_event_id(self.trace_id)
        return replace(
            self,
            parent=event_id,
            branches=self.branches if tool else (*self.branches, event_id),
            tool=tool,
            enforce=self.enforce if enforce is None else enforce,
            approval_timeout=self.approval_timeout if approval_timeout is None else approval_timeout,
        )

    def event(self, event_id: str | None = None, **fields: Any) -> Event:
        """An event that happens here and now."""
        return Event(
            goal=self.goal,
            id=event_id or new_event_id(self.trace_id),
            parent=self.parent,
            time=now(),
            source="counterfoil-python",
            subjects=self.subjects,
            **fields,
        )


class Work:
    """A goal, handover, tool call, model call or step that is under way.

    `id` is its event's id, and `goal` its goal's. What you assign to `result` is recorded with its end.
    """

    # Whether all that this process does for the goal lies inside it.
    _is_outermost = False
    # Whether the work in its block lies in another branch than the work around it.
    _is_branch = False
    # The decorated function for which a framework's hook has begun this work, until that function is called.
    _begun_for: Callable[..., object] | None = None

    def __init__(self, inside: Place, event_id: str) -> None:
        self.id = event_id
        self.goal = inside.goal
        self.result: object = None
        self._inside = inside
        self._link = inside.client._connect()
        self._stop = Signal()
        self._has_ended = False
        # Where the ledger has shown its request to lie, if it has asked and records are checked.
        self._request_records: set[Position] = set()

    @property
    def stopped(self) -> bool:
        """Whether a stop has reached this work."""
        return self._stop.is_set

    def check(self) -> None:
        """Raises `Stopped` if a stop has reached this work."""
        if self.stopped:
            raise self._stopped()

    def sleep(self, seconds: float) -> None:
        """Blocks like `time.sleep`, but raises `Stopped` as soon as a stop comes. Asyncio code has no need of it."""
        finish(Blocking().wait(seconds, self._stop))
        self.check()

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Calls `callback` on a new thread if a stop reaches this work before its end, or has done so."""
        self._stop.listen(lambda: threading.Thread(target=callback, name="counterfoil-on-stop", daemon=True).start())

    def charge(self, money: Money | None = None, *, input_tokens: int = 0, output_tokens: int = 0) -> None:
        """Adds to what this work has cost, without the work below it. Money replaces the `cost` that it began with."""
        raise RuntimeError("Only a handover, a tool call, a model call or a step has a cost of its own.")

    def _stopped(self) -> Stopped:
        return Stopped(f"A person has stopped this work, in goal {self.goal}.")

    def _context(self) -> Context:
        """The OpenTelemetry context for its block."""
        return with_span(self.id, with_baggage(self.goal, self._inside.branches[-1], get_current()))

    async def _begin(self, waiter: Waiter) -> None:
        """Reports the start, or raises if the block may not run."""

    def _end(self, error: BaseException | None) -> None:
        """Reports the end."""

    async def _deliver(self, waiter: Waiter) -> None:
        """Waits for what must reach the ledger before the code after the block goes on."""
        if self._is_outermost:
            await self._link.deliver(waiter, self.goal)


def current() -> Work:
    """The innermost work around the caller."""
    if work := CURRENT.get():
        return work
    raise NoGoal(
        "This code runs outside any goal. Open one with counterfoil.goal(), or join one with counterfoil.resume(). "
        "A thread must be given its context, as by contextvars.copy_context().run."
    )


def now() -> Timestamp:
    seconds, nanos = divmod(time.time_ns(), 1_000_000_000)
    return Timestamp(seconds=seconds, nanos=nanos)


def is_called_off(error: BaseException) -> bool:
    """Whether work that ended with `error` was cancelled, as opposed to having failed."""
    if isinstance(error, Stopped | asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
        return True
    # By name, since before Python 3.11 the class comes from a package.
    is_group = any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__)
    return is_group and all(map(is_called_off, getattr(error, "exceptions", ())))
