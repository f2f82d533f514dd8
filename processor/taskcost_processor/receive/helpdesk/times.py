"""Reads a column of times. A million cells may all differ, but they fall on few days, and each day is read once."""

import contextlib
import re
import time
from datetime import date, datetime, timedelta, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from taskcost_processor.receive.helpdesk.cells import NOTHING, Column
from taskcost_processor.zones import QUARTER_SECONDS, fixed_zone
from taskcost_semconv.times import DAY, LATEST, SECOND

ORDERS = ("dmy", "mdy", "ymd")

Integers = NDArray[np.int64]

_MICROS = 1_000_000
_EPOCH = datetime(1970, 1, 1)
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 2))
_SPREADSHEET_EPOCH = 25569  # 1970-01-01, in a spreadsheet's count of days
_NOT_A_TIME = "is not a date and time that can be read. Write it as 2027-01-31 15:04, or choose another column"
_NUMBER = r"^(\d{5}|\d{9,19})([.,]\d+)?$"
_CLOCK = (
    r"^(?P<day>[^:]*?)(?:[ t,_]+(?:at |- )?(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)? ?(?P<half>[ap]\.?m\b\.?)? ?(?P<zone>.*))?$"
)
_NUMERIC_DAY = re.compile(r"(\d{1,4}) ?([./-]) ?(\d\d?) ?\2 ?(\d\d|\d{4}|\d)\.?", re.ASCII)


