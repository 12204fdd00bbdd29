"""Which checked records are still to be signed, and when. Each signature covers all that its goal has gained lately."""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from .._tlog.keys import SignerKey
from .._tlog.merkle import sha256
from .._tlog.note import to_base64
from .._tlog.proof import goal_key
from ..event.v1.event_pb2 import Event, Signed

# A record is signed so many seconds after it was acknowledged. A crash leaves no more than that unsigned.
_DELAY = 1
_TICK = 0.1
# The most events for which the ledger takes one signature.
_SIGNED_EVENTS = 16_384
# The chains of so many goals are remembered. One that makes way gets its last signature.
_GOALS = 1 << 16


@dataclass(slots=True)
class _Chain:
    """The signatures of this process in one goal. They are numbered, so that a missing one shows."""

    id: str = field(default_factory=lambda: secrets.token_hex(16))
    next_number: int = 0
    unsigned: list[tuple[int, bytes]] = field(default_factory=list)
    # Whether this process has closed the goal, and so expects no more.
    is_closed: bool = False
    # Whether its latest signature was a last one.
    is_finished: bool = False


class Signer:
    """One client's chains. It gives each signature to `send`, in its chain's order."""

    def __init__(self, key: SignerKey, send: Callable[[Event], None]) -> None:
        self._key = key
        self._send = send
        self._lock = threading.RLock()
        # The one that gained a record last is at the end.
        self._chains: OrderedDict[str, _Chain] = OrderedDict()
        # When each goal with unsigned records is due, the earliest first.
        self._due: OrderedDict[str, float] = OrderedDict()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._run, name="counterfoil-signer", daemon=True)
        self._thread.start()

    def add(self, event: Event, index: int, leaf: bytes) -> None:
        """Takes the record of `event`, which has been checked."""
        goal = event.goal
        with self._lock:
            chain = self._chains[goal] = self._chains.get(goal) or _Chain()
            self._chains.move_to_end(goal)
            chain.unsigned.append((index, leaf))
            chain.is_closed |= event.HasField("closed")
            self._due.setdefault(goal, time.monotonic() + _DELAY)
            if self._finished.is_set():
                self._end(goal)
            elif len(chain.unsigned) == _SIGNED_EVENTS:
                self.sign_now(goal)
            if len(self._chains) > _GOALS:
                self._end(next(iter(self._chains)))

    def sign_now(self, only: str | None = None) -> None:
        """Signs what is unsigned in one goal, or in all."""
        with self._lock:
            for goal in list(self._due) if only is None else [only]:
                if goal in self._due:
                    self._sign(goal, is_last=self._chains[goal].is_closed)

    def finish(self) -> None:
        """Ends every chain."""
        with self._lock:
            self._finished.set()
            for goal in list(self._chains):
                self._end(goal)
        self._thread.join(1)

    def _run(self) -> None:
        while not self._finished.wait(_TICK):
            with self._lock:
                while (first := next(iter(self._due), None)) is not None and self._due[first] <= time.monotonic():
                    self.sign_now(first)

    def _end(self, goal: str) -> None:
        if self._chains[goal].unsigned or not self._chains[goal].is_finished:
            self._sign(goal, is_last=True)
        del self._chains[goal]

    def _sign(self, goal: str, *, is_last: bool) -> None:
        chain = self._chains[goal]
        leaves, number = sorted(set(chain.unsigned)), chain.next_number
        chain.unsigned, chain.next_number, chain.is_finished = [], number + 1, is_last
        self._due.pop(goal, None)
        digest = sha256(*(index.to_bytes(4, "big") + leaf for index, leaf in leaves))
        link = f"{chain.id} {number} last" if is_last else f"{chain.id} {number}"
        statement = f"counterfoil-signature 1\ngoal {goal_key(goal).hex()}\nchain {link}\nevents {to_base64(digest)}\n"
        signed = Signed(
            key=str(self._key.verifier),
            chain=chain.id,
            number=number,
            last=is_last,
            events=[index for index, _ in leaves],
            digest=digest,
            signature=self._key.sign(statement).line(),
        )
        # Only the key's owner can know this id, so no other writer can take it first.
        event = Event(goal=goal, id=f"signed-{sha256(signed.signature.encode()).hex()[:32]}", signed=signed)
        event.time.FromNanoseconds(time.time_ns())
        self._send(event)
