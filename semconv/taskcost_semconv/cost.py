"""What one call cost, by token kind."""

from typing import Any, NamedTuple

from taskcost_semconv import attributes as names
from taskcost_semconv.money import NANOS_PER_USD

COST_PARTS = ("input", "cache_write", "cache_read", "output", "fees")


class Cost(NamedTuple):
    """Amounts are nanos. `source` is one of `attributes.COST_SOURCES`."""

    input: int
    cache_write: int
    cache_read: int
    output: int
    fees: int
    source: str

    @property
    def total(self) -> int:
        return self.input + self.cache_write + self.cache_read + self.output + self.fees

    def plus(self, other: Cost) -> Cost:
        """The sum is as doubtful as its more doubtful part."""
        source = max(self.source, other.source, key=names.COST_SOURCES.index)
        return Cost._make([*(a + b for a, b in zip(self[:5], other[:5], strict=True)), source])

    def as_reported(self, total: int) -> Cost:
        """Split a total that the provider or sender gave along these parts; any excess is fees."""
        tokens = self[:4]
        priced = sum(tokens)
        parts = tokens if priced <= total else [part * total // priced for part in tokens]
        return Cost._make([*parts, total - sum(parts), "reported"])

    def estimated(self) -> Cost:
        return self if self.source == "unpriced" else self._replace(source="estimated")

    def write(self, attributes: dict[str, Any]) -> None:
        """Add the wire attributes for this cost. An unknown cost has no amount, so that nobody reads it as $0."""
        uncached, cache_write, cache_read, output, fees, source = self
        total = uncached + cache_write + cache_read + output + fees
        attributes[names.COST_SOURCE] = source
        if source == "unpriced" and not total:
            return
        attributes[names.COST] = total / NANOS_PER_USD
        attributes[names.COST_INPUT] = uncached / NANOS_PER_USD
        attributes[names.COST_OUTPUT] = output / NANOS_PER_USD
        if cache_write:
            attributes[names.COST_CACHE_WRITE] = cache_write / NANOS_PER_USD
        if cache_read:
            attributes[names.COST_CACHE_READ] = cache_read / NANOS_PER_USD
        if fees:
            attributes[names.COST_FEES] = fees / NANOS_PER_USD


UNPRICED = Cost(0, 0, 0, 0, 0, "unpriced")
