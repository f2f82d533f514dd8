"""One call's attempts to get a hold in every book that it draws on."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from taskcost.control.budget import trips
from taskcost.control.budget.books import Book, process
from taskcost.control.budget.estimate import Estimate
from taskcost.control.budget.figures import TASK, Guard, Quote
from taskcost.control.budget.hold import CallHold, Grant, Hold, ToolHold, count_in
from taskcost.control.budget.terms import Unavailable
from taskcost.control.budget.waiting import STALE_SECONDS, Patience

if TYPE_CHECKING:
    from taskcost.context.state import Frame
    from taskcost.control.budget.account import Account
    from taskcost.metering.exchange import Request

_numbers = itertools.count()


def _new_hold_id() -> str:
    return f"{process.id}:{next(_numbers)}"


class Refused(Exception):
    """Its arguments are the last ones of `trips.refusal`, which must run where the caller does."""


class Admission:
    """`attempt` may run on another thread than the caller's; `pause` and `hold` may not."""

    estimate: Estimate | None = None
    is_rough = False  # held at the rough quote, in a book that may tighten it
    _watched: tuple[tuple[Book, str, str], ...] = ()
    _patient = True
    _tentative: tuple[Book, ...] = ()  # the outer tasks' books, which get their step back if an inner one refuses
    _blocked_at: tuple[Book, tuple[Guard, ...], Quote] | None = None
    _patience: Patience | None = None

    def __init__(self, account: Account, frame: Frame, request: Request | None, nanos: int) -> None:
        self.account, self.frame, self.request = account, frame, request
        self.grants: list[Grant] = []
        if request is None:
            self.quote = Quote(None, nanos, 0)
        else:
            self.estimate = Estimate(request, frame.run, account.entry.counted.get(request.model))
            self.quote = self.estimate.rough

    def attempt(self) -> bool:
        """True where every book has given a hold. Otherwise nothing is held, and it must wait or raises Refused."""
        if not self._blocked_at:
            if (estimate := self.estimate) and not estimate.is_slight(self.account.seats):
                if self._offer(estimate):
                    return True
                self.quote = estimate.closely()
        elif self._patient and self._still_blocked(*self._blocked_at):
            return False
        self.id, asked, book = _new_hold_id(), self.quote, None
        if asked.kind in self.account.entry.unpriced:
            asked = asked._replace(priced=False)
        seats = self.account.seats
        if len(seats) > 1 or seats[0][0].shelf:
            self._refuse_if_tripped(asked)
        try:
            for seat, path in seats:
                try:
                    book, is_outer = seat.here(), seat is not seats[-1][0]
                    verdict = book.ask(("ask", self.id, path, asked, self._patient, is_outer))
                except Unavailable as error:
                    if any(guard.refuses for guard in path):
                        raise Refused(seat, TASK, *error.args) from None
                    self._watched += ((seat, TASK, error.args[0]),)
                    continue
                answer, output, key, dimension, watched, _, _ = verdict
                if answer == "no":
                    raise Refused(book, key, dimension, self._cause(dimension))
                if answer == "wait":
                    self.withdraw()
                    self.quote = self.estimate.closely() if self.estimate else self.quote
                    self._blocked_at = book, path, self.quote if asked.limit == self.quote.limit else asked
                    return False
                self.grants.append((book, path, verdict))
                if is_outer:
                    self._tentative += (book,)
                if watched:
                    self._watched += ((book, watched[0], watched[1]),)
                if dimension and asked.limit is not None:
                    asked = asked._replace(limit=output)
        except BaseException:
            self.withdraw()
            raise
        return True

    def pause(self, may_block: bool, on_thread: bool) -> float:
        """How long to sleep before the next attempt."""
        assert self._blocked_at
        patience = self._patience = self._patience or Patience(self.account, self.grants)
        seconds = patience.pause(self._blocked_at[0], may_block, on_thread)
        self._patient = patience.lasts
        return seconds

    def hold(self, on_thread: bool) -> Hold:
        for book in self._tentative:
            book.post(("confirm", self.id))
        if self.account.entry.refused and self.request:
            self.account.entry.note_recovery(self.frame)
        for watched in self._watched:
            trips.would_trip(self.account, self.frame, *watched)
        tallies = self.account.tallies
        if tallies:
            count_in(tallies, 0, 1, 0)
        if self.request is None:
            return ToolHold(tallies, self.grants, self.quote.nanos)
        return CallHold(self, on_thread) if self.grants else Hold(tallies)

    def withdraw(self) -> None:
        while self.grants:
            book, path, verdict = self.grants.pop()
            is_held = self.request or book in self._tentative
            book.post(("withdraw", self.id) if is_held else ("charge", path, -verdict.nanos, -1, 0))
        self._tentative = ()

    def _offer(self, estimate: Estimate) -> bool:
        """Hold the rough quote if the whole call fits.

        Not in a store, where other processes cannot tighten it. Nor in two books, where a step that the first gave and
        then got back could meanwhile trip another call.
        """
        seats, unpriced = self.account.seats, self.account.entry.unpriced
        book, path = seats[0]
        if book.shelf or len(seats) > 1 or self.quote.kind in unpriced or not estimate.can_be_tightened():
            return False
        self.id = _new_hold_id()
        try:
            verdict = book.here().offer(self.id, path, estimate)
        except Unavailable:
            return False
        if verdict:
            self.grants.append((book, path, verdict))
            self.is_rough = True
        return verdict is not None

    def _refuse_if_tripped(self, asked: Quote) -> None:
        """A loop that ignores a trip must not fill the store with its attempts, nor crowd an outer task."""
        for seat, path in self.account.seats:
            try:
                book = seat.here()
                known = book.judge(path, asked) if book.state.is_tripped(path) else None
            except Unavailable:
                continue  # `attempt` meets it again, and knows whether it refuses the call
            if known and known.answer == "no":
                raise Refused(book, known.key, known.dimension, self._cause(known.dimension))

    def _still_blocked(self, book: Book, path: tuple[Guard, ...], asked: Quote) -> bool:
        try:
            return book.judge(path, asked, STALE_SECONDS).answer == "wait"
        except Unavailable:
            return False

    def _cause(self, dimension: str) -> str:
        if dimension == "unpriced" and self.request and not self.request.model:
            return "the cost of this call cannot be known, so a ceiling in dollars cannot hold: limit steps instead"
        if dimension == "unpriced" and self.request:
            return (
                f"the model {self.request.model!r:.100} has no price, so a ceiling in dollars cannot hold: "
                "give it a price or an alias in the file that TASKCOST_PRICES names"
            )
        if dimension == "busy" and not self.request:
            return (
                "what is left of the budget is held for calls in flight, and this tool could not wait for them: "
                "close open streams first, and on an event loop write `async with taskcost.tool(...)`"
            )
        if dimension == "busy":
            return (
                "what is left of the budget is held for calls in flight, and this call could not wait for them: "
                "close open streams first, use the async client on an event loop, or state a lower output limit"
            )
        return "the call was not sent"
