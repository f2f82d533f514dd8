"""Reads a stream's events as they pass to the caller, and ends its call once, however the stream ends."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any

from taskcost import faults
from taskcost.metering.call import Call


class StreamMeter:
    def __init__(self, call: Call, hide_usage: bool) -> None:
        self.call, self._hide_usage = call, hide_usage

    def __del__(self) -> None:
        self.call.finish()

    def shows(self, event: Any) -> bool:
        try:
            return not (self.call.request.api.read_event(event, self.call.reply) and self._hide_usage)
        except Exception:
            faults.note("reading a stream")
            return True

    def watch(self, events: Iterator[Any]) -> Iterator[Any]:
        try:
            for event in events:
                if self.shows(event):
                    yield event
        except Exception as error:
            self.call.finish(error)
            raise
        finally:
            self.call.finish()

    async def watch_async(self, events: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            async for event in events:
                if self.shows(event):
                    yield event
        except Exception as error:
            self.call.finish(error)
            raise
        finally:
            self.call.finish()
