"""One process's connections, queue and threads for a client."""

import os
import time
from dataclasses import dataclass

from ._credentials import Keyring
from ._errors import QueueFull, log
from ._notices import Notices
from ._outbox import Outbox
from ._rpc import Rpc
from ._safeguards.settings import Settings
from ._spool import Sender
from ._waiting import Blocking, Waiter, finish


@dataclass(frozen=True)
class Setup:
    """What a client's options amount to. It has no thread, lock or open file, so a forked process can use it too."""

    url: str
    keyring: Keyring
    patience: float
    queue_bytes: int
    safeguards: Settings
    sender: Sender | None


class Link:
    def __init__(self, setup: Setup, inherited: "Link | None") -> None:
        """After a fork, `inherited` is the parent's. Its queue, signatures and promises stay the parent's."""
        self.process = os.getpid()
        self.patience = setup.patience
        # Kept alive, since freeing it could wait for a lock that a thread of the parent held.
        self._inherited = inherited
        self._warned_of: tuple[str, float | None] | None = None
        self.rpc = Rpc(setup.url, setup.keyring)
        try:
            self.outbox = Outbox(self.rpc, setup.queue_bytes, setup.safeguards, setup.sender)
        except ValueError:  # The file of acknowledgements has become unfit since the client was made.
            self.rpc.close()
            raise
        self.guard = self.outbox.guard
        self.notices: Notices = Notices(self.rpc, inherited.notices if inherited else None)

    async def admit(self, waiter: Waiter) -> None:
        """Waits for room for new work."""
        if not await self.outbox.room(waiter, time.monotonic() + self.patience):
            what, why = "spool" if self.outbox.is_spool_full else "queue", self.outbox.problem or "it is too slow"
            raise QueueFull(f"The {what} for the ledger at {self.rpc.url} is full, so no more work may begin: {why}")

    async def deliver(self, waiter: Waiter, goal: str) -> None:
        """Waits for the events so far. A ledger that has long been away is not waited for again by every goal."""
        deadline = (self.outbox.failing_since or time.monotonic()) + self.patience
        if not await self.drain(waiter, deadline, goal) and (waiter.can_wait or self.outbox.problem):
            if self._warned_of != (goal, self.outbox.failing_since):
                log.warning("Events of goal %s have not reached the ledger at %s yet.", goal, self.rpc.url)
            self._warned_of = (goal, self.outbox.failing_since)

    async def drain(self, waiter: Waiter, deadline: float, goal: str | None = None) -> bool:
        """Waits for the events so far, and then for the signatures over those of `goal`, or of all goals."""
        is_drained = await self.outbox.drain(waiter, deadline)
        if not is_drained or not self.guard.signer:
            return is_drained
        self.guard.signer.sign_now(goal)
        return await self.outbox.drain(waiter, deadline)

    def close(self) -> None:
        """Raises `Undelivered` for what could not be delivered, signed or confirmed."""
        is_drained = finish(self.outbox.drain(Blocking(), time.monotonic() + self.patience))
        if self.guard.signer:
            self.guard.signer.finish()
            finish(self.outbox.drain(Blocking(), time.monotonic() + (self.patience if is_drained else 0)))
        self.outbox.close()
        self.rpc.close()
        for thread in (self.outbox.thread, self.notices.thread):
            thread.join(1)
        unconfirmed, delay = self.guard.acks.close(self.patience) if self.guard.acks else (0, "")
        self.outbox.account(True, unconfirmed, delay)
