"""A stdio server made with the `mcp` package. `export` runs until it is cancelled, and marks its progress in a file."""

import os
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


if __name__ == "__main__":
    if "TRACES_URL" in os.environ:
        from tracing import export_spans

        export_spans("invoices")
    server.run()
