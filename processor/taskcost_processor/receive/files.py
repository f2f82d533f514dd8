"""Reads the OTLP requests in a file: the Collector's file exporter's, or one plain request."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from taskcost_processor.errors import UserError
from taskcost_processor.receive.limits import MAX_BODY_BYTES, TooLarge, inflated
from taskcost_processor.receive.otlp_json import Converted, to_protobuf
from taskcost_processor.receive.refusals import Refused

_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("\w|\})')
_COMPRESSED = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
_PLAIN_PROTOBUF = b"\x0a"
_LENGTH_BYTES = 4


def pieces(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each request as it is written, after where it stands in the file. Only one is in memory at a time."""
    try:
        with open(path, "rb") as file:
            codec = _COMPRESSED.get(file.peek(2)[:2])
            stream = io.BufferedReader(pa.CompressedInputStream(file, codec)) if codec else file
            head = stream.peek(1)
            if _JSON.match(head):
                yield from _json(stream)
            elif head.startswith(_PLAIN_PROTOBUF):
                yield "", stream.read(MAX_BODY_BYTES + 1)
            else:
                yield from _length_prefixed(stream)
    except OSError as error:
        raise UserError(f"cannot read it: {error.strerror or error}") from None


def as_protobuf(piece: bytes) -> Converted:
    if len(piece) > MAX_BODY_BYTES:
        raise TooLarge
    if codec := _COMPRESSED.get(piece[:2]):
        piece = inflated(piece, codec)
    if piece.startswith(_PLAIN_PROTOBUF) and not _JSON.match(piece):
        return Converted(piece, Refused())
    converted = to_protobuf(piece)
    if not converted.request and not re.search(rb'"resource_?[sS]pans"|^\s*\{\s*\}\s*$', piece):
        raise UserError("this JSON has no resourceSpans, so it is not an OTLP trace request")
    return converted


def _json(stream: io.BufferedReader) -> Iterator[tuple[str, bytes]]:
    by_line = False
    for number, line in enumerate(iter(lambda: stream.readline(MAX_BODY_BYTES + 1), b""), 1):
        if text := line.strip():
            by_line = by_line or (text.endswith(b"}") and text.count(b"{") > 1) or text == b"{}"
            yield (f", line {number}", line) if by_line else ("", line + stream.read(MAX_BODY_BYTES))


def _length_prefixed(stream: io.BufferedReader) -> Iterator[tuple[str, bytes]]:
    for number in itertools.count(1):
        if not (prefix := stream.read(_LENGTH_BYTES)):
            return
        length = int.from_bytes(prefix)
        if length > MAX_BODY_BYTES:
            raise UserError("this is not OTLP, as JSON in UTF-8 or as protobuf. Check the file.")
        piece = stream.read(length)
        if len(piece) < length or len(prefix) < _LENGTH_BYTES:
            raise UserError(f"it ends in the middle of request {number}. Ingest it again once it is complete.")
        if piece:
            yield f", request {number}", piece
