"""Making a fork safe while the client's threads run. A child has none of them, and makes a link of its own."""

import contextlib
import io
import mmap
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from weakref import WeakSet

# A fork waits for a section until that is so many seconds old. An older one is waiting for the network.
_SECTION_SECONDS = 1

_gate = threading.RLock()
# The end of each section that is under way, and when a fork no longer waits for it.
_sections: dict[threading.Event, float] = {}
_private: "WeakSet[socket.socket | io.FileIO]" = WeakSet()


class Lease:
    """Tells forked processes whether the block in which they were forked has ended."""

    def __init__(self) -> None:
        self._has_ended = False
        self._shared: mmap.mmap | None = None

    @property
    def has_ended(self) -> bool:
        return self._has_ended or bool(self._shared and self._shared[0])

    def share(self) -> None:
        """Call this before a fork."""
        with _gate:
            self._shared = self._shared or mmap.mmap(-1, 1)
        # Another thread may have ended it meanwhile.
        if self._has_ended:
            self.end()

    def end(self) -> None:
        self._has_ended = True
        if self._shared:
            self._shared[0] = 1


def at_fork(**hooks: Callable[[], object]) -> None:
    """Does `os.register_at_fork` on a system that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


@contextlib.contextmanager
def unforked() -> Iterator[None]:
    """Holds forks back. OpenSSL, the resolver and imports take locks that nobody would release in a child."""
    ended = threading.Event()
    with _gate:
        _sections[ended] = time.monotonic() + _SECTION_SECONDS
    try:
        yield
    finally:
        _sections.pop(ended, None)
        ended.set()


def close_in_children(handle: socket.socket | io.FileIO) -> None:
    """Without this, a child would keep its parent's connection open, or the disk space of a deleted file in use."""
    # Not under the gate, which a fork holds while it waits for the caller's section.
    _private.add(handle)


def _close_gate() -> None:
    _gate.acquire()
    for ended, deadline in _sections.copy().items():
        ended.wait(max(0, deadline - time.monotonic()))


def _open_gate() -> None:
    _gate.release()


def _disown() -> None:
    global _gate
    _gate = threading.RLock()
    _sections.clear()
    for handle in list(_private):
        with contextlib.suppress(OSError):
            if isinstance(handle, socket.socket):
                # Its `close` would wait for the reader of a thread that is gone, and a shutdown would hit the parent.
                socket.close(handle.detach())
            else:
                handle.close()
    _private.clear()


at_fork(before=_close_gate, after_in_parent=_open_gate, after_in_child=_disown)
