"""Telling whether a text is another with markers in the place of some parts.

The client has no rules for secrets, so it cannot tell whether those parts were secret. It can tell that nothing else
was added or changed, and that JSON has kept its shape. Each search starts where the last one ended, so the time is
linear.
"""

import json
import re

_MARKER = re.compile(rb"\[redacted:(?:authorization|cookie|key|password|private-key|secret|token|custom-[0-9a-f]{4})\]")
# A quote at any level of nesting, in a masked text.
_QUOTE = re.compile(rb"[\"']|\xfe*\xff")
_NUMBER = re.compile(rb"(?<![0-9.])-?[0-9][0-9.eE+-]*")
_END_OF_KEY = re.compile(rb'"\s*:')


def has_marker(text: str) -> bool:
    return _MARKER.search(text.encode()) is not None


def is_redacted(stored: str, sent: str) -> bool:
    """Whether `stored` is `sent`, but that each of its markers stands for a number or for a part of one string."""
    if stored == sent:
        return True
    first, *parts = _MARKER.split(_masked(stored))
    reader = _Reader(_masked(sent), _is_json(sent))
    before, closing = first, b""
    for part in parts:
        # A number's marker gets quotes, so those around a marker need not have been sent. No two markers share one.
        quote = _quote_around(before.removeprefix(closing), part)
        if not reader.take(before.removesuffix(quote)):
            return False
        if quote and reader.take_number(quote):
            before, closing = part.removeprefix(quote), b""
        elif reader.open_gap(quote):
            before, closing = part, quote
        else:
            return False
    return reader.take(before, is_last=True)


class _Reader:
    """A place in the text that was sent."""

    def __init__(self, text: bytes, is_json: bool) -> None:
        self._text = text
        self._is_json = is_json
        self._at = 0
        self._is_in_string = False
        # If a marker's gap starts here, the quote that is around that marker. It may be empty.
        self._gap: bytes | None = None

    def take(self, part: bytes, *, is_last: bool = False) -> bool:
        """Moves past `part`, which comes next, or else after the gap that is open."""
        start = self._at
        if self._gap is not None:
            start = len(self._text) - len(part) if is_last else self._text.find(part, self._at + 1)
            if start <= self._at or not self._may_hide(self._text[self._at : start]):
                return False
        self._gap, self._at = None, start + len(part)
        self._is_in_string ^= part.count(b'"') % 2 == 1
        return self._text.startswith(part, start) and (not is_last or self._at == len(self._text))

    def take_number(self, quote: bytes) -> bool:
        number = _NUMBER.match(self._text, self._at)
        # In JSON, plain quotes can be added only outside a string, and others only inside one.
        if not number or (self._is_json and self._is_in_string == (quote == b'"')):
            return False
        self._at = number.end()
        return True

    def open_gap(self, quote: bytes) -> bool:
        is_there = self.take(quote)
        self._gap = quote
        return is_there

    def _may_hide(self, hidden: bytes) -> bool:
        if self._is_json:
            return self._is_in_string and b'"' not in hidden
        # Other text may have quotes in a secret, as an authorization header does, and JSON in a Python string.
        return (self._gap == b"'" and b"'" not in hidden) or not _END_OF_KEY.search(hidden)


def _masked(text: str) -> bytes:
    """Each escaped backslash or double quote as one byte that UTF-8 lacks, so that no match can split an escape."""
    return text.encode().replace(b"\\\\", b"\xfe").replace(b'\\"', b"\xff")


def _quote_around(before: bytes, after: bytes) -> bytes:
    quote = _QUOTE.match(after)
    return quote[0] if quote and before.endswith(quote[0]) else b""


def _is_json(text: str) -> bool:
    """Whether it is an object, a list or a string."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        json.loads(text, parse_int=len, parse_float=len)
    except RecursionError:
        return True
    except ValueError:
        return False
    return True
