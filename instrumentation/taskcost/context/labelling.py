"""Puts the task on spans that other instrumentors start inside it."""

from typing import Any
from weakref import WeakSet

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor, TracerProvider

from taskcost import faults
from taskcost.context.state import current_frame
from taskcost_semconv import attributes as names

_labelled: WeakSet[Any] = WeakSet()


def label_spans_of(provider: Any, but_for: str) -> None:
    if provider not in _labelled:
        _labelled.add(provider)
        # Some subclasses drop their default exporter when they are given a processor.
        kind = TracerProvider if isinstance(provider, TracerProvider) else type(provider)
        kind.add_span_processor(provider, _Labeller(but_for))


class _Labeller(SpanProcessor):
    def __init__(self, own_scope: str) -> None:
        self._own_scope = own_scope

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            scope = span.instrumentation_scope
            if scope and scope.name == self._own_scope:
                return
            frame, given = current_frame.get(), span.attributes or {}
            if frame.task and frame.run and given.get(names.TASK_ID, frame.task.id) == frame.task.id:
                role = frame.marks.get(names.CALL_ROLE, "agent")
                labels = {names.TASK_ID: frame.task.id, names.RUN_ID: frame.run.id, names.CALL_ROLE: role}
                span.set_attributes({name: label for name, label in labels.items() if name not in given})
        except Exception:
            faults.note("labelling another library's span")
