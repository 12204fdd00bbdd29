"""Asking the witnesses whether the ledger has kept its promises."""

import bisect
from typing import NamedTuple

from .._tlog.acknowledgement import BROKEN_FORMAT, SignedAck
from .._tlog.merkle import verify_consistency
from .._tlog.note import Checkpoint
from .._tlog.policy import Policy
from .._tlog.proof import Position, verify_proof
from .witness import MAX_LEAVES, Witness


class Promise(NamedTuple):
    """One promise of an acknowledgement that has been verified."""

    ack: SignedAck
    number: int

    @property
    def position(self) -> Position:
        return self.ack.promises[self.number]


class Broken(Exception):
    """The ledger has broken `promise`. `proof` is the file that shows it to `counterfoil verify`."""

    def __init__(self, promise: Promise, how: str, **rebuttal: object) -> None:
        goal, at, _ = self.position = promise.position
        super().__init__(f"event {at} of the goal with the key {goal.hex()}, which it acknowledged, {how}")
        self.proof = promise.ack.line(BROKEN_FORMAT, broken=promise.number, **rebuttal)


class _Testimony(NamedTuple):
    """A goal checkpoint under which each promised leaf is as it was promised."""

    checkpoint: Checkpoint
    # When each of the policy's witnesses cosigned it.
    cosigned: dict[str, int]


class Round:
    """One pass over the goals. A witness that cannot be reached is not asked again in it."""

    def __init__(self, origin: str, policy: Policy, witnesses: list[Witness]) -> None:
        self._origin = origin
        self._policy = policy
        self.reachable = list(witnesses)
        # The last failure to ask a witness.
        self.failure = ""

    def still_open(self, goal: bytes, promises: list[Promise]) -> list[Promise]:
        """Those of a goal's `promises` that the witnesses do not have yet. It raises `Broken` for one that is."""
        promises, heard, kept = sorted(promises, key=_index), [], 0
        for witness in list(self.reachable):
            try:
                heard.append(self._ask(witness, goal, promises))
            except (OSError, ValueError) as error:
                self.failure = f"the witness at {witness.url} cannot be asked: {error}"
                if isinstance(error, OSError):
                    self.reachable.remove(witness)
            kept = bisect.bisect_left(promises, self._confirmed_size(heard), key=_index)
            if kept == len(promises):
                return []
        self._check_due(min(promises[kept:], key=lambda promise: promise.ack.due), heard)
        return promises[kept:]

    def _ask(self, witness: Witness, goal: bytes, promises: list[Promise]) -> _Testimony:
        """Compares the promises, which are in order, with the leaves under a goal checkpoint that is signed now."""
        checkpoint = witness.checkpoint(goal)
        if checkpoint.origin != f"{self._origin}/goal/{goal.hex()}":
            raise ValueError("its goal checkpoint is that of another goal or another ledger")
        if not (cosigned := self._policy.cosigners(checkpoint.note, self._policy.checking_goals)):
            raise ValueError("its key is not in the policy, or its clock is ahead of this machine's")
        first, covered = 0, bisect.bisect_left(promises, checkpoint.tree.size, key=_index)
        while first < covered:
            start = _index(promises[first])
            chunk = promises[first : bisect.bisect_left(promises, start + MAX_LEAVES, first, covered, key=_index)]
            leaves, tree = witness.leaves(goal, start, _index(chunk[-1]) + 1)
            verify_consistency(tree, checkpoint.tree, witness.consistency(goal, tree.size, checkpoint.tree.size))
            for promise in chunk:
                if leaves[_index(promise) - start] != promise.position.leaf:
                    raise self._replaced(promise, witness.proof(goal, _index(promise)))
            first += len(chunk)
        return _Testimony(checkpoint, cosigned)

    def _replaced(self, promise: Promise, proof: str) -> Broken:
        """The ledger stands accused by its own key, so no witness need have cosigned."""
        shown, _ = verify_proof(proof, self._origin, self._policy)
        if (shown.goal, shown.at) != (promise.position.goal, promise.position.at) or shown == promise.position:
            raise ValueError("it has another leaf than was promised, and cannot prove it")
        return Broken(promise, "has another event in its place", proof=proof)

    def _confirmed_size(self, heard: list[_Testimony]) -> int:
        """The largest size whose witnesses are a quorum, lie in every quorum, or are all that check goals."""
        policy, have = self._policy, set[str]()
        for checkpoint, cosigned in sorted(heard, key=lambda each: -each.checkpoint.tree.size):
            have.update(cosigned)
            if policy.is_met(have) or policy.is_blocked(have) or have == policy.checking_goals:
                return checkpoint.tree.size
        return 0

    def _check_due(self, promise: Promise, heard: list[_Testimony]) -> None:
        """It is broken if so many witnesses lacked the event after it was due that no quorum can have had it."""
        lacking = {
            witness: str(checkpoint.note)
            for checkpoint, cosigned in heard
            for witness, time in cosigned.items()
            if checkpoint.tree.size <= _index(promise) and time > promise.ack.due
        }
        if self._policy.is_blocked(lacking):
            raise Broken(promise, "was not witnessed when it was due", goal_checkpoints=sorted(set(lacking.values())))


def _index(promise: Promise) -> int:
    return promise.position.at
