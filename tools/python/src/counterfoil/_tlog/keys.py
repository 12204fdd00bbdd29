"""The keys of signed notes. `cryptography` is imported only here, and only once a key is used."""

import importlib.util
import struct
from collections.abc import Callable

from .merkle import sha256
from .note import Checkpoint, Note, Signature, from_base64, is_name, to_base64

# The signature types of c2sp.org/signed-note.
LOG, COSIGNER, ML_DSA_44 = 1, 4, 6
_KEY_BYTES = {LOG: 32, COSIGNER: 32, ML_DSA_44: 1312}
_PRIVATE = "PRIVATE+KEY+"
# With the rest of the public key, a signer's name must fit where an id does.
_SIGNER_NAME_BYTES = 200

_PRIME = 2**255 - 19
_Y_OF_ORDER_8 = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
_Y_OF_SMALL_ORDER = (0, 1, _PRIME - 1, _Y_OF_ORDER_8, _PRIME - _Y_OF_ORDER_8)


class VerifierKey:
    """A public key with its name. One of a type that cannot be checked here is not `is_usable`, and signs nothing."""

    def __init__(self, name: str, kind: int, material: bytes) -> None:
        self.name, self.kind, self.material = name, kind, material
        self.id = sha256(name.encode(), bytes([10, kind]), material)[:4]
        self._verify = _verifier(kind, material)
        self.is_usable = self._verify is not None

    @classmethod
    def parse(cls, text: str) -> "VerifierKey":
        if text.startswith(_PRIVATE):
            raise ValueError("this is a private key; give the public one")
        name, key_id, kind, material = _split(text)
        key = cls(name, kind, material)
        if kind in _KEY_BYTES:
            key.check_id(key_id)
        return key

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{to_base64(bytes([self.kind]) + self.material)}"

    def check_id(self, stated: str) -> None:
        if stated.lower() != self.id.hex():
            raise ValueError("the key's id does not match its name and key; part of it was changed")

    def check(self, note: Note) -> int | None:
        """When this key signed `note`, which is 0 for a log's key, or None. A bad signature in its name is an error."""
        named = (each.data for each in note.signatures if (each.name, each.key_id) == (self.name, self.id))
        times = [self._time_of(note, data) for data in named if self.is_usable]
        return times[0] if times else None

    def _time_of(self, note: Note, data: bytes) -> int:
        from cryptography.exceptions import InvalidSignature

        time, signature = (0, data) if self.kind == LOG else (int.from_bytes(data[:8], "big"), data[8:])
        try:
            if self._verify and time < 2**63 and (self.kind == ML_DSA_44 or not _is_weak(signature)):
                self._verify(signature, self._message(note, time))
                return time
        except (InvalidSignature, struct.error):
            pass
        raise ValueError(f"the signature by {self.name} does not verify")

    def _message(self, note: Note, time: int) -> bytes:
        if self.kind == LOG:
            return note.text.encode()
        if self.kind == COSIGNER:
            return f"cosignature/v1\ntime {time}\n{note.text}".encode()
        checkpoint = Checkpoint.parse(note)
        name, origin = self.name.encode(), checkpoint.origin.encode()
        layout = f">B{len(name)}sQB{len(origin)}sQQ32s"
        return b"subtree/v1\n\0" + struct.pack(layout, len(name), name, time, len(origin), origin, 0, *checkpoint.tree)


class SignerKey:
    """A private key, from the text that `counterfoil keygen` writes. No message quotes that."""

    def __init__(self, text: str) -> None:
        _require_cryptography()
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        words = text.split()
        if len(words) != 1 or words[0].count("+") < 2:
            raise ValueError("it is not a key as `counterfoil keygen` writes one")
        name, key_id, kind, seed = _split(words[0].removeprefix(_PRIVATE))
        if not words[0].startswith(_PRIVATE):
            raise ValueError("that is the public key; give the file that `counterfoil keygen` wrote")
        if kind != LOG or len(name.encode()) > _SIGNER_NAME_BYTES:
            raise ValueError("it is another sort of key than `counterfoil keygen` writes")
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.verifier = VerifierKey(name, LOG, self._key.public_key().public_bytes_raw())
        self.verifier.check_id(key_id)

    def sign(self, text: str) -> Signature:
        return Signature(self.verifier.name, self.verifier.id, self._key.sign(text.encode()))


def _split(text: str) -> tuple[str, str, int, bytes]:
    """The name, the id, the signature type and the bytes of a public or a private key."""
    match text.split("+", 2):
        case [name, key_id, encoded] if is_name(name) and encoded:
            typed = from_base64(encoded)
            kind, material = typed[0], typed[1:]
            if len(material) != _KEY_BYTES.get(kind, len(material)):
                raise ValueError(f"a key of type {kind} has {_KEY_BYTES[kind]} bytes, and this has {len(material)}")
            return name, key_id, kind, material
    raise ValueError("a key is NAME+ID+BASE64")


def _is_weak(signature: bytes) -> bool:
    """Whether an Ed25519 signature's point has a small order. OpenSSL accepts that and `counterfoil verify` does not,
    so a ledger could otherwise sign a promise that it cannot be held to."""
    return int.from_bytes(signature[:32], "little") % 2**255 % _PRIME in _Y_OF_SMALL_ORDER


def _verifier(kind: int, material: bytes) -> Callable[[bytes, bytes], None] | None:
    _require_cryptography()
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if kind in (LOG, COSIGNER):
        return Ed25519PublicKey.from_public_bytes(material).verify
    if kind != ML_DSA_44:
        return None
    try:
        from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA44PublicKey

        return MLDSA44PublicKey.from_public_bytes(material).verify
    except (ImportError, UnsupportedAlgorithm):
        return None


def _require_cryptography() -> None:
    if not importlib.util.find_spec("cryptography"):
        raise ImportError(
            "Signing, acknowledgements and proofs need the package `cryptography`. "
            "Install it with `pip install cryptography`."
        )
