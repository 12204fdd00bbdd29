"""A piece of work, as the code inside its block sees it."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp
from opentelemetry.context import Context, get_current

from ._client import Client
from ._errors import NoGoal, Stopped
from ._fork import Lease, at_fork
from ._link import Link
from ._money import Money
from ._spans import new_event_id, with_baggage, with_span
from ._tlog.proof import Position
from ._waiting import Blocking, Signal, Waiter, finish, sync_waiter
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
    # It ends with the `goal` or `resume` around this place.
    lease: Lease = field(default_factory=Lease)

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
        # The process that began it, and alone reports on it.
        self._process = os.getpid()
        self._around = None if self._is_outermost else CURRENT.get()
        # Whether it is enforced, or lies in work that is.
        self._is_enforced: bool = inside.enforce or bool(self._around and self._around._is_enforced)
        # If it was stopped because the credential is revoked, what the ledger said.
        self._revocation = ""
        self._has_ended = False
        # Where the ledger has shown its request to lie, if it has asked and records are checked.
        self._request_records: set[Position] = set()

    @property
    def stopped(self) -> bool:
        """Whether a stop has reached this work."""
        return self._own_stop().is_set

    def check(self) -> None:
        """Raises `Stopped` if a stop has reached this work."""
        if self.stopped:
            raise self._stopped()

    def sleep(self, seconds: float) -> None:
        """Blocks like `time.sleep`, but raises `Stopped` as soon as a stop comes. Asyncio code has no need of it."""
        finish(Blocking().wait(seconds, self._own_stop()))
        self.check()

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Calls `callback` on a new thread if a stop reaches this work before its end, or has done so."""
        self._own_stop().listen(threading.Thread(target=callback, name="counterfoil-on-stop", daemon=True).start)

    def charge(self, money: Money | None = None, *, input_tokens: int = 0, output_tokens: int = 0) -> None:
        """Adds to what this work has cost, without the work below it. Money replaces the `cost` that it began with."""
        raise RuntimeError("Only a handover, a tool call, a model call or a step has a cost of its own.")

    @property
    def _is_inherited(self) -> bool:
        """Whether this process was forked from the one that began the work."""
        return self._process != os.getpid()

    @property
    def _is_first_after_fork(self) -> bool:
        return bool(self._around and self._around._is_inherited)

    def _follow(self, link: Link, stop: Signal) -> Callable[[], None]:
        """Has `stop` set when a stop reaches this work. Returns a function that ends that."""

        def revoke(why: str) -> None:
            if not stop.is_set:
                self._revocation = why
                stop.set()

        forget_stops = link.notices.follow(self.goal, self._inside.branches, stop)
        forget_revocation = link.notices.on_revocation(revoke) if self._is_enforced else lambda: None
        if why := self._revocation or (self._around and self._around._revocation):
            revoke(why)

        def forget() -> None:
            forget_stops()
            forget_revocation()

        return forget

    def _own_stop(self) -> Signal:
        """In a forked process nothing sets the parent's signal, so the work is followed anew."""
        if self._link.process != os.getpid():
            link, stop = self._inside.client._connect(), Signal()
            finish(link.notices.catch_up(sync_waiter(), link.patience))
            self._follow(link, stop)
            self._stop, self._link = stop, link
        return self._stop

    def _stopped(self) -> Stopped:
        if self._revocation:
            return Stopped(f"This work in goal {self.goal} is stopped, because {self._revocation}")
        return Stopped(f"A person has stopped this work, in goal {self.goal}.")

    def _context(self) -> Context:
        """The OpenTelemetry context for its block."""
        return with_span(self.id, with_baggage(self.goal, self._inside.branches, get_current()))

    async def _begin(self, waiter: Waiter) -> None:
        """Reports the start, or raises if the block may not run."""

    def _end(self, error: BaseException | None) -> None:
        """Reports the end."""

    async def _deliver(self, waiter: Waiter) -> None:
        """Waits for what must reach the ledger before the code after the block goes on."""
        # A forked worker may be terminated as soon as it has given its result.
        if self._is_outermost or self._is_first_after_fork:
            await self._link.deliver(waiter, self.goal)


def current() -> Work:
    """The innermost work around the caller."""
    if work := CURRENT.get():
        if work._is_inherited and work._inside.lease.has_ended:
            raise NoGoal(
                f"This process was forked in goal {work.goal}, which its parent has left since. "
                "Give each task the counterfoil.headers() of its own goal, and join that with counterfoil.resume()."
            )
        return work
    raise NoGoal(
        "This code runs outside any goal. Open one with counterfoil.goal(), or join one with counterfoil.resume(). "
        "A thread must be given its context, as by contextvars.copy_context().run. "
        "A pool's worker must be given counterfoil.headers(), unless it was forked in the branch that its task is from."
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


def _share_lease() -> None:
    if work := CURRENT.get():
        work._inside.lease.share()


at_fork(before=_share_lease)
