"""The events that wait for the ledger, and the thread that sends them in order until each is acknowledged."""

import itertools
import math
import threading
import time
from collections import deque
from typing import NamedTuple

from ._content import fit
from ._errors import Unauthorized, Undelivered, log
from ._rpc import LONG_PAUSE, PAUSE, Rpc, details, is_unauthorized
from ._safeguards.guard import Guard
from ._safeguards.settings import Settings
from ._waiting import Signal, Waiter
from .event.v1.event_pb2 import Event
from .ledger.v1.ledger_pb2 import REASON_CONFLICT, REASON_FORBIDDEN, Ack

_BATCH_BYTES = 1 << 20
_BATCH_SECONDS = 60
# Past the ledger's limit for a request, an event would fail its whole batch for ever, and not be refused alone.
_EVENT_BYTES = 24 << 20
_GOALS_REMEMBERED = 10_000


class _Letter(NamedTuple):
    data: bytes
    may_conflict: bool
    # Whether it went to `Authorize`, and is sent only for its record. The ledger may have its withdrawal instead.
    asked: bool


class Outbox:
    def __init__(self, rpc: Rpc, capacity: int, safeguards: Settings) -> None:
        self._rpc = rpc
        self.guard = Guard(safeguards, self.put)
        self._capacity = capacity
        self._changed = threading.Condition()
        self._letters: deque[_Letter] = deque()
        self._bytes = 0
        self._answered = 0
        self._progress = Signal()
        self._lost = 0
        self._warnings: set[str] = set()
        self._last_loss = ""
        self._is_closed = False
        self._try_now = threading.Event()
        # When the last attempt began, if the ledger refused its credential.
        self._unauthorized_at = -math.inf
        # For each goal whose opening was forbidden, why.
        self.forbidden: dict[str, str] = {}
        self.problem = ""
        self.failing_since: float | None = None
        self.thread = threading.Thread(target=self._run, name="counterfoil-outbox", daemon=True)
        self.thread.start()

    def put(self, event: Event, *, may_conflict: bool = False, asked: bool = False) -> None:
        """Never waits and never refuses, so that work which has begun can always report its end."""
        fit(event)
        data = event.SerializeToString()
        if len(data) > _EVENT_BYTES:
            return self._lose(event, "it is too large")
        with self._changed:
            if not self._is_closed:
                self._letters.append(_Letter(data, may_conflict, asked))
                self._bytes += len(data)
                return self._changed.notify()
        self._lose(event, "its client has been closed")

    async def room(self, waiter: Waiter, deadline: float) -> bool:
        """Waits until the queue is below its capacity."""
        while True:
            progress = self._progress
            if self._bytes < self._capacity:
                return True
            if not await self._wait(waiter, deadline, progress):
                return False

    async def drain(self, waiter: Waiter, deadline: float, *, needs_access: bool = False) -> bool:
        """Waits until the ledger has answered for all that has been put so far.

        With `needs_access`, it raises `Unauthorized` as soon as a new attempt has had its credential refused.
        """
        began = time.monotonic()
        with self._changed:
            wanted = self._answered + len(self._letters)
        self._try_now.set()
        while True:
            progress = self._progress
            if self._answered >= wanted:
                return True
            if needs_access and self._unauthorized_at >= began:
                raise Unauthorized(f"The ledger at {self._rpc.url} refuses this client: {self.problem}")
            if not await self._wait(waiter, deadline, progress):
                return False

    def account(self, is_drained: bool, unconfirmed: int = 0, delay: str = "") -> None:
        """Raises if events wait here or are `unconfirmed` by the witnesses, or if any were lost or disputed lately."""
        with self._changed:
            waiting = 0 if is_drained else len(self._letters)
            lost, self._lost = self._lost, 0
        said = []
        if waiting:
            said.append(f"Events that wait for {self._rpc.url}: {waiting} ({self.problem or 'it has not answered'}).")
        if lost:
            said.append(f"Events that are lost: {lost}. {self._last_loss}")
        if unconfirmed:
            said.append(delay)
        undelivered = Undelivered(" ".join(said), waiting + unconfirmed, lost) if said else None
        if error := self.guard.disputes.take(undelivered):
            raise error

    def close(self) -> None:
        """Gives up what still waits."""
        with self._changed:
            self._is_closed = True
            if self._letters:
                self._lost += len(self._letters)
                why = self.problem or "it did not answer"
                self._last_loss = f"The client was closed before {self._rpc.url} had acknowledged them: {why}"
                self._letters.clear()
            self._changed.notify()
        self._try_now.set()
        self._progress.set()

    async def _wait(self, waiter: Waiter, deadline: float, progress: Signal) -> bool:
        left = deadline - time.monotonic()
        if left <= 0 or not waiter.can_wait or self._is_closed:
            return False
        await waiter.wait(left, progress)
        return True

    def _run(self) -> None:
        while batch := self._next_batch():
            request = self.guard.append_request([Event.FromString(letter.data) for letter in batch])
            self._try_now.clear()
            began, secrets = time.monotonic(), self._rpc.refresh()
            try:
                response = self._rpc.append(request, _BATCH_SECONDS)
                answers = list(zip(batch, request.events, response.acks, strict=True))
            except Exception as error:
                if self._is_closed or self._rpc.refresh() != secrets:
                    continue
                if is_unauthorized(error):
                    self._await_access(error, began)
                else:
                    self._fail(details(error))
            else:
                self.guard.appended(request.events, [letter.asked for letter in batch], response)
                self._settle(answers)

    def _next_batch(self) -> list[_Letter]:
        """All that gathered while the last batch was under way. It is empty once the outbox is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._letters or self._is_closed)
            first = list(itertools.islice(self._letters, self.guard.batch_events))
        sizes = itertools.accumulate(len(letter.data) for letter in first)
        return first[: max(1, sum(size <= _BATCH_BYTES for size in sizes))]

    def _await_access(self, error: Exception, began: float) -> None:
        """The events are kept, since a token can be replaced or a role granted."""
        self._rpc.complain("no events are recorded until that is mended", error)
        with self._changed:
            self.problem, self._unauthorized_at = details(error), began
            self.failing_since = self.failing_since or time.monotonic()
            progress, self._progress = self._progress, Signal()
        progress.set()
        self._try_now.wait(LONG_PAUSE)

    def _fail(self, problem: str) -> None:
        self.problem = problem
        if self.failing_since is None:
            self.failing_since = time.monotonic()
            log.warning("Events are kept until the ledger at %s takes them: %s", self._rpc.url, problem)
        time.sleep(PAUSE)

    def _settle(self, answers: list[tuple[_Letter, Event, Ack]]) -> None:
        for letter, event, ack in answers:
            if ack.stored.warning and ack.stored.warning not in self._warnings:
                self._warnings.add(ack.stored.warning)
                log.warning("The ledger warns of event %s of goal %s: %s", event.id, event.goal, ack.stored.warning)
            is_expected = letter.asked or (letter.may_conflict and ack.refusal.reason == REASON_CONFLICT)
            if ack.HasField("refusal") and not is_expected:
                how = " as forbidden" if ack.refusal.reason == REASON_FORBIDDEN else ""
                self._lose(event, f"the ledger refused it{how}: {ack.refusal.field}: {ack.refusal.message}")
                if how and event.HasField("opened"):
                    self.forbidden[event.goal] = ack.refusal.message
                    if len(self.forbidden) > _GOALS_REMEMBERED:
                        del self.forbidden[next(iter(self.forbidden))]
        if self.failing_since is not None:
            log.warning("The ledger at %s takes events again.", self._rpc.url)
        with self._changed:
            if self._is_closed:
                return
            self.problem, self.failing_since, self._unauthorized_at = "", None, -math.inf
            self._bytes -= sum(len(self._letters.popleft().data) for _ in answers)
            self._answered += len(answers)
            progress, self._progress = self._progress, Signal()
        progress.set()

    def _lose(self, event: Event, why: str) -> None:
        loss = f"Event {event.id} of goal {event.goal[:256]} is not recorded, because {why}"
        log.error("%s", loss)
        with self._changed:
            self._lost += 1
            self._last_loss = loss
