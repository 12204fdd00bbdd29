"""The three calls that a runtime makes of the ledger.

They use gRPC's threaded API even for asyncio code, since grpc.aio does not take well to several event loops.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import cast
from urllib.parse import urlsplit

import grpc

from ._credentials import Keyring, Secrets
from ._errors import log
from .ledger.v1.control_pb2 import AuthorizeRequest, AuthorizeResponse, WatchRequest, WatchResponse
from .ledger.v1.ledger_pb2 import AppendRequest, AppendResponse

# Seconds between two attempts.
PAUSE = 0.1
# The same, while the ledger refuses the credential.
LONG_PAUSE = 1

_PULSE_SECONDS = 3
# With several addresses, how often each is asked whether it leads, and how long it may take to answer.
_LEADER_PULSE_SECONDS = 0.5
_LEADER_SECONDS = 2
# A HealthCheckResponse that says SERVING.
_SERVING = b"\x08\x01"
_COMPLAINT_SECONDS = 60
_SERVICE = "/counterfoil.ledger.v1.LedgerService"
_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Otherwise a new channel would share the connection of the one that it replaces.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    # A copy of a record comes with each content field that lost a secret.
    ("grpc.max_receive_message_length", 128 << 20),
]


def addresses(urls: str) -> list[str]:
    """Each of `urls`, which commas part. It raises ValueError for one that is no ledger's."""
    each = [url.strip() for url in urls.split(",")]
    for url in each:
        _target(url)
    return each


