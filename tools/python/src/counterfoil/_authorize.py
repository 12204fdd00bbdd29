"""Asking the ledger before a handover, a tool call or a model call. Whatever is not a clear yes refuses the work."""

import math
import time

from ._content import CONTENT_BYTES, size
from ._errors import Denied, Held, Refused, Unauthorized, Unreachable
from ._failure import Code, Failure
from ._refusals import explain
from ._rpc import PAUSE
from ._waiting import Blocking, Waiter
from ._work import Work
from ._workers import Pending
from .event.v1 import event_pb2
from .event.v1.event_pb2 import Cost, Decided, Event
from .ledger.v1.control_pb2 import AuthorizeResponse
from .ledger.v1.ledger_pb2 import REASON_FORBIDDEN

# The ledger has recorded nothing, and would say the same again.
_FINAL = (Code.INVALID_ARGUMENT, Code.OUT_OF_RANGE, Code.RESOURCE_EXHAUSTED, Code.ALREADY_EXISTS)

_WOULD_FREEZE = (
    "Waiting for that here would freeze the event loop. "
    "Use `async with`, decorate an `async def`, or give an `approval_timeout`."
)


class _Unfit(Exception):
    """The ledger does not take the request."""


class _Forbidden(Exception):
    """The ledger has recorded nothing, and the client may not record a withdrawal there either."""


class _Overtaken(Exception):
    """The ledger allowed the request, the answer was lost, and since then something has ruled the work out."""


async def authorize(work: Work, request: Event, waiter: Waiter) -> None:
    """Returns if `work` may go ahead. Otherwise it raises, and leaves nothing running or reserved."""
    if size(request) > CONTENT_BYTES:
        _withdraw(work, request)
        raise Refused("The input is larger than the ledger takes, so it cannot be judged.")
    try:
        decided = await _decision(work, request, waiter)
    except _Unfit as error:
        raise Refused(f"The ledger does not take the request: {error}") from None
    except _Forbidden as error:
        raise Unauthorized(f"The ledger does not let this client ask: {error}") from None
    except _Overtaken as error:
        _fetch_record(work, request)
        _end_unbegun(work, request)
        raise Refused(f"The work may no longer go ahead. The ledger says: {error}") from None
    except BaseException:
        _withdraw(work, request)
        _fetch_record(work, request)
        raise
    if decided.decision == event_pb2.DECISION_ALLOWED:
        return
    # A handover may be denied for a ban of its receiver, which stops nobody here.
    is_banned = decided.rule == "banned" and not request.HasField("handover")
    denial = Denied(decided.rule, decided.reason)
    if decided.rule == "ran-after-stop" or is_banned:
        # The denial has overtaken the notice. Whichever branch was stopped, the one that asked lies in it.
        asker = [branch for branch in work._inside.branches if branch != work.id][-1]
        work._link.notices.stop(work.goal, [asker])
        raise work._stopped() from denial
    raise denial


async def _decision(work: Work, request: Event, waiter: Waiter) -> Decided:
    # Sync work on a loop's thread blocks the loop anyway, so it may block for its decision too, but never without end.
    would_freeze = not waiter.can_wait and math.isinf(work._inside.approval_timeout)
    waiter = waiter if waiter.can_wait else Blocking()
    give_up = None
    while True:
        with work._link.notices.expect(work.goal, work.id) as answered:
            decided = await _ask(work, request, waiter)
            if decided.decision != event_pb2.DECISION_HELD:
                return decided
            if would_freeze:
                raise _held(decided, _WOULD_FREEZE)
            give_up = give_up or time.monotonic() + work._inside.approval_timeout
            await waiter.wait(give_up - time.monotonic(), answered, work._stop)
            work.check()
            if not answered.is_set:
                raise _held(decided)


def _held(decided: Decided, advice: str = "") -> Held:
    return Held(decided.reason, tuple(decided.approvers), advice, decided.people or 1)


