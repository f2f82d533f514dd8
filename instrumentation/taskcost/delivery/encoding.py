"""Writes records as OTLP protobuf directly: building the stock message objects costs more than the rest of a call."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from taskcost.context.state import Place
from taskcost_semconv import attributes as names

_SMALL = [bytes([number]) for number in range(128)]
_double = struct.Struct("<d").pack
# A span begins with its two times, so that the end can be moved without decoding it.
_TIMES = struct.Struct("<BQBQ")
_INTERNAL, _CLIENT = b"\x30\x01", b"\x30\x03"
_STATUS_ERROR = b"\x7a\x02\x18\x02"
_OF_SPAN, _OF_RESOURCE = b"\x4a", b"\x0a"
_REMEMBERED = 2048


class Origin(NamedTuple):
    resource: bytes
    forward: bool  # whether the application has no tracing of its own


type Encoded = tuple[bytes, bytes]  # a resource and a span


def _varint(number: int) -> bytes:
    if number < 128:
        return _SMALL[number]
    return bytes((number & 127 | 128,)) + _varint(number >> 7)


def _field(tag: bytes, payload: bytes) -> bytes:
    return tag + _varint(len(payload)) + payload


def _text(tag: bytes, text: str) -> bytes:
    return _field(tag, text.encode(errors="backslashreplace"))


def _value(value: Any) -> bytes:
    if isinstance(value, bool):
        return b"\x10" + _SMALL[value]
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return b"\x18" + _varint(value & 0xFFFFFFFFFFFFFFFF)
    if isinstance(value, float):
        return b"\x21" + _double(value)
    if isinstance(value, list | tuple):
        return _field(b"\x2a", b"".join(_field(b"\x0a", _value(item)) for item in value))
    return _text(b"\x0a", value if isinstance(value, str) else str(value))


def _attribute(tag: bytes, name: str, value: Any) -> bytes:
    return _field(tag, _text(b"\x0a", name) + _field(b"\x12", _value(value)))


@lru_cache(_REMEMBERED)
def _before_text(name: str, length: int) -> bytes:
    whole = _attribute(_OF_SPAN, name, " " * length)
    return whole[: len(whole) - length]


_known_texts: dict[tuple[str, str], bytes] = {}


def _new_text(pair: tuple[str, str]) -> bytes:
    if len(_known_texts) >= _REMEMBERED:
        _known_texts.clear()
    text = pair[1].encode("utf-8", "backslashreplace")
    encoded = _known_texts[pair] = _before_text(pair[0], len(text)) + text
    return encoded


@lru_cache(_REMEMBERED)
def _before_double(name: str) -> bytes:
    return _attribute(_OF_SPAN, name, 0.0)[:-8]


@lru_cache(_REMEMBERED)
def _before_count(name: str, length: int) -> bytes:
    return _attribute(_OF_SPAN, name, 1 << 7 * (length - 1))[:-length]


_FORWARD = _attribute(_OF_SPAN, names.FORWARD, True)
_TRUE_OR_FALSE = lru_cache(_REMEMBERED)(_attribute)


def encode_span(
    name: str, place: Place, start_ns: int, end_ns: int, attributes: Mapping[str, Any], forward: bool
) -> bytes:
    trace_id, span_id, parent_id, _ = place
    parts = [_TIMES.pack(0x39, start_ns, 0x41, end_ns), b"\x0a\x10", trace_id.to_bytes(16), b"\x12\x08"]
    parts += span_id.to_bytes(8), _text(b"\x2a", name), _CLIENT if attributes[names.KIND] == "call" else _INTERNAL
    if parent_id:
        parts += b"\x22\x08", parent_id.to_bytes(8)
    for pair in attributes.items():
        key, value = pair
        kind = type(value)
        if kind is str:
            parts.append(_known_texts.get(pair) or _new_text(pair))
        elif kind is float:
            parts += _before_double(key), _double(value)
        elif kind is int and 0 <= value < 2**63:
            count = _varint(value)
            parts += _before_count(key, len(count)), count
        elif kind is bool:
            parts.append(_TRUE_OR_FALSE(_OF_SPAN, key, value))
        elif value is not None:
            parts.append(_attribute(_OF_SPAN, key, value))
    if forward:
        parts.append(_FORWARD)
    if names.ERROR_TYPE in attributes:
        parts.append(_STATUS_ERROR)
    return b"".join(parts)


def lasting_until(span: bytes, end_ns: int) -> bytes:
    start_ns = int.from_bytes(span[1:9], "little")
    return _TIMES.pack(0x39, start_ns, 0x41, max(start_ns, end_ns)) + span[_TIMES.size :]


def encode_resource(attributes: Mapping[str, Any]) -> bytes:
    return b"".join(_attribute(_OF_RESOURCE, name, value) for name, value in attributes.items())


def encode_request(records: Sequence[Encoded]) -> bytes:
    return b"".join(_resource_spans(resource, group) for resource, group in groupby(records, itemgetter(0)))


def _resource_spans(resource: bytes, records: Iterable[Encoded]) -> bytes:
    scope_spans = _field(b"\x0a", _text(b"\x0a", "taskcost")) + b"".join([_field(b"\x12", s) for _, s in records])
    return _field(b"\x0a", _field(b"\x0a", resource) + _field(b"\x12", scope_spans))
