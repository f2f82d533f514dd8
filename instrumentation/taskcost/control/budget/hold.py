"""Leave to make one call, from before it is sent until its cost is known."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from taskcost import faults
from taskcost.control.budget import trips
from taskcost.control.budget.books import Book, process
from taskcost.control.budget.figures import TASK, Guard, Verdict
from taskcost.control.budget.keepers import Keeper, Progress
from taskcost.control.budget.lessons import FIRST_ALLOWANCE
from taskcost.control.budget.rules import requoted
from taskcost.control.budget.terms import Unavailable
from taskcost.control.budget.waiting import STALE_SECONDS, Patience, note_as_callers
from taskcost.metering.estimate import likely_input_tokens
from taskcost.metering.parts import CHARACTERS_PER_TOKEN
from taskcost_semconv import attributes as names

if TYPE_CHECKING:
    from taskcost.control.budget.admission import Admission

_LOWERED_TO = names.CONTROL + "budget.lowered_to"
_NO_ROOM = (
    "the stream has outgrown its allowance, and could not wait for the calls in flight that hold the rest of the "
    "budget: close other streams first, use the async client on an event loop, or state an output limit"
)


class Tally:
    """What a task with no budget has spent."""

    __slots__ = ("nanos", "steps", "tokens")

    def __init__(self) -> None:
        self.nanos = self.steps = self.tokens = 0


def count_in(tallies: Sequence[Tally], nanos: int, steps: int, tokens: int) -> None:
    with process.lock:
        for tally in tallies:
            tally.nanos += nanos
            tally.steps += steps
            tally.tokens += tokens


type Grant = tuple[Book, tuple[Guard, ...], Verdict]


class Hold:
    """Exactly one of `settle` and `release` follows, and neither raises. Where there is no budget, it only counts."""

    # Where set, the request must be sent with this lower limit on output tokens.
    output_limit: int | None = None
    # Where set, a stream that has produced more output tokens than this must ask `extend` whether it may go on.
    stream_allowance: int | None = None

    def __init__(self, tallies: Sequence[Tally]) -> None:
        self._tallies = tallies

    def extend(self, output_tokens: int) -> bool:
        """Raises `stream_allowance`, or BudgetExceeded, upon which the stream is cut. False where it must `wait`."""
        return True

    def wait(self, output_tokens: int, may_block: bool, on_thread: bool) -> float | None:
        """Like `extend`, but returns how long to sleep before asking again, and None once the stream may go on."""
        return None

    def pass_to_caller(self, progress: Progress) -> None:
        """The calling code now has the call's stream in hand."""

    def settle(self, nanos: int, tokens: int, attributes: dict[str, Any], truncated: bool = False) -> Exception | None:
        """Charge what the call cost, and add what the budget did to its `attributes`. Returns a trip to raise."""
        count_in(self._tallies, nanos, 0, tokens)
        return None

    def revise(self, nanos: int, tokens: int, attributes: dict[str, Any], truncated: bool) -> Exception | None:
        """Like `settle`, where a call was settled at an estimate and its bill has come to this much more."""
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


