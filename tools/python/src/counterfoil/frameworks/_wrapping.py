"""Getting into every run of a framework that has no hook for a whole process."""

import functools
from collections.abc import Callable
from typing import Any

from .._errors import Refused

_MARK = "_counterfoil_wrapper"


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function or a method. `wrapper` gets the original before the arguments."""
    original = getattr(owner, name)
    if getattr(original, _MARK, None) is wrapper:
        return

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(wrapped, _MARK, wrapper)
    setattr(owner, name, wrapped)


def wrap_subclasses(base: type, wrappers: dict[str, Callable[..., Any]]) -> None:
    """Wraps those methods in each subclass of `base`, also in one that is defined later."""

    def cover(subclass: type) -> None:
        for name, wrapper in wrappers.items():
            wrap(subclass, name, wrapper)
        cover_all(type.__subclasses__(subclass))

    def cover_all(subclasses: list[type]) -> None:
        for each in subclasses:
            cover(each)

    def init_subclass(subclass: type, /, **options: Any) -> None:
        super(base, subclass).__init_subclass__(**options)  # type: ignore[arg-type]
        cover(subclass)

    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment, method-assign]
    cover_all(type.__subclasses__(base))


def refuse_live(*_: object, **__: object) -> None:
    raise Refused("A live session keeps its model running, so its model calls cannot be asked for.")
