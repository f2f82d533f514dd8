"""One request's passage through the OpenAI or Anthropic SDK: its changes, its retries, and each form of result."""

import copy
import sys
from contextvars import ContextVar
from typing import Any

from taskcost import faults
from taskcost.metering.bodies import BodyMeter, read_body
from taskcost.metering.call import Call, Poll, begin, begin_async, with_reply
from taskcost.metering.exchange import NO_FIELDS, Request
from taskcost.metering.streams import StreamMeter
from taskcost.providers.hosts import Host

_METER = "_taskcost_meter"
# Classes go by name, as they come from httpx, httpx2 or either SDK.
_NEVER_SENT = {
    "ConnectError",
    "ConnectTimeout",
    "PoolTimeout",
    "ProxyError",
    "UnsupportedProtocol",
    "LocalProtocolError",
}
_LOST_ON_THE_WAY = {"APIConnectionError", "RequestError", "TimeoutError", "ConnectionError"}
_GATEWAY_TIMEOUTS = (504, 524)  # the model behind the gateway went on working

_in_flight: ContextVar[Flight | None] = ContextVar("taskcost.flight", default=None)


class Flight:
    """A passage through `request`, in which the SDK may retry."""

    __slots__ = ("_args", "_asks_usage", "_host", "_kwargs", "_options", "call", "client", "request", "response")
    options_at = 1  # among the patched method's arguments
    under_middleware = False
    call: Call
    admit, admit_async = staticmethod(begin), staticmethod(begin_async)

    def __init__(
        self, client: Any, host: Host, request: Request, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.client, self._host, self.request = client, host, request
        self._options, self._args, self._kwargs = options, args, kwargs
        self._asks_usage = False
        self.response: Any = None

    def fly(self, send: Any) -> Any:
        self.call = self.admit(self.request)
        token = _in_flight.set(self)
        try:
            try:
                result = self._sent(send)
            except Exception as error:
                if not self._usage_was_refused(error):
                    raise
                result = self._sent(send)
        except BaseException as error:
            self._failed(error)
            raise
        finally:
            _in_flight.reset(token)
        return self._answered(result, False)

    async def fly_async(self, send: Any) -> Any:
        self.call = await self.admit_async(self.request)
        token = _in_flight.set(self)
        try:
            try:
                result = await self._sent(send)
            except Exception as error:
                if not self._usage_was_refused(error):
                    raise
                result = await self._sent(send)
        except BaseException as error:
            self._failed(error)
            raise
        finally:
            if _in_flight.get() is self:  # a coroutine that is collected ends in another context
                _in_flight.reset(token)
        return self._answered(result, True)

    def _sent(self, send: Any) -> Any:
        args, kwargs, hold, at = self._args, self._kwargs, self.call.hold, self.options_at
        if self.request.stream or (hold and hold.output_limit is not None):
            options = self._amended(self._options)
            if len(args) > at:
                args = (*args[:at], options, *args[at + 1 :])
            else:
                kwargs = {**kwargs, "options": options}
        return send(*args, **kwargs)

    def _amended(self, options: Any, in_place: bool = False) -> Any:
        """Changes go into new objects, as the body's values are the caller's own."""
        request, hold = self.request, self.call.hold
        try:
            may_ask = request.stream and request.model not in self._host.models_refusing_usage
            changes = (request.api.usage_request(request) if may_ask else None) or NO_FIELDS
            self._asks_usage = bool(changes)
            if hold and hold.output_limit is not None:
                changes = {**changes, **request.api.limited_to(request.body, hold.output_limit)}
            if changes:
                options = options if in_place else copy.copy(options)
                options.extra_json = {**(options.extra_json or NO_FIELDS), **changes}
        except Exception:
            faults.note("changing a request")
        return options

    def _usage_was_refused(self, error: Exception) -> bool:
        """Whether the host rejected only what we added. If so, it is not asked again."""
        if not self._asks_usage or getattr(error, "status_code", None) not in (400, 422):
            return False
        if "stream_options" not in str(error) and "include_usage" not in str(error):
            return False
        self._host.models_refusing_usage.add(self.request.model)
        return True

    def _failed(self, error: BaseException) -> None:
        response = self.response
        if response is None:
            self._lost(error, getattr(error, "status_code", None))
            return
        # The reply came and was billed, and then the SDK could not make of it what the caller asked for.
        body = read_body(self.call, response) if hasattr(response, "_content") else None
        if (trip := self.call.finish(error)) and isinstance(error, Exception):
            raise with_reply(trip, body) from error

    def _lost(self, error: BaseException | None, status: Any) -> None:
        if may_be_billed(error, status):
            self.call.finish(error)
        else:
            self.call.finish_unbilled(error)

    def _answered(self, result: Any, asynchronous: bool) -> Any:
        call = self.call
        try:
            if hasattr(result, "__pydantic_extra__") or isinstance(result, dict):
                call.request.api.read(result, call.reply)
            elif hasattr(result, "_iterator"):
                meter = StreamMeter(call, self._asks_usage)
                result._iterator = (meter.watch_async if asynchronous else meter.watch)(result._iterator)
                setattr(result, _METER, meter)
                return result
            elif self.response is None:
                call.request.api.read(result, call.reply)
            elif not self._read_whole(self.response, asynchronous):
                return result
        except Exception:
            faults.note("reading a reply")
        if trip := call.finish():
            raise with_reply(trip, result)
        return result

    def _read_whole(self, response: Any, asynchronous: bool) -> bool:
        """Read a body that has arrived. One that has not is the caller's to read, and is watched."""
        if self.request.stream or not hasattr(response, "_content"):
            BodyMeter(self.call, response, self._asks_usage, asynchronous)
            return False
        read_body(self.call, response)
        return True

    def before_retry(self, refusal: Any) -> bool:
        """Ends the call if its last attempt may have been billed, and returns whether it did."""
        error = sys.exception() if refusal is None else None
        status = getattr(getattr(error, "response", refusal), "status_code", None)
        if not may_be_billed(error, status):
            return False
        self.call.finish(error)
        return True

    def go_on_as(self, call: Call, sdks_own_options: Any) -> None:
        self.call = call
        self._amended(sdks_own_options, in_place=True)


class PollFlight(Flight):
    __slots__ = ()

    @staticmethod
    def admit(request: Request) -> Call:
        return Poll(request)

    @staticmethod
    async def admit_async(request: Request) -> Call:
        return Poll(request)


class Attempt(Flight):
    """A passage through Anthropic's `_attempt_request`, which returns the HTTP response whatever its status."""

    __slots__ = ()
    options_at = 0
    under_middleware = True

    def _answered(self, result: Any, asynchronous: bool) -> Any:
        try:
            response = result[0]
            if not response.is_success:
                self._lost(None, response.status_code)
                return result
            if not self._read_whole(response, asynchronous):
                return result
        except Exception:
            faults.note("reading a reply")
            self.call.finish()
            return result
        if trip := self.call.finish():
            raise with_reply(trip, response)
        return result


def note_response(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if flight := _flight_of(client):
        flight.response = kwargs.get("response")
    return wrapped(*args, **kwargs)


def retry(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A retry after an attempt that may have been billed is a new call, which the budget must admit."""
    if not (flight := _flight_of(client)):
        return wrapped(*args, **kwargs)
    ended = flight.before_retry(kwargs.get("response"))
    try:
        wrapped(*args, **kwargs)
    except BaseException as error:
        flight.call.finish_unbilled(error)
        raise
    if ended:
        flight.go_on_as(flight.admit(flight.request), kwargs.get("options"))
    return None


async def retry_async(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not (flight := _flight_of(client)):
        return await wrapped(*args, **kwargs)
    ended = flight.before_retry(kwargs.get("response"))
    try:
        await wrapped(*args, **kwargs)
    except BaseException as error:
        flight.call.finish_unbilled(error)
        raise
    if ended:
        flight.go_on_as(await flight.admit_async(flight.request), kwargs.get("options"))
    return None


def close_stream(wrapped: Any, stream: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a stream, or a helper around one."""
    if meter := getattr(getattr(stream, "_raw_stream", stream), _METER, None):
        meter.end()
    return wrapped(*args, **kwargs)


def _flight_of(client: Any) -> Flight | None:
    flight = _in_flight.get()
    return flight if flight and flight.client is client else None


def may_be_billed(error: BaseException | None, status: Any) -> bool:
    if isinstance(status, int):
        return status < 300 or status in _GATEWAY_TIMEOUTS
    kinds = {base.__name__ for cause in (error, error and error.__cause__) for base in type(cause).__mro__}
    interrupted = error is not None and not isinstance(error, Exception)
    return not kinds & _NEVER_SENT and (interrupted or bool(kinds & _LOST_ON_THE_WAY))
