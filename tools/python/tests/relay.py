"""A stand-in for the network between a proxy and a ledger, which speak gRPC. It loses decisions when told to."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

SERVICE = "counterfoil.ledger.v1.LedgerService"
SERVING = b"\x08\x01"


class Relay:
    def __init__(self, ledger):
        self.lost_decisions = 0
        # Called before a decision is lost.
        self.meanwhile = lambda: None
        self.has_lost = threading.Event()
        self._channel = grpc.insecure_channel(ledger.url.removeprefix("http://"), [("grpc.enable_http_proxy", 0)])
        handlers = {
            "Append": grpc.stream_stream_rpc_method_handler(self._append),
            "Authorize": grpc.unary_unary_rpc_method_handler(self._authorize),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch),
        }
        health = {"Check": grpc.unary_unary_rpc_method_handler(lambda *_: SERVING)}
        services = map(grpc.method_handlers_generic_handler, (SERVICE, "grpc.health.v1.Health"), (handlers, health))
        self._server = grpc.server(ThreadPoolExecutor(8), list(services))
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
        self._channel.close()

    def _append(self, requests, _):
        yield from self._channel.stream_stream(f"/{SERVICE}/Append")(requests)

    def _authorize(self, request, context):
        try:
            response = self._channel.unary_unary(f"/{SERVICE}/Authorize")(request)
        except grpc.RpcError as error:
            context.set_trailing_metadata(error.trailing_metadata())
            context.abort(error.code(), error.details())
        if self.lost_decisions:
            self.lost_decisions -= 1
            self.meanwhile()
            self.has_lost.set()
            context.abort(grpc.StatusCode.UNAVAILABLE, "lost on the way")
        return response

    def _watch(self, request, context):
        notices = self._channel.unary_stream(f"/{SERVICE}/Watch")(request)
        context.add_callback(notices.cancel)
        try:
            yield from notices
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
