"""How figures and users' text are spelled for people."""

import math
from collections.abc import Callable, Mapping
from typing import Any

NO_RATIO = "-"


def usd(amount: float | None, beside: float = 0) -> str:
    """Cents for large amounts and those `beside` one, and at least three figures for small ones."""
    if amount is None:
        return NO_RATIO
    size = abs(amount)
    decimals = (
        2
        if size >= 10 or not size or (beside >= 10 and size >= 0.1)
        else min(9, max(4, 2 - math.floor(math.log10(size))))
    )
    return f"{'-' if amount < 0 else ''}${size:,.{decimals}f}"


def round_usd(amount: float) -> str:
    """A price or a mark on an axis, with no more digits than it has."""
    dollars, _, fraction = f"${amount:,.10f}".partition(".")
    return f"{dollars}.{fraction.rstrip('0'):0<2}" if fraction.strip("0") else dollars


def percent(share: float | None) -> str:
    return NO_RATIO if share is None else f"{share:.1%}"


def number(count: float | None) -> str:
    return NO_RATIO if count is None else f"{count:,.1f}".removesuffix(".0")


def seconds(length: float | None) -> str:
    if length is None:
        return NO_RATIO
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if length >= 2 * size:
            return f"{length / size:,.1f} {unit}"
    return f"{length:.1f} s" if length >= 1 else f"{length * 1000:.0f} ms"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def not_exact(row: Mapping[str, Any]) -> str:
    inexact = f"{row['unpriced_calls']:,} unpriced and {row['estimated_calls']:,} estimated"
    heading = "Not exact" if row["unpriced_calls"] or row["estimated_calls"] else "Exact"
    return f"{heading}: {inexact} of {counted(row['calls'], 'call')}."


def visible(text: object) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive a terminal."""
    if text is None:
        return "(none)"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def change(ratio: float | None) -> str:
    """A ratio to an earlier figure, as a rise or a fall."""
    if ratio is None:
        return NO_RATIO
    return f"{ratio - 1:+,.{1 if ratio < 2 else 0}%}".replace("-0.0%", "+0.0%")


def points(difference: float) -> str:
    return f"{difference * 100:+.1f}"


def ranged(row: Mapping[str, Any], key: str, spell: Callable[[Any], str]) -> str:
    """A figure of a ROW, or its range where pending tasks could change it."""
    span = row.get(f"{key}_range")
    if not span or span["low"] is None:
        return spell(row[key])
    return f"{spell(span['low'])} or more" if span["high"] is None else f"{spell(span['low'])} to {spell(span['high'])}"


def period(answer: Mapping[str, Any]) -> str:
    return f"from {answer['since'][:16]}Z to {(answer['until'] or answer['as_of'])[:16]}Z"
