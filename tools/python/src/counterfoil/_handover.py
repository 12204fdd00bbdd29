"""Work that one agent hands to another."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from ._agent import Agent, encode_agent
from ._authorize import authorize
from ._block import Block, Invocation, require_parentheses
from ._content import content, describe
from ._money import Money, encode_money
from ._omit import Omission
from ._priced import Priced, stated
from ._scope import Scope, encode_scope, listed
from ._spans import foreign_span
from ._waiting import Waiter
from ._work import Place, current, is_called_off
from .event.v1 import event_pb2
from .event.v1.event_pb2 import Event, HandoverUpdate


class Handover(Priced):
    """Set `exhausted` if the child gave up because its budget ran out."""

    _is_branch = True

    def __init__(self, inside: Place, start: Event, price: Money | None) -> None:
        super().__init__(inside, start.id, price)
        self.exhausted = False
        self._start = start

    async def _begin(self, waiter: Waiter) -> None:
        if self._inside.enforce:
            await authorize(self, self._start, waiter)
            self._link.outbox.put(self._inside.event(handover_update=HandoverUpdate(state=event_pb2.STATE_WORKING)))
        else:
            self._start.handover.state = event_pb2.STATE_WORKING
            self._link.outbox.put(self._start)

    def _end(self, error: BaseException | None) -> None:
        if self.exhausted:
            state = event_pb2.STATE_EXHAUSTED
        elif error is None:
            # Not merely completed: the code after the block is the parent's, and has the result.
            state = event_pb2.STATE_RETURNED
        else:
            state = event_pb2.STATE_CANCELLED if is_called_off(error) else event_pb2.STATE_FAILED
        update = HandoverUpdate(state=state, cost=self._cost())
        said = content(result=self.result, error=describe(error))
        self._link.outbox.put(self._inside.event(handover_update=update, content=said))


def handover(
    to: Agent | str = "",
    *,
    task: object = None,
    scope: Scope | None = None,
    shape: Literal["subagent", "peer", "remote"] | None = None,
    cost: Money | None = None,
    max_cost: Money | None = None,
    contract: Collection[str] = (),
    purpose: str = "",
    legal_basis: str = "",
    task_id: str = "",
    enforce: bool | None = None,
    approval_timeout: float | None = None,
    omit: Collection[str] = (),
) -> Block[Handover]:
    """A branch in which the agent `to` works. It is a subagent, or remote if it has a card, unless `shape` says.

    `cost` is the agent's own price, and `max_cost` the most that the whole branch can cost. `contract` lists the keys
    that its result must have. `enforce` and `approval_timeout` are inherited unless given, and hold for all inside. As
    a decorator, it takes the agent from the function's name, and the task from its arguments. The keys in `omit` are
    left out of the task, at any depth.
    """
    require_parentheses(to)
    omission = Omission(omit)

    def make(invocation: Invocation) -> Handover:
        agent, fields = encode_agent(to or invocation.name), listed(contract)
        given = event_pb2.Handover(
            to=agent,
            shape=f"SHAPE_{shape or ('remote' if agent.HasField('card') else 'subagent')}".upper(),
            scope=encode_scope(scope),
            purpose=purpose,
            contract=event_pb2.Contract(fields=fields) if fields else None,
            legal_basis=legal_basis,
            cost=stated(cost),
            max_cost=encode_money(max_cost),
            task_id=task_id,
        )
        place = current()._inside
        inside = replace(place.inside(enforce=enforce, approval_timeout=approval_timeout), agent=agent.name)
        said = content(task=omission.apply(invocation.arguments if task is None else task, agent.name))
        start = place.event(inside.parent, handover=given, content=said, span=foreign_span(place.parent))
        return Handover(inside, start, cost)

    return Block(make, omission if task is None else None, kind="handover")
