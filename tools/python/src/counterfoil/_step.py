"""Work that is neither a tool call nor a handover."""

from opentelemetry.context import Context, get_current

from ._block import Block, Invocation, require_parentheses
from ._content import content, describe
from ._priced import Priced, outcome
from ._spans import foreign_span
from ._waiting import Waiter
from ._work import Place, Work, current
from .event.v1.event_pb2 import OUTCOME_RUNNING, Event, Step


class Stepping(Priced):
    """Only its end lies under it. Other work in its block lies beside it."""

    def __init__(self, place: Place, start: Event) -> None:
        super().__init__(place, start.id, None)
        self._start = start

    def _context(self) -> Context:
        return get_current()

    async def _begin(self, waiter: Waiter) -> None:
        self._link.outbox.put(self._start)

    def _end(self, error: BaseException | None) -> None:
        begun = self._start.step
        step = Step(operation=begun.operation, model=begun.model, outcome=outcome(error), cost=self._cost())
        end = self._inside.event(step=step, content=content(result=self.result, error=describe(error)))
        end.parent = self.id
        self._link.outbox.put(end)


def step(operation: str = "chat", *, model: str = "") -> Block[Work]:
    """Other work, which you can `charge` with tokens and money. Unlike a `model_call`, it never asks the ledger."""
    require_parentheses(operation)

    def make(_: Invocation) -> Work:
        place, begun = current()._inside, Step(operation=operation, model=model, outcome=OUTCOME_RUNNING)
        return Stepping(place, place.event(step=begun, span=foreign_span(place.parent)))

    return Block(make)
