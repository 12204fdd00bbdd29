"""A tool call that a framework is about to make."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .._block import _Run as Pass
from .._errors import Denied, Held, Stopped
from .._waiting import Signal, Waiter
from .._work import current
from ._run import RUN, has_stop
from ._terms import Terms

T = TypeVar("T")


class Call:
    def __init__(self, terms: Terms, tool: str, arguments: object, function: object, waiter: Waiter) -> None:
        self.work = terms.call(tool, arguments, function)
        # An error that the framework has turned into the tool's result.
        self.failure: BaseException | None = None
        self._pass = Pass(self.work)
        self._waiter = waiter
        self._run = RUN.get()
        self._ended = self._run.track() if self._run else Signal()

    async def enter(self) -> None:
        try:
            await self._pass.enter(self._waiter)
        except BaseException:
            self._ended.set()
            raise

    async def leave(self, error: BaseException | None) -> None:
        if self._run and isinstance(error, self._run.control_flow):
            error = None
        try:
            await self._pass.leave(error or self.failure, self._waiter)
        finally:
            self._ended.set()

    def end(self, error: BaseException) -> None:
        """For a call whose task has ended without leaving it."""
        self._pass.end(error)
        self._ended.set()

    def abandon(self) -> None:
        """For a call whose thread may still run. No end is reported, since that would confirm a stop."""
        self._pass._canceller.finish()
        self._pass._unfollow()
        self._ended.set()

    async def run(self, tool: Callable[[], Awaitable[T]], *, has_thread: bool = False) -> T:
        """Asks, runs `tool` and reports its end. `has_thread` says that cancelling it would leave a thread running."""
        await self.enter()
        thread = asyncio.ensure_future(tool()) if has_thread else None
        try:
            result = await (self._outlast_stop(thread) if thread else tool())
        except BaseException as error:
            if thread and thread.cancelled() and has_stop(self.work):
                self.abandon()
            else:
                await self.leave(error)
            raise
        if self.work.result is None:
            self.work.result = result
        await self.leave(None)
        # A cancellation that was outlasted must not be lost.
        self.work.check()
        return result

    async def _outlast_stop(self, thread: "asyncio.Future[T]") -> T:
        while not thread.done():
            try:
                await asyncio.wait([thread])
            except asyncio.CancelledError:
                if not has_stop(self.work):
                    thread.cancel()
                    raise
        return thread.result()


def explain(error: BaseException) -> str:
    """What the caller's model is told in place of a result. It is empty if the caller cannot go on after `error`."""
    if isinstance(error, Denied | Held):
        return f"This was not allowed. {error}"
    if isinstance(error, Stopped) and not has_stop(current()):
        return "A person has stopped this work. Do not try it again."
    return ""
