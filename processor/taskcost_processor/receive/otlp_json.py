"""Rewrites OTLP/JSON as protobuf. The stock parser is slow, and reads a hex id as base64 without an error."""

import base64
import json
import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import orjson
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

from taskcost_processor.errors import UserError
from taskcost_processor.receive.limits import MAX_NESTING, check_json
from taskcost_processor.receive.refusals import Refused
from taskcost_processor.receive.wire import delimited, varint

_MALFORMED = (TypeError, ValueError, KeyError, AttributeError, OverflowError, struct.error)
_ID_LENGTHS = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_OTHER_SIGNALS = {"resourceMetrics", "resourceLogs", "resourceProfiles"}
_double = struct.Struct("<d").pack


class OtherSignal(UserError):
    def __init__(self) -> None:
        super().__init__("taskcost takes traces only. Send metrics and logs to your own backend.")


class _BadField(ValueError):
    """Its message names the field and never quotes the value, which may be a prompt."""


class Converted(NamedTuple):
    request: bytes
    refused: Refused


def to_protobuf(body: bytes) -> Converted:
    """A malformed span is left out and counted. Raises UserError if the body is not a trace request at all."""
    document = _parsed(body)
    if not isinstance(document, dict):
        raise UserError('an OTLP/JSON request is an object, such as {"resourceSpans": []}')
    if document.keys() & _OTHER_SIGNALS:
        raise OtherSignal
    writer, resources = _Writer(), []
    for resource in _objects(document, "resourceSpans", "resource_spans"):
        parts = [writer.heading(ResourceSpans, resource, "resource")]
        for scope in _objects(resource, "scopeSpans", "scope_spans"):
            spans = b"".join(map(writer.span, _listed(scope, "spans")))
            parts.append(delimited(b"\x12", writer.heading(ScopeSpans, scope, "scope") + spans))
        resources.append(delimited(b"\x0a", b"".join(parts)))
    return Converted(b"".join(resources), Refused(writer.refused, "; ".join(writer.reasons)))


