"""Event ids, and their place in the OpenTelemetry context."""

import re
import secrets
from collections.abc import Sequence

from opentelemetry import baggage, trace
from opentelemetry.context import Context

GOAL = "counterfoil.goal"
BRANCH = "counterfoil.branch"
ABOVE = "counterfoil.above"
# So many of the branches above are carried, the nearest ones.
ABOVE_CARRIED = 32


class _EventSpan(trace.NonRecordingSpan):
    """Stands for an event of the client's own."""


def is_trace_id(text: str) -> bool:
    return re.fullmatch("(?!0{32})[0-9a-f]{32}", text) is not None


def new_trace_id() -> str:
    return _random_hex(32)


def new_event_id(trace_id: str) -> str:
    return f"{trace_id}-{_random_hex(16)}"


def foreign_span(parent: str) -> str:
    """The current span as an event id, or nothing if it is the client's own."""
    span = trace.get_current_span()
    context = span.get_span_context()
    event_id = f"{context.trace_id:032x}-{context.span_id:016x}"
    return event_id if context.is_valid and not isinstance(span, _EventSpan) and event_id != parent else ""


def is_span_of(tool: str) -> bool:
    """Whether the current span is a framework's for a call of `tool`."""
    span = trace.get_current_span()
    said = getattr(span, "attributes", None) or {}
    return bool(tool) and tool in (getattr(span, "name", ""), said.get("gen_ai.tool.name"), said.get("tool.name"))


def with_span(event_id: str, context: Context) -> Context:
    trace_id, span_id = (int(part, 16) for part in event_id.split("-"))
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    return trace.set_span_in_context(_EventSpan(trace.SpanContext(trace_id, span_id, False, flags)), context)


def members(goal: str, branches: Sequence[str]) -> dict[str, str]:
    """The baggage of work in the last of `branches`.

    A stop's notice cannot list a branch whose handover has yet to reach the ledger, so it also names those above.
    """
    above = [branch for branch in branches[:-1] if branch and " " not in branch][-ABOVE_CARRIED:]
    return {GOAL: goal, BRANCH: branches[-1]} | ({ABOVE: " ".join(above)} if above else {})


def with_baggage(goal: str, branches: Sequence[str], context: Context) -> Context:
    context = baggage.remove_baggage(ABOVE, context)
    for name, value in members(goal, branches).items():
        context = baggage.set_baggage(name, value, context)
    return context


def _random_hex(digits: int) -> str:
    return f"{1 + secrets.randbelow(16**digits - 1):0{digits}x}"
