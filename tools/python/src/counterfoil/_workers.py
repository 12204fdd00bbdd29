"""Threads for calls that block, so that their caller can wait for a stop too, or let its event loop run.

A `ThreadPoolExecutor` would not do: it refuses work once the main thread has ended, and delays the exit.
"""

import math
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeVar

from ._waiting import Signal

T = TypeVar("T")


class Pending(Generic[T]):
    """A call that is under way. `function` gets `cancel`, and should end soon after that is set."""

    def __init__(self, function: Callable[[Signal], T]) -> None:
        self._function = function
        self._error: Exception | None = None
        # When it got its turn.
        self.began_at = math.inf
        self.done = Signal()
        self.cancel = Signal()

    def run(self) -> None:
        if self.cancel.is_set:
            return
        self.began_at = time.monotonic()
        try:
            self._result = self._function(self.cancel)
        except Exception as error:
            self._error = error
        self.done.set()

    def result(self) -> T:
        """What the call gave or raised, once it is `done`."""
        if self._error:
            raise self._error
        return self._result


class Workers:
    """At most `limit` threads, which start as they are needed."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.RLock()
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads = 0
        self._unfinished = 0

    def submit(self, function: Callable[[Signal], T]) -> Pending[T]:
        pending = Pending(function)
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._limit:
                threading.Thread(target=self._run, name="counterfoil-worker", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
            self._jobs.put(pending.run)
        return pending

    def close(self) -> None:
        with self._lock:
            for _ in range(self._threads):
                self._jobs.put(None)
            self._threads = 0

    def _run(self) -> None:
        while job := self._jobs.get():
            job()
            with self._lock:
                self._unfinished -= 1
