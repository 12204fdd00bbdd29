"""What a scripted model does, in any framework."""

from dataclasses import dataclass, field

USAGE = (100, 7)
LIMIT = 50
ARGUMENTS = {"invoice": "INV-1"}


@dataclass(frozen=True)
class Ask:
    """Runs that agent as a tool."""

    agent: str


@dataclass(frozen=True)
class Transfer:
    agent: str


@dataclass
class Script:
    """Each turn is a list of calls to make at once: a tool's name, a name with arguments, an `Ask` or a `Transfer`.

    A turn may also be a coroutine function, which runs in the model. After the last turn, the model answers in words.
    """

    name: str
    turns: list
    tools: list = field(default_factory=list)
    asks: list = field(default_factory=list)
    transfers: list = field(default_factory=list)
    limit: int | None = LIMIT
    # Each request, as text.
    requests: list = field(default_factory=list)

    async def next(self, request):
        turn = self.turns[len(self.requests)] if len(self.requests) < len(self.turns) else []
        self.requests.append(str(request))
        if callable(turn):
            turn = await turn() or []
        return [(call, ARGUMENTS) if isinstance(call, str) else call for call in turn]

    def team(self):
        """This agent and all that control can be transferred to."""
        found = [self]
        for member in found:
            found += [other for other in member.transfers if not any(other is known for known in found)]
        return found