def _parsed(body: bytes) -> Any:
    check_json(body)
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        pass
    # JavaScript cuts a long string through the middle of a character, which orjson refuses for the whole batch.
    try:
        return json.loads(body.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise UserError(f"the JSON is nested too deeply: an attribute may have {MAX_NESTING} levels") from None
    except ValueError as error:
        raise UserError(f"not valid JSON ({error})") from None


def _listed(holder: dict[str, Any], *spellings: str) -> list[Any]:
    found: Any = next((holder[key] for key in spellings if holder.get(key) is not None), [])
    if not isinstance(found, list):
        raise UserError(f"{spellings[0]} must be a list")
    return found


def _objects(holder: dict[str, Any], *spellings: str) -> list[dict[str, Any]]:
    found = _listed(holder, *spellings)
    if not all(isinstance(entry, dict) for entry in found):
        raise UserError(f"{spellings[0]} must be a list of objects")
    return found


class _Writer:
    def __init__(self) -> None:
        self.refused = 0
        self.reasons: dict[str, None] = {}
        self._repeats: dict[tuple[Any, ...], bytes] = {}

    def heading(self, kind: Any, holder: dict[str, Any], key: str) -> bytes:
        """The ledger needs neither resource nor scope, so a malformed one does not cost its spans."""
        try:
            return self._message(kind.DESCRIPTOR, {name: holder.get(name) for name in (key, "schemaUrl")}, 0)
        except _MALFORMED:
            return b""

    def span(self, given: Any) -> bytes:
        try:
            return delimited(b"\x12", self._message(Span.DESCRIPTOR, given, 0))
        except _MALFORMED as error:
            self.refused += 1
            self.reasons[str(error) if isinstance(error, _BadField) else "a span must be an object"] = None
            return b""

    def _message(self, descriptor: Any, given: dict[str, Any], depth: int) -> bytes:
        if depth > MAX_NESTING:
            raise _BadField(f"an attribute is nested deeper than the limit of {MAX_NESTING} levels")
        known, parts = _fields(descriptor), []
        for name, value in given.items():
            if value is None or name not in known:
                continue
            tag, scalar, inner, repeated = known[name]
            try:
                if repeated and not isinstance(value, list):
                    raise TypeError
                if inner is KeyValue.DESCRIPTOR:
                    parts += self._attributes(tag, value, depth)
                elif scalar:
                    parts += [tag + scalar(entry) for entry in value] if repeated else [tag, scalar(value)]
                else:
                    deeper = depth + (descriptor is AnyValue.DESCRIPTOR)
                    entries = value if repeated else [value]
                    parts += [delimited(tag, self._message(inner, entry, deeper)) for entry in entries]
            except _BadField:
                raise
            except _MALFORMED:
                raise _BadField(f"{name} is not valid{' hex of the right length' * name.endswith('Id')}") from None
        return b"".join(parts)

    def _attributes(self, tag: bytes, attributes: list[Any], depth: int) -> list[bytes]:
        """Nearly all of a request is text and whole numbers, many of them repeated from span to span."""
        repeats, parts = self._repeats, []
        for attribute in attributes:
            try:
                key, ((kind, value),) = attribute["key"], attribute["value"].items()
                encoded = repeats.get(identity := (tag, key, kind, value))
                if encoded is None:
                    value_tag, scalar, _, _ = _VALUE_FIELDS[kind]
                    pair = b"\x0a" + _text(key) + delimited(b"\x12", value_tag + scalar(value))
                    encoded = repeats[identity] = delimited(tag, pair)
            except _MALFORMED:
                encoded = delimited(tag, self._message(KeyValue.DESCRIPTOR, attribute, depth))
            parts.append(encoded)
        return parts


@cache
def _fields(descriptor: Any) -> dict[str, tuple[bytes, Any, Any, bool]]:
    """By either spelling of its name, each field's tag, how to write it or else its message, and whether it repeats."""
    known = {}
    for field in descriptor.fields:
        wire_type, scalar = _scalar(field)
        repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED
        entry = (varint(field.number << 3 | wire_type), scalar, field.message_type, repeated)
        known[field.name] = known[field.json_name] = entry
    return known


def _scalar(field: Any) -> tuple[int, Callable[[Any], bytes] | None]:
    if field.name in _ID_LENGTHS:
        return 2, partial(_id, _ID_LENGTHS[field.name])
    if field.enum_type:
        numbers = {value.name: value.number for value in field.enum_type.values}
        return 0, lambda value: _integer(numbers.get(value, value))
    writers: dict[int, tuple[int, Callable[[Any], bytes] | None]] = {
        field.TYPE_MESSAGE: (2, None),
        field.TYPE_STRING: (2, _text),
        field.TYPE_BYTES: (2, lambda value: delimited(b"", base64.urlsafe_b64decode(value + "=="))),
        field.TYPE_BOOL: (0, {False: b"\0", True: b"\1"}.__getitem__),
        field.TYPE_DOUBLE: (1, lambda value: _double(float(value))),
        field.TYPE_FIXED64: (1, lambda value: _whole(value).to_bytes(8, "little")),
        field.TYPE_FIXED32: (5, lambda value: _whole(value).to_bytes(4, "little")),
    }
    return writers.get(field.type, (0, _integer))


def _text(value: str) -> bytes:
    encoded = value.encode(errors="replace")
    return varint(len(encoded)) + encoded


def _id(length: int, value: str) -> bytes:
    octets = bytes.fromhex(value)
    if len(octets) not in (0, length):
        raise ValueError
    return varint(len(octets)) + octets


def _whole(value: Any) -> int:
    number = int(value)
    if number != value and not isinstance(value, str):
        raise ValueError
    return number


def _integer(value: Any) -> bytes:
    if not -(2**63) <= (number := _whole(value)) < 2**63:
        raise ValueError
    return varint(number & 0xFFFFFFFFFFFFFFFF)


_VALUE_FIELDS = _fields(AnyValue.DESCRIPTOR)
