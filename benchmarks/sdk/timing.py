"""CPU time of the whole process, so that what a background thread does for a call is counted."""

import time

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult


def microseconds_per_call(call, count, flush):
    call()
    flush()
    started = time.process_time()
    for _ in range(count):
        call()
    flush()
    return (time.process_time() - started) / count * 1e6


class Tally(SpanExporter):
    """Counts spans on their way to `exporter`, or to nowhere, to show that a contender worked while it was timed."""

    def __init__(self, tracer_provider, exporter=None):
        self.spans, self.last, self._exporter = 0, None, exporter
        tracer_provider.add_span_processor(BatchSpanProcessor(self, max_queue_size=65_536))

    def export(self, spans):
        result = self._exporter.export(spans) if self._exporter else SpanExportResult.SUCCESS
        if result is SpanExportResult.SUCCESS:
            self.spans, self.last = self.spans + len(spans), spans[-1]
        return result

    def check(self, name, calls):
        """Every reply has 200 output tokens. OpenLLMetry adds an Anthropic stream's opening count, and says 201."""
        spans, self.spans = self.spans, 0
        if spans != calls or (calls and not any(value in (200, 201) for value in self.last.attributes.values())):
            raise SystemExit(f"{name}: expected {calls} spans with usage; got {spans}, the last {self.last.to_json()}")


def bare_span():
    """The unit of time: a function that makes one span of 20 attributes, which is batched and discarded."""
    provider = TracerProvider()
    Tally(provider)
    tracer = provider.get_tracer("benchmark")
    attributes = {f"gen_ai.attribute_{number}": ("text", 100, 0.25, 7, "more")[number % 5] for number in range(20)}
    return lambda: tracer.start_span("chat", attributes=attributes).end()
