"""Turning a stop into the cancellation of the asyncio task that runs a block."""

import asyncio
import sys
from weakref import WeakKeyDictionary

from ._waiting import Signal, call_on

# The open blocks of each task, from the outermost inwards. Only the task's own thread touches its list.
_open: "WeakKeyDictionary[asyncio.Task[object], list[Canceller]]" = WeakKeyDictionary()


class Canceller:
    """Of a task's stopped blocks only the outermost cancels it, so that no inner one can catch the stop for good."""

    def __init__(self, stop: Signal) -> None:
        self._stop = stop
        self._has_cancelled = False
        try:
            self._task = asyncio.current_task()
        except RuntimeError:
            self._task = None
        if task := self._task:
            self._earlier = task.cancelling() if sys.version_info >= (3, 11) else 0
            self._blocks = _open.setdefault(task, [])
            self._blocks.append(self)
            self._forget = stop.listen(lambda: call_on(task.get_loop(), self._cancel))

    def finish(self) -> bool:
        """Takes its cancellation back. Returns whether there was one, and nobody else has cancelled the task too."""
        task, self._task = self._task, None
        if task is None:
            return False
        self._forget()
        self._blocks.remove(self)
        if sys.version_info >= (3, 11) and self._has_cancelled:
            return task.uncancel() <= self._earlier
        return self._has_cancelled

    def _cancel(self) -> None:
        # This runs on the loop, so the task is suspended inside the block, or else has left it.
        if self._task and next(block for block in self._blocks if block._stop.is_set) is self:
            self._has_cancelled = self._task.cancel("stopped at the Counterfoil ledger")
