"""An agent that traces as a framework does, and calls the MCP server whose command it is given. It prints its trace id.

It is a program of its own because the `mcp` package uses the process's one tracer provider.
"""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters
from opentelemetry import trace
from tracing import export_spans


def span(operation, kind, name):
    attributes = {"gen_ai.operation.name": operation, f"gen_ai.{kind}.name": name}
    return trace.get_tracer("host").start_as_current_span(f"{operation} {name}", attributes=attributes)


async def main(command, *args):
    async with Client(StdioServerParameters(command=command, args=list(args), env=dict(os.environ))) as tools:
        with span("invoke_agent", "agent", "assistant") as root, span("invoke_agent", "agent", "clerk"):
            for invoice in ("INV-1001", "INV-0"):
                with span("execute_tool", "tool", "lookup"):
                    await tools.call_tool("lookup", {"invoice": invoice})
            # With no span of the framework's, the server's is the only other report.
            await tools.call_tool("lookup", {"invoice": "INV-1001"})
    print(f"{root.get_span_context().trace_id:032x}")


if __name__ == "__main__":
    export_spans("host")
    asyncio.run(main(*sys.argv[1:]))
