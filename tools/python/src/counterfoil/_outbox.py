"""The events that wait for the ledger, and the thread that sends them in order until each is acknowledged."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ._content import fit
from ._errors import Unauthorized, Undelivered, log
from ._failure import Code, Failure
from ._leftovers import Leftovers
from ._refusals import Gaps, explain, may_pass
from ._rpc import LONG_PAUSE, PAUSE, Rpc, pause
from ._safeguards.guard import Guard
from ._safeguards.settings import Settings
from ._spool import Segment, Sender, Spool
from ._waiting import Signal, Waiter
from .event.v1.event_pb2 import Event
from .ledger.v1.ledger_pb2 import REASON_CONFLICT, Ack, Refusal

_BATCH_BYTES = 1 << 20
# How long a batch may go unanswered before the ledger counts as away, and the same if it waits for the witnesses.
_BATCH_SECONDS = 10
_LONG_BATCH_SECONDS = 60
# Past the ledger's limit for a request, an event would fail its whole batch for ever, and not be refused alone.
_EVENT_BYTES = 24 << 20
_LEFTOVER_SECONDS = 10


class _Letter(NamedTuple):
    data: bytes
    may_conflict: bool
    # Whether it went to `Authorize`, and is sent only for its record. The ledger may have its withdrawal instead.
    asked: bool
    # The file of this client's spool that has it.
    segment: Segment | None = None


_Answer = tuple[_Letter, Event, Ack]


class Outbox:
    def __init__(self, rpc: Rpc, capacity: int, safeguards: Settings, sender: Sender | None) -> None:
        self._rpc = rpc
        self._spool = Spool(sender) if sender else None
        self._leftovers = Leftovers(sender) if sender else None
        # The files of other processes that go before the next of this client's own events.
        self._left: deque[Path] = deque()
        self._look_for_leftovers()
        self.guard = Guard(safeguards, self.put)
        self._capacity = capacity
        self._changed = threading.Condition()
        self._letters: deque[_Letter] = deque()
        self._bytes = 0
        self._answered = 0
        self._answered_at = -math.inf
        self._progress = Signal()
        self._lost = 0
        # How many events were left in the spool when it was closed.
        self._kept = 0
        # How many events were refused and stay in the spool, since the last account.
        self._set_aside = 0
        self._last_set_aside = ""
        # The events below this number waited while the ledger refused the credential.
        self._doubted = 0
        self._warnings: set[str] = set()
        self._last_loss = ""
        self._is_closed = False
        self._try_now = threading.Event()
        # When the last attempt began, if the ledger refused its credential.
        self._unauthorized_at = -math.inf
        self.gaps = Gaps()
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
                segment = self._spool.write(event) if self._spool and not asked else None
                self._letters.append(_Letter(data, may_conflict, asked, segment))
                self._bytes += len(data)
                return self._changed.notify()
        self._lose(event, "its client has been closed")

    @property
    def is_spool_full(self) -> bool:
        return bool(self._spool and self._spool.is_full and self.failing_since)

    async def room(self, waiter: Waiter, deadline: float) -> bool:
        """Waits until the queue is below its capacity, and the spool too if the ledger is away."""
        while True:
            progress = self._progress
            if self._bytes < self._capacity and not self.is_spool_full:
                return True
            if not await self._wait(waiter, deadline, progress):
                return False

    async def drain(self, waiter: Waiter, deadline: float, *, for_request: bool = False) -> bool:
        """Waits until the ledger has answered for all that has been put so far, and for what others have left.

        With `for_request`, each answer moves the deadline on, and it raises `Unauthorized` as soon as a new attempt has
        had its credential refused.
        """
        began = time.monotonic()
        with self._changed:
            wanted = self._answered + len(self._letters)
        self._try_now.set()
        while True:
            progress = self._progress
            if self._answered >= wanted and not self._left:
                return True
            if for_request and self._unauthorized_at >= began:
                raise Unauthorized(f"The ledger at {self._rpc.url} refuses this client: {self.problem}")
            answering = max(0, self._answered_at - began) if for_request else 0
            if not await self._wait(waiter, deadline + answering, progress):
                return False

    def account(self, is_drained: bool, unconfirmed: int = 0, delay: str = "") -> None:
        """Raises if events wait here or are `unconfirmed` by the witnesses, or if any were lost or disputed lately."""
        with self._changed:
            waiting = 0 if is_drained else len(self._letters)
            lost, self._lost = self._lost, 0
            kept, self._kept = self._kept, 0
            set_aside, self._set_aside = self._set_aside, 0
        said = []
        if waiting:
            said.append(f"Events that wait for {self._rpc.url}: {waiting} ({self.problem or 'it has not answered'}).")
        if kept and self._spool:
            said.append(
                f"Events that wait for {self._rpc.url} in {self._spool.sender.folder}: {kept} "
                f"({self.problem or 'it has not answered'}). The next process sends them, or `counterfoil spool send`."
            )
        if set_aside:
            said.append(f"Events that the ledger may take later: {set_aside}. {self._last_set_aside}")
        if lost:
            said.append(f"Events that are lost: {lost}. {self._last_loss}")
        if unconfirmed:
            said.append(delay)
        undelivered = Undelivered(" ".join(said), waiting + kept + set_aside + unconfirmed, lost) if said else None
        if error := self.guard.disputes.take(undelivered):
            raise error

    def close(self) -> None:
        """Leaves what still waits in the spool, and gives up what is not there."""
        with self._changed:
            self._is_closed = True
            self._kept = sum(bool(letter.segment) for letter in self._letters)
            if lost := sum(not letter.segment and not letter.asked for letter in self._letters):
                self._lost += lost
                why = self.problem or "it did not answer"
                self._last_loss = f"The client was closed before {self._rpc.url} had acknowledged them: {why}"
            self._letters.clear()
            if self._spool:
                self._spool.close()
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
        while not self._is_closed:
            if time.monotonic() >= self._look_at:
                self._look_for_leftovers()
            while self._left and self._send_leftover(self._left[0]):
                self._left.popleft()
                self._report_progress()
            if batch := self._next_batch():
                self._send_own(batch)

    def _look_for_leftovers(self) -> None:
        self._left.extend(self._leftovers.find() if self._leftovers else ())
        self._look_at = time.monotonic() + _LEFTOVER_SECONDS

    def _send_leftover(self, path: Path) -> bool:
        """Returns False if the outbox was closed first."""
        if not self._leftovers or not (leftover := self._leftovers.read(path)):
            return True
        # The file does not say which events withdraw a request, and so are meant to conflict with it.
        letters = [_Letter(event.SerializeToString(), may_conflict=True, asked=False) for event in leftover.events]
        kept: set[str] = set()
        while batch := self._first_batch(letters):
            if not (answers := self._send(batch)):
                return False
            for _, event, refusal in self._refusals(answers):
                if may_pass(refusal, has_other_credential=True):
                    kept.add(event.id)
                    log.error("%s", _kept_in(path, event, refusal))
                else:
                    log.error("%s It was left in %s.", _unrecorded(event, explain(refusal)), path)
            del letters[: len(batch)]
        if self.guard.signer:
            self.guard.signer.sign_now()
        if kept or not leftover.is_whole:
            self._leftovers.keep(leftover, kept)
        else:
            self._leftovers.remove(leftover)
        return True

    def _next_batch(self) -> list[_Letter]:
        """All that gathered while the last batch was under way. It is empty if it is time for something else."""
        with self._changed:
            self._changed.wait_for(lambda: self._letters or self._is_closed, self._look_at - time.monotonic())
            batch = self._first_batch(self._letters)
            if self._spool:
                self._spool.take(_segments(batch))
            return batch

    def _first_batch(self, letters: Iterable[_Letter]) -> list[_Letter]:
        first = list(itertools.islice(letters, self.guard.batch_events))
        sizes = itertools.accumulate(len(letter.data) for letter in first)
        return first[: max(1, sum(size <= _BATCH_BYTES for size in sizes))]

    def _send_own(self, batch: list[_Letter]) -> None:
        if not (answers := self._send(batch)):
            return
        is_any_kept = False
        for position, event, refusal in self._refusals(answers):
            segment = batch[position].segment
            if segment and may_pass(refusal, has_other_credential=self._answered + position < self._doubted):
                is_any_kept = True
                self._keep(segment, event, refusal)
            else:
                self._lose(event, explain(refusal))
        if self._spool:
            self._spool.release(_segments(batch))
            if is_any_kept:
                self._spool.secure()
        with self._changed:
            if not self._is_closed:
                self._bytes -= sum(len(self._letters.popleft().data) for _ in batch)
                self._answered += len(batch)
        self._report_progress()

    def _send(self, batch: list[_Letter]) -> list[_Answer]:
        """Tries until the ledger has answered. It gives nothing if the outbox is closed first."""
        request = self.guard.append_request([Event.FromString(letter.data) for letter in batch])
        while not self._is_closed:
            self._try_now.clear()
            began, secrets = time.monotonic(), self._rpc.refresh()
            try:
                is_slow = request.with_proofs or self.failing_since
                response = self._rpc.append(request, _LONG_BATCH_SECONDS if is_slow else _BATCH_SECONDS)
                if len(response.acks) != len(batch):
                    raise Failure(Code.UNKNOWN, f"it has answered for {len(response.acks)} of {len(batch)} events")
            except Failure as failure:
                self._rpc.was_refused |= failure.is_locked_out
                if not self._is_closed and failure.code != Code.CANCELLED and self._rpc.refresh() == secrets:
                    self._back_off(failure, began)
            else:
                if self.failing_since is not None:
                    log.warning("The ledger at %s takes events again.", self._rpc.url)
                self.problem, self.failing_since, self._unauthorized_at = "", None, -math.inf
                self._answered_at = time.monotonic()
                if self._rpc.was_refused:
                    self._rpc.was_refused, self._doubted = False, self._answered + len(self._letters)
                self.guard.appended(request.events, [letter.asked for letter in batch], response)
                return list(zip(batch, request.events, response.acks, strict=True))
        return []

    def _back_off(self, failure: Failure, began: float) -> None:
        """The events are kept even if the credential is refused, since a token can be replaced or a role granted."""
        if failure.is_unauthorized:
            self._rpc.complain("no events are recorded until that is mended", failure)
        elif self.failing_since is None:
            log.warning("Events are kept until the ledger at %s takes them: %s", self._rpc.url, failure)
        self.problem, self.failing_since = str(failure), self.failing_since or time.monotonic()
        if failure.is_unauthorized:
            self._unauthorized_at = began
        if self._spool:
            self._spool.secure()
        self._report_progress()
        self._rpc.closed.wait(PAUSE)
        self._try_now.wait((LONG_PAUSE if failure.is_unauthorized else pause(self.failing_since)) - PAUSE)

    def _refusals(self, answers: list[_Answer]) -> list[tuple[int, Event, Refusal]]:
        """The events that are not recorded, each with its place in the batch. It also logs the ledger's warnings."""
        refused = []
        for position, (letter, event, ack) in enumerate(answers):
            if ack.stored.warning and ack.stored.warning not in self._warnings:
                self._warnings.add(ack.stored.warning)
                log.warning("The ledger warns of event %s of goal %s: %s", event.id, event.goal, ack.stored.warning)
            is_expected = letter.asked or (letter.may_conflict and ack.refusal.reason == REASON_CONFLICT)
            if not ack.HasField("refusal"):
                self.gaps.discard(event)
            elif not is_expected:
                self.gaps.add(event, ack.refusal)
                refused.append((position, event, ack.refusal))
        return refused

    def _report_progress(self) -> None:
        progress, self._progress = self._progress, Signal()
        progress.set()

    def _keep(self, segment: Segment, event: Event, refusal: Refusal) -> None:
        segment.kept.add(event.id)
        said = _kept_in(segment.path, event, refusal)
        log.error("%s", said)
        with self._changed:
            self._set_aside += 1
            self._last_set_aside = said

    def _lose(self, event: Event, why: str) -> None:
        loss = _unrecorded(event, why)
        log.error("%s", loss)
        with self._changed:
            self._lost += 1
            self._last_loss = loss


def _unrecorded(event: Event, why: str) -> str:
    return f"Event {event.id} of goal {event.goal[:256]} is not recorded, because {why.removesuffix('.')}."


def _kept_in(path: Path | str, event: Event, refusal: Refusal) -> str:
    return f"{_unrecorded(event, explain(refusal))} Its file {path} is kept: see `counterfoil spool`."


def _segments(letters: list[_Letter]) -> list[Segment]:
    return [letter.segment for letter in letters if letter.segment]
