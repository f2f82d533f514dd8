"""A call's input, as a budget holds it: a token for each byte at first, and counted closely only where that matters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from taskcost.control.budget.figures import LIFTED, Balance, Quote
from taskcost.control.budget.quote import tariff_of
from taskcost.metering.content import Content, content_of
from taskcost.metering.estimate import cautious_input_tokens, is_surely_covered

if TYPE_CHECKING:
    from taskcost.context.state import Run
    from taskcost.control.budget.account import Seat
    from taskcost.metering.exchange import Request

# Text that nobody has counted is slight while a token for each byte takes under one part in this many of what is left.
_SLIGHT_PARTS = 16
_UNUSED = Balance()


class Estimate:
    __slots__ = ("_close", "_earlier", "_unread", "content", "rough")

    def __init__(self, request: Request, run: Run | None, elsewhere: Content | None) -> None:
        """`elsewhere` is the task's last request to this model that its provider counted."""
        own = run.asked.get(request.model) if run and run.asked else None
        self._earlier = own if own and own.counted else elsewhere
        content = self.content = content_of(request, run, elsewhere)
        tokens = self._unread = content.most_tokens
        if content.earlier_count and content.earlier_count + content.added_tokens < tokens:
            tokens = content.earlier_count + content.added_tokens
            self._unread = content.added_tokens + content.dropped_tokens
        tariff = content.tariff = tariff_of(request, content, self._earlier)
        self.rough = tariff.quote(tokens)
        self._close = None if self._unread else self.rough

    def closely(self) -> Quote:
        """Reads all the new text. Any thread may call it, also after the call was sent: the content is a copy."""
        if self._close is None:
            tokens = min(self.rough.tokens, cautious_input_tokens(self.content, self._earlier))
            self._close = self.content.tariff.quote(tokens)
        return self._close

    def is_slight(self, seats: Sequence[Seat]) -> bool:
        """Whether counting closely would free next to nothing of what is left."""
        tokens = _SLIGHT_PARTS * self._unread
        nanos = tokens * self.rough.nanos // self.rough.tokens
        for book, path in seats:
            for key, max_nanos, _, max_tokens, mode in path:
                balance = book.state.balances.get(key, _UNUSED)  # a glance without the lock is good enough
                spent, used = balance.nanos + nanos, balance.tokens + tokens
                if (
                    spent > max_nanos or spent > balance.max_nanos or used > max_tokens or used > balance.max_tokens
                ) and mode != LIFTED:
                    return False
        return True

    def can_be_tightened(self) -> bool:
        """An allowance for hidden input stays as it was granted, so it must not be at a dearer tier's rate."""
        tariff = self.content.tariff
        return not tariff.hidden or self.rough.rate == tariff.quote(1).rate

    def may_hide_surprise(self, nanos: int, tokens: int, output: int) -> bool:
        """Whether a bill could be over the close quote: by output past the limit, dearer tokens or more input."""
        _, quoted_nanos, quoted_tokens, rate, answers, limit, _, _, _, _ = self.rough
        read = tokens - output
        return (
            (limit is not None and output > limit * answers)
            or (nanos - output * rate // answers) * quoted_tokens > read * quoted_nanos
            or not is_surely_covered(read, self.content, self._earlier)
        )
