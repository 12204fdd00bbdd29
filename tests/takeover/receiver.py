"""A receiver of webhooks, which checks them with the library of Standard Webhooks."""

import base64
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

from services import eventually


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        # Each body that was signed well, with its `webhook-id`.
        self.verified = []
        self.rejected = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def alert(self, topic, **fields):
        """Waits for an alert that has these `fields`."""

        def fits(body):
            return body["type"] == f"counterfoil.{topic}" and fields.items() <= body["data"].items()

        return eventually(lambda: next((body["data"] for _, body in self.verified if fits(body)), None))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            verified = Webhook(self.server.secret).verify(body, dict(self.headers))
        except WebhookVerificationError as error:
            self.server.rejected.append(error)
            self.send_response(401)
        else:
            self.server.verified.append((self.headers["webhook-id"], verified))
            self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass
