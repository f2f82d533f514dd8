"""Watches litellm's streams where they are read, so that the caller keeps litellm's own objects.

It has a class for each API and way of reaching it, so a class is patched when its first stream is seen.
"""

import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import wrapt

from taskcost import faults, patching
from taskcost.control.budget import BudgetExceeded
from taskcost.metering.call import Call
from taskcost.metering.streams import StreamMeter
from taskcost.providers import flight
from taskcost.providers.litellm_apis import Chat, amend_reply
from taskcost.providers.litellm_trips import carrying

_METER = "_taskcost_litellm_meter"
_EXHAUSTED = (StopIteration, StopAsyncIteration)


def may_be_billed(error: BaseException, earlier: BaseException | None = None, sent: bool = False) -> bool:
    """litellm gives a status to every error, even one where no reply came, so the errors underneath decide.

    `earlier` was being handled when the attempt began. It is chained to this error, and says nothing of it.
    """
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause is not earlier and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    kinds = {kind.__name__ for link in chain for kind in type(link).__mro__}
    if kinds & {"ConnectError", "ConnectTimeout", "ClientConnectorError"}:
        return False
    if getattr(error, "status_code", None) in (408, 504):
        return True
    if "HTTPStatusError" in kinds:
        return False
    unreadable_reply = sent and bool(kinds & {"ValueError", "LookupError"})
    lost = (link for link in chain if not type(link).__module__.startswith("litellm"))
    return unreadable_reply or any(flight.may_be_billed(link, getattr(link, "status_code", None)) for link in lost)


def is_stream(result: Any) -> bool:
    return hasattr(type(result), "__next__") or hasattr(type(result), "__anext__")


def is_watched(result: Any) -> bool:
    return _METER in getattr(result, "__dict__", ())


def watched(call: Call, stream: Any) -> Any:
    if inspect.isasyncgen(stream):
        return _Meter(call).watch_async(stream)
    if inspect.isgenerator(stream):
        return _Meter(call).watch(stream)
    if type(stream).__module__.startswith("openai"):  # a transcription's, which is read through its iterator
        meter = _Meter(call)
        stream._iterator = (meter.watch_async if hasattr(stream, "__aiter__") else meter.watch)(stream._iterator)
        stream._taskcost_meter = meter  # for the patch of its `close`
        return stream
    kind: type = type(stream)
    _patch(kind)
    own = vars(stream)
    setattr(stream, _METER, _Meter(call, own.get("chunks"), own.get("completion_stream", True) is not None))
    return stream


class _Meter(StreamMeter):
    _taken_up = False
    stop: BaseException | None = None  # raised once the caller has had the events before it

    def __init__(self, call: Call, kept_chunks: list[Any] | None = None, connected: bool = True) -> None:
        super().__init__(call)
        self._kept_chunks, self._unread, self._connected = kept_chunks, b"", connected
        self.ready: list[Any] = []

    def shows(self, event: Any) -> bool:
        self._connected = True
        if not isinstance(event, bytes | str):
            super().shows(event)
        else:  # server-sent events, cut anywhere
            *lines, self._unread = (self._unread + (event.encode() if isinstance(event, str) else event)).split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    with suppress(ValueError):
                        super().shows(json.loads(line[5:]))
        amend_reply(self.call.request, self.call.reply)
        return True

    def end(self, error: BaseException | None = None, exhausted: bool = False) -> Exception | None:
        call, kept, self._kept_chunks = self.call, self._kept_chunks, None
        # Some providers' streams connect when they are first read.
        if isinstance(error, Exception) and not self._connected and not kept and not may_be_billed(error):
            call.finish_unbilled(error)
        if kept and isinstance(api := call.request.api, Chat):
            try:
                api.read_kept_chunks(kept, exhausted, call.reply)
                amend_reply(call.request, call.reply)
            except Exception:
                faults.note("reading a stream")
        return super().end(error)

    def _pauses(self, may_block: bool, on_thread: bool) -> Iterator[float]:
        self.reading = False  # so that a close meanwhile ends the call
        yield from super()._pauses(may_block, on_thread)
        self.reading = True

    def take(self, event: Any) -> bool:
        """Returns whether the caller may have it at once. If not, `give` has what is due."""
        if not self._taken_up:
            self._taken_up = True
            self._pass_to_caller()
        self.shows(event)
        if not self.call.reply.may_be_ending:
            return True
        self.ready += self._due(event)
        return False

    def stopped(self, error: BaseException) -> None:
        exhausted = isinstance(error, _EXHAUSTED)
        self.end(None if exhausted else error, exhausted)
        self.ready += self._release()
        if not isinstance(error, Exception):
            raise error
        self.stop = error

    def give(self) -> Any:
        if self.ready:
            return self.ready.pop(0)
        stop, self.stop = self.stop, None
        assert stop
        if isinstance(stop, _EXHAUSTED) and (trip := self._trip):
            self._trip = None
            with carrying():
                raise trip from None
        raise stop


def _next(wrapped: Any, stream: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    meter = vars(stream).get(_METER)
    if meter is None or meter.reading:
        return wrapped(*args, **kwargs)
    meter.reading = True
    try:
        while not (meter.ready or meter.stop):
            if meter.stalled_at:
                meter.wait()
            if meter.take(event := wrapped(*args, **kwargs)):
                return event
    except BaseException as error:
        meter.stopped(error)
        if isinstance(error, BudgetExceeded) and hasattr(stream, "close"):
            stream.close()
    finally:
        meter.reading = False
    return meter.give()


async def _next_async(wrapped: Any, stream: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    meter = vars(stream).get(_METER)
    if meter is None or meter.reading:
        return await wrapped(*args, **kwargs)
    meter.reading = True
    try:
        while not (meter.ready or meter.stop):
            if meter.stalled_at:
                await meter.wait_async()
            if meter.take(event := await wrapped(*args, **kwargs)):
                return event
    except BaseException as error:
        meter.stopped(error)
        if isinstance(error, BudgetExceeded) and hasattr(stream, "aclose"):
            await stream.aclose()
    finally:
        meter.reading = False
    await meter.escalated(meter.stop)
    return meter.give()


def _close(wrapped: Any, stream: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # litellm closes a stream itself just before it says how the stream ended.
    if (meter := vars(stream).get(_METER)) and not meter.reading:
        meter.end()
    return wrapped(*args, **kwargs)


@cache
def _patch(kind: type) -> None:
    for name, wrapper in (("__next__", _next), ("__anext__", _next_async), ("close", _close), ("aclose", _close)):
        method = inspect.getattr_static(kind, name, None)
        if method is not None and getattr(method, "_self_wrapper", None) is not wrapper:
            setattr(kind, name, wrapt.FunctionWrapper(method, wrapper, enabled=patching.is_active))
