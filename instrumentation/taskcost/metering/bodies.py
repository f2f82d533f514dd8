"""Meters a call whose HTTP response the caller reads for itself, by watching the bytes go past."""

import base64
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from taskcost import faults
from taskcost.control.budget import BudgetExceeded
from taskcost.metering.call import Call, with_reply
from taskcost.metering.exchange import Reply
from taskcost.metering.streams import StreamMeter

_END_OF_EVENT = re.compile(rb"\r\n\r\n|\n\n|\r\r")


def read_body(call: Call, response: Any) -> Any:
    """Read a body that has all arrived into the call's reply. Returns it parsed, where it is JSON."""
    content, api = response.content, call.request.api
    if "event-stream" in response.headers.get("content-type", ""):
        for event in _END_OF_EVENT.split(content):
            _read_json(call, _data(event), api.read_event)
        return None
    return _read_json(call, content, api.read)


def _read_json(call: Call, content: bytes | bytearray, read: Callable[[Any, Reply], object]) -> Any:
    body = _parsed(content)
    try:
        read(body, call.reply)
    except Exception:
        faults.note("reading a reply")
    return body


def _parsed(content: bytes | bytearray) -> Any:
    try:
        return json.loads(content)
    except ValueError, RecursionError:
        return None


def _data(event: bytes) -> bytes:
    return b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()


class BodyMeter(StreamMeter):
    """Stands in for the methods of one httpx response through which all its reading and closing goes."""

    def __init__(self, call: Call, response: Any, hide_usage: bool, asynchronous: bool) -> None:
        super().__init__(call, hide_usage)
        self._response = response
        self._unread = bytearray()  # the part of an event, or of a JSON body, that has come so far
        self._ready = bytearray()  # what the caller is yet to be given
        self._stop: Exception | None = None
        self._take: Callable[[bytes], None]
        content_type = response.headers.get("content-type", "")
        if "amazon.eventstream" in content_type:
            from botocore.eventstream import EventStreamBuffer  # type: ignore[import-untyped]

            self._aws_events, self._take = EventStreamBuffer(), self._take_aws_events
        elif "event-stream" in content_type or (call.request.stream and "json" not in content_type):
            self._take = self._take_events
        else:
            self._take = self._take_json if "json" in content_type else self._ready.extend
        if asynchronous:
            self._chunks, self._close = response.aiter_bytes, response.aclose
            response.aiter_bytes, response.aclose = self._iter_bytes_async, self._closed_async
        else:
            self._chunks, self._close = response.iter_bytes, response.close
            response.iter_bytes, response.close = self._iter_bytes, self._closed

    def _iter_bytes(self, chunk_size: int | None = None) -> Iterator[bytes]:
        self._pass_to_caller()
        chunks = self._chunks()
        try:
            while not self._stop:
                self.reading = True
                chunk = next(chunks, None)
                yield from self._passed(chunk, chunk_size)
                if chunk is None:
                    break
                if self.stalled_at:
                    self.wait()
            self._close()
            if self._stop:
                raise self._stop
        except Exception as error:
            self._end(error)
            if isinstance(error, BudgetExceeded):
                self._close()
            yield from self._pieces(chunk_size, True)
            raise
        finally:
            self._end()

    async def _iter_bytes_async(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        self._pass_to_caller()
        chunks = self._chunks()
        try:
            while not self._stop:
                self.reading = True
                chunk = await anext(chunks, None)
                pieces = self._passed(chunk, chunk_size)
                if self._trip or self._stop:
                    await self.escalated(self._stop)
                for piece in pieces:
                    yield piece
                if chunk is None:
                    break
                if self.stalled_at:
                    await self.wait_async()
            await self._close()
            if self._stop:
                raise self._stop
        except Exception as error:
            self._end(error)
            if isinstance(error, BudgetExceeded):
                await self._close()
            await self.escalated(error)
            for piece in self._pieces(chunk_size, True):
                yield piece
            raise
        finally:
            self._end()
            await chunks.aclose()

    def _closed(self) -> None:
        # httpx closes a response when the socket is done, which can be before its last bytes are decoded.
        if not self.reading:
            self._end()
        self._close()

    async def _closed_async(self) -> None:
        if not self.reading:
            self._end()
        await self._close()

    def _end(self, error: BaseException | None = None) -> Exception | None:
        for name in ("iter_bytes", "close", "aiter_bytes", "aclose"):
            vars(self._response).pop(name, None)
        self._ready += b"".join(self._release())
        return self.end(error)

    def _passed(self, chunk: bytes | None, size: int | None) -> list[bytes]:
        """What the caller gets for a chunk from the provider, or for the end of the body."""
        self.reading = False
        try:
            if chunk is None:
                self._take_the_rest()
            else:
                self._take(chunk)
        except BudgetExceeded as cut:
            self._stop = cut
            self._end(cut)
        return self._pieces(size, chunk is None or bool(self._stop))

    def _pieces(self, size: int | None, last: bool) -> list[bytes]:
        ready = self._ready
        length = len(ready) - (len(ready) % size if size and not last else 0)
        step = size or length or 1
        pieces = [bytes(ready[start : min(start + step, length)]) for start in range(0, length, step)]
        del ready[:length]
        return pieces

    def _take_json(self, chunk: bytes) -> None:
        self._unread += chunk
        self._ready += chunk

    def _take_the_rest(self) -> None:
        body = None
        if self._take == self._take_json:
            body = _read_json(self.call, self._unread, self.call.request.api.read)
        elif self._unread:
            self._take_event(bytes(self._unread))
        if trip := self._end():
            self._stop = with_reply(trip, body)

    def _take_events(self, chunk: bytes) -> None:
        """Server-sent events are passed on whole, so that one can be left out."""
        unread, start = self._unread, 0
        searched = max(0, len(unread) - 3)
        unread += chunk
        for end in [found.end() for found in _END_OF_EVENT.finditer(unread, searched)]:
            self._take_event(bytes(unread[start:end]))
            start = end
        del unread[:start]

    def _take_event(self, event: bytes) -> None:
        data = _data(event)
        if data != b"[DONE]":
            if self.shows(_parsed(data)):
                self._give(event)
        elif trip := self._end():
            self._stop = trip  # in place of this mark, at which the SDK would stop reading
        else:
            self._ready += event

    def _give(self, event: bytes) -> None:
        self._ready += b"".join(self._due(event)) if self.call.reply.may_be_ending else event

    def _take_aws_events(self, chunk: bytes) -> None:
        try:
            self._aws_events.add_data(chunk)
            payloads = [base64.b64decode(json.loads(event.payload).get("bytes", "")) for event in self._aws_events]
        except Exception:  # a damaged stream, which the caller's own decoder will report
            payloads = []
        try:
            for payload in payloads:
                self.shows(_parsed(payload))
        finally:
            self._give(chunk)
