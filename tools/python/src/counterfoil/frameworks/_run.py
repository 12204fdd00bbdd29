"""One run of a framework, in which agents hold control in turn."""

import asyncio
import contextlib
import math
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple, TypeVar

from opentelemetry import context

from .._block import _Run as Pass
from .._cancel import Canceller
from .._errors import Refused
from .._handover import Handover
from .._money import Money
from .._spans import with_baggage
from .._waiting import Signal, Suspending, Waiter, finish
from .._work import CURRENT, Place, Work, current
from ._span_parents import is_span_id, under
from ._terms import Terms

T = TypeVar("T")

# The nearest run, whatever blocks lie between it and the caller.
RUN: ContextVar["Run | None"] = ContextVar("counterfoil-run", default=None)


class _Branch(NamedTuple):
    # The framework's name for its agent. The branch in which a run began has none until an agent claims it.
    name: str
    work: Work
    place: Place
    handover: Pass[Handover] | None = None


class Run(Work):
    """The current work while the framework runs. New work lies in the branch of the agent that holds control.

    An agent that is handed control lies below the one that gave it, whose branch stays open, so both scopes bind. If
    the framework ends the giver's run before it starts the taker's, the run around both keeps the branches meanwhile.
    """

    # Exceptions by which the framework passes control or pauses. They are no failures.
    control_flow: tuple[type[BaseException], ...] = ()

    def __init__(self, terms: Terms, task: object = None, base: Work | None = None) -> None:
        base = base or current()
        super().__init__(replace(base._inside, enforce=True), base.id)
        self.terms = terms
        self.outer = base if isinstance(base, Run) else None
        self._top: Run = self.outer._top if self.outer else self
        self._task = task
        self._chain = [_Branch("", base, self._inside)]
        # The agents that are to take over, each with its handover if that has been allowed.
        self._offers: dict[str, _Branch | None] = {}
        # If several take over side by side, each of their names as often as it is yet to do so.
        self._fan: list[str] | None = None
        self._parked: list[Run] = []
        self._has_agent = False
        self._is_first = False
        self._failure: Exception | None = None
        self._calls: set[Signal] = set()
        self._lock = threading.Lock()
        self._taking: Signal | None = None
        self._unfollow = self._follow(self._link, self._stop)

    def charge(self, money: Money | None = None, *, input_tokens: int = 0, output_tokens: int = 0) -> None:
        self._chain[-1].work.charge(money, input_tokens=input_tokens, output_tokens=output_tokens)

    @property
    def span_parent(self) -> str:
        """The event under which the holder's span belongs, or nothing if it is right where the framework puts it."""
        *above, branch = self._inside.branches
        # The program's own spans may lie between the goal and its first agent, and may state a scope.
        return "" if (self._is_first and len(above) == 1) or not is_span_id(branch) else branch

    async def offer(self, agent: str, task: object, waiter: Waiter) -> None:
        """Asks now for a handover that the framework is about to make, while the giver's model can still be told."""
        if self._offers.get(agent) is None:
            self._offers[agent] = await self._hand_over(agent, task, waiter) if self._find(agent) is None else None

    def expect(self, agent: str) -> None:
        """Notes that `agent` goes on from here. It is asked for when it does."""
        self._offers.setdefault(agent, None)

    def fan_out(self, agents: list[str]) -> None:
        """Notes that all these go on from here at once. The branches above them then last as long as the outer run."""
        self._fan = [*(self._fan or ()), *agents]

    def withdraw(self, agent: str) -> None:
        if (offered := self._offers.pop(agent, None)) and offered.handover:
            offered.handover.end(asyncio.CancelledError("The agent never took over."))

    def adopt(self, *names: str) -> bool:
        """Goes on in the branches of a run beside or around this one, if that expects one of `names`."""
        if not (outer := self.outer):
            return False
        with outer._lock:
            giver = next((run for run in (outer, *outer._parked) if run._offers.keys() & names), None)
            if not giver:
                return False
            taken = {name: giver._offers.pop(name) for name in names if name in giver._offers}
            for name in taken:
                if giver._fan and name in giver._fan:
                    giver._fan.remove(name)
                    if name in giver._fan:
                        giver.expect(name)
            # The giver's branches end with the agent that goes on in them, if that is the only one.
            is_last = giver is not outer and not giver._offers and giver._fan is None
            self._offers = taken
            self._chain = giver._chain if is_last else [each._replace(handover=None) for each in giver._chain]
            if is_last:
                outer._parked.remove(giver)
        self._move()
        return True

    async def take(self, agent: str, waiter: Waiter) -> None:
        """Returns once `agent` holds control. Unless it has had that in this run, it is a handover."""
        while self._chain[-1].name != agent or self._offers:
            with self._lock:
                other, self._taking = self._taking, self._taking or Signal()
                taking = self._taking
            if not other:
                try:
                    return await self._take(agent, waiter)
                finally:
                    self._taking = None
                    taking.set()
            if not waiter.can_wait:
                raise Refused(f"The handover to {agent} is undecided, and waiting here would freeze the event loop.")
            await waiter.wait(math.inf, other)

    @property
    def holder(self) -> str:
        return self._chain[-1].name

    async def _take(self, agent: str, waiter: Waiter) -> None:
        if (position := self._find(agent)) is not None:
            self._close(position + 1, None)
            self._is_first, self._top._has_agent = not self._top._has_agent, True
            branch = self._chain[position]
            self._chain[position] = branch._replace(
                name=agent, place=replace(branch.place, agent=branch.place.agent or agent)
            )
        else:
            if not (offered := self._offers.pop(agent, None)):
                with self.as_current():
                    offered = await self._hand_over(agent, self._task, waiter)
            self._chain.append(offered)
            self._top._has_agent = True
        self._task = None
        for unused in list(self._offers):
            self.withdraw(unused)
        self._move()

    def _find(self, agent: str) -> int | None:
        """The position of the agent's branch among those through which control has come."""
        for position, branch in reversed(list(enumerate(self._chain))):
            if branch.name == agent:
                return position
        # An agent in a tool is never its caller, and one with terms of its own must get them.
        first = self._chain[0]
        is_own = first.place.agent == agent or not (first.place.agent or self._top._has_agent)
        return 0 if is_own and not (first.name or first.place.tool or self.terms.has_agent(agent)) else None

    async def _hand_over(self, agent: str, task: object, waiter: Waiter) -> _Branch:
        handover = Pass(self.terms.handover(agent, task))
        await handover.begin(waiter)
        return _Branch(agent, handover.work, handover.work._inside, handover)

    def _move(self) -> None:
        self._unfollow()
        self.id, self._inside = self._chain[-1].work.id, self._chain[-1].place
        self._unfollow = self._follow(self._link, self._stop)

    def _close(self, kept: int, error: BaseException | None) -> None:
        for branch in reversed(self._chain[kept:]):
            if branch.handover:
                branch.handover.end(error)
        self._chain = self._chain[:kept]

    def fail(self, error: Exception) -> None:
        """Has the run end with `error`, whatever the framework makes of it."""
        self._failure = self._failure or error

    def track(self) -> Signal:
        """Gives a signal to set when a call has ended. A stopped run waits for that."""
        ended = Signal()
        self._calls.add(ended)
        ended.listen(lambda: self._calls.discard(ended))
        return ended

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        own, nearest = CURRENT.set(self), RUN.set(self)
        traced = with_baggage(self.goal, self._inside.branches, context.get_current())
        token = context.attach(under(self.span_parent, traced))
        try:
            yield
        finally:
            # A framework's context manager may be left in another context, which it never changed.
            with contextlib.suppress(ValueError):
                RUN.reset(nearest)
                CURRENT.reset(own)
                context.detach(token)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Around the framework's code. A stop cancels that, and comes out as `Stopped` even if it was swallowed."""
        self.check()
        canceller = Canceller(self._stop)
        try:
            with self.as_current():
                yield
        except asyncio.CancelledError as error:
            if canceller.finish():
                raise self._stopped() from error
            raise
        except Exception as error:
            if has_stop(self):
                raise self._stopped() from error
            if self._failure:
                raise self._failure from None
            raise
        finally:
            canceller.finish()
        self.check()
        if self._failure:
            raise self._failure

    @contextlib.asynccontextmanager
    async def lasting(self) -> AsyncIterator[None]:
        """Around the whole run, in asyncio."""
        try:
            yield
        except BaseException as error:
            while has_stop(self) and self._calls and not isinstance(error, GeneratorExit):
                # One stop cancels a task once for each task that awaits it.
                with contextlib.suppress(asyncio.CancelledError):
                    await Suspending().wait(math.inf, *list(self._calls) or [self._stop])
            self.end(error)
            if isinstance(error, Exception):
                await self._deliver(Suspending())
            raise
        self.end(None)
        await self._deliver(Suspending())

    async def stream(self, items: AsyncGenerator[T, None], agent: str = "") -> AsyncGenerator[T, None]:
        """Runs a framework's generator. Its consumer stays outside the run."""
        async with self.lasting():
            try:
                if agent:
                    await self.take(agent, Suspending())
                while True:
                    with self.running():
                        try:
                            item = await anext(items)
                        except StopAsyncIteration:
                            break
                    yield item
            finally:
                with self.as_current():
                    await items.aclose()

    def iterate(self, items: Generator[T, None, None], waiter: Waiter, agent: str = "") -> Generator[T, None, None]:
        """The same for sync code."""
        try:
            try:
                if agent:
                    finish(self.take(agent, waiter))
                while True:
                    with self.running():
                        try:
                            item = next(items)
                        except StopIteration:
                            break
                    yield item
            finally:
                with self.as_current():
                    items.close()
        except BaseException as error:
            self.end(error)
            if isinstance(error, Exception):
                finish(self._deliver(waiter))
            raise
        self.end(None)
        finish(self._deliver(waiter))

    def end(self, error: BaseException | None) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        if error and has_stop(self):
            error = self._stopped()
        elif isinstance(error, self.control_flow):
            error = None
        self._unfollow()
        for run in reversed(self._parked):
            run._release(error)
        if self._offers and self.outer and not self.outer._has_ended and error is None:
            with self.outer._lock:
                self.outer._parked.append(self)
        else:
            self._release(error)

    def _release(self, error: BaseException | None) -> None:
        for agent in list(self._offers):
            self.withdraw(agent)
        for branch in self._chain[1:]:
            if branch.handover and error is None and branch.work.result is None:
                branch.work.result = self.result
        self._close(1, error)


def has_stop(work: Work) -> bool:
    """Unlike `work.stopped`, this is true as soon as the stop has reached any work around it."""
    stop = Signal()
    work._follow(work._link, stop)()
    return stop.is_set
