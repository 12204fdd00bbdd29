"""The `mcp` package's client, for sdk_server.py behind the proxy."""

import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from services import PROGRAM, eventually


def command(*options):
    return [
        str(PROGRAM),
        "proxy",
        "mcp",
        *options,
        "--",
        sys.executable,
        str(Path(__file__).with_name("sdk_server.py")),
    ]


def connect(*options, **settings):
    program, *args = command(*options)
    return Client(StdioServerParameters(command=program, args=args, env=dict(os.environ)), **settings)


def await_mark(marker, mark):
    eventually(lambda: marker.exists() and marker.read_text() == mark)
