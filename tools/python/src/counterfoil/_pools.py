"""Keeping a pool's workers from doing one goal's tasks in another.

A worker inherits the block in which it was forked, and the standard library's pools tell it nothing of who gives it a
task. So once a process forks inside a goal, their methods send that along.
"""

import functools
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from opentelemetry import context

from ._fork import at_fork
from ._work import CURRENT

# The methods that take a task's function first. All others go through these.
_POOLS = {
    ("multiprocessing.pool", "Pool"): "apply_async map map_async starmap starmap_async imap imap_unordered",
    ("concurrent.futures.process", "ProcessPoolExecutor"): "submit",
}
_MARK = "_counterfoil_sends_origin"


@dataclass(frozen=True)
class _Task:
    function: Callable[..., object]
    origin: Hashable

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        work = CURRENT.get()
        if not work or not work._is_inherited or _origin() == self.origin:
            return self.function(*args, **kwargs)
        own, traced = CURRENT.set(None), context.attach(context.Context())
        try:
            return self.function(*args, **kwargs)
        finally:
            context.detach(traced)
            CURRENT.reset(own)


def _origin() -> Hashable:
    """What decides how new work would be judged and recorded here."""
    if not (work := CURRENT.get()):
        return None
    place = work._inside
    return place.goal, place.branches[-1], place.enforce, place.subjects


def _sending_origin(method: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(method)
    def sending(pool: object, /, *args: Any, **kwargs: Any) -> object:
        if args:
            args = (_Task(args[0], _origin()), *args[1:])
        elif "func" in kwargs:
            kwargs["func"] = _Task(kwargs["func"], _origin())
        return method(pool, *args, **kwargs)

    setattr(sending, _MARK, True)
    return sending


def _cover_pools() -> None:
    for (module, name), methods in _POOLS.items():
        if CURRENT.get() and (pool := getattr(sys.modules.get(module), name, None)):
            for method in methods.split():
                if not hasattr(getattr(pool, method), _MARK):
                    setattr(pool, method, _sending_origin(getattr(pool, method)))


at_fork(before=_cover_pools)
