"""A record goes two ways: as a span on the application's tracer, and to the processor whether sampled or not."""

from os import urandom
from time import time_ns
from typing import Any

from opentelemetry import trace
from opentelemetry.context import get_current
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode

from taskcost import faults
from taskcost.context.state import Frame, Place, current_frame
from taskcost.runtime import runtime
from taskcost_semconv.attributes import ERROR_TYPE, KIND, RECORD_ID

_CLIENT, _INTERNAL = SpanKind.CLIENT, SpanKind.INTERNAL


class Record:
    """Its span starts at `open()` if others must nest in it, and is otherwise made whole at `end()`, which is cheaper.

    Keep `attributes` up to date until `end()`; those of the frame are added then.
    """

    __slots__ = ("_frame", "_place", "_random", "_span", "attributes", "name", "start_ns", "trace_context")

    def __init__(self, kind: str, name: str, frame: Frame) -> None:
        self.name = name
        self.start_ns = time_ns()
        self.trace_context = frame.trace_context()
        self._frame = frame
        self._random = random = urandom(16)
        self._span: Span | None = None
        self._place: Place | None = None
        self.attributes: dict[str, Any] = {KIND: kind, RECORD_ID: random.hex()}
        if frame.task is None and current_frame.has_outlived_lease():
            faults.warn_once(
                "outlived",
                "a thread or process has outlived the task that started it, so its spend now belongs to no task. "
                "Join it inside the task, use an executor, or pass it inject() to resume().",
            )

    def open(self) -> tuple[Span, Place]:
        runtime.follow_provider()
        span = self._start_span(self._frame.label(self.attributes))
        self._place = self._place_of(span)
        self._span = INVALID_SPAN if self._place.minted else span
        return self._span, self._place

    def nest(self, inner: Frame) -> None:
        """Open the record, as the parent of whatever is recorded in `inner`."""
        span, inner.place = self.open()
        if not inner.place.minted:
            inner.nesting = get_current(), trace.set_span_in_context(span, self.trace_context)

    def rename(self, name: str) -> None:
        self.name = name
        if self._span:
            self._span.update_name(name)

    def insure(self, if_killed: dict[str, Any]) -> None:
        """Spool what to send, with these further attributes, should the process die before `end()`."""
        try:
            if sender := runtime.sender:
                attributes = self._frame.label(self.attributes | if_killed)
                place = self._place or self._minted_place()
                sender.insure(self._random, runtime.origin(), self.name, place, self.start_ns, attributes)
        except Exception:
            faults.note("spooling the start of a record")

    def end(self, error: BaseException | None = None) -> None:
        try:
            end_ns = time_ns()
            if end_ns < self.start_ns:
                end_ns = self.start_ns
            if error is not None:
                # Only the class: a message can quote a prompt or a key.
                self.attributes[ERROR_TYPE] = type(error).__qualname__
            attributes, span = self._frame.label(self.attributes), self._span
            if span is None:
                span = self._start_span(attributes)
            else:
                span.set_attributes(attributes)
            if sender := runtime.sender:
                place = self._place or self._place_of(span)
                sender.deliver(self._random, runtime.origin(), self.name, place, self.start_ns, end_ns, attributes)
            if error is not None:
                span.set_status(StatusCode.ERROR)
            span.end(end_ns)
        except Exception:
            faults.note("ending a record")

    def _start_span(self, attributes: dict[str, Any]) -> Span:
        tracer = runtime.tracer or runtime.follow_provider()
        if tracer is None:
            return INVALID_SPAN
        kind = _CLIENT if attributes[KIND] == "call" else _INTERNAL
        try:
            return tracer.start_span(self.name, self.trace_context, kind, attributes, start_time=self.start_ns)
        except Exception:  # the application's sampler or span processor
            faults.note("starting a span")
            return INVALID_SPAN

    def _place_of(self, span: Span) -> Place:
        if span is not INVALID_SPAN:
            own, parent = span.get_span_context(), trace.get_current_span(self.trace_context).get_span_context()
            if own and own.span_id and own.span_id != parent.span_id:
                return Place(own.trace_id, own.span_id, parent.span_id, False)
        return self._minted_place()

    def _minted_place(self) -> Place:
        above = self._frame.place or trace.get_current_span(self.trace_context).get_span_context()
        trace_id = above.trace_id or int.from_bytes(self._random)
        return Place(trace_id, int.from_bytes(self._random[:8]), above.span_id, True)
