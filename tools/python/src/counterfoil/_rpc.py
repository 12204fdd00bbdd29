"""The three calls that a runtime makes of the ledger.

They use gRPC's threaded API even for asyncio code, since grpc.aio does not take well to several event loops.
"""

from urllib.parse import urlsplit

import grpc

from .ledger.v1.authority_pb2 import AuthorizeRequest, AuthorizeResponse, WatchRequest, WatchResponse
from .ledger.v1.ledger_pb2 import AppendRequest, AppendResponse

# Seconds between two attempts.
PAUSE = 0.1

_SERVICE = "/counterfoil.ledger.v1.Ledger"
_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # `Watch` can be silent for days, so only pings show that its connection has died.
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_http_proxy", 0),
]


def target(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/") or parts.username:
        raise ValueError(f"{url!r} is not a ledger's URL, such as http://127.0.0.1:7420.")
    return parts.netloc if parts.port else f"{parts.netloc}:{443 if parts.scheme == 'https' else 80}"


class Rpc:
    def __init__(self, url: str) -> None:
        self.url = url
        if urlsplit(url).scheme == "https":
            channel = grpc.secure_channel(target(url), grpc.ssl_channel_credentials(), _OPTIONS)
        else:
            channel = grpc.insecure_channel(target(url), _OPTIONS)
        self.close = channel.close
        self.append: grpc.StreamStreamMultiCallable[AppendRequest, AppendResponse] = channel.stream_stream(
            f"{_SERVICE}/Append", AppendRequest.SerializeToString, AppendResponse.FromString
        )
        self.authorize: grpc.UnaryUnaryMultiCallable[AuthorizeRequest, AuthorizeResponse] = channel.unary_unary(
            f"{_SERVICE}/Authorize", AuthorizeRequest.SerializeToString, AuthorizeResponse.FromString
        )
        self.watch: grpc.UnaryStreamMultiCallable[WatchRequest, WatchResponse] = channel.unary_stream(
            f"{_SERVICE}/Watch", WatchRequest.SerializeToString, WatchResponse.FromString
        )


def code(error: Exception) -> grpc.StatusCode:
    return error.code() if isinstance(error, grpc.RpcError) else grpc.StatusCode.UNKNOWN


def details(error: Exception) -> str:
    return (error.details() or error.code().name) if isinstance(error, grpc.RpcError) else str(error)
