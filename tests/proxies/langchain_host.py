"""Makes wire/mcp/langchain-*.jsonl: scripted LangChain agents, traced by OpenInference, with tools behind the proxy.

    python langchain_host.py adapters|builtin PYTHON > FILE

It needs a ledger in COUNTERFOIL_LEDGER, `counterfoil` on the PATH, and a PYTHON that can run sdk_server.py. The saved
runs are from langchain 1.7.1 and openinference-instrumentation-langchain 0.1.90, with langchain-mcp-adapters 0.3.2
or with langchain[mcp].
"""

import asyncio
import json
import os
import secrets
import sys
import urllib.request
from contextlib import asynccontextmanager
from pathlib import Path

GOAL, LEDGER = secrets.token_hex(16), os.environ["COUNTERFOIL_LEDGER"]


@asynccontextmanager
async def connect(kind, python):
    args = ["proxy", "mcp", "--pin", "--goal", GOAL, "--", python, str(Path(__file__).with_name("sdk_server.py"))]
    env = {name: os.environ[name] for name in ("PATH", "COUNTERFOIL_LEDGER", "COUNTERFOIL_SPOOL") if name in os.environ}
    server = {"command": "counterfoil", "args": args, "env": env, "transport": "stdio"}
    if kind == "builtin":
        from langchain.mcp import MCPAdapter

        async with MCPAdapter({"mcpServers": {"invoices": server}}) as adapter:
            yield await adapter.list_tools()
    else:
        from langchain_mcp_adapters.client import MultiServerMCPClient
        from langchain_mcp_adapters.tools import load_mcp_tools

        async with MultiServerMCPClient({"invoices": server}).session("invoices") as session:
            yield await load_mcp_tools(session, server_name="invoices", tool_name_prefix=True)


async def work(kind, python):
    from langchain.agents import create_agent
    from langchain.tools import tool
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    def agent(name, tools, *steps):
        calls = [[{"name": it.name, "args": args, "id": secrets.token_hex(4)} for it, args in step] for step in steps]
        script = [*(AIMessage("", tool_calls=step) for step in calls), AIMessage("Done.")]
        return create_agent(Scripted(messages=iter(script)), tools, name=name)

    async with connect(kind, python) as tools:
        [lookup] = (it for it in tools if it.name.endswith("lookup"))
        known, unknown = (lookup, {"invoice": "INV-1001"}), (lookup, {"invoice": "INV-0"})
        clerk = agent("clerk", [lookup], [known, known], [unknown])

        @tool(description="Asks the clerk.")
        async def ask_clerk():
            return (await clerk.ainvoke({"messages": [("user", "Look.")]}))["messages"][-1].content

        await agent("manager", [lookup, ask_clerk], [known], [(ask_clerk, {})]).ainvoke({"messages": [("user", "Go.")]})


if __name__ == "__main__":
    os.environ.update(
        LANGSMITH_TRACING="false",
        LANGCHAIN_TRACING_V2="false",
        FASTMCP_CHECK_FOR_UPDATES="off",
        TRACES_URL=f"{LEDGER}/v1/traces",
    )
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from tracing import export_spans

    export_spans("host", {"counterfoil.goal": GOAL})
    LangChainInstrumentor().instrument()
    asyncio.run(work(*sys.argv[1:]))
    with urllib.request.urlopen(f"{LEDGER}/v1/goals/{GOAL}/events?page_size=1000") as page:
        for entry in json.load(page)["entries"]:
            content = {
                field["name"]: field["text"] for field in entry.get("content", []) if field["name"] == "arguments"
            }
            print(json.dumps(entry["event"] | ({"content": content} if content else {}), separators=(",", ":")))
