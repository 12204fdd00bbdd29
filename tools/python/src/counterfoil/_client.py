"""A client's settings, and what becomes of its link at a fork and at exit."""

import atexit
import os
import sys
import threading
import time

from ._credentials import Credentials, File, Keyring
from ._errors import Refused, Undelivered, log
from ._fork import at_fork
from ._leftovers import Leftovers
from ._link import Link, Setup
from ._safeguards.settings import Options, Settings
from ._spool import Sender, spool_folder, spool_setting
from ._transport import addresses
from ._waiting import Blocking, finish

_lock = threading.RLock()
_defaults: dict[tuple[str, Credentials, Options, File], "Client"] = {}
_connected: set["Client"] = set()


class Client:
    """A link to a ledger with settings of your own, for `goal` and `resume`. It connects when it is first used.

    `url` is that of COUNTERFOIL_LEDGER unless given. For a ledger with standbys it lists all, with commas between.
    `credentials` are those of the environment. `patience` is how many seconds to wait for a decision, for room in the
    queue, or for delivery. Once `queue_bytes` of events wait, no new work begins. `spool` is the folder in which
    they wait, or "off", and is that of COUNTERFOIL_SPOOL unless given. A forked process can go on using the client.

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
        spool: File | None = None,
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
        urls = addresses(self.url)
        keyring = Keyring(urls, credentials or Credentials.from_environ())
        options = Options.of(
            key=key, acks=acks, proofs=proofs, policy=policy, origin=origin, witness=witness, witness_ca=witness_ca
        )
        safeguards, folder = Settings(options, proofs), spool_folder(spool_setting(spool))
        signer = f"{safeguards.key.verifier.name}+{safeguards.key.verifier.id.hex()}" if safeguards.key else ""
        sender = Sender(folder, urls, keyring.source, signer) if folder else None
        self._setup = Setup(self.url, keyring, patience, queue_bytes, safeguards, sender)
        self._link: Link | None = None
        self._is_closed = False

    def flush(self, timeout: float | None = None) -> None:
        """Blocks until the events so far are in the ledger, and signed if there is a key.

        That includes those which other processes have left in the spool.

        Raises `Undelivered` if some are not after `timeout`, or if any were lost since the last flush. That is a
        `Disputed` if a check has failed since then.
        """
        link, sender = self._own_link(), self._setup.sender
        if not link and not self._is_closed and sender and Leftovers(sender).find():
            link = self._connect()
        if link:
            deadline = time.monotonic() + (self._setup.patience if timeout is None else timeout)
            link.outbox.account(finish(link.drain(Blocking(), deadline)))

    def close(self) -> None:
        """Flushes and disconnects. The end of the program does this too.

        What is `Undelivered` then stays in the spool and counts as `waiting`, or is lost if there is no spool.
        With `acks` it also waits for the witnesses, and events that they have not confirmed count as `waiting`.
        """
        with _lock:
            link = None if self._is_closed else self._own_link()
            self._is_closed = True
            _connected.discard(self)
        if link:
            link.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own_link(self) -> Link | None:
        """After a fork, `_link` is the parent's until this process needs one."""
        return self._link if self._link and self._link.process == os.getpid() else None

    def _connect(self) -> Link:
        with _lock:
            if self._is_closed:
                raise Refused("The client has been closed.")
            if not (link := self._own_link()):
                link = self._link = Link(self._setup, self._link)
                _connected.add(self)
                _close_with_worker()
            return link


def flush(timeout: float | None = None) -> None:
    """Does `Client.flush` for the goals that were given no client."""
    default_client().flush(timeout)


def default_client() -> Client:
    url, credentials = _default_url(), Credentials.from_environ()
    settings = (url, credentials, Options.of(), spool_setting())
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


def _close_with_worker() -> None:
    """A process that `multiprocessing` has forked ends without `atexit`, and runs only that package's finalizers."""

    def close() -> None:
        # Other threads are joined only afterwards, and may have work to do.
        if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
            _close_all()

    if "multiprocessing.util" in sys.modules and sys.modules["multiprocessing"].parent_process():
        sys.modules["multiprocessing.util"].Finalize(None, close, exitpriority=-1)


def _renew_lock() -> None:
    """It may be held by a thread that the fork has left behind."""
    global _lock
    _lock = threading.RLock()


at_fork(after_in_child=_renew_lock)