def moments(column: Column, zone: tzinfo | None, order: str | None, notes: list[str]) -> pa.Array:
    """Nanoseconds, or null for an empty cell. `zone` is for times that name none, and `order` for 01/02/2027."""
    given = ~np.asarray(pc.is_in(pc.ascii_lower(column.cells), pa.array(NOTHING)))
    column = column.where(given)
    micros, zones = _written(column, order)
    column.refuse_any((micros < 0) | (micros >= (LATEST - DAY) // 1000), "is not from 1970 to 2115. Correct it")
    if zone is None and pc.any(pc.equal(zones, "")).as_py():
        notes.append(f"Times in {column.name!r:.40} name no zone and were read as UTC. --timezone gives another.")
    ns = np.zeros(len(given), np.int64)
    ns[given] = (micros - _offsets(column, micros, zones, zone) * _MICROS) * 1000
    column.refuse_any(ns[given] < 0, "is not from 1970 to 2115. Correct it")
    if ahead := np.count_nonzero(ns > time.time_ns() + DAY):
        notes.append(f"Times in {column.name!r:.40} lie in the future, in {ahead:,} rows. Check the column and order.")
    return pa.array(ns, mask=~given)


def _written(column: Column, order: str | None) -> tuple[Integers, pa.Array]:
    """The microseconds that each cell's own clock shows, and the zone that it names."""
    for zone in ("utc", ""):  # Arrow reads a column of plain ISO 8601 many times faster than a pattern can
        with contextlib.suppress(pa.ArrowInvalid):
            for cells in (column.cells[:1], column.cells):  # it is slow to fail on a whole column
                stamps = cells.cast(pa.timestamp("us", zone.upper() or None))
            return stamps.cast(pa.int64()).to_numpy(), pa.repeat(zone, len(stamps))
    counted = column.matching(_NUMBER)
    micros, zones = np.zeros(len(counted), np.int64), pa.repeat("", len(counted))
    for chosen, (values, named) in (
        (counted, _counted(column.where(counted))),
        (~counted, _spelled(column.where(~counted), order)),
    ):
        micros[chosen], zones = values, pc.replace_with_mask(zones, pa.array(chosen), named)
    return micros, zones


def _counted(column: Column) -> tuple[Integers, pa.Array]:
    """A spreadsheet's count of days, or Unix time in any of the usual units, which lie a thousandfold apart."""
    count = pc.replace_substring(column.cells, ",", ".").cast(pa.float64()).to_numpy()
    in_days = count < 1e5
    unix = count * np.select([count > 1e17, count > 1e14, count > 1e11], [1e-3, 1, 1e3], _MICROS)
    micros = np.where(in_days, np.rint((count - _SPREADSHEET_EPOCH) * (DAY // SECOND)) * _MICROS, np.rint(unix))
    # Any other column of numbers would pass for times long ago.
    column.refuse_any(micros < (date(2000, 1, 1) - _EPOCH.date()).total_seconds() * _MICROS, _NOT_A_TIME)
    return micros.astype(np.int64), pc.if_else(pa.array(in_days), "", "utc")


def _spelled(column: Column, order: str | None) -> tuple[Integers, pa.Array]:
    text = pc.ascii_lower(column.cells)
    for space in "\xa0\u202f":
        text = pc.replace_substring(text, space, " ")
    parts = pc.extract_regex(text, _CLOCK)
    column.refuse_any(np.asarray(parts.is_null()), _NOT_A_TIME)

    def digits(name: str, width: int = 1) -> Integers:
        padded = pc.utf8_rpad(pc.utf8_slice_codeunits(parts.field(name), 0, 6), width, "0")
        return np.asarray(padded.cast(pa.int64()))

    hour, minute, second = digits("hour"), digits("minute"), digits("second")
    morning, afternoon = (np.asarray(pc.starts_with(parts.field("half"), letter)) for letter in "ap")
    column.refuse_any((hour > np.where(morning, 12, 23)) | (minute > 59) | (second > 59), _NOT_A_TIME)
    hour = np.where(morning | afternoon, hour % 12 + 12 * afternoon, hour)
    days = _days(column, parts.field("day"), order)
    return (((days * 24 + hour) * 60 + minute) * 60 + second) * _MICROS + digits("fraction", 6), parts.field("zone")


def _days(column: Column, texts: pa.Array, order: str | None) -> Integers:
    """One order holds for the whole column, so 13/01/2027 settles what 01/02/2027 means."""
    readings: dict[str, dict[str, date]] = {}
    possible = {order} if order else set(ORDERS)
    for text in pc.unique(texts).to_pylist():
        found = readings[text] = _readings(text)
        if not found:
            column.refuse(pc.index(texts, text).as_py(), _NOT_A_TIME)
        possible = possible & found.keys() or possible
    if "dmy" in possible and all("." in text for text, found in readings.items() if len(set(found.values())) > 1):
        possible = {"dmy"}  # nobody who writes dates with dots puts the month first

    def read(text: str) -> int:
        found = readings[text]
        days = {name: found[name] for name in ORDERS if name in possible and name in found}
        if not days:
            source = "--date-order" if order else "the rows above"
            raise ValueError(f"is no date in the order of {source} ({' or '.join(sorted(possible))}). Correct either")
        if len(set(days.values())) > 1:
            choices = " or ".join(f"{day.day} {day:%B %Y} (--date-order {name})" for name, day in days.items())
            raise ValueError(f"is ambiguous: it could be {choices}. Give that option")
        return (next(iter(days.values())) - _EPOCH.date()).days

    return np.asarray(column.each(read, pa.int64(), texts))


def _readings(text: str) -> dict[str, date]:
    """The day that the text means in each order under which it means one."""
    if not (match := _NUMERIC_DAY.fullmatch(text)):
        return dict.fromkeys(ORDERS, day) if (day := _named_day(text)) else {}
    numbers, found, this_year = (match[1], match[3], match[4]), {}, date.today().year
    for order in ORDERS:
        year, month, day_of_month = (numbers[("ymd" if len(match[1]) == 4 else order).index(part)] for part in "ymd")
        short = len(year) == 2 and this_year - 10 <= 2000 + int(year) <= this_year + 1
        if short or len(year) == 4:
            with contextlib.suppress(ValueError):
                found[order] = date(int(year) + 2000 * short, int(month), int(day_of_month))
    return found


def _named_day(text: str) -> date | None:
    """20270131, or a day with its month's English name. Two defaults show whether the parser had to fill in a part."""
    if len(text) > 60 or not re.search(r"^\d{8}$|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", text):
        return None
    try:
        one, other = (parser.parse(text, default=default, ignoretz=True) for default in _DEFAULTS)
    except ValueError, ArithmeticError:
        return None
    return one.date() if one == other and one.time() == _EPOCH.time() else None


def _offsets(column: Column, micros: Integers, named: pa.Array, zone: tzinfo | None) -> Integers:
    """Seconds ahead of UTC. An hour that the clocks repeat is read as the first, unless its zone's letters tell."""
    encoded = named.dictionary_encode()
    offsets = np.zeros(len(micros), np.int64)
    for index, name in enumerate(encoded.dictionary.to_pylist()):
        chosen = encoded.indices.to_numpy() == index
        if fixed := fixed_zone(name or ("" if zone else "utc")):
            offsets[chosen] = (fixed.utcoffset(None) or timedelta()).total_seconds()
        else:
            offsets[chosen] = _local_offsets(column.where(chosen), micros[chosen], name, zone)
    return offsets


def _local_offsets(column: Column, micros: Integers, letters: str, zone: tzinfo | None) -> Integers:
    def offset(quarter: int) -> int:
        for fold in (0, 1):
            shown = (_EPOCH + timedelta(seconds=quarter * QUARTER_SECONDS)).replace(tzinfo=zone, fold=fold)
            if not letters or letters.strip("() ") == (shown.tzname() or "").lower():
                return int((shown.utcoffset() or timedelta()).total_seconds())
        raise ValueError(f"ends in {letters!r:.20}, which is no offset. Name its zone, as in --timezone Europe/Berlin")

    return np.asarray(column.each(offset, pa.int64(), pa.array(micros // (QUARTER_SECONDS * _MICROS))))
