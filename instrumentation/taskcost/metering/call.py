"""One model call, from the budget's leave to send it to its priced record."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextvars import ContextVar
from functools import reduce
from typing import Any

from taskcost import faults
from taskcost.context.state import Frame, current_frame
from taskcost.control.budget import Hold
from taskcost.metering.estimate import likely_input_tokens, tokens_in
from taskcost.metering.exchange import Reply, Request
from taskcost.records import Record
from taskcost.runtime import runtime
from taskcost_semconv import attributes as names
from taskcost_semconv.cost import Cost
from taskcost_semconv.usage import Usage

# True while an outer adapter, such as litellm's, meters the call: patches further in then pass straight through.
metered_above: ContextVar[bool] = ContextVar("taskcost.metered_above", default=False)
# Each is shown every admitted call before it is sent, and may add to its attributes.
observers: list[Callable[[Request, Frame, dict[str, Any]], None]] = []


def begin(request: Request) -> Call:
    """Raises BudgetExceeded where the call must not be sent."""
    frame = current_frame.get()
    return Call(request, frame, frame.account.admit(request, frame) if frame.account else None)


async def begin_async(request: Request) -> Call:
    frame = current_frame.get()
    return Call(request, frame, await frame.account.admit_async(request, frame) if frame.account else None)


class Call:
    """Ends once, at the first of `finish` and `finish_unbilled`. Neither raises."""

    __slots__ = ("_frame", "_record", "hold", "reply", "request")

    def __init__(self, request: Request, frame: Frame, hold: Hold | None) -> None:
        self.request, self.hold, self.reply, self._frame = request, hold, Reply(), frame
        operation = request.api.operation
        record = Record("call", f"{operation} {request.model}" if request.model else operation, frame)
        self._record = [record]  # popped by whoever ends the call, which is atomic
        attributes = record.attributes
        attributes[names.OPERATION] = operation
        attributes[names.PROVIDER] = request.provider
        if request.model:
            attributes[names.REQUEST_MODEL] = request.model
        if names.CALL_ROLE not in frame.marks:
            attributes[names.CALL_ROLE] = "agent"
        if frame.run:
            frame.run.worked = True
        for observe in observers:
            try:
                observe(request, frame, attributes)
            except Exception:
                faults.note("observing a call")
        if runtime.sender:
            record.insure({names.INPUT_TOKENS: likely_input_tokens(request), names.USAGE_ESTIMATED: True})

    def finish(self, error: BaseException | None = None) -> Exception | None:
        """Record what `reply` holds, with an estimate of whatever it lacks. Returns a trip for the caller to raise."""
        if not (record := self._take_record()):
            return None
        trip = None
        try:
            usage, cost = self._priced(record)
            if self._frame.run:
                self._frame.run.calls += 1
            if self.hold:
                trip = self.hold.settle(cost.total, usage.tokens, record.attributes, self.reply.truncated)
        except Exception:
            faults.note("pricing a call")
            record.attributes[names.COST_SOURCE] = "unpriced"
            if self.hold:
                self.hold.release()
        record.end(error)
        return trip

    def finish_unbilled(self, error: BaseException) -> None:
        if record := self._take_record():
            if self.hold:
                self.hold.release()
            record.end(error)

    def _take_record(self) -> Record | None:
        try:
            return self._record.pop()
        except IndexError:
            return None

    def _priced(self, record: Record) -> tuple[Usage, Cost]:
        request, reply, attributes = self.request, self.reply, record.attributes
        usage = reply.usage or Usage(likely_input_tokens(request), tier=request.tier)
        if not reply.final:
            usage.output = max(usage.output, tokens_in(reply.output_characters))
            attributes[names.USAGE_ESTIMATED] = True
        usage.region = usage.region or request.region
        if reply.parts:
            cost = self._priced_parts(reply.parts, record)
        else:
            cost = runtime.prices.cost(usage, request.provider, request.model, reply.model, record.start_ns)
        if reply.reported_nanos is not None:
            cost = cost.as_reported(reply.reported_nanos)
        elif not reply.final:
            cost = cost.estimated()
        if reply.model:
            attributes[names.RESPONSE_MODEL] = reply.model
        if reply.id:
            attributes[names.RESPONSE_ID] = reply.id
        usage.write(attributes)
        cost.write(attributes)
        return usage, cost

    def _priced_parts(self, parts: list[tuple[str | None, Usage]], record: Record) -> Cost:
        costs, written = [], []
        for model, usage in parts:
            answered = model or self.reply.model
            asked = self.request.model if answered == self.reply.model else answered
            cost = runtime.prices.cost(usage, self.request.provider, asked, answered, record.start_ns)
            part: dict[str, Any] = {names.REQUEST_MODEL: asked, names.RESPONSE_MODEL: answered}
            usage.write(part)
            cost.write(part)
            costs.append(cost)
            written.append(part)
        record.attributes[names.PARTS] = json.dumps(written, separators=(",", ":"))
        return reduce(Cost.plus, costs)
