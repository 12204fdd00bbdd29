"""Record, authorize and stop the work of AI agents, with the Counterfoil ledger that COUNTERFOIL_LEDGER names."""

from . import _pools  # noqa: F401
from ._agent import Agent, Card
from ._block import Block
from ._carry import environ, headers, resume
from ._client import Client, flush
from ._credentials import Credentials
from ._errors import (
    Denied,
    Disputed,
    Error,
    Held,
    NoGoal,
    QueueFull,
    Refused,
    Stopped,
    Unauthorized,
    Undelivered,
    Unreachable,
)
from ._goal import Goal, goal
from ._handover import Handover, handover
from ._model_call import ModelCall, model_call
from ._money import Money
from ._scope import Approval, Budget, DataPolicy, Range, Scope
from ._step import step
from ._tool_call import tool_call
from ._version import __version__
from ._work import Work, current

__all__ = [
    "Agent",
    "Approval",
    "Block",
    "Budget",
    "Card",
    "Client",
    "Credentials",
    "DataPolicy",
    "Denied",
    "Disputed",
    "Error",
    "Goal",
    "Handover",
    "Held",
    "ModelCall",
    "Money",
    "NoGoal",
    "QueueFull",
    "Range",
    "Refused",
    "Scope",
    "Stopped",
    "Unauthorized",
    "Undelivered",
    "Unreachable",
    "Work",
    "__version__",
    "current",
    "environ",
    "flush",
    "goal",
    "handover",
    "headers",
    "model_call",
    "resume",
    "step",
    "tool_call",
]
