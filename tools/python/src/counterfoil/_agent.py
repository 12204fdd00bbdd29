"""Who does the work."""

from dataclasses import KW_ONLY, asdict, dataclass

from ._content import well_formed
from .event.v1 import event_pb2


@dataclass(frozen=True, kw_only=True)
class Card:
    """A remote agent's description of itself, and whether you have verified its signature."""

    url: str = ""
    digest: str = ""
    verified: bool = False


@dataclass(frozen=True)
class Agent:
    """An agent of which more than the name is known. `workload` is its identity, such as a SPIFFE id."""

    name: str
    _: KW_ONLY
    version: str = ""
    workload: str = ""
    model_digest: str = ""
    prompt_digest: str = ""
    tools_digest: str = ""
    card: Card | None = None


def encode_agent(agent: Agent | str) -> event_pb2.Agent:
    fields = asdict(Agent(agent) if isinstance(agent, str) else agent)
    if not fields["name"]:
        raise ValueError("The agent needs a name. Only a decorator can take it from its function.")
    fields["name"] = well_formed(fields["name"])
    return event_pb2.Agent(**fields)
