"""Which spans go on to the trace backend, and how much of each."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from taskcost_processor.receive import wire
from taskcost_semconv import attributes as names

# On the resource of all that we send: the ledgers that it has passed through, so that a loop ends.
# gRPC receivers take 4 MiB by default.
REQUEST_BYTES = 2**20

_MARK, _RECORD_ID, _FORWARDED_BY = (name.encode() for name in (names.FORWARD, names.RECORD_ID, names.FORWARDED_BY))
_KNOWN = {name.encode() for name in names.MEANINGS} - {_MARK}
_KNOWN_PREFIXES = tuple(name for name in _KNOWN if name.endswith(b"."))
_RESOURCE_PREFIXES = (
    b"service.",
    b"deployment.",
    b"telemetry.",
    b"host.",
    b"k8s.",
    b"cloud.",
    b"container.id",
    _FORWARDED_BY,
)
_UNSAFE_FIELDS = set(Span.DESCRIPTOR.fields_by_name) - {
    *("trace_id", "span_id", "parent_span_id", "flags", "name", "kind", "attributes", "status"),
    *("start_time_unix_nano", "end_time_unix_nano"),
}
_MAX_NAME_BYTES = 256


class Selected(NamedTuple):
    records: list[bytes]  # requests that hold no prompt, and may wait in the ledger
    whole: list[bytes]  # requests that may hold anything


def select(requests: Sequence[bytes], ledger_id: str, everything: bool) -> Selected:
    records: list[bytes] = []
    whole: list[bytes] = []
    for request in requests:
        if not everything and _MARK not in request:
            continue
        for resource in wire.Request.FromString(request).resource_spans:
            if not _stamp(resource.resource, ledger_id.encode()):
                continue
            marked: list[bytes] = []
            others: list[bytes] = []
            for scope in resource.scope_spans:
                reduced, unchanged = _sorted_out(scope, everything)
                library = {"name": scope.scope.name, "version": scope.scope.version}
                marked += _under(b"\x12", type(scope)(scope=library), reduced)
                others += _under(b"\x12", type(scope)(scope=scope.scope, schema_url=scope.schema_url), unchanged)
            kept = [pair for pair in resource.resource.attributes if pair.key.startswith(_RESOURCE_PREFIXES)]
            records += _under(b"\x0a", type(resource)(resource={"attributes": kept}), marked)
            resource.ClearField("scope_spans")
            whole += _under(b"\x0a", resource, others)
    return Selected(*([b"".join(parts) for parts in in_runs(found)] for found in (records, whole)))


def in_runs(parts: Iterable[bytes], most_bytes: int = REQUEST_BYTES) -> Iterator[list[bytes]]:
    """Runs that fit in one request. Requests put end to end are one request."""
    run: list[bytes] = []
    size = 0
    for part in parts:
        if run and size + len(part) > most_bytes:
            yield run
            run, size = [], 0
        run.append(part)
        size += len(part)
    if run:
        yield run


def _sorted_out(scope: Any, everything: bool) -> tuple[list[bytes], list[bytes]]:
    """The scope's marked spans, and the others that go on."""
    marked, others = [], []
    for span in scope.spans:
        keys = [pair.key for pair in span.attributes]
        if _MARK in keys and span.attributes[keys.index(_MARK)].value.bool_value:
            _reduce(span, keys)
            marked.append(wire.delimited(b"\x12", span.SerializeToString()))
        elif everything and not (_RECORD_ID in keys and _is_direct_copy(scope, span)):
            others.append(wire.delimited(b"\x12", span.SerializeToString()))
    return marked, others


def _is_direct_copy(scope: Any, span: Any) -> bool:
    """The SDK sends every record here itself, sampled or not. Only the copy that the application's exporter sends
    belongs in the backend, and an exporter always sets the flag that says whether the parent is remote."""
    return bool(scope.scope.name == b"taskcost" and not span.flags)


def _stamp(resource: Any, ledger_id: bytes) -> bool:
    """False if it has been here before."""
    stamp = next((pair for pair in resource.attributes if pair.key == _FORWARDED_BY), None)
    passed = stamp.value.string_value.split(b",") if stamp else []
    (stamp or resource.attributes.add(key=_FORWARDED_BY)).value.string_value = b",".join([*passed, ledger_id])
    return ledger_id not in passed


def _reduce(span: Any, keys: list[bytes]) -> None:
    """Any sender can set the mark, so only what is known to hold no prompt is kept."""
    for index in reversed(range(len(keys))):
        if keys[index] not in _KNOWN and not keys[index].startswith(_KNOWN_PREFIXES):
            del span.attributes[index]
    for field in _UNSAFE_FIELDS:
        span.ClearField(field)
    if span.status.message:
        span.status.ClearField("message")
    span.name = span.name[:_MAX_NAME_BYTES].decode(errors="ignore").encode()
    span.DiscardUnknownFields()


def _under(tag: bytes, holder: Any, parts: list[bytes]) -> list[bytes]:
    """Each run of parts in a copy of their holder. A large holder takes long runs, or its copies would swell."""
    heading = holder.SerializeToString()
    return [wire.delimited(tag, heading + b"".join(run)) for run in in_runs(parts, max(REQUEST_BYTES, len(heading)))]
