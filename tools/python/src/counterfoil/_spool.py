"""The files in which events wait for their acknowledgement, as docs/spool.md specifies them."""

import contextlib
import hashlib
import io
import json
import os
import secrets
import tempfile
import threading
import time
from pathlib import Path

from google.protobuf import json_format

from ._credentials import File
from ._errors import log
from ._fork import close_in_children
from ._spool_lines import blank_answered
from .event.v1.event_pb2 import Event

_FILE_BYTES = 1 << 20
_FOLDER_BYTES = 1 << 30
# While the ledger is away, the folder is measured at most so often.
_MEASURE_SECONDS = 1

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
# The names of the files for which a client in this process answers.
own_names: set[str] = set()
_last_time = 0


class Sender:
    """A spool's folder, and the first line of the files that are this client's to send."""

    def __init__(self, folder: Path, urls: list[str], credential: str, key: str) -> None:
        self.folder = folder
        ledger = ",".join(sorted(url.rstrip("/") for url in urls))
        fields = {"spool": 1, "client": "python", "ledger": ledger, "credential": credential, "key": key}
        self.header = _to_json(fields).encode(errors="backslashreplace")
        self.id = hashlib.sha256(self.header).hexdigest()[:16]


def spool_setting(given: File | None = None) -> File:
    return os.environ.get("COUNTERFOIL_SPOOL", "") if given is None else given


def spool_folder(setting: File) -> Path | None:
    """Makes the folder, if there is to be one. It raises `ValueError` for one that was named and cannot be written."""
    if setting == "off":
        return None
    try:
        folder = Path(setting or _default_folder()).absolute()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:
        if setting:
            raise ValueError(f"Cannot keep the spool in {os.fspath(setting)}: {error}.") from None
        log.warning(
            "Events wait only in memory. Name a folder for them in COUNTERFOIL_SPOOL, or set it to off: %s", error
        )
        return None
    return folder


def _default_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "counterfoil/spool")


def file_name(sender: str, micros: int, process: int) -> str:
    return f"{sender}-{micros:017}-{process}-{secrets.token_hex(8)}.jsonl"


class Segment:
    """One file of this client."""

    def __init__(self, sender: Sender) -> None:
        global _last_time
        micros = _last_time = max(_last_time + 1, time.time_ns() // 1000)
        self.name = file_name(sender.id, micros, os.getpid())
        self.path = os.path.join(sender.folder, self.name)
        self.size = 0
        self.synced_size = 0
        self.unanswered = 0
        # The ids of its events that the ledger has refused, and may take later.
        self.kept: set[str] = set()
        own_names.add(self.name)
        try:
            try:
                self.file = io.FileIO(self.path, "x", opener=_private)
            except FileNotFoundError:
                sender.folder.mkdir(0o700, parents=True, exist_ok=True)
                self.file = io.FileIO(self.path, "x", opener=_private)
        except OSError:
            own_names.remove(self.name)
            raise
        close_in_children(self.file)

    def write(self, data: bytes) -> None:
        while data:
            written = self.file.write(data)
            self.size += written
            data = data[written:]


class Spool:
    """The writing side of one client."""

    def __init__(self, sender: Sender) -> None:
        self.sender = sender
        # Whether the folder held too much when it was last measured.
        self.is_full = False
        self._lock = threading.RLock()
        self._current: Segment | None = None
        self._segments: set[Segment] = set()
        self._measure_at = 0.0
        self._is_failing = False

    def write(self, event: Event) -> Segment | None:
        """Gives the file that now has `event`, or None if it could not be written."""
        with self._lock:
            try:
                line = _to_json(json_format.MessageToDict(event, preserving_proto_field_name=True)).encode() + b"\n"
                segment = self._write(line)
            except (OSError, ValueError, json_format.Error) as error:
                # The file may end in a part of the line, which is ignored only as long as nothing follows.
                self._seal()
                if not self._is_failing:
                    log.warning("Events wait only in memory until %s can be written: %s", self.sender.folder, error)
                self._is_failing = True
                return None
            self._is_failing = False
            segment.unanswered += 1
            if segment.size >= _FILE_BYTES:
                self._seal()
            return segment

    def take(self, segments: list[Segment]) -> None:
        """Notes that events of these files are being sent, so that later ones go to a new file."""
        with self._lock:
            if self._current in segments:
                self._seal()

    def release(self, segments: list[Segment]) -> None:
        """Notes an answer for one event of each, and deletes the files that are done with."""
        with self._lock:
            for segment in segments:
                segment.unanswered -= 1
            done = [segment for segment in set(segments) if not segment.unanswered]
        for segment in done:
            self._finish(segment)

    def secure(self) -> None:
        """Syncs all that is written, since it may have long to wait, and measures the folder."""
        with self._lock:
            grown = [(segment, segment.size) for segment in self._segments if segment.synced_size < segment.size]
        is_any_new = any(not segment.synced_size for segment, _ in grown)
        for segment, size in grown:
            _sync(segment.path, os.O_WRONLY)
            segment.synced_size = size
        if is_any_new and os.name == "posix":
            _sync(self.sender.folder, os.O_RDONLY)
        if time.monotonic() >= self._measure_at:
            self.is_full = _size_of(self.sender.folder) > _FOLDER_BYTES
            self._measure_at = time.monotonic() + _MEASURE_SECONDS

    def close(self) -> None:
        """Leaves what has no answer to the next client."""
        with self._lock:
            self._seal()
            if self._segments:
                self.secure()
            own_names.difference_update(segment.name for segment in self._segments)

    def _write(self, line: bytes) -> Segment:
        while True:
            if not (segment := self._current):
                segment = self._current = Segment(self.sender)
                self._segments.add(segment)
            segment.write(line if segment.size else self.sender.header + b"\n" + line)
            try:
                os.stat(segment.path)
            except FileNotFoundError:
                # Another process took the file for left over, and may have deleted it without this line.
                self._seal()
            else:
                return segment

    def _seal(self) -> None:
        segment, self._current = self._current, None
        if segment:
            with contextlib.suppress(OSError):
                segment.file.close()
            if not segment.unanswered:
                self._finish(segment)

    def _finish(self, segment: Segment) -> None:
        """All its events have their answers."""
        if segment.kept:
            return blank_answered(segment.path, segment.size, segment.kept)
        try:
            Path(segment.path).unlink(missing_ok=True)
        except OSError as error:
            log.warning("A file of the spool has been sent, and cannot be deleted: %s", error)
        with self._lock:
            self._segments.discard(segment)
            own_names.discard(segment.name)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync(path: File, flags: int) -> None:
    try:
        descriptor = os.open(path, flags)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        pass  # Another process has sent it.
    except OSError as error:
        log.warning("%s cannot be synced, so a power cut may take its events: %s", path, error)


def _size_of(folder: Path) -> int:
    size = 0
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                size += entry.stat(follow_symlinks=False).st_size
    return size
