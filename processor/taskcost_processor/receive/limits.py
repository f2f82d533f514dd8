"""What one request may hold. These checks run before decoding, whose memory is many times that of the body."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from taskcost_processor.errors import UserError
from taskcost_processor.receive import wire

MAX_BODY_BYTES = 64 * 2**20
MAX_SPANS = 100_000
MAX_ATTRIBUTES = 4_000_000
MAX_JSON_VALUES = 2_000_000
MAX_NESTING = 32

CODECS = {
    "gzip": "gzip",
    "x-gzip": "gzip",
    "deflate": "gzip",
    "zlib": "gzip",
    "zstd": "zstd",
}  # Arrow's gzip reads zlib
_CHUNK = 2**20
_RESOURCE_TAG, _SPAN_TAG = 0x0A, 0x12
_ATTRIBUTE_TAGS = (0x0A, 0x1A, 0x4A, 0x5A, 0x6A)  # of resources, scopes and spans; events and links count as such
_MAX_STEPS = 10 * MAX_SPANS


class TooLarge(UserError):
    def __init__(self, limit: str = f"{MAX_BODY_BYTES >> 20} MiB, also after decompression") -> None:
        super().__init__(f"the request is over the limit of {limit}. Send smaller batches.")


def inflated(body: bytes, encoding: str) -> bytes:
    chunks, size = [], 0
    try:
        with pa.CompressedInputStream(pa.BufferReader(body), CODECS[encoding]) as stream:
            while chunk := stream.read(_CHUNK):
                if (size := size + len(chunk)) > MAX_BODY_BYTES:
                    raise TooLarge
                chunks.append(chunk)
    except OSError as error:
        raise UserError(f"the body is not valid {encoding} ({error}). Check its Content-Encoding.") from None
    return b"".join(chunks)


def check_json(body: bytes) -> None:
    if len(body) > MAX_JSON_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
        raise TooLarge(f"{MAX_JSON_VALUES:,} JSON values")


def check_protobuf(body: bytes) -> int:
    """Returns a number that the request's spans do not exceed."""
    if len(body) > MAX_BODY_BYTES:
        raise TooLarge
    try:
        # The columnar decoder skips unknown groups by recursion, and overflows the stack on deeply nested ones.
        wire.Outline.FromString(body)
    except DecodeError:
        raise UserError("the body is not an OTLP trace request in protobuf. Check its Content-Type.") from None
    # Each part starts with its tag, so a count of bytes that look like one spares nearly every request the walk.
    most = _count(body, _SPAN_TAG)
    if len(body) > MAX_ATTRIBUTES and any(_count(body, tag) > MAX_ATTRIBUTES for tag in _ATTRIBUTE_TAGS):
        raise TooLarge(f"{MAX_ATTRIBUTES:,} attributes")
    if most > MAX_SPANS or (len(body) > _MAX_STEPS and _count(body, _RESOURCE_TAG) > _MAX_STEPS):
        most = 0
        for steps, is_span in enumerate(_walk(memoryview(body), (_RESOURCE_TAG, _SPAN_TAG, _SPAN_TAG))):
            if (most := most + is_span) > MAX_SPANS or steps > _MAX_STEPS:
                raise TooLarge(f"{MAX_SPANS:,} spans")
    return most


def _count(body: bytes, tag: int) -> int:
    octets = np.frombuffer(body, np.uint8)
    return sum(
        int(np.count_nonzero(octets[first : first + _CHUNK] & 0x7F == tag)) for first in range(0, len(body), _CHUNK)
    )


def _walk(message: memoryview, path: tuple[int, ...]) -> Iterator[bool]:
    """For each field on the way down `path`, whether it is at the end of it."""
    for tag, content in wire.fields(message):
        yield path == (tag,)
        if tag == path[0] and path[1:]:
            yield from _walk(content, path[1:])
