"""A model call that a framework is about to make."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import Collection, Iterator, Mapping

from opentelemetry import context

from .._block import Invocation
from .._block import _Run as Pass
from .._errors import Refused
from .._model_call import model_call
from .._money import Money
from .._waiting import Waiter
from .._work import Work
from ._terms import Terms

# For what a provider puts around a request, such as its instructions on using tools.
_FRAMING_TOKENS = 1_000
# The frameworks' words for a part whose tokens do not follow from its bytes.
_MEDIA_KEYS = {"inline_data", "file_data", "file_id", "file_uri", "file_url", "image_url"}
_MEDIA_KINDS = {"image", "audio", "video", "file", "document", "media", "binary", "input_audio", "item_reference"}
_MEDIA_KINDS |= {"image-url", "audio-url", "video-url", "document-url", "uploaded-file"}
# Statuses by which a provider declines a request, as opposed to giving up on one.
_DECLINED = {400, 401, 402, 403, 404, 409, 413, 422, 429, 503, 529}


class Question:
    """`request` is all that is sent. `has_more` says that the provider adds input, such as a stored conversation.

    `hosted` are the offered tools whose calls cannot be intercepted. Each is asked for now, as one call.
    """

    def __init__(
        self,
        terms: Terms,
        model: str,
        request: object,
        max_output_tokens: int | None,
        hosted: Collection[str] = (),
        has_more: bool = False,
    ) -> None:
        if unlisted := sorted(set(hosted).difference(terms.hosted)):
            raise Refused(
                f"The model is offered {', '.join(unlisted)}, whose calls cannot be asked for one by one. "
                f"Take that away, or ask before each model call with enforce(hosted={unlisted!r})."
            )
        sizes = list(_sizes(request))
        unseen = terms.unseen_input_tokens if has_more or hosted or None in sizes else 0
        block = model_call(
            model,
            max_input_tokens=sum(filter(None, sizes)) + _FRAMING_TOKENS + unseen,
            max_output_tokens=max_output_tokens or terms.max_output_tokens,
            max_cost=terms.max_cost(model),
            enforce=True,
        )
        self.work = block._make(Invocation())
        # The input and output tokens that the provider has reported so far.
        self.usage = (0, 0)
        self._works: list[Work] = [*(terms.call(tool, {}) for tool in sorted(set(hosted))), self.work]
        self._begun: list[Pass[Work]] = []

    async def begin(self, waiter: Waiter) -> None:
        try:
            for each in map(Pass, self._works):
                await each.begin(waiter)
                self._begun.append(each)
        except BaseException:
            self.withdraw()
            raise

    def withdraw(self) -> None:
        """Ends a call that was never sent."""
        self.work.unbilled = True
        for each in self._begun:
            if price := getattr(each.work, "_price", None):
                each.work.charge(Money(0, price.currency))
        self.end(asyncio.CancelledError("The request was never sent."))

    def end(self, error: BaseException | None) -> None:
        if not self.work._has_ended:
            self.work.charge(input_tokens=self.usage[0], output_tokens=self.usage[1])
            self.work.unbilled |= _is_declined(error)
        while self._begun:
            self._begun.pop().end(error)

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.end(error)
            raise
        self.end(None)

    @contextlib.contextmanager
    def as_span(self) -> Iterator[None]:
        token = context.attach(self.work._context())
        try:
            yield
        finally:
            context.detach(token)


def _is_declined(error: BaseException | None) -> bool:
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return isinstance(status, int) and status in _DECLINED and not getattr(error, "in_stream", False)


def _sizes(value: object) -> Iterator[int | None]:
    """The bytes of each piece of `value`, since no token is shorter than a byte. For media it gives None."""
    if isinstance(value, type) and (schema := getattr(value, "model_json_schema", None)):
        value = schema()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    elif hasattr(type(value), "model_dump"):
        value = dict(value)  # type: ignore[call-overload]
    match value:
        case None:
            pass
        case Mapping() if _is_media(value):
            yield None
        case Mapping():
            for key, item in value.items():
                if item is not None:
                    yield from _sizes(key)
                    yield from _sizes(item)
        case list() | tuple() | set() | frozenset():
            for item in value:
                yield from _sizes(item)
        case bytes():
            yield len(value)
        case _:
            # With its quotes, escapes and a separator.
            yield len(json.dumps(str(value), ensure_ascii=False).encode(errors="replace")) + 1


def _is_media(part: Mapping[object, object]) -> bool:
    kinds = (part.get("type"), part.get("kind"))
    has_kind = any(isinstance(kind, str) and kind in _MEDIA_KINDS for kind in kinds)
    # A tool's schema may have a property of such a name.
    values = filter(None, map(part.get, _MEDIA_KEYS))
    return has_kind or any(not isinstance(it, Mapping) or it.keys() & {"url", "data", "file_uri"} for it in values)
