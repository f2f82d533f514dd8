"""Who has each open stream in hand, so that no call waits for a stream that nobody is reading.

A stream may be opened by a helper task or a pool's thread, which hands it back to code that is waiting for that call.
"""

import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from taskcost.control.budget.books import Book, process
from taskcost.control.budget.trips import running_loop

# A thread that is in these packages alone is a pool's, between two items of work.
_POOLS = frozenset({"threading", "queue", "concurrent", "multiprocessing", "anyio", "taskcost"})

# How far a stream has been read, or None while a read is under way.
type Progress = Callable[[], int | None]


class Keeper:
    """The asyncio task or the thread that made it. Its references are weak, so that a dropped stream still ends."""

    def __init__(self, hold_id: str, progress: Progress) -> None:
        task = sys.modules["asyncio"].current_task() if running_loop() else None
        self._worker: weakref.ref[Any] = weakref.ref(task or threading.current_thread())
        self._progress = weakref.WeakMethod(progress)
        _keepers[hold_id] = self

    def left_at(self, even_in_hand: bool) -> int | None:
        """How far the stream had been read when it was left, or None if it is in hand."""
        progress = self._progress()
        return progress() if progress and (even_in_hand or not _is_at_work(self._worker())) else None


_keepers: weakref.WeakValueDictionary[str, Keeper] = weakref.WeakValueDictionary()


def left_streams(book: Book, even_in_hand: bool) -> dict[str, int] | None:
    """How far each was read, where all of this process's holds in the book are streams that nobody has in hand.

    With `even_in_hand`, it is enough that no read is under way. Streams that wait for room are passed over,
    as they free none.
    """
    left = {}
    for hold_id in tuple(book.state.holds):
        if hold_id.startswith(process.id) and hold_id not in book.state.stalled:
            keeper = _keepers.get(hold_id)
            if keeper is None or (read := keeper.left_at(even_in_hand)) is None:
                return None
            left[hold_id] = read
    return left or None


def _is_at_work(worker: Any) -> bool:
    if not isinstance(worker, threading.Thread):
        return worker is not None and not worker.done()
    frame = sys._current_frames().get(worker.ident or 0) if worker.is_alive() else None
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _POOLS:
        frame = frame.f_back
    return frame is not None
