"""Putting a framework's span under the event that reports the same work, so that the ledger counts them as one."""

import re

from opentelemetry import trace
from opentelemetry.context import Context

from .._spans import with_span


def is_span_id(event_id: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}-[0-9a-f]{16}", event_id) is not None


def under(event_id: str, context: Context) -> Context:
    """The context for spans that have yet to start."""
    return with_span(event_id, context) if event_id else context


def move(span: trace.Span | None, event_id: str) -> None:
    """For a span that has started, from an instrumentation that chooses parents by itself.

    OpenTelemetry has no call for this. If its SDK keeps the parent elsewhere, work shows twice, but is enforced.
    """
    span = getattr(span, "__wrapped__", span)
    if span and event_id and span.is_recording() and hasattr(span, "_parent"):
        parent = trace.get_current_span(with_span(event_id, Context())).get_span_context()
        if parent.trace_id == span.get_span_context().trace_id:
            span._parent = parent
