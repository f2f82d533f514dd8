"""Keeps a generator's work in the task that made the generator, whoever reads it."""

import contextlib
from collections.abc import AsyncGenerator, Generator
from typing import Any

from opentelemetry.context import Context, get_current

from taskcost.context.state import Frame, current_frame
from taskcost.context.threads import in_frame

_END = object()


def stepping_here(items: Generator[Any]) -> Generator[Any]:
    def stepped(frame: Frame, context: Context) -> Generator[Any]:
        with contextlib.closing(items):
            while True:
                with _back_in(frame, context):
                    item = next(items, _END)
                if item is _END:
                    return
                yield item

    frame = current_frame.get()
    return stepped(frame, frame.trace_context()) if frame.task else items


def stepping_here_async(items: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
    async def stepped(frame: Frame, context: Context) -> AsyncGenerator[Any]:
        # An event loop closes `items` itself, and would find it running if this did so too.
        while True:
            with _back_in(frame, context):
                item = await anext(items, _END)
            if item is _END:
                return
            yield item

    frame = current_frame.get()
    return stepped(frame, frame.trace_context()) if frame.task else items


def _back_in(frame: Frame, context: Context) -> contextlib.AbstractContextManager[None]:
    if current_frame.get() is frame:
        return contextlib.nullcontext()
    lent = frame.copy()
    lent.nesting = get_current(), context
    return in_frame(lent)
