"""This process's records until the processor has them: on disk, or in memory while the disk will not have them."""

import contextlib
import errno
import os
import threading
import time
from collections import deque
from collections.abc import Callable

from taskcost import faults
from taskcost.delivery import format
from taskcost.delivery.encoding import Encoded, lasting_until
from taskcost.delivery.folder import File, Folder

_FILE_BYTES = 2 * 2**20
_MEMORY_BYTES = 64 * 2**20
_DISK_RETRY_SECONDS = 5.0


class Spool:
    def __init__(self, folder: Folder, lose: Callable[[int, str], None]) -> None:
        self._folder, self._lose = folder, lose
        self._lock = threading.RLock()
        # A collected stream or a signal handler can end a record while this thread is in here. That one waits its turn.
        self._busy = False
        self._queued: deque[tuple[bytes, bytes, Encoded]] = deque()
        self._started: dict[bytes, Encoded] = {}
        self._file: File | None = None
        self._resource: bytes | None = None  # the file's latest
        self._size = self._seal_at = self._room = self._ends = 0
        self._disk_retry_at = self._memory_bytes = 0.0
        self._memory: deque[Encoded] = deque()
        self.sealed: dict[str, int] = {}  # this process's files that it has not seen sent, with when each was sealed

    def add(self, kind: bytes, key: bytes, record: Encoded) -> None:
        with self._lock:
            self._queued.append((kind, key, record))
            if not self._busy:
                self._drain()

    def seal(self) -> None:
        """Make every record that has ended ready to send."""
        with self._lock:
            self._drain(seal=True)

    def abandon_started(self) -> None:
        """At exit. Should one of them still end, the ledger takes that in its place."""
        with self._lock:
            for key, (resource, span) in list(self._started.items()):
                self.add(format.END, key, (resource, lasting_until(span, time.time_ns())))

    def oldest_in_memory(self, most_bytes: int) -> list[Encoded]:
        with self._lock:
            records = []
            for record in list(self._memory):
                if most_bytes <= 0:
                    break
                records.append(record)
                most_bytes -= len(record[1])
            return records

    def forget(self, count: int) -> None:
        with self._lock:
            for _ in range(count):
                self._memory_bytes -= len(self._memory.popleft()[1])

    @property
    def in_memory(self) -> int:
        return len(self._memory)

    def memory_to_disk(self) -> None:
        """Only the thread that sends may call this, as it counts on what is oldest in memory staying so."""
        with self._lock:
            while self._memory and time.monotonic() >= self._disk_retry_at:
                record = self._memory[0]
                self.forget(1)
                self.add(format.END, format.NO_KEY, record)

    def _drain(self, seal: bool = False) -> None:
        self._busy = True
        try:
            if seal and self._ends:
                self._next_file()
            while self._queued:
                self._store(*self._queued.popleft())
        finally:
            self._busy = False

    def _store(self, kind: bytes, key: bytes, record: Encoded) -> None:
        written = False
        if self._file or time.monotonic() >= self._disk_retry_at:
            try:
                self._append(self._file or self._create(), kind, key, record)
                written = True
            except OSError as error:
                self._give_up_disk(error)
        if kind == format.START:
            self._started[key] = record
        else:
            self._started.pop(key, None)
            if written:
                self._ends += 1
            else:
                self._remember(record)
        if written and self._size > self._seal_at:
            self._next_file()

    def _append(self, file: File, kind: bytes, key: bytes, record: Encoded) -> None:
        self._write(file, self._entries(kind, key, record))

    def _entries(self, kind: bytes, key: bytes, record: Encoded) -> bytes:
        resource, span = record
        if resource is self._resource:
            return format.entry(kind, key, span)
        self._resource = resource
        return format.entry(format.RESOURCE, format.NO_KEY, resource) + format.entry(kind, key, span)

    def _write(self, file: File, data: bytes) -> None:
        if self._size + len(data) > self._room:
            raise OSError(errno.EDQUOT, "it has reached TASKCOST_SPOOL_MB")
        if os.write(file.descriptor, data) < len(data):
            os.ftruncate(file.descriptor, self._size)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._size += len(data)

    def _create(self) -> File:
        file, self._room = self._folder.create()
        self._size, self._ends, self._resource = 0, 0, None
        try:
            starts = [self._entries(format.START, key, record) for key, record in self._started.items()]
            self._write(file, b"".join([format.FIRST_LINE, *starts]))
        except OSError:
            self._folder.remove(file)
            raise
        # Room for as much again as was carried over, so that carrying stays a fixed share of the work.
        self._file, self._seal_at = file, 2 * self._size + _FILE_BYTES
        return file

    def _next_file(self) -> None:
        """What has started and not ended is on disk throughout."""
        file, ends, self._file, self._ends = self._file, self._ends, None, 0
        if self._started:
            try:
                self._create()
            except OSError as error:
                self._give_up_disk(error)
        self._retire(file, ends)

    def _retire(self, file: File | None, ends: int) -> None:
        if file is None:
            return
        if ends:
            try:
                self.sealed[self._folder.seal(file)] = time.time_ns()
                return
            except OSError:  # deleted under us, or the disk has gone read-only
                rescued = []
                with contextlib.suppress(OSError):
                    rescued = self._folder.read(file, None).records
                for record in rescued:
                    self._remember(record)
                self._lose(ends - len(rescued), "a spool file could be neither sealed nor read")
        self._folder.remove(file)

    def _give_up_disk(self, error: OSError) -> None:
        self._disk_retry_at = time.monotonic() + _DISK_RETRY_SECONDS
        file, ends, self._file, self._ends = self._file, self._ends, None, 0
        self._retire(file, ends)
        faults.warn_once(
            "spool",
            f"cannot write to the spool in {self._folder.path} ({error.strerror}). Records wait in memory, where a "
            "kill loses them. Set TASKCOST_SPOOL to a folder with room that this user can write to.",
        )

    def _remember(self, record: Encoded) -> None:
        if self._memory_bytes + len(record[1]) > _MEMORY_BYTES:
            self._lose(1, "the spool and the memory that stands in for it are full")
        else:
            self._memory.append(record)
            self._memory_bytes += len(record[1])
