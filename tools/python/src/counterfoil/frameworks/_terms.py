"""The options of `enforce`, and the work that they make of what a framework is about to do."""

import inspect
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TypeVar, cast

from .._block import Block, Invocation
from .._content import plain, well_formed
from .._handover import Handover, handover
from .._money import Money, encode_money
from .._omit import Omission
from .._priced import token_count
from .._scope import Scope, listed
from .._tool_call import _Call, tool_call
from .._work import Work, current

T = TypeVar("T")

_OUTPUT_TOKENS = 128_000
_UNSEEN_TOKENS = 200_000


@dataclass(frozen=True)
class Terms:
    agents: Mapping[str, Block[Handover]] = field(default_factory=dict)
    tools: Mapping[str, Block[Work]] = field(default_factory=dict)
    models: Mapping[str, Money] = field(default_factory=dict)
    hosted: Collection[str] = ()
    omission: Omission = field(default_factory=Omission)
    max_output_tokens: int = _OUTPUT_TOKENS
    unseen_input_tokens: int = _UNSEEN_TOKENS

    def has_agent(self, name: str) -> bool:
        return _match(self.agents, name) is not None

    def max_cost(self, model: str) -> Money | None:
        return _match(self.models, model)

    def handover(self, agent: str, task: object) -> Handover:
        """A handover from the current work, which has not begun."""
        block = _match(self.agents, agent) or handover()
        work = block._make(Invocation(agent, None if task is None else self._recorded(task)))
        # The current span may lie in the agent's own, which belongs under the handover.
        work._start.span = ""
        _enforce(work)
        return work

    def call(self, tool: str, arguments: object, function: object = None) -> Work:
        """A call from the current work, which has not begun. If `function` is decorated, it has those terms."""
        block, name, recorded = _match(self.tools, tool) or tool_call(), tool, self._recorded(arguments)
        decorated: Callable[..., object] | None = None
        if decoration := getattr(function, "_counterfoil_call", None):
            block, decorated = decoration
            name, recorded = (
                getattr(decorated, "__name__", tool),
                self._recorded(_defaults(decorated, block)) | recorded,
            )
        work = cast(_Call, block._make(Invocation(name, recorded)))
        if well_formed(tool) not in (work._start.tool_call.tool, current()._inside.tool):
            work._start.tool_call.alias = well_formed(tool)
        work._begun_for = decorated
        _enforce(work)
        return work

    def _recorded(self, given: object) -> dict[str, object]:
        # Unlike a block's own names, these are meant for all tools, and so need not match.
        fields = given if isinstance(given, Mapping) else {"input": given}
        return cast(dict[str, object], self.omission._prune(plain(fields), (), set()))


class Enforcer:
    """The `enforce` of one framework."""

    def __init__(self, install: Callable[[], None]) -> None:
        self.terms = Terms()
        self._install: Callable[[], None] | None = install
        self._lock = threading.Lock()

    def __call__(
        self,
        *,
        agents: Mapping[str, Scope | Block[Handover]] | None = None,
        tools: Mapping[str, Block[Work]] | None = None,
        models: Mapping[str, Money] | None = None,
        hosted: Collection[str] = (),
        omit: Collection[str] = (),
        max_output_tokens: int = _OUTPUT_TOKENS,
        unseen_input_tokens: int = _UNSEEN_TOKENS,
    ) -> None:
        """From now on, each tool call, handover and model call of the framework asks the ledger first.

        `agents` gives an agent its `Scope` or its `handover(...)`, `tools` gives a tool its `tool_call(...)`, and
        `models` gives a model with no price the most that one call can cost. Their keys are the framework's names, or
        patterns. `hosted` names the tools that may be offered though their calls cannot be intercepted. The keys in
        `omit` are left out of all arguments and tasks. `max_output_tokens` is reserved for a request that has no limit
        of its own, and `unseen_input_tokens` for one whose input is not all in it. A later call replaces all options.
        """
        handovers = {name: handover(scope=it) if isinstance(it, Scope) else it for name, it in (agents or {}).items()}
        _require("handover", handovers)
        _require("tool_call", tools or {})
        for cost in (models or {}).values():
            encode_money(cost)
        self.terms = Terms(
            agents=handovers,
            tools=dict(tools or {}),
            models=dict(models or {}),
            hosted=listed(hosted),
            omission=Omission(omit),
            max_output_tokens=token_count(max_output_tokens),
            unseen_input_tokens=token_count(unseen_input_tokens),
        )
        with self._lock:
            if self._install:
                self._install()
                self._install = None


def _enforce(work: Work) -> None:
    """Whatever its block or its goal says."""
    work._inside, work._is_enforced = replace(work._inside, enforce=True), True


def _require(kind: str, blocks: Mapping[str, object]) -> None:
    for name, block in blocks.items():
        if not isinstance(block, Block) or block._kind != kind:
            raise TypeError(f"The terms of {name!r} must be a counterfoil.{kind}(...), and {block!r} is none.")


def _match(entries: Mapping[str, T], name: str) -> T | None:
    """The entry with that name, or else the first whose pattern matches."""
    if name in entries:
        return entries[name]
    return next((entry for pattern, entry in entries.items() if fnmatchcase(name, pattern)), None)


def _defaults(function: Callable[..., object], block: Block[Work]) -> dict[str, object]:
    """The arguments that its decorator would see beside the model's, such as a framework's context that it omits."""
    parameters = inspect.signature(function).parameters
    omitted = block._omission._paths if block._omission else {}
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    return dict.fromkeys(parameters.keys() & omitted) | defaults
