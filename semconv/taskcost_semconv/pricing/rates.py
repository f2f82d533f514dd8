"""One model's rates at one moment, in the form that makes pricing a call a few integer multiplications."""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from taskcost_semconv.cost import COST_PARTS, UNPRICED, Cost
from taskcost_semconv.money import NANOS_PER_USD
from taskcost_semconv.pricing.units import UNITS
from taskcost_semconv.usage import Usage

# A price per `Unit.per`, as steps of (input tokens above which it applies, dollars). The first step starts at -1.
type Price = tuple[tuple[int, Decimal], ...]

# Rates are kept in billionths of a nano, so only the finished parts of a cost are rounded.
_FINE = 1_000_000_000
_HALF = _FINE // 2
# Anthropic's one-hour and OpenAI's twelve-hour cache writes both cost twice the input rate.
_LONG_CACHE_WRITES = ("cache_write_1h", "cache_write_12h")


class _Detail(NamedTuple):
    part: int  # its index in `COST_PARTS`
    rate: int  # over that of the kind that it is carved from
    carved_from: str | None
    trusted: bool


class _Step(NamedTuple):
    start: int  # the input tokens above which these rates apply
    input: int
    cache_write: int
    cache_read: int
    output: int
    reasoning_premium: int
    request_fee: int
    details: dict[str, _Detail]
    has_rates: bool


_NO_RATE = _Detail(0, 0, None, False)


class Rates:
    """`doubtful` names the units whose fallback rate is only a guess for this model."""

    __slots__ = ("_doubtful", "_steps", "source")

    def __init__(self, prices: Mapping[str, Price], source: str, doubtful: frozenset[str] = frozenset()) -> None:
        self.source = source
        self._doubtful = doubtful - prices.keys()
        starts = {start for price in prices.values() for start, _ in price} | {-1}
        self._steps = [_step(start, prices, self._doubtful) for start in sorted(starts, reverse=True)]

    def cost(self, usage: Usage) -> Cost:
        all_input = usage.input + usage.cache_write + usage.cache_read
        for step in self._steps:
            if all_input > step.start:
                break
        _, input_rate, write_rate, read_rate, output_rate, reasoning_premium, request_fee, details, has_rates = step
        parts = [
            usage.input * input_rate,
            usage.cache_write * write_rate,
            usage.cache_read * read_rate,
            usage.output * output_rate + usage.reasoning * reasoning_premium,
            request_fee,
        ]
        source = "estimated" if usage.output and "output" in self._doubtful else self.source
        if usage.details:
            for name, count in usage.details.items():
                index, rate, carved_from, trusted = details.get(name, _NO_RATE)
                if carved_from and count > (whole := getattr(usage, carved_from)):
                    count = whole
                part = parts[index] + round(count * rate)
                parts[index] = part if part > 0 else 0
                if not trusted:
                    source = "estimated"
        uncached, cache_write, cache_read, output, fees = parts
        is_zero = not (uncached or cache_write or cache_read or output or fees)
        if is_zero and has_rates and (source == "estimated" or not (input_rate or output_rate)):
            return UNPRICED  # the model is billed by something that this call did not report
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
        return len(self._steps) > 1 and usage.all_input > self._steps[-2].start


def _step(start: int, prices: Mapping[str, Price], doubtful: frozenset[str]) -> _Step:
    rates, details = _rates_above(start, prices), {}
    for name, rate in rates.items():
        part, _, _, carved_from = UNITS[name]
        premium = rate - rates[carved_from] if carved_from else rate
        details[name] = _Detail(COST_PARTS.index(part), premium, carved_from, name not in doubtful)
    by_kind = (rates[kind] for kind in ("input", "cache_write", "cache_read", "output"))
    return _Step._make([start, *by_kind, details["reasoning"].rate, rates["requests"], details, any(rates.values())])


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
