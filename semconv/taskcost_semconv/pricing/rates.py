"""One model's rates at one moment, in the form that makes pricing a call a few integer multiplications."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal

from taskcost_semconv.cost import COST_PARTS, UNPRICED, Cost
from taskcost_semconv.money import NANOS_PER_USD
from taskcost_semconv.pricing.units import UNITS
from taskcost_semconv.usage import Usage

# A price per `Unit.per`, as steps of (input tokens above which it applies, dollars). The first step starts at -1.
Price = tuple[tuple[int, Decimal], ...]

# Rates are kept in billionths of a nano, so only the finished parts of a cost are rounded.
_FINE = 1_000_000_000
_HALF = _FINE // 2
# Anthropic's one-hour and OpenAI's twelve-hour cache writes both cost twice the input rate.
_LONG_CACHE_WRITES = ("cache_write_1h", "cache_write_12h")


class Rates:
    """`doubtful` names the units whose fallback rate is only a guess for this model."""

    __slots__ = ("_doubtful", "_steps", "source")

    def __init__(self, prices: Mapping[str, Price], source: str, doubtful: frozenset[str] = frozenset()) -> None:
        self.source = source
        self._doubtful = doubtful - prices.keys()
        starts = {start for price in prices.values() for start, _ in price} | {-1}
        self._steps = [(start, _rates_above(start, prices)) for start in sorted(starts, reverse=True)]

    def cost(self, usage: Usage) -> Cost:
        all_input = usage.input + usage.cache_write + usage.cache_read
        for start, rates in self._steps:  # noqa: B007
            if all_input > start:
                break
        parts = [
            usage.input * rates["input"],
            usage.cache_write * rates["cache_write"],
            usage.cache_read * rates["cache_read"],
            usage.output * rates["output"] + usage.reasoning * (rates["reasoning"] - rates["output"]),
            rates["requests"],
        ]
        source = self.source
        if usage.details and not self._add_details(usage, usage.details, rates, parts):
            source = "estimated"
        if usage.output and "output" in self._doubtful:
            source = "estimated"
        if (
            not any(parts)
            and (source == "estimated" or not (rates["input"] or rates["output"]))
            and any(rates.values())
        ):
            return UNPRICED  # the model is billed by something that this call did not report
        uncached, cache_write, cache_read, output, fees = parts
        return Cost(
            (uncached + _HALF) // _FINE,
            (cache_write + _HALF) // _FINE,
            (cache_read + _HALF) // _FINE,
            (output + _HALF) // _FINE,
            (fees + _HALF) // _FINE,
            source,
        )

    def is_long(self, usage: Usage) -> bool:
        """Whether the input is long enough to be priced above the base rates."""
        return len(self._steps) > 1 and usage.all_input > self._steps[-2][0]

    def _add_details(self, usage: Usage, details: Mapping[str, float], rates: dict[str, int], parts: list[int]) -> bool:
        """Returns whether every detail had a rate that can be trusted."""
        exact = True
        for name, count in details.items():
            rate = rates.get(name)
            if rate is None:
                exact = False
                continue
            unit = UNITS[name]
            if unit.carved_from:
                rate -= rates[unit.carved_from]
                count = min(count, getattr(usage, unit.carved_from))
            index = COST_PARTS.index(unit.part)
            parts[index] = max(0, parts[index] + round(count * rate))
            exact = exact and name not in self._doubtful
        return exact


def _rates_above(start: int, prices: Mapping[str, Price]) -> dict[str, int]:
    rates = {"input": 0, "output": 0, "requests": 0}
    for name, price in prices.items():
        dollars = next(dollars for begins, dollars in reversed(price) if begins <= start)
        rates[name] = round(dollars * NANOS_PER_USD * _FINE / UNITS[name].per)
    rates.setdefault("cache_write", rates["input"])
    rates.setdefault("cache_read", rates["input"])
    for name in _LONG_CACHE_WRITES:
        rates.setdefault(name, 2 * rates["input"])
    for name, unit in UNITS.items():
        if unit.carved_from:
            rates.setdefault(name, rates[unit.carved_from])
    return rates
