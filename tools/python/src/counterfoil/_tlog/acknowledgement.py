"""The note by which a ledger promises that its witnesses will have some leaves at some indexes."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from .merkle import sha256
from .note import Note, parse_hash, parse_number, to_base64
from .policy import CLOCK_SKEW, Policy
from .proof import Position

# How many seconds a ledger gives itself to have an event witnessed.
DELAY = 2 * CLOCK_SKEW
ACKS_FORMAT = "counterfoil/acknowledgement/v1"
BROKEN_FORMAT = "counterfoil/broken-promise/v1"

_TEXT = re.compile("counterfoil-acknowledgement 1\norigin (.+)\ndue (.+)\nevents (.+)\n")


class SignedAck(NamedTuple):
    note: str
    promises: Sequence[Position]
    # By when they will have been witnessed, in seconds since 1970.
    due: int

    @classmethod
    def verify(cls, note: str, promises: Sequence[Position], origin: str, policy: Policy) -> "SignedAck":
        """Checks that the ledger named `origin` has signed `note`, and over exactly these `promises`."""
        signed = Note.parse(note)
        if not (said := _TEXT.fullmatch(signed.text)):
            raise ValueError("its note is no acknowledgement")
        if said[1] != origin:
            raise ValueError(f"it comes from {said[1][:200]!r}, and the policy is for {origin!r}")
        policy.verify_log(origin, signed)
        if parse_hash(said[3]) != sha256(*(goal + at.to_bytes(4, "big") + leaf for goal, at, leaf in promises)):
            raise ValueError("it was signed for other events")
        return cls(note, promises, parse_number(said[2]))

    def line(self, form: str = ACKS_FORMAT, **more: object) -> bytes:
        """Its line in a file of acknowledgements, or with `more` the proof that it is broken."""
        events = [{"goal": goal.hex(), "index": at, "leaf_hash": to_base64(leaf)} for goal, at, leaf in self.promises]
        fields = {"format": form, "note": self.note, "events": events, **more}
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
