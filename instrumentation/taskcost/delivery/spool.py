"""Records on disk until the processor has them.

A process appends to one `.open` file and keeps it locked. Sealing renames it to `.ready`, and any process may send
it. An `.open` file that can be locked has lost its owner, so the starts in it that have no end are sent too.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_MAGIC = b"taskcost spool 1\n"
_RESOURCE, _START, _END = b"R", b"S", b"E"
_HEADER = struct.Struct("<c16sI")  # kind, record id, length


class Parcel(NamedTuple):
    path: Path
    resource: bytes
    spans: list[bytes]


class Spool:
    def __init__(self, folder: Path, resource: bytes) -> None:
        self._folder, self._resource = folder, resource
        self._lock = threading.RLock()  # a collected stream can end its call while this thread is in here
        self._started: dict[bytes, bytes] = {}
        self._file: tuple[int, Path] | None = None
        self._has_ends = False

    def start(self, record_id: bytes, span: bytes) -> None:
        with self._lock:
            frame = _frame(_START, record_id, span)
            self._append(frame)
            self._started[record_id] = frame

    def end(self, record_id: bytes, span: bytes) -> None:
        with self._lock:
            self._append(_frame(_END, record_id, span))
            self._started.pop(record_id, None)
            self._has_ends = True

    def seal(self) -> None:
        with self._lock:
            if self._file and self._has_ends:
                (descriptor, path), self._file, self._has_ends = self._file, None, False
                if self._started:
                    self._append(b"")
                path.rename(path.with_suffix(".ready"))
                os.close(descriptor)

    def disown(self) -> None:
        """In a forked child: the file and its records are still the parent's."""
        if self._file:
            os.close(self._file[0])
        self._lock, self._started, self._file, self._has_ends = threading.RLock(), {}, None, False

    def waiting(self) -> list[Path]:
        return sorted(path for path in self._folder.glob("*.*") if path.suffix in (".open", ".ready"))

    @contextlib.contextmanager
    def claim(self, path: Path) -> Iterator[Parcel | None]:
        """None where the file is gone, or another process is writing or sending it."""
        with contextlib.ExitStack() as held:
            try:
                file = held.enter_context(open(path, "rb"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (FileNotFoundError, BlockingIOError):
                yield None
            else:
                yield _parse(path, file.read()) if path.exists() else None

    def _append(self, frame: bytes) -> None:
        if self._file is None:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = self._folder / f"{time.time_ns()}-{os.urandom(4).hex()}.new"
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(
                descriptor, _MAGIC + _frame(_RESOURCE, bytes(16), self._resource) + b"".join(self._started.values())
            )
            self._file = descriptor, draft.rename(draft.with_suffix(".open"))
        os.write(self._file[0], frame)


def _frame(kind: bytes, record_id: bytes, payload: bytes) -> bytes:
    return _HEADER.pack(kind, record_id, len(payload)) + payload


def _parse(path: Path, content: bytes) -> Parcel | None:
    if not content.startswith(_MAGIC):
        return None
    resource, spans, offset = b"", {}, len(_MAGIC)
    while offset + _HEADER.size <= len(content):
        kind, record_id, length = _HEADER.unpack_from(content, offset)
        offset += _HEADER.size + length
        if offset > len(content):
            break
        if kind == _RESOURCE:
            resource = content[offset - length : offset]
        elif kind == _END or path.suffix == ".open":
            spans[record_id] = content[offset - length : offset]
    return Parcel(path, resource, list(spans.values()))
