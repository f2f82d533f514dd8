"""A record goes two ways: as a span on the application's tracer, and to the processor whether sampled or not."""

from __future__ import annotations

import os
from time import time_ns
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from taskcost import faults
from taskcost.context.state import Frame, Place
from taskcost.runtime import runtime
from taskcost_semconv import attributes as names


class Record:
    """Its span starts at `open()` if others must nest in it, and is otherwise made whole at `end()`, which is cheaper.

    Keep `attributes` up to date until `end()`; those of the frame are added then.
    """

    __slots__ = ("_context", "_frame", "_place", "_random", "_span", "attributes", "name", "start_ns")

    def __init__(self, kind: str, name: str, frame: Frame) -> None:
        self.name = name
        self.start_ns = time_ns()
        self._frame = frame
        self._context = otel_context.get_current()
        self._random = os.urandom(16)
        self._span: Span | None = None
        self._place: Place | None = None
        self.attributes: dict[str, Any] = {names.KIND: kind, names.RECORD_ID: self._random.hex()}

    def open(self) -> tuple[Span, Place]:
        self._span, self._place = self._start_span(self._frame.label(self.attributes))
        return self._span, self._place

    def insure(self, if_killed: dict[str, Any]) -> None:
        """Spool what to send, with these further attributes, should the process die before `end()`."""
        try:
            if sender := runtime.sender:
                attributes = self._frame.label(self.attributes | if_killed)
                place = self._place or self._minted_place(self._frame.place is None or self._frame.place.minted)
                sender.insure(self._random, self.name, place, self.start_ns, attributes)
        except Exception:
            faults.note("spooling the start of a record")

    def end(self, error: BaseException | None = None) -> None:
        try:
            end_ns = max(time_ns(), self.start_ns)
            if error is not None:
                # Only the class: a message can quote a prompt or a key.
                self.attributes[names.ERROR_TYPE] = type(error).__qualname__
            attributes = self._frame.label(self.attributes)
            span, place = self._span, self._place
            if span is None or place is None:
                span, place = self._start_span(attributes)
            elif not place.minted:
                span.set_attributes(attributes)
            if sender := runtime.sender:
                sender.deliver(self._random, self.name, place, self.start_ns, end_ns, attributes)
            if not place.minted:
                if error is not None:
                    span.set_status(StatusCode.ERROR)
                span.end(end_ns)
        except Exception:
            faults.note("ending a record")

    def _start_span(self, attributes: dict[str, Any]) -> tuple[Span, Place]:
        kind = SpanKind.CLIENT if attributes[names.KIND] == "call" else SpanKind.INTERNAL
        parent = trace.get_current_span(self._context).get_span_context()
        try:
            span = runtime.tracer.start_span(self.name, self._context, kind, attributes, start_time=self.start_ns)
        except Exception:  # the application's sampler or span processor
            faults.note("starting a span")
            span = trace.INVALID_SPAN
        own = span.get_span_context()
        if own.span_id and own.span_id != parent.span_id:
            return span, Place(own.trace_id, own.span_id, parent.span_id, minted=False)
        return span, self._minted_place(True)

    def _minted_place(self, untraced: bool) -> Place:
        above = self._frame.place or trace.get_current_span(self._context).get_span_context()
        trace_id = above.trace_id or int.from_bytes(self._random)
        return Place(trace_id, int.from_bytes(self._random[:8]), above.span_id, untraced)
