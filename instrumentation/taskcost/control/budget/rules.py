"""The rules of one task's account, as moves on a state. They read no clock and do no I/O.

The same moves in the same order give the same state and the same answers, so processes share an account by sharing a
log of moves. A move is `(method name, *arguments)`, and may have been through JSON, so its tuples are read by position.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from taskcost.control.budget.figures import (
    ENFORCED,
    LIFTED,
    NO_CEILING,
    TASK,
    Balance,
    Guard,
    Quote,
    Verdict,
    from_fields,
)
from taskcost.control.budget.lessons import Lesson

type Move = Sequence[Any]


_NO_LESSON = Lesson()
_NOT_SHORT = TASK, ""


@dataclass(slots=True)
class _Held:
    path: Sequence[Guard]
    balances: list[Balance]
    quote: Quote
    nanos: int
    tokens: int
    output: int
    tentative: bool  # until the books of the tasks inside this one have agreed too
    lapsed: bool = False  # charged in full, as its worker seemed dead

    def add(self, nanos: int, tokens: int) -> None:
        self.nanos += nanos
        self.tokens += tokens
        for balance in self.balances:
            balance.held_nanos += nanos
            balance.held_tokens += tokens


class _Stall(NamedTuple):
    key: str | None  # the balance in which the stream waits for room, or None where that is in another task's book
    nanos: int  # what it is likely to have cost so far
    tokens: int


class State:
    __slots__ = (
        "_limited",
        "balances",
        "claimed",
        "dearest_nanos",
        "dearest_tokens",
        "ended",
        "holds",
        "lessons",
        "stalled",
    )

    def __init__(self) -> None:
        self.balances: dict[str, Balance] = {}
        self.holds: dict[str, _Held] = {}
        self.stalled: dict[str, _Stall] = {}  # streams that are not being read until they get more room
        self.lessons: dict[str | None, Lesson] = {}
        self.dearest_nanos = self.dearest_tokens = 0  # the most of any one call
        self.claimed: tuple[str, ...] = ()
        self.ended = 0  # holds, so that a waiting call can tell that the others are moving
        self._limited: tuple[Sequence[Guard], list[Balance]] = (), []  # a loop's calls all come by one path

    def apply(self, move: Move) -> Any:
        return _MOVES[move[0]](self, *move[1:])

    def limit(self, path: Sequence[Guard]) -> list[Balance]:
        """A ceiling can be lowered, and never raised. Returns the balances along the path."""
        if path is self._limited[0]:
            return self._limited[1]
        balances = []
        for key, nanos, steps, tokens, mode in path:
            balance = self.balances.get(key) or self.balances.setdefault(key, Balance())
            if (
                nanos < balance.max_nanos or steps < balance.max_steps or tokens < balance.max_tokens
            ) and mode == ENFORCED:
                balance.max_nanos = min(balance.max_nanos, nanos)
                balance.max_steps = min(balance.max_steps, steps)
                balance.max_tokens = min(balance.max_tokens, tokens)
            balances.append(balance)
        self._limited = path, balances
        return balances

    def ask(self, hold_id: str, path: Sequence[Guard], quote: Quote, patient: bool, tentative: bool = False) -> Verdict:
        balances = self.limit(path)
        verdict = self.judge(path, quote, patient)
        if verdict.answer == "go":
            self._grant(hold_id, path, balances, quote, verdict, tentative)
        elif verdict.answer == "no" and verdict.dimension not in ("busy", "unpriced"):
            self.trip(verdict.key, verdict.dimension)
        return verdict

    def offer(self, hold_id: str, path: Sequence[Guard], quote: Quote, tentative: bool = False) -> Verdict | None:
        """Like `ask` where the whole call fits at once. Otherwise nothing happens, as closer figures may yet fit."""
        balances = self.limit(path)
        verdict = self.judge(path, quote, True)
        if verdict.answer != "go" or verdict.dimension or verdict.watched:
            return None
        self._grant(hold_id, path, balances, quote, verdict, tentative)
        return verdict

    def judge(self, path: Sequence[Guard], quote: Quote, patient: bool) -> Verdict:
        """What `ask` would answer, changing nothing. A caller that is not `patient` makes do with what is free."""
        kind, nanos, tokens, rate, answers, wanted, _, hidden_nanos, hidden_tokens, priced = quote
        lesson = self.lessons.get(kind, _NO_LESSON)
        nanos += lesson.extra_nanos
        tokens += lesson.extra_tokens
        if wanted is None:
            wanted = lesson.allowance()
        if hidden_tokens:
            hidden_nanos = max(0 if lesson.calls else hidden_nanos, self.dearest_nanos)
            hidden_tokens = max(0 if lesson.calls else hidden_tokens, self.dearest_tokens)

        # The output that fits beside what is spent, and beside what is held as well; and the ceiling that limits each.
        alone = free = wanted
        short_alone = short_free = _NOT_SHORT
        watched = crowded = None
        for key, guard_nanos, guard_steps, guard_tokens, mode in path:
            balance = self.balances.get(key) or Balance()
            if mode != ENFORCED:
                if mode == LIFTED:
                    continue
                fits, short = _fit(
                    guard_nanos - balance.nanos - nanos, guard_tokens - balance.tokens - tokens, rate, answers
                )
                if balance.steps >= guard_steps:
                    watched = watched or (key, "steps")
                elif not priced and guard_nanos < NO_CEILING:
                    watched = watched or (key, "unpriced")
                elif fits < lesson.least_output(quote, wanted):
                    watched = watched or (key, short)
            if balance.tripped:
                return Verdict("no", 0, key, balance.tripped)
            if balance.steps >= balance.max_steps:
                if balance.steps - sum(held.tentative for _, held in self._holds_in(key)) >= balance.max_steps:
                    return Verdict("no", 0, key, "steps")
                return Verdict("wait") if patient else Verdict("no", 0, key, "busy")
            if not priced and balance.max_nanos < NO_CEILING:
                return Verdict("no", 0, key, "unpriced")
            spare_nanos = balance.max_nanos - balance.nanos - nanos
            spare_tokens = balance.max_tokens - balance.tokens - tokens
            if spare_nanos - balance.held_nanos >= wanted * rate + hidden_nanos and (
                spare_tokens - balance.held_tokens >= wanted * answers + hidden_tokens
            ):
                continue  # all of it fits, as it nearly always does
            fits, short = _fit(spare_nanos, spare_tokens, rate, answers)
            if fits < lesson.least_output(quote, wanted):
                return Verdict("no", 0, key, short)
            if fits < alone:
                alone, short_alone = fits, (key, short)
            if balance.held_steps and (nanos or tokens):
                spare_nanos -= balance.held_nanos if nanos or rate else 0
                spare_tokens -= balance.held_tokens if tokens else 0
                fits, short = _fit(spare_nanos, spare_tokens, rate, answers)
                if hidden_tokens and not crowded:
                    crowded = _fit(spare_nanos - hidden_nanos, spare_tokens - hidden_tokens, rate, answers)[0] < wanted
            if fits < free:
                free, short_free = fits, (key, short)
        if (
            self.stalled
            and kind
            and patient
            and any(stall.key == g[0] for stall in self.stalled.values() for g in path)
        ):
            return Verdict("wait")  # room goes first to an answer that is being paid for
        if free < alone or crowded:
            if patient:
                return Verdict("wait")
            if free < lesson.least_output(quote, wanted):
                return Verdict("no", 0, short_free[0], "busy")
            if free < alone:
                alone, short_alone = free, (short_free[0], "busy")
        key, short = short_alone
        nanos += hidden_nanos + alone * rate
        return from_fields(Verdict, ("go", alone, key, short, watched, nanos, tokens + hidden_tokens + alone * answers))

    def is_tripped(self, path: Sequence[Guard]) -> bool:
        balances = (self.balances.get(guard[0]) for guard in path if guard[4] != LIFTED)
        return any(balance and balance.tripped for balance in balances)

    def grow(self, hold_id: str, produced: int) -> Verdict:
        """Hold more for a stream that has passed its allowance."""
        verdict = self.judge_growth(hold_id, produced)
        self.stalled.pop(hold_id, None)
        if verdict.answer == "go":
            held = self.holds[hold_id]
            held.add(verdict.nanos - held.nanos, verdict.tokens - held.tokens)
            held.output = verdict.output
        elif verdict.answer == "no" and verdict.dimension != "store":
            self.trip(verdict.key, verdict.dimension)
        return verdict

    def judge_growth(self, hold_id: str, produced: int) -> Verdict:
        """Twice what it has produced, or all that is free. It waits for holds that may yet prove larger than needed.

        Stalled streams free nothing, so the last one that is read takes what they hold beyond their likely cost.
        """
        held = self.holds.get(hold_id)
        if held is None or held.lapsed:
            return Verdict("no", 0, TASK, "store")
        rate, answers = held.quote[3:5]
        needed, more, waits = produced - held.output, 2 * produced - held.output, None
        for key, _, _, _, mode in held.path:
            if mode == LIFTED:
                continue
            balance = self.balances[key]
            if balance.tripped:
                return Verdict("no", 0, key, balance.tripped)
            left_nanos, left_tokens = balance.max_nanos - balance.nanos, balance.max_tokens - balance.tokens
            fits, _ = _fit(
                left_nanos - balance.held_nanos if rate else 0, left_tokens - balance.held_tokens, rate, answers
            )
            if fits < needed:
                others = [self.stalled.get(name) for name, _ in self._holds_in(key) if name != hold_id]
                used: list[_Held | _Stall] = [held, *filter(None, others)]
                left_nanos = left_nanos - sum(each.nanos for each in used) if rate else 0
                fits, short = _fit(left_nanos, left_tokens - sum(each.tokens for each in used), rate, answers)
                if fits < needed:
                    return Verdict("no", 0, key, short)
                if None in others:
                    waits = waits or Verdict("wait", 0, key)
            more = min(more, fits)
        nanos, tokens = held.nanos + more * rate, held.tokens + more * answers
        return waits or Verdict("go", held.output + more, nanos=nanos, tokens=tokens)

    def stall(self, hold_id: str, key: str | None, likely_input: int, produced: int) -> None:
        """A stream waits for room, until its next `grow`."""
        held = self.holds.get(hold_id)
        if held and not held.lapsed:
            _, nanos, tokens, rate, answers = held.quote[:5]
            read = min(likely_input, tokens)
            self.stalled[hold_id] = _Stall(key, nanos * read // tokens + produced * rate, read + produced * answers)

    def confirm(self, hold_id: str) -> None:
        """Every book has agreed to a tentative hold. A tool is paid for now."""
        if held := self.holds.get(hold_id):
            held.tentative = False
            if held.quote[0] is None:
                self.settle(hold_id, held.nanos, 0, None)

    def tighten(self, hold_id: str, quote: Quote) -> None:
        """Hold a call in flight at a closer quote."""
        held = self.holds.get(hold_id)
        if held and not held.lapsed:
            held.add(*requoted(held.quote, quote, held.output))
            held.quote = quote

    def settle(self, hold_id: str, nanos: int, tokens: int, output: int | None) -> None:
        """End a hold at its real cost. `output` is given where the provider counted it, to be learnt from."""
        held = self.holds.pop(hold_id, None)
        if held is None:
            return
        if held.lapsed:
            self.ended += 1
            self.charge(held.path, nanos - held.nanos, 0, tokens - held.tokens)
        else:
            self._end(hold_id, held, nanos, tokens)
        if output is not None:
            if nanos > self.dearest_nanos:
                self.dearest_nanos = nanos
            if tokens > self.dearest_tokens:
                self.dearest_tokens = tokens
            kind = held.quote[0]
            lesson = self.lessons.get(kind) or self.lessons.setdefault(kind, Lesson())
            lesson.learn(held.quote, nanos, tokens, output)

    def withdraw(self, hold_id: str) -> None:
        """End the hold of a call that was never sent, which is not a step either."""
        if held := self.holds.get(hold_id):
            self.settle(hold_id, 0, 0, None)
            self.charge(held.path, 0, -1, 0)

    def lapse(self, hold_id: str) -> None:
        """Charge a dead worker's hold in full. Should the worker prove alive, its settlement corrects the charge."""
        held = self.holds.get(hold_id)
        if held and not held.lapsed:
            held.lapsed = True
            self._end(hold_id, held, held.nanos, held.tokens)

    def charge(self, path: Sequence[Guard], nanos: int, steps: int, tokens: int) -> None:
        for guard in path:
            balance = self.balances.get(guard[0]) or self.balances.setdefault(guard[0], Balance())
            balance.nanos += nanos
            balance.steps += steps
            balance.tokens += tokens

    def trip(self, key: str, dimension: str) -> None:
        balance = self.balances.setdefault(key, Balance())
        balance.tripped = balance.tripped or dimension

    def claim(self, duty: str) -> bool:
        """True for only the first to claim it."""
        if duty in self.claimed:
            return False
        self.claimed += (duty,)
        return True

    def recall(self, key: str, nanos: int, steps: int, tokens: int, tripped: str) -> None:
        """Restore what a process remembers of a balance, after the store has lost it."""
        balance = self.balances.setdefault(key, Balance())
        balance.nanos, balance.steps = max(balance.nanos, nanos), max(balance.steps, steps)
        balance.tokens, balance.tripped = max(balance.tokens, tokens), balance.tripped or tripped

    def _holds_in(self, key: str) -> Iterator[tuple[str, _Held]]:
        for hold_id, held in self.holds.items():
            if not held.lapsed and any(guard[0] == key for guard in held.path):
                yield hold_id, held

    def _grant(
        self,
        hold_id: str,
        path: Sequence[Guard],
        balances: list[Balance],
        quote: Quote,
        verdict: Verdict,
        tentative: bool,
    ) -> None:
        nanos, tokens = verdict.nanos, verdict.tokens
        if quote[0] is None and not tentative:
            self.charge(path, nanos, 1, 0)
            return
        self.holds[hold_id] = _Held(path, balances, quote, nanos, tokens, verdict.output, tentative)
        for balance in balances:
            balance.steps += 1
            balance.held_steps += 1
            balance.held_nanos += nanos
            balance.held_tokens += tokens

    def _end(self, hold_id: str, held: _Held, nanos: int, tokens: int) -> None:
        self.ended += 1
        if self.stalled:
            self.stalled.pop(hold_id, None)
        for balance in held.balances:
            balance.nanos += nanos
            balance.tokens += tokens
            balance.held_steps -= 1
            balance.held_nanos -= held.nanos
            balance.held_tokens -= held.tokens


def requoted(old: Quote, new: Quote, output: int) -> tuple[int, int]:
    """The change in a hold's nanos and tokens. Less input can mean a lower rate of output too, by a lower tier."""
    return new[1] - old[1] + output * (new[3] - old[3]), new[2] - old[2]


def _fit(nanos: int, tokens: int, rate: int, answers: int) -> tuple[int, str]:
    """How many output tokens these spare amounts buy (below 0 if either is), and the one that runs out first."""
    by_nanos = nanos // rate if rate else NO_CEILING if nanos >= 0 else -1
    by_tokens = tokens // answers if answers else NO_CEILING if tokens >= 0 else -1
    return (by_nanos, "usd") if by_nanos <= by_tokens else (by_tokens, "tokens")


_MOVES: dict[str, Any] = {
    name: getattr(State, name)
    for name in (
        "limit",
        "ask",
        "grow",
        "stall",
        "confirm",
        "tighten",
        "settle",
        "withdraw",
        "lapse",
        "charge",
        "trip",
        "claim",
        "recall",
    )
}
