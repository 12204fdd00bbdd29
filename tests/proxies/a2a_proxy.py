"""`counterfoil proxy a2a`, with a bare HTTP client for it."""

import json
import subprocess
import sys
import tempfile
from http.client import HTTPConnection

from services import LIMIT, PROGRAM

from .mock_agent import CARD_PATH


def message(text="Check acme.example", **fields):
    return {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def next_result(stream):
    """The result in the next server-sent event."""
    return next(json.loads(line[5:]) for line in stream if line.startswith(b"data:"))["result"]


class A2aProxy:
    path = "/"

    def __init__(self, to, *options, env=None):
        self._command = [PROGRAM, "proxy", "a2a", "--to", to, "--listen", "127.0.0.1:0", *options]
        self._env = env
        self._connections = []

    def __enter__(self):
        self._errors = tempfile.TemporaryFile("a+")
        self.process = subprocess.Popen(
            self._command, stdout=subprocess.PIPE, stderr=self._errors, text=True, env=self._env
        )
        self.url = self.process.stdout.readline().removeprefix("listening on ").strip()
        assert self.url, self.errors()
        return self

    def __exit__(self, *_):
        self.end()
        print(self.errors(), file=sys.stderr)
        for it in (self._errors, self.process.stdout, *self._connections):
            it.close()

    def end(self):
        """Gives its exit status. All its events have then been sent."""
        self.process.terminate()
        return self.process.wait(LIMIT)

    def errors(self):
        self._errors.seek(0)
        return self._errors.read()

    def _request(self, *request):
        connection = HTTPConnection(self.url.removeprefix("http://"), timeout=LIMIT)
        self._connections.append(connection)
        connection.request(*request)
        return connection

    def card(self):
        return json.load(self._request("GET", CARD_PATH).getresponse())

    def post(self, body, headers=()):
        """Gives the connection, to read from or to close."""
        return self._request(
            "POST", self.path, body, {"content-type": "application/json", "A2A-Version": "1.0", **dict(headers)}
        )

    def start(self, method, headers=(), **params):
        return self.post(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), headers)

    def call(self, method, headers=(), **params):
        return json.load(self.start(method, headers, **params).getresponse())

    def submit(self, headers=(), **fields):
        """A message whose sender does not wait for the task's end."""
        return self.call("SendMessage", headers, message=message(**fields), configuration={"returnImmediately": True})

    def stream(self, headers=(), **fields):
        return self.start("SendStreamingMessage", headers, message=message(**fields)).getresponse()
