"""Keeps a framework's spans in a goal whose id is not their trace id. This module needs opentelemetry-sdk."""

from opentelemetry import baggage
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor

from ._spans import GOAL
from ._work import CURRENT

__all__ = ["GoalStamp"]


class GoalStamp(SpanProcessor):
    """Gives each span that starts inside a goal the attribute `counterfoil.goal`."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        work = CURRENT.get()
        if goal := baggage.get_baggage(GOAL, parent_context) or (work and work.goal):
            span.set_attribute(GOAL, str(goal))
