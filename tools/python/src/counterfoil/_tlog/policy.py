"""c2sp.org/tlog-policy: whose keys are trusted, and which witnesses make a quorum."""

import time
from collections.abc import Collection
from typing import NamedTuple

from .keys import COSIGNER, LOG, VerifierKey
from .note import Note

# How many seconds two clocks may differ before one of them must be wrong.
CLOCK_SKEW = 300

_FORMS = {
    "log": "log VKEY [URL]",
    "witness": "witness NAME VKEY [URL]",
    "group": "group NAME all|any|NUMBER MEMBER...",
    "quorum": "quorum NAME",
}


class Listed(NamedTuple):
    """A witness of a policy."""

    key: VerifierKey
    url: str


class _Group(NamedTuple):
    threshold: int
    members: list[str]


class Policy:
    """A witness whose key is not usable keeps its place in the quorum, since others may accept its cosignature."""

    def __init__(self, text: str) -> None:
        self.logs: list[VerifierKey] = []
        self.witnesses: dict[str, Listed] = {}
        # Each comes after its members.
        self._groups: dict[str, _Group] = {}
        self._members: set[str] = set()
        self._quorum = ""
        for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), 1):
            try:
                self._read(line)
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
        if not self._quorum:
            raise ValueError("it has no quorum line; write `quorum NAME` or `quorum none`")
        self.usable = {name for name, witness in self.witnesses.items() if witness.key.is_usable}
        # Those of them whose cosignature also says that every goal only grew.
        self.checking_goals = {name for name in self.usable if self.witnesses[name].key.name.endswith("/goals")}

    def is_met(self, witnesses: Collection[str]) -> bool:
        met = {"none", *witnesses}
        for name, group in self._groups.items():
            if sum(member in met for member in group.members) >= group.threshold:
                met.add(name)
        return self._quorum in met

    def is_blocked(self, witnesses: Collection[str]) -> bool:
        """Whether every quorum has one of `witnesses`."""
        return not self.is_met(self.witnesses.keys() - witnesses)

    def verify_log(self, origin: str, note: Note) -> None:
        """Checks that the log named `origin` has signed `note`."""
        times = [key.check(note) for key in self.logs if key.name == origin and key.kind == LOG]
        if all(each is None for each in times):
            raise ValueError(f"the policy has no key of {origin[:200]!r} that signed it")

    def cosigners(self, note: Note, among: Collection[str]) -> dict[str, int]:
        """When each witness cosigned `note`. A cosignature with no time, or from the future, does not count."""
        times = {name: self.witnesses[name].key.check(note) for name in among}
        return {name: at for name, at in times.items() if at and at <= time.time() + CLOCK_SKEW}

    def _read(self, line: str) -> None:
        if "\r" in line:
            raise ValueError("it ends in CR alone; save the file with LF or CR LF")
        match line.split():
            case []:
                pass
            case [first, *_] if first.startswith("#"):
                pass
            case ["log", vkey, *url] if len(url) < 2:
                self.logs.append(_key(vkey, self.logs))
                if self.logs[-1].kind == COSIGNER:
                    raise ValueError("that is a witness's key, not a log's")
            case ["witness", name, vkey, *url] if len(url) < 2:
                key = _key(vkey, [witness.key for witness in self.witnesses.values()])
                if key.kind == LOG:
                    raise ValueError("that is a log's key, not a witness's")
                self.witnesses[self._new(name)] = Listed(key, "".join(url))
            case ["group", name, threshold, *members] if members:
                self._groups[self._new(name)] = self._group(threshold, members)
            case ["quorum", _] if self._quorum:
                raise ValueError("a policy has only one quorum line")
            case ["quorum", name]:
                self._quorum = name if name == "none" else self._known(name)
            case [first, *_] if first in _FORMS:
                raise ValueError(f"expected `{_FORMS[first]}`")
            case _:
                raise ValueError("a line starts with log, witness, group, quorum or #")

    def _group(self, threshold: str, members: list[str]) -> _Group:
        lawful = {"all": len(members), "any": 1} | {str(count + 1): count + 1 for count in range(len(members))}
        if threshold not in lawful:
            raise ValueError(f"the threshold is not all, any or a number from 1 to {len(members)}")
        for member in members:
            # Otherwise one witness could count twice towards the quorum.
            if self._known(member) in self._members:
                raise ValueError(f"{_quoted(member)} is already a member of a group")
            self._members.add(member)
        return _Group(lawful[threshold], members)

    def _known(self, name: str) -> str:
        if name not in self.witnesses and name not in self._groups:
            raise ValueError(f"no earlier line defines {_quoted(name)}")
        return name

    def _new(self, name: str) -> str:
        if name == "none" or name in self.witnesses or name in self._groups:
            raise ValueError(f"the name {_quoted(name)} is taken")
        return name


def _key(vkey: str, known: list[VerifierKey]) -> VerifierKey:
    key = VerifierKey.parse(vkey)
    if any(other.material == key.material for other in known):
        raise ValueError("this key is already listed")
    return key


def _quoted(name: str) -> str:
    return "a private key" if "PRIVATE+KEY+" in name else repr(name[:60])
