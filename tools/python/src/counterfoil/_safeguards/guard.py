"""The safeguards of one connection, through which each of the ledger's responses passes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from .._tlog.merkle import leaf_hash
from .._tlog.proof import Position, goal_key, verify_proof
from ..event.v1.event_pb2 import DECISION_DENIED, Event
from ..ledger.v1.control_pb2 import AuthorizeRequest, AuthorizeResponse
from ..ledger.v1.copy_pb2 import RecordCopy
from ..ledger.v1.ledger_pb2 import WAIT_WITNESSED, AppendRequest, AppendResponse
from .acks import Acks
from .check import check_decision, check_record
from .disputes import Disputes
from .settings import Settings, Trust
from .signer import Signer

_BATCH_EVENTS = 1024
_PROVEN_BATCH_EVENTS = 256


class Guard:
    """With no safeguard in `settings`, it asks for nothing and checks nothing. `send` queues a signature."""

    def __init__(self, settings: Settings, send: Callable[[Event], None]) -> None:
        self.is_on = bool(settings.key or settings.trust)
        self.batch_events = _PROVEN_BATCH_EVENTS if settings.proofs else _BATCH_EVENTS
        self.disputes = Disputes()
        self._trust, self._proofs = settings.trust, settings.proofs
        self.acks = Acks(settings.acks, settings.trust, self.disputes) if settings.acks and settings.trust else None
        self.signer = Signer(settings.key, send) if settings.key else None

    def append_request(self, events: list[Event]) -> AppendRequest:
        request = AppendRequest(events=events, with_records=self.is_on, signed_ack=bool(self.acks))
        if self._proofs:
            request.wait, request.with_proofs = WAIT_WITNESSED, True
        return request

    def authorize_request(self, event: Event) -> AuthorizeRequest:
        return AuthorizeRequest(event=event, with_records=self.is_on, signed_ack=bool(self.acks))

    def appended(self, events: Sequence[Event], asked: Sequence[bool], response: AppendResponse) -> None:
        """Takes the `response` to a batch. An event that was `asked` went to `Authorize` before."""
        if not self.is_on:
            return
        promises = []
        for event, was_asked, ack in zip(events, asked, response.acks, strict=True):
            if ack.HasField("stored"):
                position = Position(goal_key(event.goal), ack.stored.index, ack.stored.leaf_hash)
                promises.append(position)
                is_good = not self._check(event, ack.stored.copy, position, asked=was_asked)
                if is_good and self._proofs and self._trust and not event.HasField("signed"):
                    self._save_proof(event, ack.stored.proof, position, self._trust, self._proofs)
        self._keep(response.signed_ack, promises)

    def decided(self, request: Event, response: AuthorizeResponse, seen: set[Position]) -> str:
        """Takes the `response` to a `request`, and says why the work must not go ahead on it, if there is a reason.

        `seen` has the records of earlier responses to this request, and gains those of this one. The request is checked
        only once, since its input is erased if it is held and lapses.
        """
        if not self.is_on:
            return ""
        goal = goal_key(request.goal)
        asking = Position(goal, response.request_index, leaf_hash(response.request.record))
        decision = Position(goal, response.index, leaf_hash(response.decision.record))
        fault = "" if asking in seen else self._check(request, response.request, asking, asked=True)
        seen.add(asking)
        self._keep(response.signed_ack, [asking, decision])
        try:
            check_decision(request, response.decided, response.decision)
        except ValueError as error:
            self.disputes.add(f"The decision on event {request.id} of goal {request.goal} fails its check: {error}.")
            return str(error)
        # It is signed too, so that no other decision can take its place.
        if self.signer and decision not in seen:
            self.signer.add(request, decision.at, decision.leaf)
        seen.add(decision)
        # A yes to another request than was made is no yes.
        return "" if response.decided.decision == DECISION_DENIED else fault

    def _check(self, event: Event, copy: RecordCopy, position: Position, *, asked: bool) -> str:
        """Has the record signed if it says what was sent. Otherwise it tells what is wrong, and returns that."""
        try:
            check_record(event, copy, asked=asked)
            if leaf_hash(copy.record) != position.leaf:
                raise ValueError("its record does not make its leaf hash")
        except ValueError as error:
            unsigned = ", and so is not signed" if self.signer else ""
            self.disputes.add(f"Event {event.id} of goal {event.goal} fails its check{unsigned}: {error}.")
            return str(error)
        if self.signer and not event.HasField("signed"):
            self.signer.add(event, position.at, position.leaf)
        return ""

    def _keep(self, note: str, promises: list[Position]) -> None:
        try:
            if self.acks and promises:
                # A leaf hash of another length would make a line that nobody can verify.
                if any(len(promise.leaf) != 32 for promise in promises):
                    raise ValueError("it has a leaf hash that is none")
                self.acks.keep(note, promises)
        except ValueError as error:
            self.disputes.add(f"The ledger cannot be held to an acknowledgement: {error}.")

    def _save_proof(self, event: Event, proof: str, position: Position, trust: Trust, folder: Path) -> None:
        try:
            if not proof:
                raise ValueError("the ledger has sent none, and may be too old to")
            shown, checkpoint = verify_proof(proof, trust.origin, trust.policy)
            if shown != position:
                raise ValueError("it is that of another event")
            if not trust.policy.is_met(trust.policy.cosigners(checkpoint, trust.policy.usable)):
                raise ValueError("the policy's quorum has not cosigned its checkpoint")
            (folder / f"{position.goal.hex()}-{position.at}.tlog-proof").write_bytes(proof.encode())
        except (OSError, ValueError) as error:
            self.disputes.add(f"The proof of event {event.id} of goal {event.goal} is not saved: {error}.")
