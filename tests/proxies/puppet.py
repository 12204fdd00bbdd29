"""A stdio server that a test plays, through the socket whose descriptor is in PUPPET_SOCKET.

It exits with 0 when its input ends, and with 7 when the test hangs up.
"""

import os
import socket
import sys
import threading

test = socket.socket(fileno=int(os.environ["PUPPET_SOCKET"]))


def speak():
    while data := test.recv(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    os._exit(7)


threading.Thread(target=speak, daemon=True).start()
while data := os.read(0, 1 << 16):
    test.sendall(data)
os._exit(0)
