"""Time zones as users name them."""

import re
import zoneinfo
from datetime import UTC, timedelta, timezone, tzinfo

from taskcost_processor.errors import UserError

# Every zone's offset is a whole number of quarter-hours, and changes only at the start of one.
QUARTER_SECONDS = 900

_OFFSET = re.compile(r"(?:utc|gmt)? ?([+-])(0?\d|1[0-4])(?::?(00|15|30|45))?")


def fixed_zone(name: str) -> tzinfo | None:
    """UTC, or an offset such as +01:00."""
    name = name.strip().lower()
    if name in ("z", "utc", "gmt"):
        return UTC
    if not (match := _OFFSET.fullmatch(name)):
        return None
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset)


def time_zone(name: str | None) -> tzinfo:
    if fixed := fixed_zone(name or "utc"):
        return fixed
    wanted = str(name).strip().lower()
    for known in zoneinfo.available_timezones():
        if known.lower() == wanted:
            return zoneinfo.ZoneInfo(known)
    raise UserError(f"unknown time zone {name!r:.60}: give --timezone a name such as Europe/Berlin, or +01:00")
