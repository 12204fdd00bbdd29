"""A process's link to a ledger: how it starts, and what becomes of it at a fork and at exit."""

import atexit
import os
import threading
import time

from ._credentials import Credentials, File, Keyring
from ._errors import QueueFull, Refused, Undelivered, log
from ._notices import Notices
from ._outbox import Outbox
from ._rpc import Rpc, addresses
from ._safeguards.settings import Options, Settings
from ._waiting import Blocking, Waiter, finish

_lock = threading.RLock()
_defaults: dict[tuple[str, Credentials, Options], "Client"] = {}
_connected: set["Client"] = set()
_has_used_grpc = False
_is_forked = False


class Link:
    """The connection of a client, with its threads."""

    def __init__(self, url: str, keyring: Keyring, patience: float, queue_bytes: int, safeguards: Settings) -> None:
        self.patience = patience
        self.rpc = Rpc(url, keyring)
        try:
            self.outbox = Outbox(self.rpc, queue_bytes, safeguards)
        except ValueError:  # The file of acknowledgements has become unfit since the client was made.
            self.rpc.close()
            raise
        self.guard = self.outbox.guard
        self.notices = Notices(self.rpc)

    async def admit(self, waiter: Waiter) -> None:
        """Waits for room for new work."""
        if not await self.outbox.room(waiter, time.monotonic() + self.patience):
            why = self.outbox.problem or "it is too slow"
            raise QueueFull(f"The queue for the ledger at {self.rpc.url} is full, so no more work may begin: {why}")

    async def deliver(self, waiter: Waiter, goal: str) -> None:
        """Waits for the events so far. A ledger that has long been away is not waited for again by every goal."""
        deadline = (self.outbox.failing_since or time.monotonic()) + self.patience
        if not await self.drain(waiter, deadline, goal) and (waiter.can_wait or self.outbox.problem):
            log.warning("Events of goal %s have not reached the ledger at %s yet.", goal, self.rpc.url)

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
        for thread in (*self.rpc.threads, self.outbox.thread, self.notices.thread):
            thread.join(1)
        unconfirmed, delay = self.guard.acks.close(self.patience) if self.guard.acks else (0, "")
        self.outbox.account(True, unconfirmed, delay)


class Client:
    """A link to a ledger with settings of your own, for `goal` and `resume`. It connects when it is first used.

    `url` is that of COUNTERFOIL_LEDGER unless given. For a ledger with standbys it lists all, with commas between.
    `credentials` are those of the environment. `patience` is how many seconds to wait for a decision, for room in the
    queue, or for delivery. Once `queue_bytes` of events wait, no new work begins.

    With `key`, `acks` or `proofs`, each record is checked against what was sent. `key` is a file from `counterfoil
    keygen`, with which the records are then signed. `acks` is a file for the ledger's signed acknowledgements, which
    are held against the witnesses. `proofs` is a folder for each event's proof, so delivery then waits for those.
    The last two need a `policy` file. `origin` picks the ledger if that lists several, `witness` is a URL to ask before
    those that it has, and `witness_ca` has the authorities of their certificates. All but `proofs` default to their
    variables, such as COUNTERFOIL_KEY, and "" turns one off.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        credentials: Credentials | None = None,
        patience: float = 5,
        queue_bytes: int = 64 << 20,
        key: File | None = None,
        acks: File | None = None,
        proofs: File | None = None,
        policy: File | None = None,
        origin: str | None = None,
        witness: str | None = None,
        witness_ca: File | None = None,
    ) -> None:
        self.url = _default_url() if url is None else url
        if not 0 < patience <= 86_400 or queue_bytes <= 0:
            raise ValueError("queue_bytes must be above 0, and patience above 0 and at most a day.")
        self._keyring = Keyring(addresses(self.url), credentials or Credentials.from_environ())
        options = Options.of(
            key=key, acks=acks, proofs=proofs, policy=policy, origin=origin, witness=witness, witness_ca=witness_ca
        )
        self._safeguards = Settings(options, proofs)
        self._patience = patience
        self._queue_bytes = queue_bytes
        self._link: Link | None = None
        self._is_closed = False

    def flush(self, timeout: float | None = None) -> None:
        """Blocks until the events so far are in the ledger, and signed if there is a key.

        Raises `Undelivered` if some are not after `timeout`, or if any were lost since the last flush. That is a
        `Disputed` if a check has failed since then.
        """
        if self._link and not _is_forked:
            deadline = time.monotonic() + (self._patience if timeout is None else timeout)
            self._link.outbox.account(finish(self._link.drain(Blocking(), deadline)))

    def close(self) -> None:
        """Flushes and disconnects. What is `Undelivered` then is lost. The end of the program does this too.

        With `acks` it also waits for the witnesses, and events that they have not confirmed count as `waiting`.
        """
        with _lock:
            link = self._link if self in _connected else None
            self._is_closed = True
            _connected.discard(self)
        if link:
            link.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> Link:
        global _has_used_grpc
        if _is_forked:
            raise Refused(
                "This process was forked from one that was recording, and gRPC does not survive that. "
                'Start it with the "spawn" or "forkserver" method, or fork before the first goal.'
            )
        with _lock:
            if self._is_closed:
                raise Refused("The client has been closed.")
            if self._link is None:
                _has_used_grpc = True
                self._link = Link(self.url, self._keyring, self._patience, self._queue_bytes, self._safeguards)
                _connected.add(self)
            return self._link


def flush(timeout: float | None = None) -> None:
    """Does `Client.flush` for the goals that were given no client."""
    default_client().flush(timeout)


def default_client() -> Client:
    url, credentials = _default_url(), Credentials.from_environ()
    settings = (url, credentials, Options.of())
    with _lock:
        if settings not in _defaults:
            _defaults[settings] = Client(url, credentials=credentials)
        return _defaults[settings]


def _default_url() -> str:
    return os.environ.get("COUNTERFOIL_LEDGER") or "http://127.0.0.1:7420"


@atexit.register
def _close_all() -> None:
    for client in list(_connected):
        try:
            client.close()
        except Undelivered as error:
            log.error("%s", error)


def _disown() -> None:
    """The queued events are the parent's to send, and the lock may be held by a thread that was left behind."""
    global _lock, _is_forked
    _lock, _is_forked = threading.RLock(), _has_used_grpc
    _inherited.extend(_connected)
    _connected.clear()


# Kept alive, since freeing a channel calls into gRPC.
_inherited: list[Client] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
