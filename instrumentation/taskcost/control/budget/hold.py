"""Leave to make one call, from before it is sent until its cost is known."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from taskcost import faults
from taskcost.control.budget import trips
from taskcost.control.budget.books import Book, process
from taskcost.control.budget.rules import TASK, Guard, Quote, Verdict
from taskcost.control.budget.terms import Unavailable
from taskcost.metering.estimate import CHARACTERS_PER_TOKEN, Counted, likely_input_tokens
from taskcost_semconv import attributes as names

if TYPE_CHECKING:
    from taskcost.context.state import Frame
    from taskcost.control.budget.account import Account
    from taskcost.control.budget.admission import Admission

_LOWERED_TO = names.CONTROL + "budget.lowered_to"


class Tally:
    """What a task with no budget has spent."""

    __slots__ = ("nanos", "steps", "tokens")

    def __init__(self) -> None:
        self.nanos = self.steps = self.tokens = 0


def count_in(tallies: Sequence[Tally], nanos: int, steps: int, tokens: int) -> None:
    for tally in tallies:
        with process.lock:
            tally.nanos += nanos
            tally.steps += steps
            tally.tokens += tokens


class Grant(NamedTuple):
    book: Book
    path: tuple[Guard, ...]
    verdict: Verdict


class Hold:
    """Exactly one of `settle` and `release` follows, and neither raises. Where there is no budget, it only counts."""

    # Where set, the request must be sent with this lower limit on output tokens.
    output_limit: int | None = None
    # Where set, a stream that has produced more output tokens than this must ask `extend` whether it may go on.
    stream_allowance: int | None = None

    def __init__(self, tallies: Sequence[Tally]) -> None:
        self._tallies = tallies

    def extend(self, output_tokens: int) -> None:
        """Raises `stream_allowance`, or raises BudgetExceeded, upon which the stream is cut."""

    def settle(self, nanos: int, tokens: int, attributes: dict[str, Any], truncated: bool = False) -> Exception | None:
        """Charge what the call cost, and add what the budget did to its `attributes`. Returns a trip to raise."""
        count_in(self._tallies, nanos, 0, tokens)
        return None

    def release(self) -> None:
        """The call was certainly not billed. It remains a step, or a loop of failing calls would never stop."""


class ToolHold(Hold):
    """A tool's price is known, so it is charged at the start: nothing waits for it, not even the calls inside."""

    def __init__(self, tallies: Sequence[Tally], grants: Sequence[Grant], nanos: int) -> None:
        self._tallies, self._grants, self._paid = tallies, grants, nanos

    def settle(self, nanos: int, tokens: int, attributes: dict[str, Any], truncated: bool = False) -> Exception | None:
        if nanos != self._paid or tokens:
            for book, path, _ in self._grants:
                book.post(("charge", path, nanos - self._paid, 0, tokens))
        return super().settle(nanos, tokens, attributes)

    def release(self) -> None:
        self.settle(0, 0, {})


# The grants of the caller's own open holds: those of its context, which its children inherit, and of its thread.
_in_context: ContextVar[tuple[list[Grant], ...]] = ContextVar("taskcost.holds", default=())
_in_thread = threading.local()


def caller_holds(book: Book, on_thread: bool) -> bool:
    own = _in_context.get() + (getattr(_in_thread, "holds", ()) if on_thread else ())
    return any(grant.book is book for grants in own for grant in tuple(grants))


