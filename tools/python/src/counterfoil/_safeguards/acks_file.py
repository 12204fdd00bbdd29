"""The file of signed acknowledgements, to which other processes and the command line may add at the same time."""

import os
import threading
from pathlib import Path

from .._fork import close_in_children
from .._tlog.acknowledgement import ACKS_FORMAT

_START = f'{{"format":"{ACKS_FORMAT}"'.encode()


class AcksFile:
    """Raises `ValueError` for a file that cannot be written, or that holds something else."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._has_grown = False
        # Held for a sync, so that the file is not closed under it. A write does not wait for that.
        self._syncing = threading.Lock()
        try:
            self._file = path.open("a+b", buffering=0)
            self._file.seek(0)
            start = self._file.read(len(_START))
        except OSError as error:
            raise ValueError(f"Cannot keep acknowledgements in {path}: {error.strerror or error}.") from None
        if start.startswith(b"\n") or not _START.startswith(start.partition(b"\n")[0]):
            self._file.close()
            raise ValueError(f"Cannot keep acknowledgements in {path}: the file holds something else.")
        close_in_children(self._file)

    def add(self, line: bytes) -> None:
        """One write, so that the lines of several processes do not mix. It ends a line that was cut short first."""
        if size := os.fstat(self._file.fileno()).st_size:
            self._file.seek(size - 1)
            line = line if self._file.read(1) == b"\n" else b"\n" + line
        written = self._file.write(line)
        self._has_grown = True
        if written != len(line):
            raise OSError("only a part of it was written; the disk may be full")

    def sync(self) -> None:
        with self._syncing:
            if self._has_grown and not self._file.closed:
                self._has_grown = False
                os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._syncing:
            self._file.close()
