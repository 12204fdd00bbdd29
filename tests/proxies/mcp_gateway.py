"""`counterfoil proxy mcp --to`, with bare HTTP clients for it and a server that the test plays."""

import json
import queue
import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from services import LIMIT

from .listening import ListeningProxy
from .mcp_proxy import LEGACY, MODERN, REVISION, text


def encode(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode()


class Incoming(BaseHTTPRequestHandler):
    """A request that has reached the server. It stays open until the test ends it."""

    disable_nagle_algorithm = True
    timeout = LIMIT

    def log_message(self, *_):
        pass

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.message, self._ended = json.loads(self.body or "{}"), threading.Event()
        self.server.all.append(self)
        self.server.waiting.put(self)
        self._ended.wait(LIMIT)

    do_GET = do_DELETE = do_POST

    def reply(self, status, body=b"", headers=()):
        self._begin(status, {"content-type": "application/json", "content-length": len(body)} | dict(headers))
        self.wfile.write(body)
        self.end()

    def answer(self, result, headers=()):
        self.reply(200, encode(id=self.message["id"], result=result), headers)

    def fail(self, code, message, status=200):
        self.reply(status, encode(id=self.message["id"], error={"code": code, "message": message}))

    def stream(self):
        self._begin(200, {"content-type": "text/event-stream"})
        return self

    def event(self, **message):
        self.wfile.write(b"event: message\r\ndata: %s\r\n\r\n" % encode(**message))

    def await_close(self):
        with suppress(ConnectionError):
            assert self.connection.recv(1) == b""

    def end(self):
        self._ended.set()

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class MockServer:
    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), Incoming)
        self.all, self._server.waiting = [], queue.Queue()
        self._server.all = self.all
        self.url = f"http://127.0.0.1:{self._server.server_port}/tools"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for request in self.all:
            request.end()

    def expect(self, method):
        """The next request, which has this method of MCP's or of HTTP's."""
        request = self._server.waiting.get(timeout=LIMIT)
        assert request.message.get("method", request.command) == method, request.message
        return request


class Sent:
    """A client's request, and the response to it."""

    def __init__(self, connection):
        self._connection, self._response = connection, None

    @property
    def response(self):
        self._response = self._response or self._connection.getresponse()
        return self._response

    def receive(self):
        """The response's next message."""
        if self.response.headers["content-type"] != "text/event-stream":
            return json.load(self.response)
        return next(json.loads(line[5:]) for line in self.response if line.startswith(b"data:") and line[5:].strip())

    def refusal(self):
        result = self.receive()["result"]
        assert result["isError"]
        return result["content"][0]["text"]

    def close(self):
        if self._response:
            self._response.close()
        self._connection.close()


class HttpClient:
    def __init__(self, gateway, revision, headers):
        self._gateway, self._revision = gateway, revision
        self.headers = {"content-type": "application/json", "mcp-protocol-version": revision} | headers

    def http(self, method, body=None, headers=(), path="/mcp"):
        connection = HTTPConnection(self._gateway.address, timeout=LIMIT)
        connection.request(method, path, body, self.headers | dict(headers))
        self._gateway.sent.append(Sent(connection))
        return self._gateway.sent[-1]

    def post(self, headers=(), **message):
        return self.http("POST", encode(**message), headers)

    def request(self, id, method, meta=(), headers=(), **params):
        meta, mirrored = dict(meta), {}
        if self._revision == MODERN:
            meta[REVISION], name = MODERN, params.get("name") or params.get("uri") or params.get("taskId")
            mirrored = {"mcp-method": method} | ({"mcp-name": name} if name else {})
        return self.post(mirrored | dict(headers), id=id, method=method, params={"_meta": meta, **params})

    def call(self, id, tool, meta=(), headers=(), **params):
        return self.request(id, "tools/call", meta, headers, name=tool, **params)

    def cancel(self, id):
        return self.post(method="notifications/cancelled", params={"requestId": id})

    def complete(self, server, id, tool, meta=(), headers=(), **params):
        sent = self.call(id, tool, meta, headers, **params)
        server.expect("tools/call").answer(text("done"))
        assert sent.receive()["result"] == text("done")

    def assert_quiet(self, server):
        """A ping is the next thing that the server gets."""
        sent = self.request("quiet", "ping")
        server.expect("ping").answer({})
        assert sent.receive()["id"] == "quiet"


class McpGateway(ListeningProxy):
    def __init__(self, to, *options, env=None):
        super().__init__("mcp", to, *options, env=env)

    @property
    def url(self):
        return f"http://{self.address}/mcp"

    def __exit__(self, *_):
        self.process.kill()
        super().__exit__()

    def client(self, revision=LEGACY, session=None, token=None):
        headers = {"mcp-session-id": session, "authorization": token and f"Bearer {token}"}
        return HttpClient(self, revision, {name: value for name, value in headers.items() if value})
