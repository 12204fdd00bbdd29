"""Reading a message from JSON on a thread that a fork may leave behind."""

# `strptime` would import it at its first call, which may take longer than a fork waits.
import _strptime  # type: ignore[import-not-found]  # noqa: F401
from typing import TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from ._fork import unforked

M = TypeVar("M", bound=Message)


def parse(text: bytes, message: M, *, ignore_unknown_fields: bool = False) -> M:
    # Times are read with `strptime`, which takes a lock that nobody would release in a child.
    with unforked():
        return json_format.Parse(text, message, ignore_unknown_fields=ignore_unknown_fields)
