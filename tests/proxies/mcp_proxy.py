"""`counterfoil proxy mcp` with the test at both ends, as its client and as its server."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from services import LIMIT, PROGRAM

LEGACY, MODERN = "2025-11-25", "2026-07-28"
REVISION = "io.modelcontextprotocol/protocolVersion"


def text(words, **fields):
    return {"content": [{"type": "text", "text": words}], **fields}


def trace(goal):
    return {"traceparent": f"00-{goal.id}-{'b' * 16}-01"}


class End:
    def __init__(self):
        self.socket, self.far = socket.socketpair()
        self.socket.settimeout(LIMIT)
        self.lines = self.socket.makefile("rb")

    def write(self, line):
        self.socket.sendall(line)

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def receive(self):
        return json.loads(self.lines.readline())

    def expect(self, method):
        message = self.receive()
        assert message.get("method") == method, message
        return message

    def answer(self, method, result):
        request = self.expect(method)
        self.send(id=request["id"], result=result)
        return request

    def hang_up(self):
        self.socket.shutdown(socket.SHUT_WR)


class McpProxy:
    def __init__(self, *options, revision=LEGACY):
        self.client, self.server = End(), End()
        self._meta = {REVISION: revision} if revision == MODERN else {}
        self._options = options

    def __enter__(self):
        client, server = self.client.far, self.server.far
        puppet = [sys.executable, "-IS", Path(__file__).with_name("puppet.py")]
        env = os.environ | {"PUPPET_SOCKET": str(server.fileno())}
        command = [PROGRAM, "proxy", "mcp", *self._options, "--", *puppet]
        self._errors = tempfile.TemporaryFile("a+")
        with client, server:
            self.process = subprocess.Popen(
                command, stdin=client, stdout=client, stderr=self._errors, pass_fds=[server.fileno()], env=env
            )
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(LIMIT)
        print(self.errors(), file=sys.stderr)
        for it in (self._errors, self.client.lines, self.client.socket, self.server.lines, self.server.socket):
            it.close()

    def errors(self):
        self._errors.seek(0)
        return self._errors.read()

    def call(self, id, tool, meta=(), **params):
        self.client.send(id=id, method="tools/call", params={"name": tool, "_meta": self._meta | dict(meta), **params})

    def begin(self, id, tool, meta=(), **params):
        """A call that reaches the server."""
        self.call(id, tool, meta, **params)
        assert self.server.expect("tools/call")["id"] == id

    def finish(self, id, result):
        """A result that reaches the client."""
        self.server.send(id=id, result=result)
        assert self.client.receive() == {"jsonrpc": "2.0", "id": id, "result": result}

    def complete(self, id, tool, meta=(), **params):
        self.begin(id, tool, meta, **params)
        self.finish(id, text("done"))

    def refusal(self, id):
        """The reason in the failure that the client gets next."""
        answer = self.client.receive()
        assert (answer["id"], answer["result"]["isError"]) == (id, True)
        return answer["result"]["content"][0]["text"]

    def assert_quiet(self):
        """A ping is the next thing that each side gets."""
        self.client.send(id="quiet", method="ping")
        self.server.answer("ping", {})
        assert self.client.receive()["id"] == "quiet"

    def leave(self):
        """Closes the proxy's input, and gives its exit status. All its events have then been sent."""
        self.client.hang_up()
        return self.process.wait(LIMIT)
