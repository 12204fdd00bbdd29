"""Waiting, written once for sync and asyncio code.

Whatever may have to wait is a coroutine that takes a `Waiter`. Asyncio code awaits it with a `Suspending` one. Sync
code gives it a waiter that never suspends, and so can `finish` it in one go.
"""

import asyncio
import contextlib
import math
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Signal:
    """Something that happens once, on any thread."""

    def __init__(self) -> None:
        self.is_set = False
        self._lock = threading.RLock()
        self._listeners: dict[object, Callable[[], object]] = {}

    def set(self) -> None:
        with self._lock:
            self.is_set = True
            listeners, self._listeners = self._listeners, {}
        for listener in listeners.values():
            listener()

    def listen(self, listener: Callable[[], object]) -> Callable[[], object]:
        """Calls `listener` when it happens, or now if it has. Returns a function that ends the listening."""
        key = object()
        with self._lock:
            is_late = self.is_set
            if not is_late:
                self._listeners[key] = listener
        if is_late:
            listener()

        def forget() -> None:
            with self._lock:
                self._listeners.pop(key, None)

        return forget


class Waiter:
    """Does not wait at all. It is for a plain `with` on the thread of an event loop."""

    can_wait = False

    async def wait(self, seconds: float, *signals: Signal) -> None:
        """Returns when one of `signals` is set, or after `seconds`, which may be infinite."""


class Blocking(Waiter):
    can_wait = True

    async def wait(self, seconds: float, *signals: Signal) -> None:
        woken = threading.Event()
        with _listening(signals, woken.set):
            woken.wait(min(seconds, threading.TIMEOUT_MAX))


class Suspending(Waiter):
    can_wait = True

    async def wait(self, seconds: float, *signals: Signal) -> None:
        if any(signal.is_set for signal in signals):
            return
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        timer = loop.call_later(seconds, woken.set) if math.isfinite(seconds) else None
        try:
            with _listening(signals, lambda: call_on(loop, woken.set)):
                await woken.wait()
        finally:
            if timer:
                timer.cancel()


def sync_waiter() -> Waiter:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return Blocking()
    return Waiter()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a sync waiter suspended")


def call_on(loop: asyncio.AbstractEventLoop, function: Callable[[], object]) -> None:
    # A loop that has closed has nobody left to tell.
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(function)


@contextlib.contextmanager
def _listening(signals: tuple[Signal, ...], listener: Callable[[], object]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for signal in signals:
            stack.callback(signal.listen(listener))
        yield
