"""Finding the tools that a provider runs, in a request that is written in the provider's own notation."""

from collections.abc import Mapping
from typing import Any


def hosted_in(request: object) -> list[str]:
    """The names of the hosted tools in the fields of a `request`, and in those of its `extra_body`."""
    if not isinstance(request, Mapping):
        return []
    names = [name for tool in request.get("tools") or () for name in _hosted_names(tool)]
    if request.get("mcp_servers"):
        names.append("mcp_servers")
    if _has_search(request):
        names.append("web_search")
    # The provider keeps such a prompt with its tools, and the request does not show them.
    if isinstance(request.get("prompt"), Mapping):
        names.append("stored_prompt")
    return names + hosted_in(request.get("extra_body"))


def _has_search(request: Mapping[str, Any]) -> bool:
    search = request.get("search_parameters")
    return (
        request.get("web_search_options") is not None
        or bool(request.get("enable_search"))
        or (isinstance(search, Mapping) and search.get("mode") != "off")
        or any(isinstance(plugin, Mapping) and plugin.get("id") == "web" for plugin in request.get("plugins") or ())
    )


def _hosted_names(tool: object) -> list[str]:
    """The providers' notations have in common that a tool of the program's own comes with a schema or as a function."""
    if not isinstance(tool, Mapping):
        return []
    if tool.get("type") in ("function", "custom", "tool_search") or tool.keys() & {
        "input_schema",
        "parameters",
        "toolSpec",
    }:
        return []
    if "type" in tool:
        return [str(tool.get("name") or tool["type"])]
    own = ("function_declarations", "functionDeclarations", "name", "description", "cachePoint")
    return [str(key) for key, value in tool.items() if value is not None and key not in own]
