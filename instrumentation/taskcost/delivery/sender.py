"""Spools records, and sends the spool to the processor from one background thread.

Only that thread touches the network, so no caller waits longer than it chose to.
"""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

from opentelemetry import context as otel_context

from taskcost import faults
from taskcost.context.state import OUTSIDE, Place, current_frame
from taskcost.delivery import format
from taskcost.delivery.encoding import Encoded, Origin, encode_span
from taskcost.delivery.folder import File, Folder
from taskcost.delivery.settings import Settings
from taskcost.delivery.spool import Spool
from taskcost.forks import in_forked_child

_INTERVAL_SECONDS = 1.0
_LONGEST_INTERVAL_SECONDS = 10.0
_FIRST_RETRY_SECONDS = 0.02  # while someone waits
_EXIT_SECONDS = 1.5
_REQUEST_BYTES = 2 * 2**20
_REQUEST_FILES = 64

_senders: weakref.WeakSet[Sender] = weakref.WeakSet()


class Sender:
    def __init__(self, settings: Settings) -> None:
        from taskcost.delivery.transport import Transport  # urllib is slow to import, and delivery may be off

        self.settings = settings
        self._transport = Transport(settings.url, settings.token)
        self._folder = Folder(settings.folder, settings.spool_bytes)
        self._reset()
        _senders.add(self)
        self._start_thread()  # dead processes' files are sent even if this one records nothing

    def _reset(self) -> None:
        self.lost = 0
        self._process, self._spool = os.getpid(), Spool(self._folder, self._lose)
        self._thread: threading.Thread | None = None
        self._changed = threading.Condition()
        self._begun = self._wanted = self._delivered = self._failed = 0  # rounds of sending, by number
        self._exit_deadline: float | None = None

    def insure(
        self, key: bytes, origin: Origin, name: str, place: Place, start_ns: int, attributes: Mapping[str, Any]
    ) -> None:
        span = encode_span(name, place, start_ns, start_ns, attributes, origin.forward)
        self._add(format.START, key, (origin.resource, span))

    def deliver(
        self,
        key: bytes,
        origin: Origin,
        name: str,
        place: Place,
        start_ns: int,
        end_ns: int,
        attributes: Mapping[str, Any],
    ) -> None:
        span = encode_span(name, place, start_ns, end_ns, attributes, origin.forward)
        self._add(format.END, key, (origin.resource, span))

    def flush(self, deadline: float) -> bool:
        """Tries until the deadline, on `time.monotonic`."""
        return self._wait_for_round(deadline, retrying=True) and not self.lost

    def close(self) -> None:
        """Send what can be sent at once. The rest stays on disk for another process."""
        if self._exit_deadline is None:
            self._start_thread()
            self._exit_deadline = time.monotonic() + _EXIT_SECONDS
            self._spool.abandon_started()
            self._send_before_exit()

    def _add(self, kind: bytes, key: bytes, record: Encoded) -> None:
        if self._thread is None or self._process != os.getpid():
            self._start_thread()
        self._spool.add(kind, key, record)
        if self._exit_deadline is not None and kind == format.END:  # from an exit handler that runs after ours
            self._send_before_exit()

    def _send_before_exit(self) -> None:
        if not self._wait_for_round(self._exit_deadline or 0, retrying=False):
            self._lose(self._spool.in_memory, "the process is ending, and the spool could not be written")

    def _wait_for_round(self, deadline: float, retrying: bool) -> bool:
        self._start_thread()
        with self._changed:
            first, pause = self._begun + 1, _FIRST_RETRY_SECONDS  # the round under way may have passed our records by
            while self._thread:
                self._wanted = self._begun + 1
                self._changed.notify_all()
                self._changed.wait_for(partial(self._has_ended, self._wanted), _until(deadline))
                if self._delivered >= first or not retrying or _until(deadline) <= pause:
                    break
                self._changed.wait_for(lambda: self._delivered >= first, pause)
                pause = min(2 * pause, _INTERVAL_SECONDS)
            return self._delivered >= first

    def _has_ended(self, round_number: int) -> bool:
        return max(self._delivered, self._failed) >= round_number

    def _start_thread(self) -> None:
        if self._process != os.getpid():  # a server written in C may fork without running Python's hooks
            self._after_fork()
        with self._changed:
            if self._thread is None:
                self._thread = threading.Thread(target=self._keep_sending, name="taskcost-sender", daemon=True)
                binding = current_frame.set(OUTSIDE)
                try:
                    self._thread.start()
                except RuntimeError:  # the interpreter is ending, or has no thread to spare; the spool still works
                    self._thread = None
                finally:
                    current_frame.reset(binding)

    def _after_fork(self) -> None:
        self._folder.disown()
        self._reset()

    def _keep_sending(self) -> None:
        from taskcost.delivery.transport import Undelivered

        suppressed = {otel_context._SUPPRESS_INSTRUMENTATION_KEY: True, "suppress_instrumentation": True}
        otel_context.attach(otel_context.Context(suppressed))
        pause = _INTERVAL_SECONDS / 10
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted > self._begun, pause)
                self._begun += 1
            delivered = False
            try:
                delivered = self._send_everything()
                pause = _INTERVAL_SECONDS
            except Undelivered as error:
                pause = min(max(2 * pause, _INTERVAL_SECONDS), _LONGEST_INTERVAL_SECONDS)
                self._spool.memory_to_disk()
                faults.warn_once(
                    "unreachable",
                    f"cannot deliver to {self.settings.url} ({error}). Records wait in the spool. Start `taskcost "
                    "serve`, or set TASKCOST_ENDPOINT to where it runs, or to none.",
                )
            except Exception:
                pause = _LONGEST_INTERVAL_SECONDS
                faults.note("sending the spool")
            with self._changed:
                if delivered:
                    self._delivered = self._begun
                else:
                    self._failed = self._begun
                self._changed.notify_all()
                if self._exit_deadline is not None and not _until(self._exit_deadline):
                    self._thread = None
                    break
        self._spool.seal()

    def _send_everything(self) -> bool:
        """Returns whether all that had ended when it was called has reached the processor. Raises Undelivered."""
        spool, folder = self._spool, self._folder
        if self._failed > self._delivered:  # sealing in every round of an outage would make thousands of files
            self._send_files(folder.waiting())
        spool.seal()
        sealed, in_memory = set(spool.sealed), spool.in_memory
        while in_memory > 0:
            records = spool.oldest_in_memory(_REQUEST_BYTES)
            self._send(records)
            spool.forget(len(records))
            in_memory -= len(records)
        unsent = self._send_files(folder.waiting())
        busy = folder.still_ready([*unsent, *sealed])
        for name in (sealed - busy) & set(spool.sealed):
            if folder.has_refusal_since(spool.sealed.pop(name)):
                self._lose(1, "the processor refused part of a spool file that another process sent")
        return not busy

    def _send_files(self, names: list[str]) -> list[str]:
        """Returns those that it could not claim."""
        unsent, remaining = [], iter(names)
        while True:
            files: list[File] = []
            records: list[Encoded] = []
            size = damaged = 0
            try:
                for name in remaining:
                    if not (claimed := self._folder.claim(name)):
                        unsent.append(name)
                        continue
                    file, contents = claimed
                    files.append(file)
                    records += contents.records
                    size, damaged = size + sum(len(span) for _, span in contents.records), damaged + contents.damaged
                    if size >= _REQUEST_BYTES or len(files) >= _REQUEST_FILES:
                        break
                if not files:
                    return unsent
                if self._send(records) or damaged:
                    self._folder.mark_refusal()
                self._lose(damaged, "part of a spool file was damaged")
                for file in files:
                    self._folder.remove(file)
                    self._spool.sealed.pop(file.name, None)
            finally:
                for file in files:
                    self._folder.release(file)

    def _send(self, records: list[Encoded]) -> int:
        """Returns how many were refused."""
        if not records:
            return 0
        count, why = self._transport.send(records)
        self._lose(count, f"the processor refused them ({why})")
        return count

    def _lose(self, count: int, why: str) -> None:
        if count > 0:
            self.lost += count
            faults.warn_once("lost", f"records have been lost, so the ledger lacks some spend: {why}.")


def _until(deadline: float) -> float:
    return max(0, min(deadline - time.monotonic(), threading.TIMEOUT_MAX))


def _after_fork() -> None:
    for sender in list(_senders):
        sender._after_fork()


in_forked_child(_after_fork)


@atexit.register
def _at_exit() -> None:
    for sender in list(_senders):
        sender.close()
        if sender.lost > 1:
            faults.warn_once("lost in all", f"this process lost {sender.lost:,} records in all.")
