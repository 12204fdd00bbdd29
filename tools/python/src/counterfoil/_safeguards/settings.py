"""The options that turn safeguards on, and the files that they name. What is unfit raises `ValueError` at the start."""

import codecs
import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from .._credentials import File
from .._tlog.keys import LOG, SignerKey
from .._tlog.policy import Policy
from .acks_file import AcksFile
from .witness import Witness

T = TypeVar("T")

_FILE_BYTES = 4 << 20
_UNUSABLE = "ML-DSA-44 needs a recent `cryptography`, and other types than that and Ed25519 are not supported"


class Options(NamedTuple):
    """Each is empty if it is not set."""

    key: str
    acks: str
    policy: str
    origin: str
    witness: str
    witness_ca: str

    @classmethod
    def of(cls, **given: File | None) -> "Options":
        """One that is not `given` comes from its variable. Those that nothing needs are left empty."""

        def option(name: str) -> str:
            value = given.get(name)
            return os.environ.get(f"COUNTERFOIL_{name.upper()}", "") if value is None else os.fspath(value)

        needed = cls._fields if option("acks") or given.get("proofs") else ("key",)
        return cls(*(option(name) if name in needed else "" for name in cls._fields))


@dataclass(frozen=True)
class Trust:
    """The ledger's name, the keys, and the URLs of the witnesses that check goals."""

    origin: str
    policy: Policy
    witnesses: list[str]
    tls: ssl.SSLContext


class Settings:
    def __init__(self, options: Options, proofs: File | None) -> None:
        self.key = _read("key", options.key, SignerKey) if options.key else None
        self.acks = Path(options.acks).absolute() if options.acks else None
        self.proofs = Path(proofs).absolute() if proofs else None
        self.trust = _trust(options) if self.acks or self.proofs else None
        if self.trust and self.acks:
            _check_witnesses(self.trust)
            AcksFile(self.acks).close()
        if self.trust and self.proofs:
            _prepare_proofs(self.trust.policy, self.proofs)


def _trust(options: Options) -> Trust:
    if not options.policy:
        raise ValueError(
            "Acknowledgements and proofs need the keys that you trust. Give `policy`, or set COUNTERFOIL_POLICY."
        )
    policy = _read("policy", options.policy, Policy)
    origins = {key.name for key in policy.logs if key.kind == LOG and options.origin in ("", key.name)}
    if not origins:
        raise ValueError(f"The policy {options.policy} has no key of {options.origin or 'a ledger'}.")
    if len(origins) > 1:
        raise ValueError("The policy lists several ledgers. Name yours in `origin`, or in COUNTERFOIL_ORIGIN.")
    listed = [witness.url for name, witness in policy.witnesses.items() if name in policy.checking_goals]
    urls = dict.fromkeys(url.rstrip("/") for url in (options.witness, *listed) if url)
    tls = _read("authorities", options.witness_ca, _trusting) if options.witness_ca else ssl.create_default_context()
    return Trust(origins.pop(), policy, list(urls), tls)


def _trusting(authorities: str) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        tls.load_verify_locations(cadata=authorities.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise ValueError("it must hold certificates in PEM") from None
    return tls


def _check_witnesses(trust: Trust) -> None:
    if not trust.policy.checking_goals:
        has_others = trust.policy.usable != trust.policy.witnesses.keys()
        lack = f"none whose key can be used here: {_UNUSABLE}" if has_others else "none"
        raise ValueError(f"Acknowledgements are held against a witness that checks goals, and the policy has {lack}.")
    if not trust.witnesses:
        raise ValueError("The policy has no URL for its witness. Give `witness`, or set COUNTERFOIL_WITNESS.")
    for url in trust.witnesses:
        Witness(url, trust.origin, trust.tls)


def _prepare_proofs(policy: Policy, folder: Path) -> None:
    if not policy.is_met(policy.usable):
        raise ValueError(f"Proofs cannot be checked, since the quorum needs a key that is of no use here: {_UNUSABLE}.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"Cannot keep proofs in {folder}: {error.strerror}.") from None


def _read(what: str, path: str, parse: Callable[[str], T]) -> T:
    """Parses a file that a person has saved: in UTF-8, or in the encoding that its byte order mark names."""
    if "PRIVATE+KEY+" in path:
        raise ValueError(f"A private key was given in place of the path of the {what}. Give the name of a file.")
    try:
        with open(path, "rb") as file:
            data = file.read(_FILE_BYTES + 1)
        if len(data) > _FILE_BYTES:
            raise ValueError(f"it is past the limit of {_FILE_BYTES} bytes")
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
        if "\ufffd" in text or "\0" in text:
            raise ValueError("it is not UTF-8; save the file as UTF-8")
        return parse(text)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
    # Outside the handler, so that no traceback holds the file's text.
    raise ValueError(f"Cannot use the {what} in {path}: {why}.")
