"""A question to a model, which the ledger can refuse."""

from opentelemetry.context import Context, get_current

from ._authorize import authorize
from ._block import Block, Invocation, require_parentheses
from ._content import well_formed
from ._money import Money, encode_money
from ._priced import token_count
from ._spans import foreign_span, with_span
from ._step import Stepping
from ._waiting import Waiter
from ._work import Place, current
from .event.v1.event_pb2 import OUTCOME_RUNNING, Cost, Event, Step


class ModelCall(Stepping):
    """`charge` it with its real tokens. Set `unbilled` if it is about to fail and the provider charges nothing."""

    def __init__(self, place: Place, start: Event, enforce: bool | None) -> None:
        super().__init__(place, start)
        self.unbilled = False
        self._asks = place.enforce if enforce is None else enforce
        self._is_enforced |= self._asks

    def _context(self) -> Context:
        # The ledger counts a provider's span as the same call only if it lies under this one.
        return with_span(self.id, get_current())

    async def _begin(self, waiter: Waiter) -> None:
        if self._asks:
            await authorize(self, self._start, waiter)
        else:
            await super()._begin(waiter)

    def _cost(self) -> Cost | None:
        return super()._cost() or (Cost(unbilled=True) if self.unbilled else None)


def model_call(
    model: str,
    *,
    max_input_tokens: int = 0,
    max_output_tokens: int = 0,
    max_cost: Money | None = None,
    operation: str = "chat",
    enforce: bool | None = None,
) -> Block[ModelCall]:
    """A call of `model` that sends and gets at most so many tokens. `charge` it with the real ones.

    If it is enforced, it runs only if the budgets have room for those tokens at the ledger's price. Give `max_cost`
    for a model that has no price there. `enforce` is inherited unless given.
    """
    require_parentheses(model)
    if not model:
        raise ValueError("The model needs a name.")
    begun = Step(
        operation=well_formed(operation),
        model=well_formed(model),
        outcome=OUTCOME_RUNNING,
        max_cost=encode_money(max_cost),
        max_input_tokens=token_count(max_input_tokens),
        max_output_tokens=token_count(max_output_tokens),
    )

    def make(_: Invocation) -> ModelCall:
        place = current()._inside
        return ModelCall(place, place.event(step=begun, span=foreign_span(place.parent)), enforce)

    return Block(make)
