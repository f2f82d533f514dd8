"""Builds OTLP requests with the stock protobuf classes, as any sender would."""

import itertools
import time

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

SECOND, HOUR = 10**9, 3600 * 10**9
NOW = time.time_ns() // SECOND * SECOND
_ids = itertools.count(10**6)
_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}
_SHORT = {
    "task": "taskcost.task.id",
    "type": "taskcost.task.type",
    "variant": "taskcost.task.variant",
    "value": "taskcost.task.value",
    "kind": "taskcost.kind",
    "record": "taskcost.record.id",
    "run": "taskcost.run.id",
    "attempt": "taskcost.run.attempt",
    "parent_run": "taskcost.run.parent_id",
    "branch": "taskcost.run.branch",
    "ended": "taskcost.run.ended_reason",
    "role": "taskcost.call.role",
    "provider": "gen_ai.provider.name",
    "model": "gen_ai.request.model",
    "response": "gen_ai.response.id",
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_write.input_tokens",
    "usd": "taskcost.cost.usd",
    "source": "taskcost.cost.source",
    "outcome": "taskcost.outcome",
}


def span(attributes=(), *, start=NOW - HOUR, seconds=1, trace=None, id=None, parent=0, failed=False, **short):
    """`short` takes the attribute names abbreviated above. Ids are integers, and new unless given."""
    made = Span(
        trace_id=(trace or next(_ids)).to_bytes(16),
        span_id=(id or next(_ids)).to_bytes(8),
        parent_span_id=parent.to_bytes(8) if parent else b"",
        name="span",
        start_time_unix_nano=start,
        end_time_unix_nano=start + round(seconds * SECOND),
        status={"code": 2} if failed else None,
    )
    for key, value in ({_SHORT[name]: value for name, value in short.items()} | dict(attributes)).items():
        if value is not None:
            made.attributes.add(key=key, value={_FIELDS[type(value)]: value})
    return made


def request(spans, library="test"):
    scope_spans = [{"scope": {"name": library}, "spans": spans}]
    return ExportTraceServiceRequest(resource_spans=[{"scope_spans": scope_spans}]).SerializeToString()
