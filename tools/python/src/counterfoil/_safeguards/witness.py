"""A witness's HTTP routes, for one ledger. Nothing that they give is trusted."""

import http.client
import ssl
import time
import urllib.request
from urllib.parse import SplitResult, unquote, urlsplit

from .._connection import Connection, TlsConnection
from .._credentials import is_loopback
from .._tlog.merkle import Tree, extend, sha256
from .._tlog.note import Checkpoint, Note, parse_hash, to_base64

# The most leaves that one request may ask for.
MAX_LEAVES = 4096
_ANSWER_BYTES = 1 << 20
_SECONDS = 10


class Witness:
    """One connection, for one thread. It follows no redirect.

    A call raises `OSError` if the witness cannot be reached, and `ValueError` if its answer is of no use.
    """

    def __init__(self, url: str, origin: str, tls: ssl.SSLContext) -> None:
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise ValueError("A witness's URL takes no user or password.")
        if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable() or " " in url:
            raise ValueError(f"{url!r} is not a witness's URL, such as https://witness.example.org.")
        self.url = url
        self._prefix = f"{parts.path.rstrip('/')}/{sha256(origin.encode()).hex()}/goal"
        self._connection = _connection(parts, parts.hostname, tls)

    def checkpoint(self, goal: bytes) -> Checkpoint:
        return Checkpoint.parse(Note.parse(self._get(goal, "checkpoint")))

    def leaves(self, goal: bytes, start: int, end: int) -> tuple[list[bytes], Tree]:
        """Some leaf hashes of a goal, and the tree that they make with what came before them."""
        hashes = self._hashes(goal, f"leaves/{start}/{end}")
        frontier, leaves = hashes[: start.bit_count()], hashes[start.bit_count() :]
        if len(leaves) != end - start:
            raise ValueError("it gave too many hashes, or too few")
        return leaves, extend(start, frontier, leaves)

    def consistency(self, goal: bytes, old: int, new: int) -> list[bytes]:
        return self._hashes(goal, f"consistency/{old}/{new}") if old < new else []

    def proof(self, goal: bytes, index: int) -> str:
        return self._get(goal, f"proof/{index}")

    def close(self) -> None:
        self._connection.close()

    def _hashes(self, goal: bytes, route: str) -> list[bytes]:
        return [parse_hash(line) for line in self._get(goal, route).splitlines()]

    def _get(self, goal: bytes, route: str) -> str:
        path, was_open = f"{self._prefix}/{goal.hex()}/{route}", self._connection.sock is not None
        try:
            return self._fetch(path)
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            # A server may close a connection that has been idle.
            if was_open and isinstance(error, ConnectionError | ssl.SSLEOFError):
                return self._get(goal, route)
            if isinstance(error, http.client.HTTPException):
                raise OSError(f"it does not answer in HTTP ({type(error).__name__})") from None
            raise

    def _fetch(self, path: str) -> str:
        deadline, body = time.monotonic() + _SECONDS, bytearray()
        self._connection.request("GET", path)
        with self._connection.getresponse() as response:
            while chunk := response.read1(1 << 16):
                body += chunk
                if len(body) > _ANSWER_BYTES:
                    raise ValueError(f"its answer is longer than {_ANSWER_BYTES} bytes")
                if time.monotonic() > deadline:
                    raise TimeoutError(f"its answer takes more than {_SECONDS} s")
        if response.status != 200:
            raise ValueError(f"it answers {response.status}: {body[:300].decode(errors='replace').strip()!r}")
        return body.decode()


def _connection(url: SplitResult, host: str, tls: ssl.SSLContext) -> Connection:
    """Only https:// to another machine goes through the environment's proxy."""
    if url.scheme == "http":
        return Connection(host, url.port or 80, timeout=_SECONDS)
    given = urllib.request.getproxies().get("https")
    if not given or is_loopback(host) or urllib.request.proxy_bypass(host):
        return TlsConnection(host, url.port or 443, timeout=_SECONDS, context=tls)
    proxy, headers = urlsplit(given if "://" in given else f"http://{given}"), {}
    if proxy.username:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {to_base64(login.encode())}"
    connection = TlsConnection(proxy.hostname or "", proxy.port or 80, timeout=_SECONDS, context=tls)
    connection.set_tunnel(host, url.port or 443, headers)
    return connection
