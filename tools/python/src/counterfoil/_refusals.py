"""What the ledger's refusal of an event means for that event's file, and for the work below it."""

from collections.abc import Iterable

from ._notices import WHOLE_GOAL
from .event.v1.event_pb2 import Event
from .ledger.v1.ledger_pb2 import REASON_DAMAGED, REASON_FORBIDDEN, Refusal

_REMEMBERED = 10_000


def explain(refusal: Refusal) -> str:
    how = " as forbidden" if refusal.reason == REASON_FORBIDDEN else ""
    return f"the ledger refused it{how}: {refusal.field}: {refusal.message}"


def may_pass(refusal: Refusal, has_other_credential: bool) -> bool:
    """Whether the event may yet be taken, once the goal is mended or the right credential sends it."""
    return refusal.reason == REASON_DAMAGED or (refusal.reason == REASON_FORBIDDEN and has_other_credential)


class Gaps:
    """The latest refused events. The ledger waits for those before it decides on a request below them."""

    def __init__(self) -> None:
        self._refusals: dict[tuple[str, str], Refusal] = {}

    def add(self, event: Event, refusal: Refusal) -> None:
        self._refusals[_key(event)] = refusal
        if len(self._refusals) > _REMEMBERED:
            del self._refusals[next(iter(self._refusals))]

    def discard(self, event: Event) -> None:
        self._refusals.pop(_key(event), None)

    def find(self, goal: str, above: Iterable[str]) -> tuple[str, Refusal] | None:
        """The first of these events that was refused, in words, and its refusal."""
        for each in above:
            if refusal := self._refusals.get((goal, each)):
                return "the goal's opening" if each == WHOLE_GOAL else f"event {each} above it", refusal
        return None


def _key(event: Event) -> tuple[str, str]:
    return event.goal, WHOLE_GOAL if event.HasField("opened") else event.id
