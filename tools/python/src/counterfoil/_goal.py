"""A goal, from its opening to its close."""

import math
from collections.abc import Collection

from ._agent import Agent, encode_agent
from ._block import Block, Invocation, require_parentheses
from ._client import Client, default_client
from ._content import content, describe
from ._notices import WHOLE_GOAL
from ._omit import Omission
from ._scope import Scope, encode_scope, listed
from ._spans import foreign_span, is_trace_id, new_trace_id
from ._waiting import Waiter
from ._work import Place, Work
from .event.v1.event_pb2 import Closed, Event, Opened


class Goal(Work):
    """Set `met` to say whether the goal was met, and `delivered` to say whether the answer reached the person.

    Unless you do, a block that ends normally has delivered, and one that raises has done neither.
    """

    _is_outermost = True
    _is_branch = True

    def __init__(self, inside: Place, opening: Event) -> None:
        super().__init__(inside, opening.id)
        self.met: bool | None = None
        self.delivered: bool | None = None
        self._opening = opening

    async def _begin(self, waiter: Waiter) -> None:
        self._link.outbox.put(self._opening)

    def _end(self, error: BaseException | None) -> None:
        closed = Closed(delivered=error is None if self.delivered is None else bool(self.delivered))
        if self.met is not None or error is not None:
            closed.met = bool(self.met)
        said = content(result=self.result, error=describe(error))
        self._link.outbox.put(self._inside.event(closed=closed, content=said))


def goal(
    agent: Agent | str = "",
    *,
    task: object = None,
    person: str = "",
    owner: str = "",
    stoppers: Collection[str] = (),
    scope: Scope | None = None,
    enforce: bool = False,
    approval_timeout: float = math.inf,
    id: str | None = None,
    mandate: str = "",
    case_id: str = "",
    subjects: Collection[str] = (),
    omit: Collection[str] = (),
    client: Client | None = None,
) -> Block[Goal]:
    """A goal that `person` gives to `agent`. `owner` stands behind the answer, and `stoppers` can stop it.

    With `enforce`, each handover, tool call and model call in it asks the ledger first, and waits up to
    `approval_timeout` seconds if it is held. `subjects` are opaque ids of the people whom its content is about. As a
    decorator, it takes the agent from the function's name, and the task from its arguments. The keys in `omit` are
    left out of it, at any depth.
    """
    require_parentheses(agent)
    omission = Omission(omit)
    if id is not None and not is_identifier(id):
        raise ValueError("A goal's id must have 1 to 256 bytes, and no control character.")

    def make(invocation: Invocation) -> Goal:
        opened = Opened(
            person=person,
            agent=encode_agent(agent or invocation.name),
            owner=owner,
            scope=encode_scope(scope),
            stoppers=listed(stoppers),
            case_id=case_id,
            mandate=mandate,
        )
        trace_id = id if id and is_trace_id(id) else new_trace_id()
        top = Place(
            client=client or default_client(),
            goal=id or trace_id,
            trace_id=trace_id,
            parent="",
            branches=(WHOLE_GOAL,),
            subjects=tuple(listed(subjects)),
            enforce=enforce,
            approval_timeout=approval_timeout,
            agent=opened.agent.name,
        )
        inside = top.inside()
        said = content(task=omission.apply(invocation.arguments if task is None else task, opened.agent.name))
        return Goal(inside, top.event(inside.parent, opened=opened, content=said, span=foreign_span("")))

    return Block(make, omission if task is None else None)


def is_identifier(text: str) -> bool:
    has_bad_character = any(each < " " or each == "\x7f" or "\ud800" <= each <= "\udfff" for each in text)
    return not has_bad_character and 0 < len(text.encode()) <= 256
