"""An A2A agent on loopback that says what a test tells it to, and notes every request."""

import json
import queue
import threading
from collections import namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from services import eventually

WIRE = Path(__file__).parent / "wire/a2a"
CARD_PATH = "/.well-known/agent-card.json"

Request = namedtuple("Request", "path headers body")
Raw = namedtuple("Raw", "status body headers", defaults=[b"", ()])


def task(state, id="t-1", **fields):
    return {"id": id, "contextId": "c-1", "status": {"state": f"TASK_STATE_{state}"}, **fields}


def update(state, id="t-1"):
    return {"statusUpdate": {"taskId": id, "contextId": "c-1", "status": {"state": f"TASK_STATE_{state}"}}}


def error(code, message="No."):
    return Raw(200, json.dumps({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}).encode())


class Stream(queue.Queue):
    """Server-sent events. Put in results, or bytes to send as they are, and then None."""

    def __init__(self, *items):
        super().__init__()
        for item in items:
            self.put(item)


class MockAgent:
    """`pages` has the answer to a GET of each path, and `methods` that to each JSON-RPC method.

    An answer is JSON, a `Raw`, a `Stream`, or a function of the parameters that gives one of those.
    """

    def __init__(self, tls=None):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.agent = self
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.card = json.loads((WIRE / "agent-card.jsonl").read_text())
        self.card["supportedInterfaces"][0]["url"] = f"{self.url}/"
        self.pages = {CARD_PATH: self.card}
        self.methods = {"SendMessage": {"task": task("WORKING")}, "GetTask": task("WORKING")}
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for answer in self.methods.values():
            if isinstance(answer, Stream):
                answer.put(None)

    def received(self, method):
        return [request for request in self.requests if request.body.get("method") == method]

    def await_request(self, method):
        return eventually(lambda: self.received(method))[0]


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.server.agent.requests.append(Request(self.path, self.headers, {}))
        page = self.server.agent.pages.get(self.path, Raw(404))
        self._send(page if isinstance(page, Raw) else Raw(200, json.dumps(page).encode()))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.agent.requests.append(Request(self.path, self.headers, body))
        answer = self.server.agent.methods.get(body["method"], Raw(500))
        answer = answer(body["params"]) if callable(answer) else answer

        def response(result):
            return json.dumps({"jsonrpc": "2.0", "id": body["id"], "result": result}).encode()

        if not isinstance(answer, Stream):
            return self._send(answer if isinstance(answer, Raw) else Raw(200, response(answer)))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for item in iter(answer.get, None):
            self.wfile.write(item if isinstance(item, bytes) else b"data: %s\n\n" % response(item))

    def _send(self, raw):
        self.send_response(raw.status)
        headers = {"content-type": "application/json", "content-length": len(raw.body)} | dict(raw.headers)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(raw.body)
