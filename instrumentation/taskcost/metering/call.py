"""One model call, from the budget's leave to send it to its priced record."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from taskcost import faults
from taskcost.context.state import Frame, current_frame
from taskcost.control.budget import BudgetExceeded, Hold
from taskcost.metering import late
from taskcost.metering.bill import open_record, write_bill
from taskcost.metering.estimate import likely_input_tokens
from taskcost.metering.exchange import Reply, Request
from taskcost.records import Record
from taskcost.runtime import runtime
from taskcost_semconv import attributes as names

# True while an outer adapter, such as litellm's, meters the call: patches further in then pass straight through.
metered_above: ContextVar[bool] = ContextVar("taskcost.metered_above", default=False)
# Each is shown every admitted call before it is sent, and may add to its attributes.
observers: list[Callable[[Request, Frame, dict[str, Any]], None]] = []


def begin(request: Request) -> Call:
    """Raises BudgetExceeded where the call must not be sent, and nothing else."""
    frame, hold = current_frame.get(), None
    if frame.account:
        try:
            hold = frame.account.admit(request, frame)
        except BudgetExceeded:
            raise
        except Exception:
            faults.note("admitting a call")
    return Call(request, frame, hold)


async def begin_async(request: Request) -> Call:
    frame, hold = current_frame.get(), None
    if frame.account:
        try:
            hold = await frame.account.admit_async(request, frame)
        except BudgetExceeded:
            raise
        except Exception:
            faults.note("admitting a call")
    return Call(request, frame, hold)


class Call:
    """Ends once, at the first of `finish` and `finish_unbilled`. Nothing here raises."""

    __slots__ = ("_frame", "_record", "hold", "reply", "request")

    def __init__(self, request: Request, frame: Frame, hold: Hold | None) -> None:
        self.request, self.hold, self.reply, self._frame = request, hold, Reply(), frame
        self._record: list[Record] = []  # popped by whoever ends the call, which is atomic
        try:
            record = open_record(request, frame)
            self._record.append(record)
            for observe in observers:
                try:
                    observe(request, frame, record.attributes)
                except Exception:
                    faults.note("observing a call")
            if runtime.sender:
                record.insure(
                    {names.INPUT_TOKENS: likely_input_tokens(request, frame.run), names.USAGE_ESTIMATED: True}
                    if request.api.estimable
                    else {names.COST_SOURCE: "unpriced"}
                )
        except Exception:
            faults.note("starting a call")
            if not self._record:
                self._release()

    def finish(self, error: BaseException | None = None) -> Exception | None:
        """Record what `reply` holds, with an estimate of whatever it lacks. Returns a trip for the caller to raise."""
        try:
            record = self._record.pop()
        except IndexError:
            return None
        frame, reply, trip = self._frame, self.reply, None
        if error is not None and reply.usage is None:
            reply.usage = self.request.usage  # now only an estimate
        nanos, tokens = write_bill(self.request, reply, record)
        try:
            if frame.run:
                frame.run.calls += 1
            if self.hold:
                trip = self.hold.settle(nanos, tokens, record.attributes, reply.truncated)
            if reply.background_since_ns is not None:
                late.expect(self.request, reply, record, frame, self.hold, nanos, tokens)
            elif reply.final and reply.id:
                late.note_metered(reply, nanos)
        except Exception:
            faults.note("settling a call")
        record.end(error)
        return trip

    def finish_unbilled(self, error: BaseException | None) -> None:
        try:
            record = self._record.pop()
        except IndexError:
            return
        self._release()
        record.end(error)

    def _release(self) -> None:
        hold, self.hold = self.hold, None
        try:
            if hold:
                hold.release()
        except Exception:
            faults.note("releasing a hold")


class Poll(Call):
    """A look at work that an earlier call set going. It needs no leave, and is recorded only if it brings the bill."""

    __slots__ = ()

    def __init__(self, request: Request) -> None:
        self.request, self.hold, self.reply, self._frame, self._record = request, None, Reply(), current_frame.get(), []

    def finish(self, error: BaseException | None = None) -> Exception | None:
        reply = self.reply
        if not reply.final or (since_ns := reply.background_since_ns) is None:
            return None
        reply.background_since_ns = None  # a stream is ended more than once
        return late.record_once(self.request, reply, self._frame, since_ns)


def with_reply(trip: Exception, reply: Any) -> Exception:
    """A reply that was paid for travels with the trip that it caused."""
    trip.reply = reply  # type: ignore[attr-defined]
    return trip