async def _ask(work: Work, request: Event, waiter: Waiter) -> Decided:
    link = work._link
    # The decision needs the events above the request, and the ends that have freed parts of a budget.
    is_drained = await link.outbox.drain(waiter, time.monotonic() + link.patience, for_request=True)
    deadline = time.monotonic() + (link.patience if is_drained else 0)
    problem = link.outbox.problem or "it did not answer"
    while (left := deadline - time.monotonic()) > 0:
        work.check()
        secrets = link.rpc.refresh()
        call = link.rpc.authorize(link.guard.authorize_request(request), left)
        try:
            deadline = await _wait_for(call, work, waiter, deadline)
            work.check()
            if call.done.is_set:
                return _checked(work, request, call.result())
        except Failure as failure:
            if failure.code in _FINAL:
                raise _Unfit(str(failure)) from None
            if failure.is_overtaken:
                raise _Overtaken(str(failure)) from None
            above = (*work._inside.branches, request.parent)
            if failure.code == Code.ABORTED and (gap := link.outbox.gaps.find(work.goal, above)):
                missing, refusal = gap
                kind = _Forbidden if refusal.reason == REASON_FORBIDDEN else _Unfit
                raise kind(f"{missing} is not recorded, because {explain(refusal)}") from None
            if failure.is_unauthorized and link.rpc.refresh() == secrets:
                if failure.code == Code.PERMISSION_DENIED:
                    raise _Forbidden(str(failure)) from None
                raise Unauthorized(f"The ledger at {link.rpc.url} refuses this client: {failure}") from None
            if failure.code != Code.DEADLINE_EXCEEDED:
                problem = str(failure)
            await waiter.wait(PAUSE, work._stop)
        finally:
            call.cancel.set()
    silence = f"The ledger at {link.rpc.url} gave no decision within {link.patience:g} s: {problem}"
    raise Unreachable(f"{silence}. Check that it runs, and that COUNTERFOIL_LEDGER names it.")


async def _wait_for(call: Pending[AuthorizeResponse], work: Work, waiter: Waiter, deadline: float) -> float:
    """Gives the new deadline. Time does not count in which the call waited its turn and the ledger answered others."""
    queued_at = time.monotonic()
    while True:
        moved = deadline + max(0, min(call.began_at, work._link.rpc.decided_at) - queued_at)
        if call.done.is_set or work._stop.is_set or (left := moved - time.monotonic()) <= 0:
            return moved
        await waiter.wait(left, call.done, work._stop)


def _checked(work: Work, request: Event, response: AuthorizeResponse) -> Decided:
    if fault := work._link.guard.decided(request, response, work._request_records):
        raise Refused(f"The ledger's answer to the request fails its check: {fault}.")
    return response.decided


def _fetch_record(work: Work, request: Event) -> None:
    """Has a request checked and signed whose answer never came.

    The ledger has the request or its withdrawal under that id by then, so appending it records nothing new.
    """
    if work._link.guard.is_on and not work._request_records:
        work._link.outbox.put(request, asked=True)


def _withdraw(work: Work, request: Event) -> None:
    """Ends a request that the ledger may or may not have, and may have allowed.

    It is appended under its own id, as denied by the client. If the ledger has the request, that is a conflict and
    changes nothing. If not, it records the refusal, and a request that is still on its way becomes the conflict. Either
    way the end has its parent, and frees what was reserved.
    """
    refusal = Event()
    refusal.CopyFrom(request)
    if request.HasField("step"):
        # A step has no decision. One that is cancelled and unbilled from its first report on never began.
        refusal.step.outcome, refusal.step.cost.unbilled = event_pb2.OUTCOME_CANCELLED, True
    else:
        (refusal.tool_call if request.HasField("tool_call") else refusal.handover).decision = event_pb2.DECISION_DENIED
    work._link.outbox.put(refusal, may_conflict=True)
    _end_unbegun(work, request)


def _end_unbegun(work: Work, request: Event) -> None:
    """Frees what was reserved. Without `unbilled`, the work would count at that."""
    end = work._inside.event()
    end.parent = work.id
    if request.HasField("tool_call"):
        end.tool_call.tool, end.tool_call.outcome = request.tool_call.tool, event_pb2.OUTCOME_CANCELLED
        end.tool_call.cost.CopyFrom(Cost(unbilled=True))
    elif request.HasField("step"):
        end.step.operation, end.step.model = request.step.operation, request.step.model
        end.step.outcome, end.step.cost.unbilled = event_pb2.OUTCOME_CANCELLED, True
    else:
        end.handover_update.state = event_pb2.STATE_CANCELLED
        end.handover_update.cost.CopyFrom(Cost(unbilled=True))
    work._link.outbox.put(end)
