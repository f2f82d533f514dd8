"""What all scopes share: they work as `with`, as `async with` and as decorators."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

from opentelemetry import context as otel_context
from opentelemetry import trace

from taskcost.context.handle import Task
from taskcost.context.state import Frame, current_frame
from taskcost.records import Record

Function = TypeVar("Function", bound=Callable[..., Any])


class Scope:
    """A subclass gives the frame that holds inside it, and ends whatever it began."""

    _otel_token: Any = None

    def _begin(self, outer: Frame) -> Frame:
        raise NotImplementedError

    async def _begin_async(self, outer: Frame) -> Frame:
        return self._begin(outer)

    def _finish(self, error: BaseException | None) -> None:
        pass

    def _open(self, record: Record, frame: Frame) -> None:
        """Start the record's span, and nest what happens inside the scope under it."""
        span, frame.place = record.open()
        if not frame.place.minted:
            token = otel_context.attach(trace.set_span_in_context(span))
            self._otel_token = self._otel_token or token

    def _enter(self, frame: Frame) -> Task:
        self._token = current_frame.set(frame)
        return Task(frame)

    def __enter__(self) -> Task:
        return self._enter(self._begin(current_frame.get()))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        # A generator can be closed in another context than it began in, where there is nothing of ours to undo.
        with contextlib.suppress(ValueError):
            current_frame.reset(self._token)
            if self._otel_token:
                otel_context.detach(self._otel_token)
        self._otel_token = None
        self._finish(error)

    async def __aenter__(self) -> Task:
        return self._enter(await self._begin_async(current_frame.get()))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        if inspect.iscoroutinefunction(function):

            async def in_scope_async(*args: Any, **kwargs: Any) -> Any:
                async with copy.copy(self):
                    return await function(*args, **kwargs)

            return cast(Function, functools.wraps(function)(in_scope_async))

        def in_scope(*args: Any, **kwargs: Any) -> Any:
            with copy.copy(self):
                return function(*args, **kwargs)

        return cast(Function, functools.wraps(function)(in_scope))
