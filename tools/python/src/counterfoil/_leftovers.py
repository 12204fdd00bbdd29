"""The files that other processes have left in the spool."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ._errors import log
from ._spool import Sender, file_name, own_names
from ._spool_lines import blank_answered, open_carefully, parse_line
from .event.v1.event_pb2 import Event

# A file that has not changed for so many seconds is left over, even if its process runs.
_STALE_SECONDS = 30
_NAME = re.compile(r"([0-9a-f]{16})-([0-9]{17})-([0-9]{1,10})-.+\.jsonl")


@dataclass(frozen=True)
class Leftover:
    path: Path
    # How many bytes were read.
    size: int
    events: list[Event]
    # Whether every line was understood. If not, the file is kept for a person or a newer client.
    is_whole: bool


class Leftovers:
    """Those of one sender."""

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        # The names of the files that were complained of, and are not tried again.
        self._skipped: set[str] = set()

    def find(self) -> list[Path]:
        """In the order in which to send them."""
        try:
            names = set(os.listdir(self._sender.folder))
        except OSError:
            return []
        self._skipped &= names
        return [self._sender.folder / name for name in sorted(names - self._skipped) if self._is_left(name)]

    def read(self, path: Path) -> Leftover | None:
        """Gives None for a file that is gone, or that this client must not send."""
        try:
            with open_carefully(path, "rb") as file:
                if not _is_own(os.fstat(file.fileno())):
                    return None
                data = file.read()
        except FileNotFoundError:
            return None
        except OSError as error:
            self._skip(path, f"it cannot be read: {error.strerror}")
            return None
        # What follows the last newline was cut off by a kill.
        lines = data.split(b"\n")[:-1]
        if lines and lines[0] != self._sender.header:
            self._skip(path, "its first line does not fit its name")
            return None
        written = [line for line in lines[1:] if line.strip()]
        events = [event for line in written if (event := parse_line(line))]
        if unread := len(written) - len(events):
            self._skip(path, f"{unread} of its lines cannot be read as events; the others are sent")
        return Leftover(path, len(data), events, not unread)

    def keep(self, sent: Leftover, refused: Collection[str]) -> None:
        """Leaves the events with the `refused` ids, and the lines that cannot be read, to the next client."""
        blank_answered(sent.path, sent.size, refused)
        self._skipped.add(sent.path.name)

    def remove(self, sent: Leftover) -> None:
        """Renames it first, so that a writer who is still there either notices, or has made it grow by then."""
        claimed = sent.path.with_name(file_name(self._sender.id, int(sent.path.name.split("-")[1]), 0))
        try:
            sent.path.rename(claimed)
            if claimed.stat().st_size == sent.size:
                claimed.unlink()
        except FileNotFoundError:
            pass  # Another process has sent it too.
        except OSError as error:
            self._skip(sent.path, f"it has been sent, and cannot be deleted: {error.strerror}")

    def _skip(self, path: Path, why: str) -> None:
        self._skipped.add(path.name)
        log.error("%s stays in the spool, because %s.", path, why)

    def _is_left(self, name: str) -> bool:
        if not (parts := _NAME.fullmatch(name)) or parts[1] != self._sender.id:
            return False
        process = int(parts[3])
        if process == os.getpid() and name in own_names:
            return False
        with contextlib.suppress(OSError):
            status = os.lstat(self._sender.folder / name)
            return _is_own(status) and (not _is_running(process) or time.time() - status.st_mtime >= _STALE_SECONDS)
        return False


def _is_own(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and (os.name != "posix" or status.st_uid == os.geteuid())


def _is_running(process: int) -> bool:
    # A file with this process's number that none of its clients has is an earlier process's, as in a container.
    if process in (0, os.getpid()):
        return False
    if os.name != "posix":
        return True  # There, the signal would be sent.
    try:
        os.kill(process, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
