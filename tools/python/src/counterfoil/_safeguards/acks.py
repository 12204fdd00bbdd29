"""Keeping the ledger's signed acknowledgements, and holding it to them in the background."""

import threading
import time
from collections.abc import Sequence
from pathlib import Path

from .._errors import log
from .._tlog.acknowledgement import DELAY, SignedAck
from .._tlog.policy import CLOCK_SKEW
from .._tlog.proof import Position
from .acks_file import AcksFile
from .disputes import Disputes
from .promises import Broken, Promise, Round
from .settings import Trust
from .witness import Witness

# Seconds between two rounds, and between those at the end.
_TICK = 1
_LAST_TICKS = 0.05
# So many promises are watched at a time. While the witnesses are that far behind, more are only written to the file.
_WATCHED = 1 << 17
# After so many seconds, promises that no witness has confirmed get a warning.
_SLOW = 60
# So many proofs of broken promises are saved. A restored ledger can break thousands.
_PROOFS = 100


class Acks:
    def __init__(self, path: Path, trust: Trust, disputes: Disputes) -> None:
        self._file = AcksFile(path)
        self._trust = trust
        self._disputes = disputes
        self._witnesses = [Witness(url, trust.origin, trust.tls) for url in trust.witnesses]
        self._changed = threading.Condition()
        self._by_goal: dict[bytes, list[Promise]] = {}
        # Those of the goal that is being asked about count too.
        self._open = 0
        self._unwatched = 0
        self._saved = 0
        self._failure = ""
        self._has_warned = False
        self._is_closing = threading.Event()
        self._is_closed = threading.Event()
        threading.Thread(target=self._run, name="counterfoil-acks", daemon=True).start()

    def keep(self, note: str, promises: Sequence[Position]) -> None:
        """Checks and keeps the `note` that came for these `promises`. It raises `ValueError` with what is wrong."""
        if not note:
            raise ValueError("the ledger has not signed it, and may be too old to")
        ack = SignedAck.verify(note, promises, self._trust.origin, self._trust.policy)
        with self._changed:
            if self._open < _WATCHED:
                for number, position in enumerate(promises):
                    self._by_goal.setdefault(position.goal, []).append(Promise(ack, number))
                self._open += len(promises)
            else:
                self._unwatched += len(promises)
            try:
                self._file.add(ack.line())
            except OSError as error:
                raise ValueError(f"it cannot be written to {self._file.path}: {error}") from None
        if ack.due > time.time() + DELAY + CLOCK_SKEW:
            raise ValueError("it is due too far ahead; the ledger's clock is wrong, or this machine's is")

    def close(self, patience: float) -> tuple[int, str]:
        """Waits for the witnesses, until they have confirmed nothing for `patience`. Says how much is left, and why."""
        self._sync()
        self._is_closing.set()
        with self._changed:
            while self._open and self._changed.wait(patience):
                pass
            self._is_closed.set()
            self._file.close()
            return self._open + self._unwatched, self._delay()

    def _delay(self) -> str:
        why = self._failure or ("the ledger has not passed them on" if self._open else "they were too many to watch")
        return (
            f"Events that the witnesses have not confirmed: {self._open + self._unwatched}, because {why}. "
            f"Check later with `counterfoil verify {self._file.path} --online`."
        )

    def _sync(self) -> None:
        try:
            self._file.sync()
        except OSError as error:
            self._disputes.add(f"The acknowledgements in {self._file.path} cannot be synced: {error}.")

    def _run(self) -> None:
        while not self._is_closed.wait(_LAST_TICKS if self._is_closing.is_set() else 0):
            self._is_closing.wait(_TICK)
            self._sync()
            self._ask_about_all()
            self._warn_if_slow()
        for witness in self._witnesses:
            witness.close()

    def _ask_about_all(self) -> None:
        asking = Round(self._trust.origin, self._trust.policy, self._witnesses)
        with self._changed:
            goals = list(self._by_goal)
        for goal in goals:
            if self._is_closed.is_set() or not asking.reachable:
                return
            with self._changed:
                promises = self._by_goal.pop(goal)
            try:
                left = asking.still_open(goal, promises)
            except Broken as broken:
                left = []
                self._accuse(broken)
            # In the next round, a witness that did not answer is asked only if the others are not enough.
            self._witnesses.sort(key=lambda witness: witness not in asking.reachable)
            with self._changed:
                self._failure = asking.failure
                if left:
                    self._by_goal.setdefault(goal, []).extend(left)
                if len(left) < len(promises):
                    self._open -= len(promises) - len(left)
                    self._changed.notify_all()

    def _accuse(self, broken: Broken) -> None:
        message, acks = f"The ledger has BROKEN A PROMISE: {broken}.", self._file.path
        later = f"`counterfoil verify {acks} --online` makes the proof."
        if self._saved >= _PROOFS:
            return self._disputes.add(f"{message} {later}")
        path = acks.with_name(f"{acks.name}.broken-{broken.position.goal.hex()[:16]}-{broken.position.at}.json")
        try:
            path.write_bytes(broken.proof)
        except OSError as error:
            return self._disputes.add(f"{message} Nothing can be saved in {path}: {error.strerror}. {later}")
        self._saved += 1
        self._disputes.add(f"{message} The proof is in {path}.", path)

    def _warn_if_slow(self) -> None:
        with self._changed:
            dues = (promise.ack.due for promises in self._by_goal.values() for promise in promises)
            slow = time.time() + DELAY - _SLOW
            is_slow = any(due < slow for due in dues)
        if is_slow and not self._has_warned:
            log.warning("%s", self._delay())
        self._has_warned = is_slow
