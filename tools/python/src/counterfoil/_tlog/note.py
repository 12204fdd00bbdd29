"""Signed notes and checkpoints. They are read as strictly as `counterfoil verify` reads them, since it must accept
what the client keeps as evidence."""

import base64
import re
from typing import NamedTuple

from .merkle import Tree

_NOTE_BYTES = 1 << 20
_SIGNATURES = 100
_NAME = re.compile(r"[^+\s\x00-\x1f\x7f-\x9f]+")


class Signature(NamedTuple):
    name: str
    key_id: bytes
    data: bytes

    def line(self) -> str:
        return f"— {self.name} {to_base64(self.key_id + self.data)}\n"


class Note(NamedTuple):
    """A text with signatures that have not been checked."""

    text: str
    signatures: list[Signature]

    @classmethod
    def parse(cls, note: str) -> "Note":
        if len(note.encode()) > _NOTE_BYTES or re.search(r"[\x00-\x09\x0b-\x1f]", note):
            raise ValueError("the note is too large, or holds a control character")
        text, _, block = note.rpartition("\n\n")
        *lines, rest = block.split("\n")
        if not text or rest or not 0 < len(lines) <= _SIGNATURES:
            raise ValueError(f"a note is a text, an empty line, and 1 to {_SIGNATURES} signature lines")
        return cls(f"{text}\n", [_signature(line) for line in lines])

    def __str__(self) -> str:
        return f"{self.text}\n{''.join(signature.line() for signature in self.signatures)}"


class Checkpoint(NamedTuple):
    """What a note says of a tree, true or not."""

    origin: str
    tree: Tree
    note: Note

    @classmethod
    def parse(cls, note: Note) -> "Checkpoint":
        lines = note.text.split("\n")[:-1]
        if len(lines) < 3 or not all(lines):
            raise ValueError("a checkpoint has an origin, a size and a root, and no empty line")
        return cls(lines[0], Tree(parse_number(lines[1]), parse_hash(lines[2])), note)


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes:
    """No message quotes `text`, which may be a private key."""
    try:
        if to_base64(data := base64.b64decode(text)) == text:
            return data
    except ValueError:
        pass
    raise ValueError("a part of it is not base64")


def parse_number(text: str) -> int:
    if not re.fullmatch("0|[1-9][0-9]{0,19}", text) or int(text) >> 64:
        raise ValueError(f"{text[:60]!r} is not a plain decimal number")
    return int(text)


def parse_hash(text: str) -> bytes:
    if len(data := from_base64(text)) != 32:
        raise ValueError("a hash does not have 32 bytes")
    return data


def _signature(line: str) -> Signature:
    match line.split(" "):
        case ["—", name, encoded] if is_name(name) and len(data := from_base64(encoded)) > 4:
            return Signature(name, data[:4], data[4:])
    raise ValueError(f"{line[:60]!r} is not a signature line")
