"""The three calls that a runtime makes of the ledger. They use plain HTTP, since gRPC does not survive a fork."""

import http.client
import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from . import _json
from ._credentials import Keyring
from ._errors import log
from ._failure import Code, Failure
from ._transport import Transport
from ._waiting import Signal
from ._workers import Pending, Workers
from .ledger.v1.control_pb2 import AuthorizeRequest, AuthorizeResponse, WatchResponse
from .ledger.v1.ledger_pb2 import AppendRequest, AppendResponse

T = TypeVar("T")

# Seconds between two attempts.
PAUSE = 0.1
# The same, while the ledger refuses the credential or has long been away.
LONG_PAUSE = 1

# After so many seconds with no answer, a call is made again on a new connection, and then gets twice as long.
_SILENCE = 3
# The ledger writes to a stream at least every two seconds.
_STREAM_SILENCE = 6
# So many requests to `Authorize` are under way at a time, each with a thread and a connection.
_REQUESTS = 32
# A copy of a record comes with each content field that lost a secret.
_ANSWER_BYTES = 128 << 20
_LINE_BYTES = 4 << 20
_COMPLAINT_SECONDS = 60


def pause(failing_since: float) -> float:
    """The seconds until the next attempt, which grow as the ledger stays away."""
    return min(LONG_PAUSE, max(PAUSE, (time.monotonic() - failing_since) / 20))


class Rpc(Transport):
    """Each call raises `Failure`, and is safe to make again."""

    def __init__(self, url: str, keyring: Keyring) -> None:
        super().__init__(url, keyring)
        self._workers = Workers(_REQUESTS)
        # How long the last answer took on each route, so that a slow ledger does not get every request twice.
        self._took: dict[str, float] = {}
        self._complained: dict[str, float] = {}
        # Whether the credential has been refused since the outbox last had an answer.
        self.was_refused = False
        # When the ledger last gave a decision.
        self.decided_at = -math.inf

    def append(self, request: AppendRequest, timeout: float) -> AppendResponse:
        deadline = time.monotonic() + timeout
        return self._post("/v1/events", request.SerializeToString(), AppendResponse.FromString, deadline)

    def authorize(self, request: AuthorizeRequest, timeout: float) -> Pending[AuthorizeResponse]:
        """The `timeout` counts from the request's turn."""
        body = request.SerializeToString()

        def ask(cancel: Signal) -> AuthorizeResponse:
            answer = self._post("/v1/authorize", body, AuthorizeResponse.FromString, time.monotonic() + timeout, cancel)
            self.decided_at = time.monotonic()
            return answer

        return self._workers.submit(ask)

    def watch(self, after: int) -> Iterator[WatchResponse | None]:
        """The notices of all goals, and None for each sign of life between them. It ends only with a `Failure`."""
        with self.request(f"/v1/watch?after={after}", None, _STREAM_SILENCE) as response:
            for kind, data in _events(response):
                if kind == b"failure":
                    raise Failure.of_event(data)
                is_notice = data and kind in (b"", b"message")
                yield _json.parse(data, WatchResponse(), ignore_unknown_fields=True) if is_notice else None
            raise Failure(Code.UNAVAILABLE, "it has ended the stream")

    def complain(self, consequence: str, failure: Failure) -> None:
        """Logs that the credential is refused, and again every minute for as long as it is."""
        self.was_refused, now = True, time.monotonic()
        if now >= self._complained.get(consequence, now):
            self._complained[consequence] = now + _COMPLAINT_SECONDS
            log.error("The ledger at %s refuses this client, so %s: %s", self.url, consequence, failure)

    def close(self) -> None:
        super().close()
        self._workers.close()

    def _post(
        self, path: str, body: bytes, parse: Callable[[bytes], T], deadline: float, cancel: Signal | None = None
    ) -> T:
        seconds = max(_SILENCE, 2 * self._took.get(path, 0))
        while (left := deadline - (began := time.monotonic())) > 0:
            try:
                with self.request(path, body, min(seconds, left), cancel) as response:
                    answer = parse(_body(response))
            except Failure as failure:
                if failure.code != Code.DEADLINE_EXCEEDED or time.monotonic() < began + min(seconds, left):
                    raise
                self.drop_idle()
                seconds *= 2
            else:
                self._took[path] = time.monotonic() - began
                return answer
        raise Failure(Code.DEADLINE_EXCEEDED, "it did not answer")


def _body(response: http.client.HTTPResponse) -> bytes:
    body = bytearray()
    while chunk := response.read(1 << 16):
        body += chunk
        if len(body) > _ANSWER_BYTES:
            raise Failure(Code.UNKNOWN, f"its answer is longer than {_ANSWER_BYTES} bytes")
    # A part of a message can be a valid message.
    if response.length:
        raise http.client.IncompleteRead(b"")
    return bytes(body)


def _events(response: http.client.HTTPResponse) -> Iterator[tuple[bytes, bytes]]:
    """The type and the data of each server-sent event. Both are empty for a comment."""
    kind, data = b"", b""
    while (line := response.readline(_LINE_BYTES)).endswith(b"\n") and len(data) < _LINE_BYTES:
        match line.rstrip(b"\r\n").partition(b":"):
            case b"", b"", _:
                yield kind, data
                kind, data = b"", b""
            case b"", _, _:
                yield b"", b""
            case b"event", _, value:
                kind = value.strip()
            case b"data", _, value:
                data += value + b"\n"
