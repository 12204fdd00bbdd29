"""The context manager and decorator that every kind of work comes as."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Callable
from types import TracebackType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

from opentelemetry import context

from ._cancel import Canceller
from ._errors import Stopped
from ._omit import Omission
from ._openai_agents import follow_context
from ._waiting import Suspending, Waiter, finish, sync_waiter
from ._work import CURRENT, Work, is_called_off

W = TypeVar("W", bound=Work)
P = ParamSpec("P")
R = TypeVar("R")


class Invocation(NamedTuple):
    """What a decorator knows of its work. It is empty for a `with`."""

    name: str = ""
    arguments: dict[str, object] | None = None
    function: Callable[..., object] | None = None


class Block(Generic[W]):
    """Use it with `with` or `async with`, or to decorate a function or a coroutine function."""

    def __init__(self, make: Callable[[Invocation], W], omission: Omission | None = None, kind: str = "") -> None:
        self._make = make
        self._kind = kind
        # What is left out of the function's arguments, if those are recorded.
        self._omission = omission
        self._run: _Run[W] | None = None

    def __enter__(self) -> W:
        return finish(self._enter(sync_waiter()))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        finish(self._leave(error, sync_waiter()))

    async def __aenter__(self) -> W:
        return await self._enter(Suspending())

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await self._leave(error, Suspending())

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        name = getattr(function, "__name__", type(function).__name__)
        bodies = (function, type(function).__call__)
        if any(inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body) for body in bodies):
            raise TypeError(
                f"{name} is a generator, which runs after it returns. Put a `with` around the loop over it."
            )
        signature = inspect.signature(function)
        if self._omission:
            self._omission.check(name, signature)

        def block(args: tuple[object, ...], kwargs: dict[str, object]) -> Block[W] | contextlib.nullcontext[Work]:
            if self._kind == "tool_call" and (begun := CURRENT.get()) and begun._begun_for is function:
                begun._begun_for = None
                return contextlib.nullcontext(begun)
            invocation = Invocation(name, _arguments(signature.bind(*args, **kwargs)), function)
            return Block(lambda _: self._make(invocation))

        @functools.wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            async with block(args, kwargs) as work:
                return _keep(work, await cast(Any, function)(*args, **kwargs))

        @functools.wraps(function)
        def called(*args: P.args, **kwargs: P.kwargs) -> R:
            with block(args, kwargs) as work:
                result = function(*args, **kwargs)
                if inspect.iscoroutine(result):
                    result.close()
                    raise TypeError(f"{name} returns a coroutine, which would run outside its block. Make it async.")
                return _keep(work, result)

        decorated = cast(Callable[P, R], awaited) if any(map(inspect.iscoroutinefunction, bodies)) else called
        if self._kind == "tool_call":
            # A framework's hook asks on the decorator's terms, and the two are one call.
            vars(decorated)["_counterfoil_call"] = (self, function)
        return decorated

    async def _enter(self, waiter: Waiter) -> W:
        if self._run:
            raise RuntimeError("This block is in use. Make a new one for each `with`.")
        run = self._run = _Run(self._make(Invocation()))
        try:
            await run.enter(waiter)
        except BaseException:
            self._run = None
            raise
        return run.work

    async def _leave(self, error: BaseException | None, waiter: Waiter) -> None:
        run, self._run = self._run, None
        if run:
            await run.leave(error, waiter)


class _Run(Generic[W]):
    """One pass through a block."""

    def __init__(self, work: W) -> None:
        self.work = work

    async def begin(self, waiter: Waiter) -> None:
        """Begins the work, and leaves the caller's context and task as they are."""
        work = self.work
        self._unfollow = work._follow(work._link, work._stop)
        try:
            if work._is_first_after_fork:
                await work._link.notices.catch_up(waiter, work._link.patience)
            work.check()
            await work._link.admit(waiter)
            work.check()
            await work._begin(waiter)
        except BaseException as error:
            self._unfollow()
            # A request that was given up has an end too.
            if work._is_first_after_fork and isinstance(error, Exception):
                await work._link.deliver(waiter, work.goal)
            raise

    def end(self, error: BaseException | None) -> None:
        self._unfollow()
        self.work._has_ended = True
        self.work._end(error)

    async def enter(self, waiter: Waiter) -> None:
        await self.begin(waiter)
        work = self.work
        self._restore_spans = follow_context() if work._is_branch else lambda: None
        self._own_token = CURRENT.set(work)
        self._trace_token = context.attach(work._context())
        self._canceller = Canceller(work._stop)

    async def leave(self, error: BaseException | None, waiter: Waiter) -> None:
        work = self.work
        # A block in a generator may be left in another context, which it never changed.
        with contextlib.suppress(ValueError):
            CURRENT.reset(self._own_token)
            context.detach(self._trace_token)
            self._restore_spans()
        if work._is_inherited:
            return  # The end is for the process that began the work to report.
        is_own_cancellation = self._canceller.finish()
        if isinstance(error, asyncio.CancelledError):
            is_the_stop = is_own_cancellation
        else:
            # A task group gathers the stops of its tasks into one exception of another kind.
            is_group = isinstance(error, Exception) and not isinstance(error, Stopped) and is_called_off(error)
            is_the_stop = is_group and work.stopped
        if work._is_outermost:
            work._inside.lease.end()
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        self.end(work._stopped() if is_the_stop else None if is_clean_exit else error)
        if is_the_stop or isinstance(error, Exception | SystemExit | None):
            await work._deliver(waiter)
        if is_the_stop:
            raise work._stopped() from error


def require_parentheses(first: object) -> None:
    if callable(first):
        raise TypeError("This decorator needs its parentheses, as in @counterfoil.tool_call().")


def _arguments(bound: inspect.BoundArguments) -> dict[str, object]:
    bound.apply_defaults()
    arguments: dict[str, object] = {}
    for position, (name, value) in enumerate(bound.arguments.items()):
        if position == 0 and name in ("self", "cls"):
            continue
        if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            # A keyword must not hide the positional argument of that name from the bounds.
            arguments = value | arguments
        else:
            arguments[name] = value
    return arguments


def _keep(work: Work, result: R) -> R:
    if work.result is None:
        work.result = result
    return result
