"""Reads a stream's events as they pass to the caller, and ends its call once, however the stream ends."""

import atexit
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from taskcost import faults
from taskcost.control.budget import BudgetExceeded, hook_finished, running_loop
from taskcost.forks import in_forked_child
from taskcost.metering.call import Call
from taskcost.metering.estimate import tokens_in

_meters: weakref.WeakValueDictionary[int, StreamMeter] = weakref.WeakValueDictionary()
in_forked_child(_meters.clear)


@atexit.register
def _end_all() -> None:
    """By the time that the interpreter collects them, a call can no longer be priced."""
    for reference in _meters.valuerefs():
        if meter := reference():
            meter.end()


def _no_shortcut(event: Any) -> int:
    return 0


class StreamMeter:
    """When the budget cuts a stream, `watch` closes the iterator that it was given, which must close the connection."""

    _trip: Exception | None = None
    _watching: weakref.ref[Any] | None = None  # the generator that the caller reads
    reading = False  # for a subclass that is read in another way
    stalled_at = 0  # the output tokens for which the stream must `wait` before it is read on
    _kept_at = -1  # the output's length when an event was last kept back

    def __init__(self, call: Call, hide_usage: bool = False) -> None:
        self.call, self._hide_usage = call, hide_usage
        self._kept: list[Any] = []
        _meters[id(self)] = self
        self._pass_to_caller()

    def __del__(self) -> None:
        self.end()

    def end(self, error: BaseException | None = None) -> Exception | None:
        """Returns the trip, if any, to raise once the caller has had every event."""
        self._trip = self.call.finish(error) or self._trip
        return self._trip

    async def escalated(self, error: BaseException | None = None) -> None:
        """Wait for an async `on_trip`. This comes before the last events, at which the caller may leave."""
        await hook_finished(self._trip or error)

    def shows(self, event: Any) -> bool:
        """Read an event, and say whether the caller is to see it. Raises BudgetExceeded where the stream must stop."""
        call = self.call
        reply, hold = call.reply, call.hold
        try:
            api, only_usage = call.request.api, False
            if reply.id and (length := api.plain_text_length(event)):
                reply.output_characters += length
            else:
                only_usage = api.read_event(event, reply)
            if hold and hold.stream_allowance is not None and not reply.final:
                produced = max(tokens_in(reply.output_characters), reply.usage.output if reply.usage else 0)
                if produced > hold.stream_allowance and (self.stalled_at or not hold.extend(produced)):
                    self.stalled_at = produced
        except BudgetExceeded:
            raise
        except Exception:
            faults.note("reading a stream")
            only_usage = call.request.api.holds_only_usage(event)
        return not (only_usage and self._hide_usage)

    def wait(self) -> None:
        """For the calls that hold the rest of the budget. Raises BudgetExceeded where the stream must stop."""
        for seconds in self._pauses(may_block=not running_loop(), on_thread=True):
            time.sleep(seconds)

    async def wait_async(self) -> None:
        import asyncio

        for seconds in self._pauses(may_block=True, on_thread=False):
            await asyncio.sleep(seconds)

    def _pauses(self, may_block: bool, on_thread: bool) -> Iterator[float]:
        produced, self.stalled_at, call = self.stalled_at, 0, self.call
        try:
            while call.hold and not call.reply.final:
                if (seconds := call.hold.wait(produced, may_block, on_thread)) is None:
                    return
                yield seconds
        except BudgetExceeded:
            raise
        except Exception:
            faults.note("waiting for a budget")

    def _due(self, event: Any) -> list[Any]:
        """The events that the caller may have, now that this one has been read.

        A caller may leave at the last event, so the call ends first. One that may be the last is kept back until more
        output, or the end, shows whether it was.
        """
        request, reply = self.call.request, self.call.reply
        due = self._release() if self._kept_at != reply.output_characters else []
        self._kept.append(event)
        self._kept_at = reply.output_characters
        if reply.last_events and reply.last_events >= request.api.last_events(request.body):
            self.end()
        elif reply.stopped_at == reply.output_characters:
            return due
        return due + self._release()

    def _release(self) -> list[Any]:
        kept, self._kept = self._kept, []
        return kept

    def _pass_to_caller(self) -> None:
        """To whoever opens the stream, and then to whoever first reads it."""
        try:
            if hold := self.call.hold:
                hold.pass_to_caller(self._progress)
        except Exception:
            faults.note("handing over a stream")

    def _progress(self) -> int | None:
        events = self._watching and self._watching()
        if self.reading or getattr(events, "gi_running", False) or getattr(events, "ag_running", False):
            return None
        return self.call.reply.output_characters

    def _shortcut(self) -> Callable[[Any], int]:
        """Gives the length of an event that need not go through `shows`, and else 0."""
        hold = self.call.hold
        if type(self) is StreamMeter and not (hold and hold.stream_allowance is not None):
            return self.call.request.api.plain_text_length
        return _no_shortcut

    def watch(self, events: Iterator[Any]) -> Iterator[Any]:
        self._watching = weakref.ref(watched := self._watch(events))
        return watched

    def watch_async(self, events: AsyncIterator[Any]) -> AsyncIterator[Any]:
        self._watching = weakref.ref(watched := self._watch_async(events))
        return watched

    def _watch(self, events: Iterator[Any]) -> Iterator[Any]:
        self._pass_to_caller()
        reply, length_of = self.call.reply, self._shortcut()
        try:
            for event in events:
                if reply.id and (length := length_of(event)):
                    reply.output_characters += length
                elif not self.shows(event):
                    continue
                else:
                    if self.stalled_at:
                        self.wait()
                    if reply.may_be_ending:
                        length_of = _no_shortcut
                        yield from self._due(event)
                        continue
                yield event
        except Exception as error:
            self.end(error)
            if isinstance(error, BudgetExceeded) and hasattr(events, "close"):
                events.close()
            yield from self._release()
            raise
        finally:
            trip = self.end()
        yield from self._release()
        if trip:
            raise trip

    async def _watch_async(self, events: AsyncIterator[Any]) -> AsyncIterator[Any]:
        self._pass_to_caller()
        reply, length_of = self.call.reply, self._shortcut()
        try:
            async for event in events:
                if reply.id and (length := length_of(event)):
                    reply.output_characters += length
                elif not self.shows(event):
                    continue
                else:
                    if self.stalled_at:
                        await self.wait_async()
                    if reply.may_be_ending:
                        length_of = _no_shortcut
                        events_due = self._due(event)
                        await self.escalated()
                        for due in events_due:
                            yield due
                        continue
                yield event
        except Exception as error:
            self.end(error)
            if isinstance(error, BudgetExceeded) and hasattr(events, "aclose"):
                await events.aclose()
            await self.escalated(error)
            for due in self._release():
                yield due
            raise
        finally:
            trip = self.end()
        await self.escalated()
        for due in self._release():
            yield due
        if trip:
            raise trip
