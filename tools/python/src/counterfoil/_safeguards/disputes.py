"""What the safeguards have found wrong. Each is logged at once, and raised by the next flush."""

import threading
from pathlib import Path

from .._errors import Disputed, Undelivered, log


class Disputes:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._count = 0
        self._first = ""
        self._proofs: list[Path] = []

    def add(self, message: str, *proofs: Path) -> None:
        with self._lock:
            self._count += 1
            self._first = self._first or message
            self._proofs += proofs
        log.error("%s", message)

    def take(self, undelivered: Undelivered | None) -> Undelivered | None:
        """Those since the last time, together with what is `undelivered`."""
        with self._lock:
            count, first, proofs = self._count, self._first, tuple(self._proofs)
            self._count, self._first, self._proofs = 0, "", []
        if not count:
            return undelivered
        rest = undelivered or Undelivered("", 0, 0)
        return Disputed(f"Checks that failed: {count}. {first} {rest}".strip(), rest.waiting, rest.lost, proofs)
