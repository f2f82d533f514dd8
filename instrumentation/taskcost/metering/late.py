"""Spend that is learnt of after the call: a background response's bill, or usage that the application hands in.

It may be seen many times, in many processes. Every sighting gets the same record id and start, so the processor keeps
one; and a process remembers what it has charged to budgets, so that they pay once too.
"""

import hashlib
from collections import OrderedDict, deque
from typing import NamedTuple

from taskcost import faults
from taskcost.context.state import Frame
from taskcost.control.budget import Hold
from taskcost.metering.bill import open_record, write_bill
from taskcost.metering.exchange import Reply, Request
from taskcost.records import Record
from taskcost_semconv import attributes as names

_MAX_REMEMBERED = 10_000


class _Origin(NamedTuple):
    """The call that set background work going, and the estimate that it was charged."""

    frame: Frame
    hold: Hold | None
    model: str | None
    start_ns: int
    nanos: int
    tokens: int


# Both are by record id, and are changed only by single, atomic operations.
_awaited: OrderedDict[str, _Origin] = OrderedDict()
_recorded: OrderedDict[str, object] = OrderedDict()
# The latest replies that were metered as they came, and those before them. Every call adds one, so it must be cheap.
_metered: deque[set[int]] = deque([set()], maxlen=2)


def note_metered(reply: Reply, nanos: int) -> None:
    """So that it does not count again if the application hands it in."""
    latest = _metered[0]
    latest.add(_fingerprint(reply, nanos))
    if len(latest) >= _MAX_REMEMBERED:
        _metered.appendleft(set())


def expect(
    request: Request, reply: Reply, record: Record, frame: Frame, hold: Hold | None, nanos: int, tokens: int
) -> None:
    """Make the record of a call that starts background work the one that later polls will replace."""
    if reply.id:
        record_id = record.attributes[names.RECORD_ID] = _record_id(reply.id)
        if reply.final:
            _is_first_sighting(record_id)
            return
        _recorded.pop(record_id, None)
        _awaited[record_id] = _Origin(frame, hold, request.model, record.start_ns, nanos, tokens)
        if len(_awaited) > _MAX_REMEMBERED:
            _awaited.popitem(last=False)


def record_once(request: Request, reply: Reply, frame: Frame, start_ns: int | None) -> Exception | None:
    """The money is spent already, so a budget is charged without being asked. Returns a trip, and never raises."""
    trip = None
    try:
        record_id = reply.id and _record_id(reply.id)
        if record_id and not _is_first_sighting(record_id):
            return None
        origin = _awaited.pop(record_id, None) if record_id else None
        if origin:
            frame, request.model, start_ns = origin.frame, origin.model, origin.start_ns
        record = open_record(request, frame)
        record.start_ns = start_ns or record.start_ns
        if record_id:
            record.attributes[names.RECORD_ID] = record_id
        nanos, tokens = write_bill(request, reply, record)
        if not origin and any(_fingerprint(reply, nanos) in replies for replies in tuple(_metered)):
            return None
        if origin and origin.hold:
            trip = origin.hold.revise(nanos - origin.nanos, tokens - origin.tokens, record.attributes, reply.truncated)
        elif frame.account:
            frame.account.charge(nanos, tokens)
        record.end()
    except Exception:
        faults.note("recording usage after the call")
    return trip


def _fingerprint(reply: Reply, nanos: int) -> int:
    """A host may reuse an id. And a reply that had no price is news when it is handed in with one."""
    return hash((reply.id, reply.usage and reply.usage.output, nanos > 0))


def _record_id(response_id: str) -> str:
    """The processor knows a record whose id is not 32 characters long at any distance in time."""
    return hashlib.sha256(response_id.encode(errors="backslashreplace")).hexdigest()[:40]


def _is_first_sighting(record_id: str) -> bool:
    mine = object()
    first = _recorded.setdefault(record_id, mine) is mine
    if len(_recorded) > _MAX_REMEMBERED:
        _recorded.popitem(last=False)
    return first
