"""`counterfoil proxy a2a`, with a bare HTTP client for it."""

import json
from http.client import HTTPConnection

from services import LIMIT

from .listening import ListeningProxy
from .mock_agent import CARD_PATH


def message(text="Check acme.example", **fields):
    return {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def next_result(stream):
    """The result in the next server-sent event."""
    return next(json.loads(line[5:]) for line in stream if line.startswith(b"data:"))["result"]


class A2aProxy(ListeningProxy):
    path = "/"

    def __init__(self, to, *options, env=None):
        super().__init__("a2a", to, *options, env=env)

    @property
    def url(self):
        return f"http://{self.address}"

    def _request(self, *request):
        connection = HTTPConnection(self.address, timeout=LIMIT)
        self.sent.append(connection)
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
