"""Carrying the goal and the branch to another process, as W3C Trace Context and Baggage."""

import math
from collections.abc import Collection, Mapping
from urllib.parse import quote, unquote

from opentelemetry import baggage, trace
from opentelemetry.context import Context, get_current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ._block import Block, Invocation, require_parentheses
from ._client import Client, default_client
from ._errors import NoGoal
from ._goal import is_identifier
from ._notices import WHOLE_GOAL
from ._scope import listed
from ._spans import ABOVE, ABOVE_CARRIED, BRANCH, GOAL, is_trace_id, members, new_trace_id
from ._waiting import Waiter
from ._work import Place, Work, current

_TRACE_CONTEXT = TraceContextTextMapPropagator()


def headers() -> dict[str, str]:
    """`traceparent` and `baggage` for a request that is made from here, with any other baggage of the context."""
    work, carrier = current(), dict[str, str]()
    _TRACE_CONTEXT.inject(carrier)
    if not carrier:
        _TRACE_CONTEXT.inject(carrier, work._context())
    others = {name: str(value) for name, value in baggage.get_all().items() if name not in (GOAL, BRANCH, ABOVE)}
    each = (members(work.goal, work._inside.branches) | others).items()
    carrier["baggage"] = ",".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in each)
    return carrier


def environ() -> dict[str, str]:
    """TRACEPARENT, BAGGAGE and COUNTERFOIL_LEDGER, to add to the environment of a process that is started from here."""
    carried = {name.upper(): value for name, value in headers().items()}
    return carried | {"COUNTERFOIL_LEDGER": current()._inside.client.url}


class _Resumed(Work):
    """A stretch of a branch that another process began, and whose end that process reports."""

    _is_outermost = True
    _is_branch = True

    def __init__(self, inside: Place, carried: Context) -> None:
        super().__init__(inside, inside.parent)
        self._carried = carried

    def _context(self) -> Context:
        return self._carried

    async def _begin(self, waiter: Waiter) -> None:
        await self._link.notices.catch_up(waiter, self._link.patience)
        self.check()


def resume(
    carrier: Mapping[str, object] | None = None,
    *,
    enforce: bool = False,
    approval_timeout: float = math.inf,
    subjects: Collection[str] = (),
    client: Client | None = None,
) -> Block[Work]:
    """Goes on in the branch that `carrier` names: a request's headers, an MCP `_meta`, or `os.environ`.

    With no carrier it reads the current OpenTelemetry context. The other options are those of `goal`, and are not
    carried over. It raises `NoGoal` if no goal is named, and `Stopped` if the branch has been stopped.
    """
    require_parentheses(carrier)

    def make(_: Invocation) -> Work:
        carried = get_current() if carrier is None else _extract(carrier)
        goal, branch, above = (str(baggage.get_baggage(name, carried) or "") for name in (GOAL, BRANCH, ABOVE))
        if not is_identifier(goal) or (branch != WHOLE_GOAL and not is_identifier(branch)):
            raise NoGoal(f"There is nothing to resume: the baggage has no valid {GOAL}, or an invalid {BRANCH}.")
        sent = f"{trace.get_current_span(carried).get_span_context().trace_id:032x}"
        place = Place(
            client=client or default_client(),
            goal=goal,
            trace_id=next(filter(is_trace_id, (goal, sent)), None) or new_trace_id(),
            parent=branch,
            branches=(WHOLE_GOAL, *filter(is_identifier, above.split(" ")[-ABOVE_CARRIED:]), branch),
            subjects=tuple(listed(subjects)),
            enforce=enforce,
            approval_timeout=approval_timeout,
        )
        return _Resumed(place, carried)

    return Block(make)


def _extract(carrier: Mapping[str, object]) -> Context:
    fields: dict[str, str] = {}
    for name, value in carrier.items():
        if isinstance(value, str):
            # A header may come several times.
            key = name.lower()
            fields[key] = f"{fields[key]},{value}" if key in fields else value
    carried = _TRACE_CONTEXT.extract(fields, baggage.clear())
    # OpenTelemetry's own reader would take a plus sign for a space.
    for member in fields.get("baggage", "").split(","):
        name, has_value, value = member.partition(";")[0].partition("=")
        if has_value:
            carried = baggage.set_baggage(unquote(name.strip()), unquote(value.strip()), carried)
    return carried
