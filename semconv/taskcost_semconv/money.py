"""Money is an integer count of billionths of a dollar ("nanos") everywhere but on the wire and the screen."""

from decimal import Decimal

NANOS_PER_USD = 1_000_000_000
# Below 2**53 nanos, so that an amount survives being sent as a double.
MAX_USD = 1_000_000


def to_nanos(usd: object, what: str = "usd") -> int:
    """Convert dollars that came from outside; `what` names them in the error."""
    if isinstance(usd, bool) or not isinstance(usd, int | float | Decimal) or not 0 <= float(usd) <= MAX_USD:
        raise ValueError(f"{what} must be a number of dollars from 0 to {MAX_USD:,}, not {usd!r:.40}")
    return round(usd * NANOS_PER_USD)


def to_usd(nanos: int) -> float:
    return nanos / NANOS_PER_USD
