"""Reads a stream's events as they pass to the caller, and ends its call once, however the stream ends."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from taskcost import faults
from taskcost.control.budget import BudgetExceeded
from taskcost.metering.call import Call
from taskcost.metering.estimate import tokens_in


class StreamMeter:
    """When the budget cuts a stream, `watch` closes the iterator that it was given, which must close the connection."""

    def __init__(self, call: Call, hide_usage: bool = False) -> None:
        self.call, self._hide_usage = call, hide_usage

    def __del__(self) -> None:
        self.call.finish()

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
                if produced > hold.stream_allowance:
                    hold.extend(produced)
        except BudgetExceeded:
            raise
        except Exception:
            faults.note("reading a stream")
            only_usage = call.request.api.holds_only_usage(event)
        return not (only_usage and self._hide_usage)

    def _shortcut(self) -> Callable[[Any], int]:
        """Gives the length of an event that need not go through `shows`, and else 0."""
        hold = self.call.hold
        if type(self) is StreamMeter and not (hold and hold.stream_allowance is not None):
            return self.call.request.api.plain_text_length
        return lambda event: 0

    def watch(self, events: Iterator[Any]) -> Iterator[Any]:
        reply, length_of = self.call.reply, self._shortcut()
        try:
            for event in events:
                if reply.id and (length := length_of(event)):
                    reply.output_characters += length
                elif not self.shows(event):
                    continue
                yield event
        except Exception as error:
            self.call.finish(error)
            if isinstance(error, BudgetExceeded) and hasattr(events, "close"):
                events.close()
            raise
        finally:
            trip = self.call.finish()
        if trip:
            raise trip

    async def watch_async(self, events: AsyncIterator[Any]) -> AsyncIterator[Any]:
        reply, length_of = self.call.reply, self._shortcut()
        try:
            async for event in events:
                if reply.id and (length := length_of(event)):
                    reply.output_characters += length
                elif not self.shows(event):
                    continue
                yield event
        except Exception as error:
            self.call.finish(error)
            if isinstance(error, BudgetExceeded) and hasattr(events, "aclose"):
                await events.aclose()
            raise
        finally:
            trip = self.call.finish()
        if trip:
            raise trip