def _target(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise ValueError("A ledger's URL takes no user or password. Give a token in COUNTERFOIL_TOKEN.")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/"):
        raise ValueError(f"{url!r} is not a ledger's URL, such as http://127.0.0.1:7420.")
    return parts.netloc if parts.port else f"{parts.netloc}:{443 if parts.scheme == 'https' else 80}"


class Rpc:
    """A channel that is replaced when it falls silent, when its certificates change, or when another address leads.

    `Watch` can be quiet for days, so nothing else would show that its connection has died. Keepalive pings are not
    enough: if the ledger shuts down during the handshake, gRPC can think the channel ready and never connect again.
    """

    def __init__(self, url: str, keyring: Keyring) -> None:
        self._urls = addresses(url)
        # The one in use.
        self.url = self._urls[0]
        self._keyring = keyring
        self._secrets = keyring.current()
        self._complained: dict[str, float] = {}
        self.closed = threading.Event()
        # Held while a call starts, which fails on a channel that has just been closed.
        self._lock = threading.RLock()
        self._channel = self._open(self.url)
        # Whether each address led when it was last asked. There is nothing to ask if it is the only one.
        self._leading: dict[str, bool] = {}
        self._probes = {url: self._open(url) for url in self._urls if len(self._urls) > 1}
        # Set once the ledger that leads has been looked for.
        self.located = threading.Event()
        if not self._probes:
            self.located.set()
        self.threads = [threading.Thread(target=self._listen, name="counterfoil-pulse", daemon=True)]
        for url in self._probes:
            self.threads.append(threading.Thread(target=self._probe, args=[url], name="counterfoil-probe", daemon=True))
        for thread in self.threads:
            thread.start()

    def refresh(self) -> Secrets:
        """Takes up credentials that have changed, and gives those now in use. Do this before each call.

        New certificates need a new channel, which cancels the calls under way. So a call that fails after the
        credentials have changed is no cause for alarm, and is made again.
        """
        with self._lock:
            old, new = self._secrets, self._keyring.current()
            self._secrets = new
            if self.closed.is_set() or (old.authorities, old.identity) == (new.authorities, new.identity):
                return new
            stale, self._channel = self._channel, self._open(self.url)
        stale.close()
        return new

    def complain(self, consequence: str, error: Exception) -> None:
        """Logs that the credential is refused, and again every minute for as long as it is."""
        now = time.monotonic()
        if now >= self._complained.get(consequence, now):
            self._complained[consequence] = now + _COMPLAINT_SECONDS
            log.error("The ledger at %s refuses this client, so %s: %s", self.url, consequence, details(error))

    def append(self, request: AppendRequest, timeout: float) -> AppendResponse:
        with self._lock:
            call = self._channel.stream_stream(
                f"{_SERVICE}/Append", AppendRequest.SerializeToString, AppendResponse.FromString
            )
            responses: Iterator[AppendResponse] = call(iter([request]), timeout=timeout, metadata=self._metadata())
        (response,) = responses
        return response

    def authorize(self, request: AuthorizeRequest, timeout: float) -> "grpc.Future[AuthorizeResponse]":
        with self._lock:
            call = self._channel.unary_unary(
                f"{_SERVICE}/Authorize", AuthorizeRequest.SerializeToString, AuthorizeResponse.FromString
            )
            return call.future(request, timeout=timeout, metadata=self._metadata())

    def watch(self, after: int, *, is_patient: bool) -> Iterator[WatchResponse]:
        """If it `is_patient`, it waits for a ledger that is away."""
        with self._lock:
            call = self._channel.unary_stream(
                f"{_SERVICE}/Watch", WatchRequest.SerializeToString, WatchResponse.FromString
            )
            request = WatchRequest(after=after)
            return call(request, metadata=self._metadata(), wait_for_ready=is_patient)

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            self.located.set()
            for channel in (self._channel, *self._probes.values()):
                channel.close()

    def _metadata(self) -> tuple[tuple[str, str], ...]:
        # Not as call credentials, which gRPC does not send on loopback without TLS.
        return (("authorization", f"Bearer {self._secrets.token}"),) if self._secrets.token else ()

    def _open(self, url: str) -> grpc.Channel:
        if urlsplit(url).scheme == "https":
            key, certificate = self._secrets.identity or (None, None)
            tls = grpc.ssl_channel_credentials(self._secrets.authorities, key, certificate)
            return grpc.secure_channel(_target(url), tls, _OPTIONS)
        return grpc.insecure_channel(_target(url), _OPTIONS)

    def _move(self, url: str) -> None:
        """Replaces the channel, which cancels the calls under way."""
        with self._lock:
            if self.closed.is_set():
                return
            left, self._channel, self.url = self._channel, self._open(url), url
        left.close()

    def _probe(self, url: str) -> None:
        """Moves to `url` when it leads and the one in use does not. Each has a thread, so a silent one delays none."""
        while True:
            status = _status(self._probes[url])
            self._leading[url] = status == _SERVING
            if self._leading[url] and not self._leading.get(self.url):
                self._move(url)
            if self._leading[url] or len(self._leading) == len(self._probes):
                self.located.set()
            if self.closed.wait(_LEADER_PULSE_SECONDS):
                return
            with self._lock:
                if status is None and not self.closed.is_set():
                    self._probes[url].close()
                    self._probes[url] = self._open(url)

    def _listen(self) -> None:
        seconds = _PULSE_SECONDS
        while not self.closed.wait(_PULSE_SECONDS):
            self.refresh()
            if not self._is_silent(seconds):
                seconds = _PULSE_SECONDS
                continue
            # It may only be slow, so the next channel gets longer.
            seconds = min(2 * seconds, 60)
            self._move(self.url)

    def _is_silent(self, seconds: float) -> bool:
        try:
            _health(self._channel, seconds)
        except Exception as error:
            return code(error) == grpc.StatusCode.DEADLINE_EXCEEDED
        return False


def _health(channel: grpc.Channel, seconds: float) -> bytes:
    answer: bytes = channel.unary_unary("/grpc.health.v1.Health/Check", bytes, bytes)(b"", timeout=seconds)
    return answer


def _status(channel: grpc.Channel) -> bytes | None:
    try:
        return _health(channel, _LEADER_SECONDS)
    except Exception:
        return None


def code(error: Exception) -> grpc.StatusCode:
    return error.code() if isinstance(error, grpc.RpcError) else grpc.StatusCode.UNKNOWN


def has_metadata(error: grpc.RpcError, name: str) -> bool:
    # The stubs give each item the type of a class, and it is a pair.
    return name in dict(cast("Iterable[tuple[str, str]]", error.trailing_metadata() or ()))


def is_unauthorized(error: Exception) -> bool:
    return code(error) in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


def details(error: Exception) -> str:
    if isinstance(error, grpc.RpcError) and is_unauthorized(error):
        return f"{error.code().name}: {error.details()}"
    # In TLS 1.3 a server refuses a certificate after the handshake, and gRPC takes that alert for damaged data.
    if isinstance(error, grpc.RpcError) and "TSI_DATA_CORRUPTED" in (error.details() or ""):
        return f"the client's certificate has probably expired, or is of an unknown authority ({error.details()})"
    return (error.details() or error.code().name) if isinstance(error, grpc.RpcError) else str(error)
