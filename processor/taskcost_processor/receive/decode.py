"""Decodes OTLP protobuf straight into columns, with no Python object for a span or an attribute."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import descriptor_pb2, descriptor_pool
from numpy.typing import NDArray
from ptars import HandlerPool

from taskcost_processor.errors import UserError
from taskcost_processor.ledger.packed import BEFORE_NAME, BEFORE_VALUE

# Only the fields that the ledger uses, so that events, links and nested values are skipped unread. Text is read as
# bytes, because one string that is not UTF-8 would otherwise cost the whole request.
_MESSAGES: dict[str, list[tuple[str, int, str]]] = {
    "Value": [("text", 1, "bytes"), ("flag", 2, "bool"), ("integer", 3, "int64"), ("real", 4, "double")],
    "Attribute": [("key", 1, "bytes"), ("value", 2, "Value")],
    "Status": [("code", 3, "int32")],
    "Span": [
        ("trace_id", 1, "bytes"),
        ("span_id", 2, "bytes"),
        ("parent_id", 4, "bytes"),
        ("start_ns", 7, "sfixed64"),
        ("end_ns", 8, "sfixed64"),
        ("attributes", 9, "*Attribute"),
        ("status", 15, "Status"),
    ],
    "Scope": [("name", 1, "bytes")],
    "ScopeSpans": [("scope", 1, "Scope"), ("spans", 2, "*Span")],
    "ResourceSpans": [("scope_spans", 2, "*ScopeSpans")],
    "Request": [("resource_spans", 1, "*ResourceSpans")],
}
_STATUS_ERROR = 2
MAX_LABEL_LENGTH = 256


@cache
def _decoder() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="slim.proto", package="slim", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind in fields:
            label = kinds.LABEL_REPEATED if kind.startswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind.lstrip("*") in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".slim.{kind.lstrip('*')}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if name == "Value":
                field.oneof_index = 0
        if name == "Value":
            message.oneof_decl.add(name="value")
    descriptor = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return HandlerPool([descriptor]).get_for_message(descriptor.message_types_by_name["Request"])


class Spans:
    """The spans of several requests. Given several attribute names, a method reads each span's first."""

    def __init__(self, requests: Sequence[bytes]) -> None:
        try:
            resources = _decoder().list_to_record_batch(list(requests))["resource_spans"]
        except ValueError as error:
            raise UserError(f"the body is not an OTLP trace request in protobuf ({error})") from None
        scopes = resources.flatten().field("scope_spans")
        scope_spans = scopes.flatten()
        spans = scope_spans.field("spans").flatten()
        scope_of = _parents(scope_spans.field("spans"))
        self.size = len(spans)
        self.request: NDArray[np.int64] = _parents(resources)[_parents(scopes)[scope_of]]
        self.library = _as_text(pc.struct_field(scope_spans, ["scope", "name"])).fill_null("").take(scope_of)
        self.trace_id = _id_words(spans.field("trace_id"), 2)
        self.span_id = _id_words(spans.field("span_id"), 1)[:, 0]
        self.parent_id = _id_words(spans.field("parent_id"), 1)[:, 0]
        self.start_ns: NDArray[np.int64] = spans.field("start_ns").to_numpy()
        self.end_ns: NDArray[np.int64] = spans.field("end_ns").to_numpy()
        self.failed: NDArray[np.bool_] = (
            pc.struct_field(spans, ["status", "code"]).fill_null(0).to_numpy() == _STATUS_ERROR
        )

        attributes = spans.field("attributes").flatten()
        keys = attributes.field("key").dictionary_encode()
        self._texts, *self._others = attributes.field("value").flatten()
        # What is known of each attribute. The last entry, at position -1, stands for one that is absent.
        self._lengths = np.append(np.diff(_offsets(self._texts)), np.int64(0))
        flags, integers, reals = self._others
        numbers = np.fmax(integers.to_numpy(zero_copy_only=False), reals.to_numpy(zero_copy_only=False))
        self._numbers = np.append(numbers, np.nan)
        self._given = (self._lengths > 0) | ~np.isnan(self._numbers) | np.append(flags.is_valid(), False)
        self._given[:-1] |= np.asarray(reals.is_valid())  # NaN is given, and refused
        self._span_of = _parents(spans.field("attributes"))
        self._key_of: NDArray[np.int32] = keys.indices.to_numpy()
        self._codes = {key: code for code, key in enumerate(_as_text(keys.dictionary).to_pylist())}
        self._key_count = len(keys.dictionary)
        self._positions_of: dict[str, NDArray[np.int64]] = {}
        self._no_text = pa.nulls(self.size, pa.string())

    def has(self, *names: str) -> NDArray[np.bool_]:
        positions = self._positions(names)
        return np.zeros(self.size, bool) if positions is None else positions >= 0

    def text(self, *names: str, most: int | None = None) -> pa.Array:
        """Null where it is absent or empty, and cut to `most` characters. Numbers and booleans are spelled out."""
        positions = self._positions(names)
        return self._no_text if positions is None else self._text_at(positions, most)

    def label(self, *names: str) -> pa.Array:
        return self.text(*names, most=MAX_LABEL_LENGTH)

    def longer_than(self, most: int, *names: str) -> NDArray[np.bool_]:
        positions = self._positions(names)
        if positions is None or self._lengths[positions].max() <= most:
            return np.zeros(self.size, bool)
        return np.asarray(pc.greater(pc.utf8_length(self._text_at(positions)), most).fill_null(False))

    def number(self, *names: str) -> NDArray[np.float64]:
        """NaN where it is absent, and minus infinity where it is not a number."""
        positions = self._positions(names)
        if positions is None:
            return np.full(self.size, np.nan)
        numbers: NDArray[np.float64] = self._numbers[positions]
        spelled = np.isnan(numbers) & (positions >= 0)
        if spelled.any():
            numbers[spelled] = [_spelled_number(text) for text in self._text_at(positions[spelled]).to_pylist()]
        return numbers

    def packed(self, prefix: str, renamed: dict[str, str] | None = None) -> pa.Array:
        """Each span's attributes under `prefix`, and those in `renamed`, in the form of `ledger.packed`."""
        short = {key: key.removeprefix(prefix) for key in self._codes if key and key.startswith(prefix)}
        short |= {key: name for key, name in (renamed or {}).items() if key in self._codes}
        if not short:
            return self._no_text
        slots = np.full(self._key_count, -1, np.int32)
        slots[[self._codes[key] for key in short]] = np.arange(len(short))
        slot_of = slots[self._key_of]
        positions = np.flatnonzero((slot_of >= 0) & self._given[:-1])
        names = _unseparated(pa.array([name[:MAX_LABEL_LENGTH] for name in short.values()], pa.string()))
        values = _unseparated(self._text_at(positions, MAX_LABEL_LENGTH))
        pairs = pc.binary_join_element_wise(BEFORE_NAME, names.take(slot_of[positions]), BEFORE_VALUE, values, "")
        offsets = np.searchsorted(self._span_of[positions], np.arange(self.size + 1)).astype(np.int32)
        return pc.binary_join(pa.ListArray.from_arrays(offsets, pairs, mask=pa.array(np.diff(offsets) == 0)), "")

    def _positions(self, names: Sequence[str]) -> NDArray[np.int64] | None:
        """For each span, where its attribute is among all attributes, or -1."""
        positions = None
        for name in names:
            if name in self._codes:
                if (own := self._positions_of.get(name)) is None:
                    found = np.flatnonzero(self._key_of == self._codes[name])
                    own = self._positions_of[name] = np.full(self.size, -1)
                    own[self._span_of[found]] = np.where(self._given[found], found, -1)
                positions = own if positions is None else np.where(positions < 0, own, positions)
        return positions

    def _text_at(self, positions: NDArray[np.int64], most: int | None = None) -> pa.Array:
        indices, lengths = pa.array(positions, mask=positions < 0), self._lengths[positions]
        texts = _as_text(self._texts.take(indices))
        if texts.null_count > indices.null_count:
            flags, integers, reals = (values.take(indices) for values in self._others)
            texts = pc.coalesce(
                texts, *(values.cast(pa.string()) for values in (flags, integers, _whole(reals), reals))
            )
        return pc.utf8_slice_codeunits(texts, 0, most) if most and lengths.max(initial=0) > most else texts


