"""Requests to whichever of the ledger's addresses leads. None goes through a proxy or follows a redirect."""

import contextlib
import http.client
import ssl
import threading
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

from ._connection import Connection, TlsConnection
from ._credentials import Keyring, Secrets
from ._failure import PROTOBUF, Code, Failure
from ._version import __version__
from ._waiting import Signal

# With several addresses, how often each is asked whether it leads, and how long it may take to answer.
_LEADER_PULSE_SECONDS = 0.5
_LEADER_SECONDS = 2
# A connection that has been idle for longer is not used again, since a firewall may have dropped it without a word.
_IDLE_SECONDS = 20


def addresses(urls: str) -> list[str]:
    """Each of `urls`, which commas part. It raises ValueError for one that is no ledger's."""
    each = [url.strip() for url in urls.split(",")]
    for url in each:
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise ValueError("A ledger's URL takes no user or password. Give a token in COUNTERFOIL_TOKEN.")
        is_fit = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.path.strip("/")
        if not is_fit or not url.isprintable() or " " in url:
            raise ValueError(f"{url!r} is not a ledger's URL, such as http://127.0.0.1:7420.")
    return each


class Transport:
    """A pool of connections. All are dropped when another address leads, and the idle ones when certificates change."""

    def __init__(self, url: str, keyring: Keyring) -> None:
        self._urls = list(dict.fromkeys(addresses(url)))
        # The one in use.
        self.url = self._urls[0]
        self._keyring = keyring
        self._lock = threading.RLock()
        self._secrets = keyring.current()
        # Each with the time when it was last used, the latest at the end.
        self._idle: list[tuple[Connection, float]] = []
        self._busy: set[Connection] = set()
        self.closed = threading.Event()
        # Whether each address led when it was last asked. There is nothing to ask if it is the only one.
        self._leading: dict[str, bool] = {}
        # Set once the ledger that leads has been looked for.
        self._located = threading.Event()
        if len(self._urls) == 1:
            self._located.set()
        else:
            for each in self._urls:
                threading.Thread(target=self._probe, args=[each], name="counterfoil-probe", daemon=True).start()

    def refresh(self) -> Secrets:
        """Takes up credentials that have changed, and gives those now in use. Do this before each call.

        A call that fails after the credentials have changed is no cause for alarm, and is made again.
        """
        with self._lock:
            old, self._secrets = self._secrets, self._keyring.current()
            if old.tls is not self._secrets.tls:
                self.drop_idle()
            return self._secrets

    @contextlib.contextmanager
    def request(
        self, path: str, body: bytes | None, seconds: float, cancel: Signal | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        """Posts a protobuf `body`, or gets a stream of events. The ledger may be silent for `seconds` at a time.

        Whatever goes wrong is a `Failure`, also while the block reads the response.
        """
        self._located.wait()
        with self._lend(cancel) as (connection, secrets):
            kind = "text/event-stream" if body is None else PROTOBUF
            headers = {"accept": kind, "user-agent": f"counterfoil-python/{__version__}"}
            if body is not None:
                headers["content-type"] = PROTOBUF
            if secrets.token:
                headers["authorization"] = f"Bearer {secrets.token}"
            connection.set_timeout(seconds)
            with _exchange(connection, path, body, headers) as response:
                if response.status != 200 or response.headers.get_content_type() != kind:
                    raise Failure.of_response(response)
                yield response

    def drop_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[0].close()

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            self._located.set()
            self._drop_all()

    @contextlib.contextmanager
    def _lend(self, cancel: Signal | None) -> Iterator[tuple[Connection, Secrets]]:
        with self._lock:
            if self.closed.is_set():
                raise Failure(Code.CANCELLED, "the client has been closed")
            while self._idle and self._idle[0][1] < time.monotonic() - _IDLE_SECONDS:
                self._idle.pop(0)[0].close()
            secrets = self._secrets
            connection = self._idle.pop()[0] if self._idle else _connection(self.url, secrets.tls)
            self._busy.add(connection)
        forget = cancel.listen(lambda: self._abort(connection)) if cancel else lambda: None
        is_clean = False
        try:
            yield connection, secrets
            is_clean = True
        except Exception as error:
            if connection.is_aborted:
                raise Failure(Code.CANCELLED, "the call was broken off") from None
            raise Failure.of_error(error) from None
        finally:
            forget()
            with self._lock:
                self._busy.remove(connection)
                if is_clean and not connection.is_aborted and secrets.tls is self._secrets.tls:
                    self._idle.append((connection, time.monotonic()))
                else:
                    connection.close()

    def _abort(self, connection: Connection) -> None:
        with self._lock:
            if connection in self._busy:
                connection.abort()

    def _drop_all(self) -> None:
        self.drop_idle()
        for connection in self._busy:
            connection.abort()

    def _probe(self, url: str) -> None:
        """Moves to `url` when it leads and the one in use does not. Each has a thread, so a silent one delays none."""
        while not self.closed.is_set():
            tls = self._secrets.tls
            with contextlib.closing(_connection(url, tls)) as connection:
                connection.set_timeout(_LEADER_SECONDS)
                while not self.closed.is_set() and tls is self._secrets.tls:
                    self._take_lead(url, _is_ready(connection))
                    self.closed.wait(_LEADER_PULSE_SECONDS)

    def _take_lead(self, url: str, leads: bool) -> None:
        with self._lock:
            self._leading[url] = leads
            if leads and not self._leading.get(self.url):
                self.url = url
                self._drop_all()
            if leads or len(self._leading) == len(self._urls):
                self._located.set()


def _connection(url: str, tls: ssl.SSLContext | None) -> Connection:
    parts = urlsplit(url)
    if parts.scheme == "https":
        return TlsConnection(parts.hostname or "", parts.port or 443, context=tls)
    return Connection(parts.hostname or "", parts.port or 80)


def _exchange(
    connection: Connection, path: str, body: bytes | None, headers: dict[str, str]
) -> http.client.HTTPResponse:
    was_open = connection.sock is not None
    try:
        if not was_open:
            connection.connect()
        # A server may refuse a request and hang up before it has read the body. Its answer says why.
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            connection.request("GET" if body is None else "POST", path, body, headers)
        return connection.getresponse()
    except (ConnectionError, ssl.SSLError):
        # A server may close a connection that has been idle. Every call is safe to make again.
        if not was_open or connection.is_aborted:
            raise
    connection.close()
    return _exchange(connection, path, body, headers)


def _is_ready(connection: Connection) -> bool:
    try:
        with _exchange(connection, "/readyz", None, {}) as response:
            response.read(1 << 16)
            return response.status == 200
    except (OSError, ValueError, http.client.HTTPException):
        connection.close()
        return False
