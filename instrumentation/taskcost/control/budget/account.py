"""What one scope draws on: the budgets around it, or where there are none, only a count."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import time
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from taskcost import faults
from taskcost.control.budget import trips
from taskcost.control.budget.admission import Admission, Refused
from taskcost.control.budget.books import Book, Shelf, process
from taskcost.control.budget.figures import ENFORCED, NO_CEILING, TASK, Guard
from taskcost.control.budget.hold import Hold, Tally, count_in
from taskcost.control.budget.terms import Budget, BudgetExceeded, Spend, Unavailable
from taskcost_semconv.money import to_usd

if TYPE_CHECKING:
    from taskcost.context.state import Frame, Run
    from taskcost.metering.content import Content
    from taskcost.metering.exchange import Request

_FAULT = "the budget could not check this call, so it was not sent: please report the error in the taskcost log"

# The accounts that have been carried, so that a resume in this process finds its hook and its partial work.
carried_accounts: weakref.WeakValueDictionary[str, Account] = weakref.WeakValueDictionary()
# By task id, the entries with no budget that have been carried, so that a resume in this process adds to their counts.
carried_entries: weakref.WeakValueDictionary[str, Entry] = weakref.WeakValueDictionary()


type Source = Tally | tuple[Book, str]  # where an amount spent is read: a count, or a balance in a book


class Seat(NamedTuple):
    """A scope's place in one task's book. A task inside another has a seat in each, the outer first."""

    book: Book
    path: tuple[Guard, ...]


class Entry:
    """What the scopes of one entry into a task share, and what is forgotten when they end."""

    partial: Any = None
    tallies: tuple[Tally, ...] = ()  # its own count and those around it, where it was given no budget
    duties: frozenset[tuple[str, str]] = frozenset()
    collected_at = -1  # `State.ended` when dropped streams were last looked for
    unpriced: frozenset[str | None] = (
        frozenset()
    )  # kinds of call that have rates, but whose replies could not be priced
    refused: frozenset[Run] = frozenset()

    shows: Source

    def __init__(self, task_id: str) -> None:
        self.task_id = task_id
        self.counted: dict[str | None, Content] = {}  # the latest request to each model, for a new branch or attempt

    @property
    def spent(self) -> Spend:
        return _spent(self.shows)

    def note_count(self, frame: Frame, model: str | None, content: Content, tokens: int) -> None:
        """Later requests need not estimate what the provider has counted in this one."""
        content.counted, run = tokens, frame.run
        self.counted[model] = content
        if run and (asked := run.asked) is not None:
            asked[model] = content

    def note_refusal(self, frame: Frame) -> None:
        """A refusal that is not a trip ends the run too, unless the run gets a later model call through."""
        if frame.run and not frame.run.ended_reason:
            frame.run.ended_reason = "budget_exhausted"
            self.refused |= {frame.run}

    def note_recovery(self, frame: Frame) -> None:
        if frame.run and frame.run in self.refused:
            self.refused -= {frame.run}
            frame.run.ended_reason = None


class Account:
    """Made by the functions in `opening`."""

    seats: tuple[Seat, ...] = ()
    tallies: tuple[Tally, ...] = ()
    hooks: Mapping[tuple[str, str], Callable[[BudgetExceeded], object]] = {}
    wait = Budget.wait
    shows: Source | None = None  # where it is not the task's
    _token: str | None = None
    unchecked: Shelf | None = None  # a store in which another process may have given this task a budget
    frame: Frame | None = None  # of the scope that opened it

    def __init__(self, entry: Entry, outer: Account | None) -> None:
        self.entry, self.outer = entry, outer
        if outer:
            self.seats, self.tallies, self.hooks, self.wait = outer.seats, outer.tallies, outer.hooks, outer.wait
            self.unchecked = outer.unchecked

    @property
    def spent(self) -> Spend:
        """By this scope and those inside it."""
        return _spent(self.shows or self.entry.shows)

    def admit(self, request: Request | None, frame: Frame, nanos: int = 0) -> Hold:
        """Raises BudgetExceeded where the call must not be sent. A tool has no request, and costs `nanos`."""
        if self.unchecked:
            self._check_store()
        if not self.seats:
            return self._uncapped()
        try:
            admission = Admission(self, frame, request, nanos)
            while not admission.attempt():
                time.sleep(admission.pause(may_block=not trips.running_loop(), on_thread=True))
            return admission.hold(on_thread=True)
        except Exception as error:
            if not (reasons := self._reasons(error)):
                return self._uncapped()
        raise trips.refusal(self, frame, *reasons)

    async def admit_async(self, request: Request | None, frame: Frame, nanos: int = 0) -> Hold:
        if self.unchecked:
            await _aside(self.unchecked.here(), self._check_store)
        if not self.seats:
            return self._uncapped()
        import asyncio

        store = next((book.shelf.here() for book, _ in self.seats if book.shelf), None)
        try:
            admission = Admission(self, frame, request, nanos)
            while not (await _aside(store, admission.attempt, admission.withdraw) if store else admission.attempt()):
                await asyncio.sleep(admission.pause(may_block=True, on_thread=False))
            return admission.hold(on_thread=False)
        except Exception as error:
            if not (reasons := self._reasons(error)):
                return self._uncapped()
        announce = functools.partial(trips.announce, self, frame, *reasons)
        trip, hook = await _aside(store, announce) if store else announce()
        if awaitable := trips.call_hook(hook, trip):
            await awaitable
        raise trip

    def admit_tool(self, nanos: int, frame: Frame) -> Hold:
        return self.admit(None, frame, nanos)

    async def admit_tool_async(self, nanos: int, frame: Frame) -> Hold:
        return await self.admit_async(None, frame, nanos)

    def charge(self, nanos: int, tokens: int) -> None:
        """For spend that is learnt of after the call, and so cannot be refused."""
        if self.unchecked:
            self._check_store()
        count_in(self.tallies, nanos, 0, tokens)
        for book, path in self.seats:
            with contextlib.suppress(Unavailable):
                book.here().post(("charge", path, nanos, 0, tokens))

    def carry(self) -> Any:
        """What `resume_account` needs, as JSON."""
        if self.entry.tallies:
            carried_entries[self.entry.task_id] = self.entry
        if not self.seats:
            return None
        token = self._token = self._token or os.urandom(8).hex()
        carried_accounts[token] = self
        seats = [[book.task_id, None if book.shelf else book.process_id, path] for book, path in self.seats]
        return {"token": token, "seats": seats, "wait": min(self.wait, NO_CEILING)}

    def belongs_to(self, frame: Frame) -> None:
        """The first frame given is that of its scope, whose run ends too when a call further in trips the budget."""
        if self.frame is None and (self.seats or self.unchecked):
            self.frame = frame
            if (
                frame.task
                and (self.entry.task_id, TASK) in self.hooks
                and not (self.outer and self.outer.entry is self.entry)
            ):
                frame.task.when_over.append(self.notice_trip)

    def close(self) -> None:
        """Its scope has ended. The application may keep its tasks, and must not keep their prompts with them."""
        if not (self.outer and self.outer.entry is self.entry):
            self.entry.counted.clear()

    def notice_trip(self) -> None:
        """Another process may have tripped the task, and it cannot run this one's hook. Never raises."""
        source = self.entry.shows
        try:
            if (
                self.frame
                and isinstance(source, tuple)
                and source[0].shelf
                and (dimension := trips.balance_of(*source).tripped)
            ):
                trips.refusal(self, self.frame, *source, dimension, "a call in another process was refused")
        except Exception:
            faults.note("looking for a trip")

    def join(self, book: Book) -> None:
        """Draw on the task's budget, if an earlier entry gave it one."""
        if balance := book.state.balances.get(TASK):
            guard = Guard(TASK, balance.max_nanos, balance.max_steps, balance.max_tokens, ENFORCED)
            if guard.refuses:
                self.seats, self.entry.shows = (*self.seats, Seat(book, (guard,))), (book, TASK)

    def exhaust_runs(self, frame: Frame, task_id: str, key: str) -> None:
        """End the refused run, and the runs of the scopes around it as far out as the budget that tripped."""
        frames = [frame]
        account: Account | None = self
        while account and any(book.task_id == task_id and key in (g.key for g in path) for book, path in account.seats):
            frames.append(account.frame or frame)
            account = account.outer
        for run in filter(None, (each.run for each in frames)):
            run.ended_reason = "budget_exhausted"
            self.entry.refused -= {run}

    def _uncapped(self) -> Hold:
        count_in(self.tallies, 0, 1, 0)
        return Hold(self.tallies)

    def _reasons(self, error: Exception) -> tuple[Any, ...] | None:
        """Why the call is refused. A fault of ours refuses it too, unless no ceiling is enforced."""
        if isinstance(error, Refused):
            return error.args
        faults.note("checking a budget")
        return next(((book, TASK, "fault", _FAULT) for book, path in self.seats if any(g.refuses for g in path)), None)

    def _check_store(self) -> None:
        """A task that was given no budget here is not refused for want of a store."""
        store, outer, book = self.unchecked, self.outer, None
        if outer and outer.unchecked:
            outer._check_store()
        if store and not (outer and outer.entry is self.entry):
            with contextlib.suppress(Unavailable):
                book = store.here().open(self.entry.task_id)
                book.read(bool)
        with process.lock:
            own = {seat.book.task_id for seat in self.seats}
            self.seats = (
                *(seat for seat in (outer.seats if outer else ()) if seat.book.task_id not in own),
                *self.seats,
            )
            if book and book.task_id not in own:
                self.join(book)
            self.unchecked = None


def _spent(source: Source) -> Spend:
    counted = source if isinstance(source, Tally) else trips.balance_of(*source)
    return Spend(to_usd(counted.nanos), counted.steps, counted.tokens)


async def _aside(store: Any, work: Callable[[], Any], undo: Callable[[], None] | None = None) -> Any:
    """Wait for a store on one of its threads. If the caller is cancelled meanwhile, `undo` follows the work."""
    import asyncio

    future = store.threads.submit(contextvars.copy_context().run, work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if undo:
            future.add_done_callback(lambda _: undo())
        raise
