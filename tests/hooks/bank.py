"""An MCP server on standard input. It adds the name of each tool that runs to the file that is named."""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")


def _note(tool: str) -> str:
    with Path(sys.argv[1]).open("a") as ran:
        ran.write(f"{tool}\n")
    return "fine"


@server.tool()
def find(invoice: str) -> str:
    return _note("find")


@server.tool()
def pay(invoice: str) -> str:
    return _note("pay")


server.run()
