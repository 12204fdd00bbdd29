"""A cluster's network on loopback: an address for each pod, a DNS server, and a relay for each Service."""

import contextlib
import itertools
import random
import select
import socket
import socketserver
import struct
import threading


class Network(contextlib.ExitStack):
    """Leaving it stops its servers."""

    def __init__(self):
        super().__init__()
        # Each run has its own range, so pods can keep the ports that the charts give them.
        self._prefix = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
        self._hosts = itertools.count(1)

    def new_address(self):
        return f"{self._prefix}.{next(self._hosts)}"

    def serve(self, server):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)
        return server.server_address

    def serve_names(self, resolve):
        """Answers queries for A records with what `resolve` gives for the name. Returns the server's address."""

        class Query(socketserver.BaseRequestHandler):
            def handle(self):
                (packet, port), labels, at = self.request, [], 12
                while length := packet[at]:
                    labels.append(packet[at + 1 : at + 1 + length].decode())
                    at += 1 + length
                address, answer = resolve(".".join(labels)), b""
                if address and packet[at + 1 : at + 3] == b"\0\1":
                    answer = struct.pack("!HHHIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(address)
                header = struct.pack("!HHHHH", 0x8180 if address else 0x8183, 1, bool(answer), 0, 0)
                port.sendto(packet[:2] + header + packet[12 : at + 5] + answer, self.client_address)

        return self.serve(socketserver.UDPServer((self.new_address(), 0), Query))

    def relay(self, address, endpoints):
        """Passes each connection at `address` on to one of those that `endpoints` gives at the time."""

        class Connection(socketserver.BaseRequestHandler):
            def handle(self):
                if not (ready := endpoints()):
                    return
                with contextlib.suppress(OSError), socket.create_connection(random.choice(ready)) as far:
                    other = {self.request: far, far: self.request}
                    while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                        other[source].sendall(data)

        self.serve(socketserver.ThreadingTCPServer(address, Connection))
