"""The three calls that a runtime makes of the ledger.

They use gRPC's threaded API even for asyncio code, since grpc.aio does not take well to several event loops.
"""

import threading
from collections.abc import Iterator
from urllib.parse import urlsplit

import grpc

from .ledger.v1.authority_pb2 import AuthorizeRequest, AuthorizeResponse, WatchRequest, WatchResponse
from .ledger.v1.ledger_pb2 import AppendRequest, AppendResponse

# Seconds between two attempts.
PAUSE = 0.1

_PULSE_SECONDS = 3
_SERVICE = "/counterfoil.ledger.v1.Ledger"
_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Otherwise a new channel would share the connection of the one that it replaces.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
]


def target(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/") or parts.username:
        raise ValueError(f"{url!r} is not a ledger's URL, such as http://127.0.0.1:7420.")
    return parts.netloc if parts.port else f"{parts.netloc}:{443 if parts.scheme == 'https' else 80}"


class Rpc:
    """A channel that is replaced when it falls silent.

    `Watch` can be quiet for days, so nothing else would show that its connection has died. Keepalive pings are not
    enough: if the ledger shuts down during the handshake, gRPC can think the channel ready and never connect again.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self.closed = threading.Event()
        # Held while a call starts, which fails on a channel that has just been closed.
        self._lock = threading.RLock()
        self._channel = self._open()
        self.thread = threading.Thread(target=self._listen, name="counterfoil-pulse", daemon=True)
        self.thread.start()

    def append(self, request: AppendRequest, timeout: float) -> AppendResponse:
        with self._lock:
            call = self._channel.stream_stream(
                f"{_SERVICE}/Append", AppendRequest.SerializeToString, AppendResponse.FromString
            )
            responses: Iterator[AppendResponse] = call(iter([request]), timeout=timeout)
        (response,) = responses
        return response

    def authorize(self, request: AuthorizeRequest, timeout: float) -> "grpc.Future[AuthorizeResponse]":
        with self._lock:
            call = self._channel.unary_unary(
                f"{_SERVICE}/Authorize", AuthorizeRequest.SerializeToString, AuthorizeResponse.FromString
            )
            return call.future(request, timeout=timeout)

    def watch(self, after: int, timeout: float | None = None) -> Iterator[WatchResponse]:
        """With no `timeout`, it waits for a ledger that is away."""
        with self._lock:
            call = self._channel.unary_stream(
                f"{_SERVICE}/Watch", WatchRequest.SerializeToString, WatchResponse.FromString
            )
            return call(WatchRequest(after=after), timeout=timeout, wait_for_ready=timeout is None)

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            self._channel.close()

    def _open(self) -> grpc.Channel:
        if urlsplit(self.url).scheme == "https":
            return grpc.secure_channel(target(self.url), grpc.ssl_channel_credentials(), _OPTIONS)
        return grpc.insecure_channel(target(self.url), _OPTIONS)

    def _listen(self) -> None:
        seconds = _PULSE_SECONDS
        while not self.closed.wait(_PULSE_SECONDS):
            if not self._is_silent(seconds):
                seconds = _PULSE_SECONDS
                continue
            # It may only be slow, so the next channel gets longer.
            seconds = min(2 * seconds, 60)
            with self._lock:
                if self.closed.is_set():
                    return
                silent, self._channel = self._channel, self._open()
            silent.close()

    def _is_silent(self, seconds: float) -> bool:
        try:
            self._channel.unary_unary("/grpc.health.v1.Health/Check", bytes, bytes)(b"", timeout=seconds)
        except Exception as error:
            return code(error) == grpc.StatusCode.DEADLINE_EXCEEDED
        return False


def code(error: Exception) -> grpc.StatusCode:
    return error.code() if isinstance(error, grpc.RpcError) else grpc.StatusCode.UNKNOWN


def details(error: Exception) -> str:
    return (error.details() or error.code().name) if isinstance(error, grpc.RpcError) else str(error)
