"""What one call consumed, by token kind."""

from dataclasses import dataclass
from typing import Any

from taskcost_semconv import attributes as names

TOKEN_KINDS = ("input", "cache_write", "cache_read", "output", "reasoning")


@dataclass(slots=True)
class Usage:
    """`input`, `cache_write` and `cache_read` do not overlap; `reasoning` is part of `output`.

    `details` holds further counts that change the price, under the names in `pricing.units.UNITS`. A count of tokens
    there is part of one of the kinds above: `cache_write_1h` of `cache_write`, `input_audio` of `input`.
    """

    input: int = 0
    cache_write: int = 0
    cache_read: int = 0
    output: int = 0
    reasoning: int = 0
    details: dict[str, float] | None = None
    tier: str | None = None
    region: str | None = None

    @property
    def all_input(self) -> int:
        return self.input + self.cache_write + self.cache_read

    @property
    def tokens(self) -> int:
        return self.all_input + self.output

    def add_detail(self, name: str, count: float | None) -> None:
        if count:
            if self.details is None:
                self.details = {}
            self.details[name] = self.details.get(name, 0) + count

    def __add__(self, other: Usage) -> Usage:
        total = Usage(tier=self.tier or other.tier, region=self.region or other.region)
        for kind in TOKEN_KINDS:
            setattr(total, kind, getattr(self, kind) + getattr(other, kind))
        for details in (self.details, other.details):
            for name, count in (details or {}).items():
                total.add_detail(name, count)
        return total

    def write(self, attributes: dict[str, Any]) -> None:
        """Add the wire attributes for this usage."""
        attributes[names.INPUT_TOKENS] = self.input + self.cache_write + self.cache_read
        attributes[names.OUTPUT_TOKENS] = self.output
        if self.cache_write:
            attributes[names.CACHE_WRITE_TOKENS] = self.cache_write
        if self.cache_read:
            attributes[names.CACHE_READ_TOKENS] = self.cache_read
        if self.reasoning:
            attributes[names.REASONING_TOKENS] = self.reasoning
        if self.details:
            for name, count in self.details.items():
                attributes[names.USAGE + name] = count
        if self.tier:
            attributes[names.USAGE_TIER] = self.tier
        if self.region:
            attributes[names.USAGE_REGION] = self.region
