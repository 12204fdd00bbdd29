"""What the client raises. A mistake in its use is a plain TypeError, ValueError or RuntimeError instead."""

import logging
from pathlib import Path

# With no handler of its own, so that warnings reach stderr in a program that sets up no logging.
log = logging.getLogger("counterfoil")


class Error(Exception):
    """The base of the client's exceptions."""


class Refused(Error):
    """The work may not begin, and its block has not run."""


class Denied(Refused):
    """The ledger denied the request. `rule` names the finding that going ahead would raise."""

    def __init__(self, rule: str, reason: str) -> None:
        super().__init__(rule, reason)
        self.rule = rule
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.rule}: {self.reason}"


class Held(Refused):
    """It takes so many `people` of the `approvers`. Too few answered while the request could wait, so it is off."""

    def __init__(self, reason: str, approvers: tuple[str, ...], advice: str = "", people: int = 1) -> None:
        super().__init__(reason, approvers, advice, people)
        self.reason = reason
        self.approvers = approvers
        self.people = people
        self._advice = advice

    def __str__(self) -> str:
        approvers = " or ".join(self.approvers)
        if self.people > 1:
            needed = f"It needs an answer from {self.people} of {', '.join(self.approvers)}."
            return f"{self.reason} {needed} {self._advice or 'Too few came in time.'}"
        if self._advice:
            return f"{self.reason} It needs an answer from {approvers}. {self._advice}"
        return f"{self.reason} No answer came in time from {approvers}."


class Unreachable(Refused):
    """The ledger gave no decision in time."""


class Unauthorized(Refused):
    """The ledger does not accept the client's credential, or does not let it ask as that agent or in that goal."""


class QueueFull(Refused):
    """So many events wait for the ledger that this work could not be recorded."""


class NoGoal(Refused):
    """There is no goal to which the work could belong."""


class Stopped(Error):
    """A person stopped the goal, or a branch in which this work lies, or banned an agent that holds one.

    Enforced work is stopped too when the client's credential is revoked.
    """


class Undelivered(Error):
    """Some events are not in the ledger: `waiting` may still get there, and `lost` never will."""

    def __init__(self, message: str, waiting: int, lost: int) -> None:
        super().__init__(message, waiting, lost)
        self.waiting = waiting
        self.lost = lost

    def __str__(self) -> str:
        return str(self.args[0])


class Disputed(Undelivered):
    """A record is not what was sent, or the ledger cannot be held to a promise or has broken one.

    `proofs` are the files that prove broken promises to `counterfoil verify`.
    """

    def __init__(self, message: str, waiting: int, lost: int, proofs: tuple[Path, ...] = ()) -> None:
        super().__init__(message, waiting, lost)
        self.proofs = proofs
