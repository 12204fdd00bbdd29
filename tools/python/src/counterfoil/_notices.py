"""Following `Watch`, and telling work of its stop and held requests of their answers.

One stream serves all goals. It starts from the first notice, so a stop is known even to work that is resumed later.
"""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator

import grpc

from ._errors import log
from ._rpc import LONG_PAUSE, PAUSE, Rpc, code, details, is_unauthorized
from ._waiting import Signal, Waiter
from .ledger.v1.control_pb2 import WatchResponse

# What a notice has in place of a branch.
WHOLE_GOAL = ""
_GOALS_REMEMBERED = 100_000
_PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class Notices:
    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        self._lock = threading.RLock()
        self._after = 0
        self._stopped: dict[str, set[str]] = {}
        self._followers: dict[str, dict[Signal, Collection[str]]] = {}
        self._expected: dict[tuple[str, str], Signal] = {}
        self._caught_up = Signal()
        self.thread = threading.Thread(target=self._run, name="counterfoil-notices", daemon=True)
        self.thread.start()

    def follow(self, goal: str, branches: Collection[str], stop: Signal) -> Callable[[], None]:
        """Sets `stop` once one of `branches` is stopped. Returns a function that ends the following."""
        with self._lock:
            self._followers.setdefault(goal, {})[stop] = branches
            if not self._stopped.get(goal, set()).isdisjoint(branches):
                stop.set()

        def forget() -> None:
            with self._lock:
                del self._followers[goal][stop]
                if not self._followers[goal]:
                    del self._followers[goal]

        return forget

    def stop(self, goal: str, branches: Collection[str]) -> None:
        with self._lock:
            stopped = self._stopped[goal] = self._stopped.pop(goal, set()).union(branches)
            if len(self._stopped) > _GOALS_REMEMBERED:
                del self._stopped[next(iter(self._stopped))]
            # In the order in which they began, so no work hears of its stop before the work around it has.
            for stop, own in list(self._followers.get(goal, {}).items()):
                if not stopped.isdisjoint(own):
                    stop.set()

    @contextlib.contextmanager
    def expect(self, goal: str, request: str) -> Iterator[Signal]:
        """Gives a signal that is set when the request has been answered."""
        answered = self._expected[goal, request] = Signal()
        try:
            yield answered
        finally:
            del self._expected[goal, request]

    async def catch_up(self, waiter: Waiter, seconds: float) -> None:
        """Waits until the stops from before this client began are known, unless the ledger is away."""
        await waiter.wait(seconds, self._caught_up)

    def _run(self) -> None:
        has_warned = False
        self._rpc.located.wait()
        while not self._rpc.closed.is_set():
            secrets = self._rpc.refresh()
            try:
                for notice in self._rpc.watch(self._after, is_patient=self._caught_up.is_set):
                    self._take(notice)
            except Exception as error:
                if self._rpc.refresh() == secrets:
                    self._caught_up.set()
                if code(error) == grpc.StatusCode.OUT_OF_RANGE:
                    # The ledger was restored from a backup, and numbers its notices anew.
                    self._after = 0
                elif is_unauthorized(error):
                    if self._rpc.refresh() == secrets:
                        self._rpc.complain("no stops or approvals arrive", error)
                        self._rpc.closed.wait(LONG_PAUSE)
                elif not has_warned and not self._rpc.closed.is_set() and code(error) not in _PASSING:
                    has_warned = True
                    log.warning("No stops arrive from %s until it can be watched: %s", self._rpc.url, details(error))
            self._rpc.closed.wait(PAUSE)

    def _take(self, notice: WatchResponse) -> None:
        if notice.HasField("stop"):
            self.stop(notice.goal, [notice.stop.branch, *notice.stop.below])
        elif notice.caught_up:
            self._caught_up.set()
        elif answered := self._expected.get((notice.goal, notice.resolved)):
            answered.set()
        self._after = notice.number
