"""Checking that a record says what was sent. Each check raises `ValueError` with what is wrong, and quotes no value."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError, Message

from .._tlog.merkle import sha256
from ..event.v1.event_pb2 import Decided, Event
from ..event.v1.record_pb2 import Record
from ..ledger.v1.copy_pb2 import RecordCopy
from .markers import has_marker, is_redacted

_SALT_BYTES = 16
# Anywhere else in a record, as in a tool's name or a `deny` list, a marker could turn a failure into a pass.
_MAY_BE_REDACTED = (".exact", ".one_of.items", ".card.url")


def check_record(sent: Event, copy: RecordCopy, *, asked: bool) -> None:
    """Checks `copy` against the event that was `sent`, to `Authorize` if it was `asked`."""
    record = _read(copy)
    if record.asked != asked:
        raise ValueError(f"its record says that it came {'without' if asked else 'as'} a request")
    _check_event(record.event, sent)
    _check_content(record, sent, copy)


def check_decision(request: Event, decided: Decided, copy: RecordCopy) -> None:
    """Checks that `copy` is the record of the decision that the ledger gave on `request`."""
    event = _read(copy).event
    is_about_it = event.HasField("decided") and (event.goal, event.parent) == (request.goal, request.id)
    if not is_about_it or event.decided != decided:
        raise ValueError("the ledger has recorded another decision than it gave")


def _read(copy: RecordCopy) -> Record:
    if not copy.record:
        raise ValueError("the ledger has not sent its record, and may be too old to")
    version, encoded = copy.record[0], copy.record[1:]
    try:
        record = Record.FromString(encoded)
    except DecodeError:
        raise ValueError("its record cannot be read") from None
    # A decoder merges a field that comes twice, so another might read what was not checked.
    if version != 1 or record.SerializeToString() != encoded:
        raise ValueError("its record is not encoded as a ledger does it, or has a field twice")
    return record


def _check_event(stored: Event, sent: Event) -> None:
    bare = Event()
    bare.CopyFrom(sent)
    bare.ClearField("content")
    if (encoded := stored.SerializeToString()) == bare.SerializeToString():
        return
    stored.DiscardUnknownFields()
    if stored.SerializeToString() != encoded:
        raise ValueError("its record has a field that was not sent")
    for path, theirs, ours in _differences("", stored, bare):
        if not (isinstance(theirs, str) and has_marker(theirs) and is_redacted(theirs, ours)):
            raise ValueError(f"its record differs in {path[1:]}")
        if not path.endswith(_MAY_BE_REDACTED):
            raise ValueError(
                f"the ledger has put a marker into {path[1:]}, where it could change a verdict; "
                "if that field has a credential, keep it out"
            )


def _differences(path: str, stored: Any, sent: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each place where two values differ, with what each has there. A field that one lacks is None."""
    if stored == sent:
        return
    if isinstance(stored, Message) and isinstance(sent, Message):
        theirs, ours = ({field.name: value for field, value in each.ListFields()} for each in (stored, sent))
        for name in ours | theirs:
            if name in theirs and name in ours:
                yield from _differences(f"{path}.{name}", theirs[name], ours[name])
            else:
                yield f"{path}.{name}", None, None
    elif isinstance(sent, str | bytes | int) or len(stored) != len(sent):
        yield path, stored, sent
    else:
        for pair in zip(stored, sent, strict=True):
            yield from _differences(path, *pair)


def _check_content(record: Record, sent: Event, copy: RecordCopy) -> None:
    """The client sends only text fields."""
    if [(each.name, each.binary) for each in record.commitments] != [(name, False) for name in sorted(sent.content)]:
        raise ValueError("its record has other content fields than were sent")
    if len(copy.salts) != _SALT_BYTES * len(record.commitments):
        raise ValueError("its record has not come with a salt for each content field")
    for position, commitment in enumerate(record.commitments):
        name, salt = commitment.name, copy.salts[_SALT_BYTES * position : _SALT_BYTES * (position + 1)]
        value = copy.redacted[name] if name in copy.redacted else sent.content[name].encode()
        if value != sent.content[name].encode() and not _is_redacted_field(value, sent.content[name]):
            raise ValueError(f"the ledger has changed more than secrets in content.{name}")
        label = name.encode()
        if sha256(b"counterfoil/content/v1\n", salt, len(label).to_bytes(2, "big"), label, value) == commitment.hash:
            continue
        if not any(salt):
            raise ValueError(f"the ledger says that it no longer has content.{name} as it was sent")
        raise ValueError(f"its record differs in content.{name}")


def _is_redacted_field(stored: bytes, sent: str) -> bool:
    try:
        return is_redacted(stored.decode(), sent)
    except UnicodeDecodeError:
        return False
