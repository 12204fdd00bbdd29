"""A stand-in for the network between the client and a ledger, which loses or changes what a test tells it to."""

import contextlib
import http.client
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf.wrappers_pb2 import Int32Value

from counterfoil.ledger.v1.control_pb2 import AuthorizeRequest, AuthorizeResponse
from counterfoil.ledger.v1.ledger_pb2 import AppendRequest, AppendResponse
from services import LIMIT

PROTOBUF = {"content-type": "application/x-protobuf"}


class Relay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, ledger):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger = ledger.url.removeprefix("http://")
        self.lost_acks = 0
        self.lost_decisions = 0
        self.loses_requests = False
        # Called before a decision is lost.
        self.meanwhile = lambda: None
        # Once a decision has been lost, the ledger seems to fail the next request with this precondition.
        self.objection = ""
        # Each is called with every request or response of `Append` and `Authorize`, and may change it.
        self.on_request = self.on_response = lambda message: None
        self.loses_notices = False
        # The next request on each of these routes gets no answer, and its connection stays open.
        self.silent = set()
        # The next request on each of these routes gets these bytes, and then its connection is closed.
        self.canned = {}
        self.is_standby = False
        self.has_lost = threading.Event()
        # The path of each request, and the open connections.
        self.paths = []
        self.connections = set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.hang_up()

    def hang_up(self):
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        """Whatever is lost, by an `OSError`, ends the client's connection."""
        self._ledger = http.client.HTTPConnection(self.server.ledger, timeout=LIMIT)
        self.server.connections.add(self.connection)
        with contextlib.closing(self._ledger), contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()
        self.server.connections.remove(self.connection)

    def do_GET(self):
        relay, route = self.server, self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        relay.paths.append(self.path)
        if route in relay.silent:
            relay.silent.remove(route)
            self.rfile.read()
            self._lose()
        if canned := relay.canned.pop(route, None):
            self.wfile.write(canned)
            self._lose()
        if relay.is_standby:
            return self._answer(503, {}, b"this is a standby\n")
        routes = {"/readyz": self._ready, "/v1/events": self._append, "/v1/authorize": self._authorize}
        routes.get(route, self._watch)(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass

    def _lose(self):
        self.server.has_lost.set()
        raise ConnectionError("lost on the way")

    def _answer(self, status, headers, body):
        self.send_response(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _pass_on(self, request):
        self.server.on_request(request)
        self._ledger.request("POST", self.path, request.SerializeToString(), PROTOBUF)
        return self._ledger.getresponse()

    def _pass_back(self, answer, kind):
        data = answer.read()
        if answer.status == 200:
            self.server.on_response(response := kind.FromString(data))
            data = response.SerializeToString()
        headers = {name: value for name, value in answer.getheaders() if name.startswith(("content-", "counterfoil-"))}
        self._answer(answer.status, headers, data)

    def _ready(self, _):
        self._answer(200, {}, b"ok\n")

    def _append(self, body):
        answer = self._pass_on(AppendRequest.FromString(body))
        if answer.status == 200 and self.server.lost_acks:
            self.server.lost_acks -= 1
            self._lose()
        self._pass_back(answer, AppendResponse)

    def _authorize(self, body):
        relay = self.server
        if relay.loses_requests:
            self._lose()
        if relay.objection and relay.has_lost.is_set():
            message, relay.objection = relay.objection.encode(), ""
            status = Int32Value(value=9).SerializeToString() + bytes([0x12, len(message)]) + message
            return self._answer(422, PROTOBUF | {"counterfoil-overtaken": "true"}, status)
        answer = self._pass_on(AuthorizeRequest.FromString(body))
        if answer.status == 200 and relay.lost_decisions:
            relay.lost_decisions -= 1
            relay.meanwhile()
            self._lose()
        self._pass_back(answer, AuthorizeResponse)

    def _watch(self, _):
        if self.server.loses_notices:
            raise ConnectionError("lost on the way")
        self._ledger.request("GET", self.path)
        answer = self._ledger.getresponse()
        self.send_response(answer.status)
        self.send_header("content-type", answer.headers["content-type"])
        self.send_header("connection", "close")
        self.end_headers()
        while chunk := answer.read1():
            self.wfile.write(chunk)
