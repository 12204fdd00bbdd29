"""An agent's use of a tool."""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from ._authorize import authorize
from ._block import Block, Invocation, require_parentheses
from ._content import content, describe, well_formed
from ._money import Money, encode_money
from ._omit import Omission
from ._openai_agents import tool_name
from ._priced import Priced, outcome, stated
from ._spans import foreign_span, is_span_of
from ._waiting import Waiter
from ._work import Place, Work, current
from .event.v1.event_pb2 import OUTCOME_RUNNING, Event, ToolCall

# The longest that a call keeps its span waiting, in seconds.
_HEAD_START = 1


class _Call(Priced):
    def __init__(self, inside: Place, start: Event, price: Money | None) -> None:
        super().__init__(inside, start.id, price)
        self._start = start
        call = start.tool_call
        # A span that reached the ledger first would be judged by its own name, which the scopes need not know.
        self._must_lead = is_span_of(call.alias) or (bool(call.capability) and is_span_of(call.tool))

    async def _begin(self, waiter: Waiter) -> None:
        if self._inside.enforce:
            await authorize(self, self._start, waiter)
        else:
            self._link.outbox.put(self._start)

    def _end(self, error: BaseException | None) -> None:
        call = ToolCall(tool=self._start.tool_call.tool, outcome=outcome(error), cost=self._cost())
        said = content(result=self.result, error=describe(error))
        self._link.outbox.put(self._inside.event(tool_call=call, content=said))

    async def _deliver(self, waiter: Waiter) -> None:
        await super()._deliver(waiter)
        if self._must_lead and not self._inside.enforce:
            outbox = self._link.outbox
            await outbox.drain(waiter, (outbox.failing_since or time.monotonic()) + _HEAD_START)


def tool_call(
    tool: str = "",
    *,
    alias: str = "",
    arguments: object = None,
    cost: Money | None = None,
    max_cost: Money | None = None,
    effect: Literal["reads", "changes"] | None = None,
    reversal_tool: str = "",
    reverses: str = "",
    capability: str = "",
    call_id: str = "",
    enforce: bool | None = None,
    approval_timeout: float | None = None,
    omit: Collection[str] = (),
) -> Block[Work]:
    """A call of `tool`. Give its `cost` if that is known beforehand, or else its `max_cost` and `charge` it later.

    `alias` is the name by which a framework knows the tool, so that its span counts as the same call. `reversal_tool`
    would undo it, and `reverses` is the id of a call that it undoes. `enforce` and `approval_timeout` are inherited
    unless given, and hold for all inside. As a decorator, it takes the function's name for `tool` or else for `alias`,
    and its arguments. The keys in `omit` are left out of the arguments, at any depth.
    """
    require_parentheses(tool)
    omission = Omission(omit)

    def make(invocation: Invocation) -> Work:
        if not (name := tool or invocation.name):
            raise ValueError("The tool needs a name. Only a decorator can take it from its function.")
        call = ToolCall(
            tool=well_formed(name),
            outcome=OUTCOME_RUNNING,
            call_id=well_formed(call_id),
            cost=stated(cost),
            effect=effect and f"EFFECT_{effect}".upper(),
            reversal_tool=reversal_tool,
            reverses=reverses,
            max_cost=encode_money(max_cost),
            capability=capability,
        )
        place = current()._inside
        known_as = alias or (invocation.function and tool_name(invocation.function)) or invocation.name
        # An alias that names the call around this one would make the two count as one.
        if (other := well_formed(known_as)) not in (call.tool, place.tool):
            call.alias = other
        if place.tool == call.tool:
            # Under a running call of the same tool, the ledger would take this for another report of that call.
            place = replace(place, parent=place.branches[-1])
        inside = place.inside(tool=call.tool, enforce=enforce, approval_timeout=approval_timeout)
        said = content(arguments=omission.apply(invocation.arguments if arguments is None else arguments, name))
        start = place.event(inside.parent, tool_call=call, content=said, span=foreign_span(place.parent))
        return _Call(inside, start, cost)

    return Block(make, omission if arguments is None else None, kind="tool_call")
