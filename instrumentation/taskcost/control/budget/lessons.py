"""What a task learns from its calls, so that later ones are held for more truly."""

from dataclasses import dataclass

from taskcost.control.budget.figures import NO_CEILING, Quote

# Output tokens to hold for a request that states no limit: before any answer has been seen, and at least.
FIRST_ALLOWANCE, LEAST_ALLOWANCE = 4096, 1024


@dataclass(slots=True)
class Lesson:
    """What earlier calls of one kind showed: the most that one cost beyond its quote, and their answers' lengths."""

    calls: int = 0
    extra_nanos: int = 0
    extra_tokens: int = 0
    shortest: int = NO_CEILING
    longest: int = 0

    def least_output(self, quote: Quote, wanted: int) -> int:
        """Less than any answer so far would be paid for only to be cut short."""
        limit, least = quote[5:7]
        telling = self.calls > 1 or (self.calls and (limit is None or self.extra_nanos or self.extra_tokens))
        return min(wanted, max(least or 0, self.shortest if telling else 0))

    def allowance(self) -> int:
        """The output to hold for a request that states no limit."""
        return max(LEAST_ALLOWANCE, 2 * self.longest) if self.calls else FIRST_ALLOWANCE

    def learn(self, quote: Quote, nanos: int, tokens: int, output: int) -> None:
        _, quoted_nanos, quoted_tokens, rate, answers, limit, _, _, _, _ = quote
        self.calls += 1
        length = -(-output // answers)
        foreseen = length if limit is None or length < limit else limit
        if (extra := nanos - quoted_nanos - foreseen * rate) > self.extra_nanos:
            self.extra_nanos = extra
        if (extra := tokens - quoted_tokens - foreseen * answers) > self.extra_tokens:
            self.extra_tokens = extra
        if not self.shortest <= length <= self.longest:
            self.shortest, self.longest = min(self.shortest, length), max(self.longest, length)
