"""The two durable queues to the backend. What may hold a prompt waits in a private folder, never in the ledger."""

import fcntl
import itertools
import os
import socket
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from taskcost_processor.errors import UserError
from taskcost_processor.ledger import forward_queue, publishing
from taskcost_processor.ledger.engine import Engine, is_postgres
from taskcost_processor.publish.exporter import TIMEOUT_SECONDS
from taskcost_processor.publish.selection import REQUEST_BYTES
from taskcost_semconv.times import SECOND

_BLOCK_BYTES = 4096  # the least that a file takes


class Lease:
    """A job that one replica does at a time. If that one dies, another takes over once the lease has run out."""

    def __init__(self, engine: Engine, job: str, seconds: float) -> None:
        self._engine, self._job, self._seconds = engine, job, seconds
        # A DuckDB file has one process, whose successor need not wait.
        self._holder = f"{socket.gethostname()} {os.urandom(8).hex()}" if is_postgres(engine.name) else "the only one"
        self._renew_at = 0.0

    def hold(self) -> bool:
        """True if the job is ours for at least half of the lease's length."""
        now = time.monotonic()
        if now >= self._renew_at and self._take(self._seconds):
            self._renew_at = now + self._seconds / 2
        return now < self._renew_at

    def release(self) -> None:
        if self._renew_at:
            self._take(0)

    def _take(self, seconds: float) -> bool:
        with self._engine.writing() as session:
            return publishing.take_lease(session, self._job, self._holder, round(seconds * SECOND))


class LedgerQueue:
    def __init__(self, engine: Engine, most_bytes: int) -> None:
        self._engine, self._most_bytes = engine, most_bytes
        self._lease = Lease(engine, "forward", 2.2 * TIMEOUT_SECONDS)

    def oldest(self) -> dict[Any, bytes]:
        with self._engine.reading() as session:
            waiting = forward_queue.backlog(session).requests
        if not waiting or not self._lease.hold():
            return {}
        with self._engine.reading() as session:
            return forward_queue.oldest(session, REQUEST_BYTES)

    def remove(self, keys: Sequence[Any]) -> None:
        with self._engine.writing() as session:
            forward_queue.remove(session, keys)

    def trim(self) -> int:
        """Drops the oldest requests that do not fit, and returns how many."""
        with self._engine.reading() as session:
            overflowing = forward_queue.overflowing(session, self._most_bytes)
        if overflowing:
            self.remove(overflowing)
        return len(overflowing)

    def close(self) -> None:
        self._lease.release()


class Spool:
    """One file for each request. Replicas on one machine each lock a numbered folder of their own."""

    def __init__(self, root: Path, most_bytes: int) -> None:
        self._most_bytes, self._changing = most_bytes, threading.Lock()
        try:
            self._folder, self._descriptor = _claim(root)
        except OSError as error:
            raise UserError(
                f"cannot use the folder {root}: {error.strerror}. Choose another --forward-spool."
            ) from None
        self._sizes = {path: max(path.stat().st_size, _BLOCK_BYTES) for path in sorted(self._folder.glob("*.otlp"))}
        self.size = sum(self._sizes.values())

    def add(self, requests: Sequence[bytes]) -> None:
        draft = self._folder / "draft"
        for request in requests:
            with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(request)
                file.flush()
                os.fsync(file.fileno())
            path = draft.rename(self._folder / f"{time.time_ns()}-{os.urandom(4).hex()}.otlp")
            with self._changing:
                self._sizes[path] = max(len(request), _BLOCK_BYTES)
                self.size += self._sizes[path]
        if requests:
            os.fsync(self._descriptor)

    def oldest(self) -> dict[Any, bytes]:
        with self._changing:
            paths = self._first(REQUEST_BYTES)
            return {path: path.read_bytes() if path.exists() else b"" for path in paths}

    def remove(self, keys: Sequence[Any]) -> None:
        with self._changing:
            for path in keys:
                path.unlink(missing_ok=True)
                self.size -= self._sizes.pop(path, 0)

    def trim(self) -> int:
        with self._changing:
            overflowing = self._first(self.size - self._most_bytes)
        self.remove(overflowing)
        return len(overflowing)

    def close(self) -> None:
        os.close(self._descriptor)

    def _first(self, enough_bytes: int) -> list[Path]:
        before = itertools.accumulate(self._sizes.values(), initial=0)
        return list(itertools.takewhile(lambda path: next(before) < enough_bytes, self._sizes))


def _claim(root: Path) -> tuple[Path, int]:
    number = 0
    while True:
        (folder := root / str(number)).mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            number += 1
        else:
            return folder, descriptor
