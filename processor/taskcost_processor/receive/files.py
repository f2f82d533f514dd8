"""Reads the OTLP requests in a file: the Collector's file exporter's, or one plain request."""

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
_WHOLE_LINE = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("resource[A-Z_].*)?\}\s*')
_NOT_OTLP = "this is not OTLP, as JSON in UTF-8 or as protobuf. Check the file."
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
            elif int.from_bytes(head[:_LENGTH_BYTES]) <= MAX_BODY_BYTES:
                yield from _length_prefixed(stream)
            else:  # perhaps JSON whose first line was cut
                yield from _json(stream)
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
    """A request on each line, of which the first may have been cut; or else one request."""
    numbered = enumerate(iter(lambda: stream.readline(MAX_BODY_BYTES + 1), b""), 1)
    lines = ((f", line {number}", line) for number, line in numbered if line.strip())
    first = list(itertools.islice(lines, 2))
    if any(_WHOLE_LINE.fullmatch(line) for _, line in first):
        yield from itertools.chain(first, lines)
    elif _JSON.match(whole := b"".join(line for _, line in first) + stream.read(MAX_BODY_BYTES)):
        yield "", whole
    elif whole:
        raise UserError(_NOT_OTLP)


def _length_prefixed(stream: io.BufferedReader) -> Iterator[tuple[str, bytes]]:
    for number in itertools.count(1):
        if not (prefix := stream.read(_LENGTH_BYTES)):
            return
        length = int.from_bytes(prefix)
        if length > MAX_BODY_BYTES:
            raise UserError(_NOT_OTLP)
        piece = stream.read(length)
        if len(piece) < length or len(prefix) < _LENGTH_BYTES:
            raise UserError(f"it ends in the middle of request {number}. Ingest it again once it is complete.")
        if piece:
            yield f", request {number}", piece
