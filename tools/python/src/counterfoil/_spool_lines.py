"""Reading a spool file's lines, and taking the events that have their answers out of a file that must be kept."""

import os
from collections.abc import Collection
from typing import BinaryIO, Literal

from . import _json
from ._credentials import File
from ._errors import log
from .event.v1.event_pb2 import Event

# So that a link or a pipe which has taken a file's place is neither followed nor waited for.
_CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def open_carefully(path: File, mode: Literal["rb", "r+b"]) -> BinaryIO:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags | _CAREFULLY))


def parse_line(line: bytes) -> Event | None:
    try:
        return _json.parse(line, Event())
    except Exception:  # What it raises for JSON of another shape depends on its version.
        return None


def blank_answered(path: File, size: int, kept: Collection[str]) -> None:
    """Writes spaces over each event in the first `size` bytes, unless its id is among the `kept`.

    No erasure at the ledger would reach them there. The file keeps its name and its length, so this does not disturb a
    process that is sending it or adding to it.
    """
    try:
        with open_carefully(path, "r+b") as file:
            start = 0
            for line in file.read(size).split(b"\n")[:-1]:
                if start and (event := parse_line(line)) and event.id not in kept:
                    file.seek(start)
                    file.write(b" " * len(line))
                start += len(line) + 1
    except FileNotFoundError:
        pass  # Another process has sent it.
    except OSError as error:
        log.warning("%s still holds events that the ledger has: %s", path, error)
