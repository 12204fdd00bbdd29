"""A stand-in for the network between the client and a ledger, which loses or changes what a test tells it to."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from counterfoil.ledger.v1.control_pb2 import AuthorizeRequest, AuthorizeResponse
from counterfoil.ledger.v1.ledger_pb2 import AppendRequest, AppendResponse

from services import eventually

SERVICE = "counterfoil.ledger.v1.LedgerService"


def _changed(data, kind, change):
    message = kind.FromString(data)
    change(message)
    return message.SerializeToString()


class Relay:
    def __init__(self, ledger):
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
        self.is_silent_at_first = False
        self.is_standby = False
        self._first_peer = {}
        self.has_lost = threading.Event()
        self._channel = grpc.insecure_channel(ledger.url.removeprefix("http://"), [("grpc.enable_http_proxy", 0)])
        handlers = {
            "Append": grpc.stream_stream_rpc_method_handler(self._append),
            "Authorize": grpc.unary_unary_rpc_method_handler(self._authorize),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch),
        }
        health = {"Check": grpc.unary_unary_rpc_method_handler(self._check)}
        services = map(grpc.method_handlers_generic_handler, (SERVICE, "grpc.health.v1.Health"), (handlers, health))
        self._server = grpc.server(ThreadPoolExecutor(8), list(services))
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
        self._channel.close()

    def _lose(self, context):
        self.has_lost.set()
        context.abort(grpc.StatusCode.UNAVAILABLE, "lost on the way")

    def _check(self, _, context):
        if self.is_standby:
            return b"\x08\x02"
        self._hear(context)
        return b"\x08\x01"

    def _hear(self, context):
        if self.is_standby:
            self._lose(context)
        if self.is_silent_at_first and self._first_peer.setdefault("peer", context.peer()) == context.peer():
            eventually(lambda: not context.is_active())
            self._lose(context)

    def _append(self, requests, context):
        self._hear(context)
        requests = (_changed(request, AppendRequest, self.on_request) for request in requests)
        for response in self._channel.stream_stream(f"/{SERVICE}/Append")(requests):
            if self.lost_acks:
                self.lost_acks -= 1
                self._lose(context)
            yield _changed(response, AppendResponse, self.on_response)

    def _authorize(self, request, context):
        if self.loses_requests:
            self._lose(context)
        if self.objection and self.has_lost.is_set():
            objection, self.objection = self.objection, ""
            context.set_trailing_metadata([("counterfoil-overtaken", "true")])
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, objection)
        try:
            response = self._channel.unary_unary(f"/{SERVICE}/Authorize")(
                _changed(request, AuthorizeRequest, self.on_request)
            )
        except grpc.RpcError as error:
            context.set_trailing_metadata(error.trailing_metadata())
            context.abort(error.code(), error.details())
        if self.lost_decisions:
            self.lost_decisions -= 1
            self.meanwhile()
            self._lose(context)
        return _changed(response, AuthorizeResponse, self.on_response)

    def _watch(self, request, context):
        self._hear(context)
        if self.loses_notices:
            self._lose(context)
        notices = self._channel.unary_stream(f"/{SERVICE}/Watch")(request)
        context.add_callback(notices.cancel)
        try:
            yield from notices
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
