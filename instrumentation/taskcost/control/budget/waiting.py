"""Whether a call, or a stream that needs more room, goes on waiting for the other holds in a book."""

from __future__ import annotations

import gc
import threading
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING

from taskcost.control.budget.keepers import left_streams

if TYPE_CHECKING:
    from taskcost.control.budget.account import Account
    from taskcost.control.budget.books import Book
    from taskcost.control.budget.hold import Grant

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
STALE_SECONDS = _LONGEST_PAUSE / 2  # a store is polled once for all the calls of a process that wait on it
_HANDOVER_SECONDS = 0.5  # for a stream to be taken up, once the task or thread that had it has finished
_UNREAD_SECONDS = 5.0  # before a paused stream gives up on streams whose readers may be waiting for its own

# The grants of the caller's own open holds: those of its context, which its children inherit, and of its thread.
_in_context: ContextVar[tuple[list[Grant], ...]] = ContextVar("taskcost.holds", default=())


class _InThread(threading.local):
    def __init__(self) -> None:
        self.holds: list[list[Grant]] = [[]]


_in_thread = _InThread()


def note_as_callers(grants: list[Grant], on_thread: bool) -> None:
    earlier = _in_context.get()
    _in_context.set((*filter(None, earlier), grants) if any(earlier) else (grants,))
    if on_thread:
        holds = _in_thread.holds
        if holds[-1]:
            holds[:] = *filter(None, holds), grants
        else:
            holds[-1] = grants


class Patience:
    lasts = True
    _ended, _deadline, _pause = -1, 0.0, _FIRST_PAUSE
    _left: dict[str, int] | None = None
    _left_for = 0.0

    def __init__(self, account: Account, grants: list[Grant], is_stream: bool = False) -> None:
        """`grants` are those of the one that waits."""
        self._account, self._grants, self._is_stream = account, grants, is_stream

    def pause(self, book: Book, may_block: bool, on_thread: bool) -> float:
        """How long to sleep before the next attempt. A caller that cannot wait makes do with what is free."""
        entry, now = self._account.entry, time.monotonic()
        if book.state.ended != self._ended:
            self._ended, self._deadline = book.state.ended, now + self._account.wait
        if may_block and now < self._deadline and not (self._caller_holds(book, on_thread) or self._is_in_vain(book)):
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            return self._pause
        if entry.collected_at != self._ended:
            # A stream that was dropped unclosed sits in a reference cycle, and keeps its hold until that is collected.
            entry.collected_at = self._ended
            gc.collect()
        else:
            self.lasts = False
        return 0

    def _caller_holds(self, book: Book, on_thread: bool) -> bool:
        own = (*_in_context.get(), *(_in_thread.holds if on_thread else ()))
        return any(held_in is book for grants in own if grants is not self._grants for held_in, _, _ in tuple(grants))

    def _is_in_vain(self, book: Book) -> bool:
        """Pauses are summed, as the clock also runs while a blocked event loop keeps a reader from starting."""
        before, self._left = self._left, left_streams(book, self._is_stream)
        self._left_for = self._left_for + self._pause if before and before == self._left else 0
        return self._left_for > (_UNREAD_SECONDS if self._is_stream else _HANDOVER_SECONDS)
