"""Times are integer nanoseconds since 1970 inside, and RFC 3339 outside."""

import re
from datetime import UTC, datetime, timedelta

SECOND = 1_000_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
DEFAULT_WINDOW = "48h"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY, "w": 7 * DAY}
# Half of what 64 bits hold, so that a time plus a duration still fits.
LATEST = 2**62


def to_ns(moment: object, what: str = "the time") -> int:
    """Read a datetime, an RFC 3339 text or Unix seconds. Without a zone, a datetime is local and a text is UTC."""
    try:
        if isinstance(moment, str):
            moment = datetime.fromisoformat(moment.strip().upper())
            moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        if isinstance(moment, datetime):
            ns = (moment.astimezone(UTC) - _EPOCH) // _MICROSECOND * 1000
        elif isinstance(moment, int | float) and not isinstance(moment, bool):
            ns = round(moment * 1_000_000) * 1000
        else:
            ns = -1
    except ValueError, OverflowError:
        ns = -1
    if not 0 <= ns < LATEST:
        raise ValueError(f"{what} must be a time such as 2027-01-02T15:04:05Z, from 1970 to 2115, not {moment!r:.60}")
    return ns


def to_datetime(ns: int) -> datetime:
    return _EPOCH + ns // 1000 * _MICROSECOND


def to_rfc3339(ns: int) -> str:
    return to_datetime(ns).isoformat().replace("+00:00", "Z")


def duration_ns(text: str, what: str = "the duration") -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([smhdw])", text.strip().lower())
    if not match:
        raise ValueError(f"{what} must be a number and a unit (s, m, h, d or w), such as 48h, not {text!r:.40}")
    return min(round(float(match[1]) * _UNITS[match[2]]), LATEST)
