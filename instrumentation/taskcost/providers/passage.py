"""One request's way through an SDK that has no common client: admitted, amended, sent, and read or watched."""

from contextvars import ContextVar
from typing import Any

from taskcost import faults
from taskcost.control.budget import BudgetExceeded, hook_finished
from taskcost.metering.call import Call, Poll, begin, begin_async, metered_above, with_reply
from taskcost.metering.exchange import Fields, Request
from taskcost.providers.flight import may_be_billed

# The innermost passage whose request is being sent, for patches further in.
under_way: ContextVar[Passage | None] = ContextVar("taskcost.passage", default=None)


class Passage:
    """A subclass translates for one patched function. What its hooks raise is counted, and goes no further."""

    call: Call
    is_poll = False  # it only looks at work that an earlier call set going

    def __init__(self, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.instance, self.args, self.kwargs = instance, args, kwargs
        self.asynchronous = False
        self.result: Any = None
        self._limit_sent: int | None = None

    def describe(self) -> Request | None:
        """None where the request is not billed."""
        raise NotImplementedError

    def amend(self, changes: Fields) -> None:
        """Put changes to the body into `args` or `kwargs`, as new objects: the old ones are the caller's."""
        raise NotImplementedError

    def receive(self) -> bool:
        """Read `result` into the call's reply. Returns False instead where a meter now watches it, to end the call."""
        raise NotImplementedError

    def may_be_billed(self, error: BaseException) -> bool:
        return may_be_billed(error, getattr(error, "status_code", None))

    @classmethod
    def send(cls, wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        passage = cls(instance, args, kwargs)
        if metered_above.get() or not (request := passage.request()):
            return wrapped(*args, **kwargs)
        passage.admit(request)
        return passage.go(wrapped)

    @classmethod
    async def send_async(cls, wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        passage = cls(instance, args, kwargs)
        if metered_above.get() or not (request := passage.request()):
            return await wrapped(*args, **kwargs)
        await passage.admit_async(request)
        return await passage.go_async(wrapped)

    def request(self) -> Request | None:
        try:
            if request := self.describe():
                request.api.read_request(request)
            return request
        except Exception:
            faults.note("reading a request")
            return None

    def admit(self, request: Request) -> None:
        self.call = Poll(request) if self.is_poll else begin(request)
        self._apply_limit()

    async def admit_async(self, request: Request) -> None:
        self.call = Poll(request) if self.is_poll else await begin_async(request)
        self._apply_limit()

    def go(self, wrapped: Any) -> Any:
        token = under_way.set(self)
        try:
            self.result = wrapped(*self.args, **self.kwargs)
        except BaseException as error:
            self.failed(error)
            raise
        finally:
            under_way.reset(token)
        return self.answered()

    async def go_async(self, wrapped: Any) -> Any:
        self.asynchronous, token = True, under_way.set(self)
        try:
            self.result = await wrapped(*self.args, **self.kwargs)
        except BaseException as error:
            self.failed(error)
            raise
        finally:
            if under_way.get() is self:  # a coroutine that is collected ends in another context
                under_way.reset(token)
        try:
            return self.answered()
        except BudgetExceeded as trip:
            await hook_finished(trip)
            raise

    def failed(self, error: BaseException) -> None:
        if self.may_be_billed(error):
            self.call.finish(error)
        else:
            self.call.finish_unbilled(error)

    def answered(self) -> Any:
        try:
            whole = self.receive()
        except Exception:
            faults.note("reading a reply")
            whole = True
        # Whatever still refers to this passage must not keep an abandoned stream alive.
        result, self.result = self.result, None
        if whole and (trip := self.call.finish()):
            raise with_reply(trip, result)
        return result

    def ends_before_retry(self, error: BaseException | None) -> bool:
        """An SDK's own retry of an attempt that may have been billed is a new call: `resume` with one if this ends."""
        if error is None or not self.may_be_billed(error):
            return False
        self.call.finish(error)
        return True

    def resume(self, call: Call, error: BaseException) -> None:
        """The retry is sent as it stands, so it fails as its last attempt did if it would need a lower limit."""
        self.call, limit = call, call.hold and call.hold.output_limit
        if isinstance(limit, int) and (self._limit_sent is None or limit < self._limit_sent):
            call.finish_unbilled(error)
            raise error

    def _apply_limit(self) -> None:
        hold, request = self.call.hold, self.call.request
        if hold and hold.output_limit is not None:
            try:
                self.amend(request.api.limited_to(request.body, hold.output_limit))
                self._limit_sent = hold.output_limit
            except Exception:
                faults.note("changing a request")
