"""Following `Watch`, and telling work of its stop and held requests of their answers.

One stream and one thread serve all goals, however many are open. The stream starts from the first notice, so a stop is
known even to work that is resumed later.
"""

import contextlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator

from ._credentials import Secrets
from ._errors import log
from ._failure import Code, Failure
from ._rpc import LONG_PAUSE, Rpc, pause
from ._waiting import Signal, Waiter
from .ledger.v1.control_pb2 import WatchResponse

# What a notice has in place of a branch.
WHOLE_GOAL = ""
_GOALS_REMEMBERED = 100_000
_PASSING = (Code.UNAVAILABLE, Code.CANCELLED)
# A credential that is refused has so many seconds to be replaced, before it counts as revoked.
_GRACE = 3
# How often a stream looks for new credentials.
_REFRESH_SECONDS = 1


class Notices:
    def __init__(self, rpc: Rpc, inherited: "Notices | None") -> None:
        """A forked process goes on from what it has `inherited`, and need not read all notices again."""
        self._rpc = rpc
        self._lock = threading.RLock()
        self._after: int = inherited._after if inherited else 0
        self._stopped: OrderedDict[str, frozenset[str]] = inherited._stopped if inherited else OrderedDict()
        self._followers: dict[str, dict[Signal, Collection[str]]] = {}
        self._expected: dict[tuple[str, str], Signal] = {}
        self._caught_up = Signal()
        # Since when no stream has been served, and since when the credential has been refused.
        self._failing_since: float | None = None
        self._refused_since: float | None = None
        self._has_warned = False
        self._revoked = Signal()
        self._revocation = ""
        self.thread = threading.Thread(target=self._run, name="counterfoil-notices", daemon=True)
        self.thread.start()

    def follow(self, goal: str, branches: Collection[str], stop: Signal) -> Callable[[], None]:
        """Sets `stop` once one of `branches` is stopped. Returns a function that ends the following."""
        with self._lock:
            self._followers.setdefault(goal, {})[stop] = branches
            if not self._stopped.get(goal, frozenset()).isdisjoint(branches):
                stop.set()

        def forget() -> None:
            with self._lock:
                del self._followers[goal][stop]
                if not self._followers[goal]:
                    del self._followers[goal]

        return forget

    def on_revocation(self, listener: Callable[[str], None]) -> Callable[[], object]:
        """Tells `listener` why, when the credential is next found revoked. Returns a function that ends that."""
        with self._lock:
            return self._revoked.listen(lambda: listener(self._revocation))

    def stop(self, goal: str, branches: Collection[str]) -> None:
        with self._lock:
            # A fork may come between any two steps, so the goal's earlier stops are never taken out.
            stopped = self._stopped[goal] = self._stopped.get(goal, frozenset()).union(branches)
            self._stopped.move_to_end(goal)
            if len(self._stopped) > _GOALS_REMEMBERED:
                self._stopped.popitem(last=False)
            # In the order in which they began, so no work hears of its stop before the work around it has.
            for stop, own in list(self._followers.get(goal, {}).items()):
                if not stopped.isdisjoint(own):
                    stop.set()

    @contextlib.contextmanager
    def expect(self, goal: str, request: str) -> Iterator[Signal]:
        """Gives a signal that is set when the request has been answered, or should be made again for another reason."""
        answered = self._expected[goal, request] = Signal()
        try:
            yield answered
        finally:
            del self._expected[goal, request]

    async def catch_up(self, waiter: Waiter, seconds: float) -> None:
        """Waits until the stops from before this client began are known, unless the ledger is away."""
        if not self._caught_up.is_set:
            await waiter.wait(seconds, self._caught_up)

    def _run(self) -> None:
        secrets = self._rpc.refresh()
        while not self._rpc.closed.is_set():
            old, secrets = secrets, self._rpc.refresh()
            if secrets != old:
                # The new credential may not be told of the old one's goals. Asking again shows that.
                for answered in self._expected.copy().values():
                    answered.set()
            try:
                self._watch(secrets)
            except Exception as error:  # Whatever it is, stops must go on arriving.
                if self._rpc.refresh() == secrets and not self._rpc.closed.is_set():
                    self._rpc.closed.wait(self._recover(Failure.of_error(error)))

    def _watch(self, secrets: Secrets) -> None:
        """Returns when the credentials have changed, since the old ones may be about to expire."""
        refresh_at = time.monotonic() + _REFRESH_SECONDS
        for notice in self._rpc.watch(self._after):
            self._failing_since = self._refused_since = None
            if notice:
                self._take(notice)
            if time.monotonic() > refresh_at:
                if self._rpc.refresh() != secrets:
                    return
                refresh_at = time.monotonic() + _REFRESH_SECONDS

    def _recover(self, failure: Failure) -> float:
        """Gives the seconds until the next attempt."""
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        if failure.code != Code.CANCELLED:
            self._caught_up.set()
        if failure.is_locked_out:
            self._rpc.complain("no stops or approvals arrive", failure)
            self._refused_since = self._refused_since or now
            if now - self._refused_since >= _GRACE:
                with self._lock:
                    self._revocation = f"the ledger at {self._rpc.url} refuses this client: {failure}"
                    revoked, self._revoked = self._revoked, Signal()
                    revoked.set()
            return LONG_PAUSE
        if failure.code == Code.OUT_OF_RANGE:
            # The ledger was restored from a backup, and numbers its notices anew.
            self._after = 0
        elif failure.code == Code.DEADLINE_EXCEEDED:
            self._rpc.drop_idle()
        elif not self._has_warned and failure.code not in _PASSING:
            self._has_warned = True
            log.warning("No stops arrive from %s until it can be watched: %s", self._rpc.url, failure)
        return pause(self._failing_since)

    def _take(self, notice: WatchResponse) -> None:
        if notice.HasField("stop"):
            self.stop(notice.goal, [notice.stop.branch, *notice.stop.below])
        elif notice.caught_up:
            self._caught_up.set()
        elif answered := self._expected.get((notice.goal, notice.resolved)):
            answered.set()
        self._after = notice.number