class CallHold(Hold):
    _lowered: Grant | None = None
    _blocked_at: tuple[Book, str] | None = None  # where a stream must wait for room
    _patience: Patience | None = None  # set while the books know that it waits
    # The nanos and tokens that each book was charged beyond an estimate.
    _prepaid: Sequence[tuple[Grant, int, int]] = ()

    def __init__(self, admission: Admission, on_thread: bool) -> None:
        self._account, self._frame, self._id = admission.account, admission.frame, admission.id
        self._request, self._estimate, self._quote = admission.request, admission.estimate, admission.quote
        self._is_rough = admission.is_rough
        grants = self._grants = admission.grants  # emptied when the hold ends
        if self._quote.limit is None:
            self.stream_allowance = self._quote.answers * min([verdict.output for _, _, verdict in grants])
        else:
            for grant in grants:  # each book was asked for no more than the one before it gave
                if grant[2].dimension:
                    self._lowered, self.output_limit = grant, grant[2].output
        note_as_callers(grants, on_thread)

    def pass_to_caller(self, progress: Progress) -> None:
        self._keeper = Keeper(self._id, progress)
        note_as_callers(self._grants, on_thread=not trips.running_loop())

    def extend(self, output_tokens: int) -> bool:
        answers, allowed, allowance = self._quote.answers, [], self.stream_allowance
        self.stream_allowance = self._patience = None
        self._tighten()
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
            if verdict.answer == "wait":
                self.stream_allowance, self._blocked_at = allowance, (book, verdict.key)
                return False
            self._grants[index] = book, path, verdict
            allowed.append(answers * verdict.output)
        self.stream_allowance = min(allowed, default=None)
        return True

    def wait(self, output_tokens: int, may_block: bool, on_thread: bool) -> float | None:
        assert self._blocked_at
        (book, key), produced = self._blocked_at, -(-output_tokens // self._quote.answers)
        patience = self._patience or self._stall(book, key, produced)
        with contextlib.suppress(Unavailable):  # which `extend` meets too
            if book.read(lambda state: state.judge_growth(self._id, produced), STALE_SECONDS).answer == "wait":
                if patience.lasts:
                    return patience.pause(book, may_block, on_thread)
                self.stream_allowance = None
                raise trips.refusal(self._account, self._frame, book, key, "busy", _NO_ROOM)
        return None if self.extend(output_tokens) else 0

    def _stall(self, blocked_in: Book, key: str, produced: int) -> Patience:
        """Every book is told, or two streams could each wait for the other in a different one."""
        if (request := self._request) and (estimate := self._estimate):
            likely = max(likely_input_tokens(request), estimate.content.earlier_count)
            for book, _, _ in tuple(self._grants):
                book.post(("stall", self._id, key if book is blocked_in else None, likely, produced))
        self._patience = Patience(self._account, self._grants, is_stream=True)
        return self._patience

    def settle(self, nanos: int, tokens: int, attributes: dict[str, Any], truncated: bool = False) -> Exception | None:
        try:
            if tallies := self._account.tallies:
                count_in(tallies, nanos, 0, tokens)
            self._charge(nanos, tokens, attributes)
            if self._lowered:
                return self._note_lowering(self._lowered, attributes, truncated)
        except Exception:
            faults.note("settling a budget")
            self._end_at(None)
        return None

    def revise(self, nanos: int, tokens: int, attributes: dict[str, Any], truncated: bool) -> Exception | None:
        count_in(self._account.tallies, nanos, 0, tokens)
        for (book, path, _), paid_nanos, paid_tokens in self._prepaid:
            with contextlib.suppress(Unavailable):
                book.here().post(("charge", path, nanos - paid_nanos, 0, tokens - paid_tokens))
        return self._note_lowering(self._lowered, attributes, truncated) if self._lowered else None

    def release(self) -> None:
        self._end_at((0, 0, None))

    def _note_lowering(self, by: Grant, attributes: dict[str, Any], truncated: bool) -> Exception | None:
        attributes[_LOWERED_TO] = self.output_limit
        if not truncated:
            return None
        book, _, verdict = by
        cause = f"the reply was cut short at the {self.output_limit:,} output tokens that "
        if verdict.dimension == "busy":
            cause += "calls in flight left free: close open streams first, or use the async client on an event loop"
        else:
            cause += "were left"
            book.post(("trip", verdict.key, verdict.dimension))
        return trips.refusal(self._account, self._frame, book, verdict.key, verdict.dimension, cause)

    def _charge(self, nanos: int, tokens: int, attributes: dict[str, Any]) -> None:
        output, request, estimate = attributes.get(names.OUTPUT_TOKENS, 0), self._request, self._estimate
        assert request and estimate
        unpriced = attributes.get(names.COST_SOURCE) == "unpriced" and self._quote.priced
        if not unpriced and not attributes.get(names.USAGE_ESTIMATED):
            if self._is_rough and estimate.may_hide_surprise(nanos, tokens, output):
                self._tighten()  # so that it is learnt before a call near the ceiling is held at a close quote
            self._end_at((nanos, tokens, output))
            if not self._quote.hidden_tokens and tokens > output:
                self._account.entry.note_count(self._frame, request.model, estimate.content, tokens - output)
            self._estimate = None  # it has the request before this one too
            return
        self._tighten()  # what is held bounds the charge
        if unpriced:
            self._account.entry.unpriced |= {self._quote.kind}
            self._prepay(nanos, tokens, None)
        elif (request.stream or output) and not request.body.get("background"):
            input_guessed = tokens - output == likely_input_tokens(request)
            self._prepay(nanos, tokens, self._cautious(nanos, tokens, output, input_guessed))
        else:  # the provider may well finish, and bill, an answer that never arrives
            self._prepay(nanos, tokens, None)

    def _tighten(self) -> None:
        """Takes no lock, as a finaliser may be ending the call. A book that has tightened it already is unchanged."""
        if self._is_rough and self._estimate:
            close = self._estimate.closely()  # first, as another thread may get here meanwhile
            rough, self._quote, self._is_rough = self._quote, close, False
            for index, (book, path, verdict) in enumerate(self._grants):
                book.post(("tighten", self._id, close))
                nanos, tokens = requoted(rough, close, verdict.output)
                closer = verdict._replace(nanos=verdict.nanos + nanos, tokens=verdict.tokens + tokens)
                self._grants[index] = book, path, closer

    def _prepay(self, nanos: int, tokens: int, cost: tuple[int, int, None] | None) -> None:
        """End at more than the estimate, and note by how much, for `revise`."""
        paid = [(grant, cost or (grant[2].nanos, grant[2].tokens)) for grant in self._grants]
        self._prepaid = [(grant, amounts[0] - nanos, amounts[1] - tokens) for grant, amounts in paid]
        self._request = self._estimate = None  # the hold may be kept until the bill comes, and these are large
        self._end_at(cost)

    def _cautious(self, nanos: int, tokens: int, output: int, input_guessed: bool) -> tuple[int, int, None]:
        """For an answer that nobody counted: a token for each character seen, or if none was, unseen reasoning."""
        quote, (_, _, most) = self._quote, self._grants[-1]
        more_output = (CHARACTERS_PER_TOKEN - 1) * output if output > 1 else FIRST_ALLOWANCE
        more_input = max(0, quote.tokens - (tokens - output)) if input_guessed else 0
        more_nanos = more_output * quote.rate // quote.answers + more_input * quote.nanos // quote.tokens
        return (
            max(nanos, min(nanos + more_nanos, most.nanos)),
            max(tokens, min(tokens + more_output + more_input, most.tokens)),
            None,
        )

    def _end_at(self, cost: tuple[int, int, int | None] | None) -> None:
        """With no cost given, all that was held is charged."""
        while self._grants:
            book, _, verdict = self._grants.pop()
            book.post(("settle", self._id, *(cost or (verdict.nanos, verdict.tokens, None))))
            book.rough.pop(self._id, None)
