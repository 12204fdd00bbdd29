"""HTTP connections that another thread can break off, and that a forked child neither shares nor trips over."""

import contextlib
import http.client
import socket

from ._fork import close_in_children, unforked


class Connection(http.client.HTTPConnection):
    is_aborted = False
    # The base class forgets `sock` once the server says that it will close, while the response is still being read.
    _socket: socket.socket | None = None

    def connect(self) -> None:
        with unforked():
            super().connect()
            self._socket = self.sock
            close_in_children(self.sock)
        if self.is_aborted:
            raise ConnectionAbortedError

    def set_timeout(self, seconds: float) -> None:
        """Sets how long the other side may be silent."""
        self.timeout = seconds
        if self.sock:
            self.sock.settimeout(seconds)

    def abort(self) -> None:
        """Makes the request that is under way fail. The thread that made it closes the connection."""
        self.is_aborted = True
        if self._socket:
            # Not the method of a TLS socket, which drops its encryption first.
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


class TlsConnection(Connection, http.client.HTTPSConnection):
    pass
