"""The bytes of a spool file: a line that gives the format's version, and then entries.

An entry is a marker, a length, a checksum, a kind, a record's key and a payload. The marker lets a reader find the
next entry after damage.
"""

import re
import struct
from typing import NamedTuple
from zlib import crc32

from taskcost.delivery.encoding import Encoded, lasting_until

FIRST_LINE = b"taskcost spool 1\n"
RESOURCE, START, END = b"R", b"S", b"E"
NO_KEY = bytes(16)

_ANY_FIRST_LINE = re.compile(rb"taskcost spool \d+\n")
_MARKER = b"\xf5\xc0\x57\xfe"
_HEAD = struct.Struct("<4sII")
_PAYLOAD = 1 + len(NO_KEY)


class Contents(NamedTuple):
    records: list[Encoded]
    damaged: int  # stretches that cannot be read, each of one record or more


def entry(kind: bytes, key: bytes, payload: bytes) -> bytes:
    body = kind + key + payload
    return _HEAD.pack(_MARKER, len(body), crc32(body)) + body


def is_newer(beginning: bytes) -> bool:
    return bool(_ANY_FIRST_LINE.match(beginning)) and not beginning.startswith(FIRST_LINE)


def parse(content: bytes, died_ns: int | None) -> Contents:
    """Where the file's writer has died, what it had started and not ended counts as having ended then."""
    resource, ended, damaged = b"", [], 0
    started: dict[bytes, Encoded] = {}
    offset, size, in_damage = len(FIRST_LINE) if content.startswith(FIRST_LINE) else 0, len(content), False
    while 0 <= offset < size:
        body = b""
        if offset + _HEAD.size <= size:
            marker, length, checksum = _HEAD.unpack_from(content, offset)
            end = offset + _HEAD.size + length
            if marker == _MARKER and end <= size:
                body = content[end - length : end]
        if len(body) < _PAYLOAD or crc32(body) != checksum:
            damaged, in_damage = damaged + (not in_damage), True
            offset = content.find(_MARKER, offset + 1)
            continue
        offset, in_damage, kind = end, False, body[:1]
        if kind == END:
            ended.append((resource, body[_PAYLOAD:]))
            started.pop(body[1:_PAYLOAD], None)
        elif kind == RESOURCE:
            resource = body[_PAYLOAD:]
        elif kind == START and died_ns is not None:
            started[body[1:_PAYLOAD]] = resource, lasting_until(body[_PAYLOAD:], died_ns)
    return Contents([*ended, *started.values()], damaged)
