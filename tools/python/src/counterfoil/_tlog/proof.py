"""The proof of one event: its path to its goal's head, and that head's path to a checkpoint of the ledger."""

import re
import struct
from typing import NamedTuple

from .merkle import Tree, leaf_hash, sha256, verify_inclusion
from .note import Checkpoint, Note, from_base64, parse_hash, parse_number
from .policy import Policy

_HEADER = re.compile(r"c2sp\.org/tlog-proof@v1\nextra (.+)\nindex (.+)\n((?:.+\n){0,65})\n")
_HEAD = struct.Struct(">B32sQ32s")
# A head, and then the event's index and leaf hash. Its path in the goal's tree follows.
_EXTRA = struct.Struct(f">{_HEAD.size}sQ32s")


class Position(NamedTuple):
    """That the record with the hash `leaf` lies at an index of the goal with this key."""

    goal: bytes
    at: int
    leaf: bytes


def goal_key(goal: str) -> bytes:
    return sha256(goal.encode())


def verify_proof(proof: str, origin: str, policy: Policy) -> tuple[Position, Note]:
    """What `proof` shows, under a checkpoint that the ledger has signed. That is given too, for its cosignatures."""
    header = _HEADER.match(proof)
    extra = from_base64(header[1]) if header else b""
    if not header or len(extra) < _EXTRA.size or (len(extra) - _EXTRA.size) % 32:
        raise ValueError("it is not an event's tlog-proof")
    head, index, leaf = _EXTRA.unpack_from(extra)
    version, goal, size, root = _HEAD.unpack(head)
    checkpoint = Checkpoint.parse(Note.parse(proof[header.end() :]))
    if version != 1 or checkpoint.origin != origin:
        raise ValueError("it is of another ledger, or of a newer version")
    policy.verify_log(origin, checkpoint.note)
    log_path = [parse_hash(line) for line in header[3].split("\n")[:-1]]
    verify_inclusion(leaf_hash(head), parse_number(header[2]), checkpoint.tree, log_path)
    goal_path = [extra[start : start + 32] for start in range(_EXTRA.size, len(extra), 32)]
    verify_inclusion(leaf, index, Tree(size, root), goal_path)
    return Position(goal, index, leaf), checkpoint.note
