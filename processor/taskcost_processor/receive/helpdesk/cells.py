"""One column of a file, and how its cells are read as ids, amounts and flags."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from taskcost_semconv.attributes import MAX_ID_LENGTH
from taskcost_semconv.money import MAX_USD, to_nanos

Mask = NDArray[np.bool_]

# How exports and spreadsheets spell a missing time, amount or flag.
NOTHING = ("", "-", "\u2013", "\u2014", "n/a", "na", "#n/a", "null", "none", "nan", "nat", "\\n")
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "x"), True) | dict.fromkeys(("false", "f", "no", "n", *NOTHING), False)
_DOLLARS = re.compile(r"usd|us\$|\$|[\s'\u2019]")
_SPELLINGS = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?(?:e[+-]?\d\d?)?", re.ASCII),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?(?:e[+-]?\d\d?)?", re.ASCII),
}


class BadFile(Exception):
    """The cause, then the remedy, without a full stop."""


class Column(NamedTuple):
    name: str
    cells: pa.Array  # text, trimmed, and empty where there is nothing
    rows: NDArray[np.int64]  # as a spreadsheet numbers them

    def where(self, kept: Mask) -> Column:
        return self if kept.all() else Column(self.name, self.cells.filter(kept), self.rows[kept])

    def matching(self, pattern: str) -> Mask:
        return np.asarray(pc.match_substring_regex(self.cells, pattern))

    def refuse(self, index: int, why: str) -> NoReturn:
        raise BadFile(f"row {self.rows[index]}, column {self.name!r:.40}: {self.cells[index].as_py()!r:.60} {why}")

    def refuse_any(self, wrong: Mask, why: str) -> None:
        if wrong.any():
            self.refuse(int(wrong.argmax()), why)

    def each(self, read: Callable[[Any], Any], arrow_type: pa.DataType, part: pa.Array | None = None) -> pa.Array:
        """Reads each distinct cell, or `part` of a cell, once. `read` raises ValueError to say what is wrong."""
        encoded = (self.cells if part is None else part).dictionary_encode()
        values = []
        for index, text in enumerate(encoded.dictionary.to_pylist()):
            try:
                values.append(read(text))
            except ValueError as error:
                self.refuse(pc.index(encoded.indices, index).as_py(), str(error))
        return pa.array(values, arrow_type).take(encoded.indices)

    def holds(self, test: Callable[[str], bool]) -> Mask:
        return np.asarray(self.each(test, pa.bool_()))


def word(text: str) -> str:
    """`On-hold`, `on_hold` and `ON HOLD` are one word."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", text).casefold()).strip()


def task_ids(column: Column, prefix: str, digits: int, notes: list[str]) -> pa.Array:
    """Ids stay as they are, but for what a spreadsheet did to them."""
    odd = column.matching(r"^$|^=|\x00|^\d([.,]\d+)?[eE]\+\d+$")
    ids = column.cells
    if odd.any():
        column.refuse_any(column.matching("^$"), "is no task id. Fill it in, or delete the row")
        column.refuse_any(column.matching(r"\x00"), "holds a NUL character. Export the file again")
        column.refuse_any(
            odd & ~column.matching("^="),
            "is an id that a spreadsheet rounded, so digits are lost. Import the helpdesk's own file, "
            "or load the column into the spreadsheet as text",
        )
        ids = pc.replace_substring_regex(ids, '^="(.+)"$', r"\1")  # how exports keep a spreadsheet from dropping zeros
    if len(ids) and all(part.matching(r"^\d+[.,]0+$").all() for part in (column._replace(cells=ids[:1]), column)):
        notes.append(f"Every id ends in a decimal zero, as {ids[0]} does. They were read as whole numbers.")
        ids = pc.replace_substring_regex(ids, "[.,]0+$", "")
    if digits:
        ids = pc.if_else(pc.ascii_is_decimal(ids), pc.utf8_lpad(ids, digits, "0"), ids)
    if prefix:
        ids = pc.binary_join_element_wise(prefix, ids, "")
    too_long = np.asarray(pc.utf8_length(ids)) > MAX_ID_LENGTH
    column.refuse_any(too_long, f"is longer than an id's {MAX_ID_LENGTH} characters. Check --id-column")
    return ids


def flag(text: str) -> bool:
    """Yes or no, or a count."""
    if text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    if not (readings := _readings(text)):
        raise ValueError("is neither yes, no nor a count. Compare the column with a value, as in COLUMN=VALUE")
    return any(readings.values())


def numbers(column: Column, mark: str | None, format_mark: str | None) -> Callable[[str], Decimal | None]:
    """Reads the column's cells. Where one could have either decimal mark, as 1,234 could, the others decide."""
    readings = {text: _readings(text) for text in pc.unique(column.cells).to_pylist()}
    shown = {next(iter(found)) for found in readings.values() if len(found) == 1}

    def read(text: str) -> Decimal | None:
        found = readings[text]
        if text.lower() in NOTHING:
            return None
        if not found:
            raise ValueError("is not a number such as 6.40. Amounts are US dollars, and never negative")
        if len(set(found.values())) == 1:
            return next(iter(found.values()))
        suggested = shown | ({format_mark} if format_mark and format_mark in text else set())
        if not mark and len(suggested) != 1:
            raise ValueError(f"could be {found['.']} or {found[',']}. Give --decimal-mark . or --decimal-mark ,")
        return found[mark or suggested.pop()]

    return read


def nanos(column: Column, mark: str | None, format_mark: str | None) -> pa.Array:
    number = numbers(column, mark, format_mark)

    def read(text: str) -> int | None:
        if (amount := number(text)) is not None and amount > MAX_USD:
            raise ValueError(f"is over the limit of ${MAX_USD:,} for one task. Check --usd-column")
        return None if amount is None else to_nanos(amount)

    return column.each(read, pa.int64())


def _readings(text: str) -> dict[str, Decimal]:
    """The number under each decimal mark that its spelling allows."""
    bare = _DOLLARS.sub("", unicodedata.normalize("NFKC", text).lower()).removeprefix("+")
    if not re.match("[.,]?[0-9]", bare):
        return {}
    return {
        mark: Decimal(bare.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(bare)
    }