def _offsets(values: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(values.buffers()[1] or bytes(4), np.int32, len(values) + 1, values.offset * 4)


def _parents(lists: pa.Array) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(lists)), np.diff(_offsets(lists)))


def _id_words(ids: pa.Array, words: int) -> NDArray[np.int64]:
    """Each id as big-endian 64-bit words, which are zero where it is absent or has the wrong length."""
    whole = np.diff(_offsets(ids)) == 8 * words
    kept = ids if whole.all() else ids.filter(whole)
    content = np.frombuffer(kept.buffers()[2] or b"", ">i8", len(kept) * words, _offsets(kept)[0])
    result = np.zeros((len(ids), words), np.int64)
    result[whole] = content.reshape(-1, words)
    return result


def _whole(reals: pa.Array) -> pa.Array:
    """Null where it is no integer. Some senders have only doubles, and an id must not be spelled with an exponent."""
    integers = reals.cast(pa.int64(), safe=False)
    return pc.if_else(pc.equal(integers.cast(pa.float64(), safe=False), reals), integers, None)


def _contains(texts: pa.Array, *characters: str) -> bool:
    content = (texts.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return any(character.encode() in content for character in characters)


def _as_text(values: pa.Array) -> pa.Array:
    try:
        texts = values.view(pa.string())
        texts.validate(full=True)
    except pa.ArrowInvalid:
        decoded = [None if value is None else value.decode(errors="backslashreplace") for value in values.to_pylist()]
        texts = pa.array(decoded, pa.string())
    # PostgreSQL's text cannot hold NUL.
    return pc.replace_substring(texts, "\0", "\ufffd") if _contains(texts, "\0") else texts


def _unseparated(texts: pa.Array) -> pa.Array:
    if _contains(texts, BEFORE_NAME, BEFORE_VALUE):
        return pc.replace_substring_regex(texts, f"[{BEFORE_NAME}{BEFORE_VALUE}]", " ")
    return texts


def _spelled_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return -np.inf
    return -np.inf if np.isnan(number) else number
