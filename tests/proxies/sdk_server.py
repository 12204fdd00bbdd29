"""A server made with the `mcp` package. `export` runs until it is cancelled, and marks its progress in a file.

With the argument `http` it prints its URL and serves Streamable HTTP.
"""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("invoices")


class Consent(BaseModel):
    agreed: bool


@server.tool()
def lookup(invoice: str) -> str:
    if invoice != "INV-1001":
        raise LookupError(invoice)
    return "1250.50 EUR"


@server.tool()
def pay(consent: Annotated[Consent, Resolve(lambda: Elicit("Pay?", Consent))]) -> str:
    return "paid" if consent.agreed else "not paid"


@server.tool()
async def export(marker: str) -> str:
    Path(marker).write_text("running")
    try:
        await anyio.sleep_forever()
    finally:
        Path(marker).write_text("interrupted")


@server.resource("invoices://terms")
def terms() -> str:
    return "30 days"


@server.prompt()
def reminder(invoice: str) -> str:
    return f"Ask for {invoice}."


def serve_http():
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
        app = server.streamable_http_app()
        uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    if "TRACES_URL" in os.environ:
        from tracing import export_spans

        export_spans("invoices")
    if sys.argv[1:]:
        serve_http()
    else:
        server.run()
