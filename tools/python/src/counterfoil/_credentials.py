"""What a client shows the ledger and whom it trusts, kept up to date with the files that hold it."""

import functools
import hashlib
import ipaddress
import os
import re
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import urlsplit

from ._errors import log
from ._fork import unforked

T = TypeVar("T")
File = str | os.PathLike[str]

# Files that are being replaced may be missing, empty or out of step for so many seconds.
_SETTLING = 1


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """Who a `Client` is to the ledger. Each file is read again when it changes.

    `token` is an API token or an OIDC token, and `token_file` wins over it. `tls_cert` and `tls_key` are a workload's
    certificate and key, and `tls_ca` the authorities of the ledger's certificate, all in PEM and only for https://.
    """

    token: str | None = field(default=None, repr=False)
    token_file: File | None = None
    tls_ca: File | None = None
    tls_cert: File | None = None
    tls_key: File | None = None

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("Give both tls_cert and tls_key (COUNTERFOIL_TLS_CERT, COUNTERFOIL_TLS_KEY), or neither.")

    @classmethod
    def from_environ(cls) -> "Credentials":
        """Those in COUNTERFOIL_TOKEN, COUNTERFOIL_TOKEN_FILE, COUNTERFOIL_TLS_CA and so on."""
        if os.environ.get("COUNTERFOIL_TLS_SERVER_ID"):
            raise ValueError(
                "COUNTERFOIL_TLS_SERVER_ID is set, but the Python client cannot check a server by its SPIFFE id. "
                "Unset it, and give the ledger a certificate with the DNS name or address that is in its URL."
            )
        names = ("token", "token_file", "tls_ca", "tls_cert", "tls_key")
        return cls(**{name: os.environ.get(f"COUNTERFOIL_{name.upper()}") or None for name in names})


@dataclass(frozen=True, repr=False)
class Secrets:
    """What the credentials amount to at one time."""

    token: str | None
    # None unless an address is https://.
    tls: ssl.SSLContext | None


class Keyring:
    """Raises `ValueError` for credentials that are unfit at first. Later, it keeps the last that were fit."""

    def __init__(self, urls: list[str], given: Credentials) -> None:
        plain = [url for url in urls if urlsplit(url).scheme != "https"]
        is_tls = len(plain) < len(urls)
        for url in plain:
            if (given.token or given.token_file) and not is_loopback(urlsplit(url).hostname or ""):
                raise ValueError(f"A token is sent only over https:// or on loopback, and the ledger is at {url}.")
        self._token = _token(given.token) if given.token and not given.token_file else None
        self._token_file = _Watched(_read_token, given.token_file) if given.token_file else None
        self._tls = None
        if is_tls:
            files = filter(None, (given.tls_ca, given.tls_key, given.tls_cert))
            self._tls = _Watched(functools.partial(_read_tls, has_authorities=bool(given.tls_ca)), *files)
        sources = []
        if given.token_file:
            sources.append(f"token-file:{os.path.abspath(given.token_file)}")
        elif self._token:
            sources.append(f"token:{hashlib.sha256(self._token.encode()).hexdigest()[:16]}")
        if is_tls and given.tls_cert:
            sources.append(f"certificate:{os.path.abspath(given.tls_cert)}")
        # Where the credential comes from, as the spool names it. A rotation does not change it.
        self.source = " ".join(sources)

    def current(self) -> Secrets:
        token = self._token_file.current() if self._token_file else self._token
        return Secrets(token, self._tls.current() if self._tls else None)


class _Watched(Generic[T]):
    """A value from files. Their bytes are compared, since a quick rewrite can leave the size and time as they were."""

    def __init__(self, parse: Callable[[list[Path], list[bytes]], T], *files: File) -> None:
        self._parse = parse
        self._paths = [Path(file).absolute() for file in files]
        self._data: list[bytes] | None = None
        self._warn_at: float | None = None
        deadline = time.monotonic() + _SETTLING
        while problem := self._load():
            if time.monotonic() > deadline:
                raise ValueError(problem)
            time.sleep(0.05)

    def current(self) -> T:
        if not (problem := self._load()):
            self._warn_at = None
        elif self._warn_at is None:
            self._warn_at = time.monotonic() + _SETTLING
        elif time.monotonic() > self._warn_at:
            self._warn_at = time.monotonic() + 60
            log.warning("%s What was read before stays in use.", problem)
        return self._value

    def _load(self) -> str:
        """Returns what is wrong, if anything."""
        try:
            data = [path.read_bytes() for path in self._paths]
            if data != self._data:
                self._value, self._data = self._parse(self._paths, data), data
        except (OSError, ValueError) as error:
            files = getattr(error, "filename", None) or " and ".join(map(str, self._paths))
            return f"Cannot use {files}: {f'{error.strerror}.' if isinstance(error, OSError) else error}"
        return ""


def _token(text: str) -> str:
    # The error for a header that cannot be sent would quote it.
    if not re.fullmatch("[!-~]+", text := text.strip()):
        raise ValueError("A token must be one word of printable ASCII.")
    return text


def _read_token(_: list[Path], data: list[bytes]) -> str:
    return _token(data[0].decode("utf-8-sig", "replace"))


def _read_tls(paths: list[Path], data: list[bytes], *, has_authorities: bool) -> ssl.SSLContext:
    """From the authorities if there are any, and then from a key and its certificate if there are those."""
    with unforked():
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # An authority that is given counts, even if it is not a root.
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if len(paths) > 1:
            try:
                # With no password given, OpenSSL would ask for one at the terminal.
                tls.load_cert_chain(certfile=paths[-1], keyfile=paths[-2], password="")
            except ssl.SSLError:
                raise ValueError("The key must be unencrypted and fit the certificate, both in PEM.") from None
        if has_authorities:
            try:
                tls.load_verify_locations(cadata=data[0].decode("ascii", "ignore"))
            except (ssl.SSLError, ValueError):
                raise ValueError("The authorities must be certificates in PEM.") from None
        else:
            tls.load_default_certs()
    if data != [path.read_bytes() for path in paths]:
        raise ValueError("They changed while they were read.")
    return tls


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
