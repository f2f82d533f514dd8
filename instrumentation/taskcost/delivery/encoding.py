"""Writes records as OTLP protobuf directly: building the stock message objects costs more than the rest of a call."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from typing import Any

from taskcost.context.state import Place
from taskcost_semconv import attributes as names

_SMALL = [bytes([number]) for number in range(128)]
_double = struct.Struct("<d").pack
_times = struct.Struct("<BQBQ").pack
_INTERNAL, _CLIENT = b"\x30\x01", b"\x30\x03"
_STATUS_ERROR = b"\x7a\x02\x18\x02"
_MAX_REMEMBERED = 4096
_remembered: dict[tuple[str, str], bytes] = {}


def _varint(number: int) -> bytes:
    if number < 128:
        return _SMALL[number]
    return bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(tag: bytes, payload: bytes) -> bytes:
    return tag + _varint(len(payload)) + payload


def _text(tag: bytes, text: str) -> bytes:
    return _field(tag, text.encode(errors="backslashreplace"))


def _attribute(tag: bytes, name: str, value: Any) -> bytes:
    if isinstance(value, bool):
        encoded = b"\x10" + _SMALL[value]
    elif isinstance(value, int):
        encoded = b"\x18" + _varint(value & 0xFFFFFFFFFFFFFFFF)
    elif isinstance(value, float):
        encoded = b"\x21" + _double(value)
    else:
        encoded = _text(b"\x0a", str(value))
    return _field(tag, _text(b"\x0a", name) + _field(b"\x12", encoded))


def encode_span(name: str, place: Place, start_ns: int, end_ns: int, attributes: Mapping[str, Any]) -> bytes:
    parts = [
        b"\x0a\x10" + place.trace_id.to_bytes(16) + b"\x12\x08" + place.span_id.to_bytes(8),
        b"\x22\x08" + place.parent_id.to_bytes(8) if place.parent_id else b"",
        _text(b"\x2a", name),
        _CLIENT if attributes[names.KIND] == "call" else _INTERNAL,
        _times(0x39, start_ns, 0x41, end_ns),
    ]
    if len(_remembered) > _MAX_REMEMBERED:
        _remembered.clear()
    for pair in attributes.items():
        if type(pair[1]) is not str:
            parts.append(_attribute(b"\x4a", *pair))
        elif encoded := _remembered.get(pair):
            parts.append(encoded)
        else:
            parts.append(_remembered.setdefault(pair, _attribute(b"\x4a", *pair)))
    if place.minted:
        parts.append(_attribute(b"\x4a", names.FORWARD, True))
    if names.ERROR_TYPE in attributes:
        parts.append(_STATUS_ERROR)
    return b"".join(parts)


def encode_resource(attributes: Mapping[str, Any]) -> bytes:
    return b"".join(_attribute(b"\x0a", name, value) for name, value in attributes.items())


def encode_request(resource: bytes, spans: Iterable[bytes]) -> bytes:
    scope_spans = _field(b"\x0a", _text(b"\x0a", "taskcost")) + b"".join(_field(b"\x12", span) for span in spans)
    return _field(b"\x0a", _field(b"\x0a", resource) + _field(b"\x12", scope_spans))
