"""The `mcp` package's client, for sdk_server.py behind the proxy."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters

from services import PROGRAM, eventually

SERVER = Path(__file__).with_name("sdk_server.py")


def command(*options):
    return [str(PROGRAM), "proxy", "mcp", *options, "--", sys.executable, str(SERVER)]


@contextmanager
def serving(*server, **options):
    """Runs a server over HTTP, and gives the URL that it prints."""
    with subprocess.Popen(server, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def connect(*options, **settings):
    program, *args = command(*options)
    return Client(StdioServerParameters(command=program, args=args, env=dict(os.environ)), **settings)


def await_mark(marker, mark):
    eventually(lambda: marker.exists() and marker.read_text() == mark)