class CallHold(Hold):
    def __init__(self, admission: Admission, on_thread: bool) -> None:
        self._account: Account = admission.account
        self._frame: Frame = admission.frame
        self._quote: Quote = admission.quote
        self._tallies, self._id, self._request = self._account.tallies, admission.id, admission.request
        self._content = admission.content
        grants = self._grants = admission.grants  # emptied when the hold ends
        # Each book was asked for no more than the one before it gave, so the last to give less gave the least.
        self._lowered = next((grant for grant in reversed(grants) if grant.verdict.dimension), None)
        if self._quote.limit is None:
            self._lowered = None
            self.stream_allowance = self._quote.answers * min(grant.verdict.output for grant in grants)
        elif self._lowered:
            self.output_limit = self._lowered.verdict.output
        _in_context.set((*filter(None, _in_context.get()), grants))
        if on_thread:
            _in_thread.holds = (*filter(None, getattr(_in_thread, "holds", ())), grants)

    def extend(self, output_tokens: int) -> None:
        answers, allowed = self._quote.answers, []
        self.stream_allowance = None
        for index, (book, path, _) in enumerate(self._grants):
            try:
                verdict = book.here().ask(("grow", self._id, -(-output_tokens // answers)))
            except Unavailable as error:
                if any(guard.refuses for guard in path):
                    raise trips.refusal(self._account, self._frame, book, TASK, *error.args) from None
                continue
            if verdict.answer == "no":
                cause = "the stream was cut at the ceiling"
                raise trips.refusal(self._account, self._frame, book, verdict.key, verdict.dimension, cause)
            self._grants[index] = Grant(book, path, verdict)
            allowed.append(answers * verdict.output)
        self.stream_allowance = min(allowed, default=None)

    def settle(self, nanos: int, tokens: int, attributes: dict[str, Any], truncated: bool = False) -> Exception | None:
        try:
            count_in(self._tallies, nanos, 0, tokens)
            self._charge(nanos, tokens, attributes)
            if self._lowered:
                attributes[_LOWERED_TO] = self.output_limit
                if truncated:
                    book, _, verdict = self._lowered
                    book.post(("trip", verdict.key, verdict.dimension))
                    cause = f"the reply was cut short at the {self.output_limit:,} output tokens that were left"
                    return trips.refusal(self._account, self._frame, book, verdict.key, verdict.dimension, cause)
        except Exception:
            faults.note("settling a budget")
            self._end_at(None)
        return None

    def release(self) -> None:
        self._end_at((0, 0, None))

    def _charge(self, nanos: int, tokens: int, attributes: dict[str, Any]) -> None:
        output, request = attributes.get(names.OUTPUT_TOKENS, 0), self._request
        assert request and self._content
        if attributes.get(names.COST_SOURCE) == "unpriced" and self._quote.priced:
            self._end_at(None)
        elif not attributes.get(names.USAGE_ESTIMATED):
            self._end_at((nanos, tokens, output))
            if not self._quote.hidden_tokens and tokens > output:
                self._account.entry.note_count(self._frame, request.model, Counted(self._content, tokens - output))
        elif request.stream:
            # A provider stops when its stream is closed. Allow for a token in every character that arrived.
            quote = self._quote
            unseen = (CHARACTERS_PER_TOKEN - 1) * output
            more_nanos, more_tokens = unseen * quote.rate // quote.answers, unseen
            if tokens - output == likely_input_tokens(request):  # the provider did not count the input either
                more_tokens += max(0, quote.tokens - (tokens - output))
                more_nanos += quote.nanos * (more_tokens - unseen) // quote.tokens
            most = self._grants[-1].verdict
            cautious_nanos, cautious_tokens = (
                min(nanos + more_nanos, most.nanos),
                min(tokens + more_tokens, most.tokens),
            )
            self._end_at((max(nanos, cautious_nanos), max(tokens, cautious_tokens), None))
        else:  # the provider may well have finished, and billed, an answer that never arrived
            if request.body.get("background"):
                self._account.prepaid += (
                    (self._grants[-1].verdict.nanos - nanos, self._grants[-1].verdict.tokens - tokens),
                )
            self._end_at(None)

    def _end_at(self, cost: tuple[int, int, int | None] | None) -> None:
        """With no cost given, all that was held is charged."""
        while self._grants:
            book, _, verdict = self._grants.pop()
            book.post(("settle", self._id, *(cost or (verdict.nanos, verdict.tokens, None))))
