"""Reads CSV, workbooks and JSON Lines into one shape: the wanted columns as text, and each row's number."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from taskcost_processor.receive.helpdesk.cells import BadFile, Column
from taskcost_processor.receive.helpdesk.formulas import unguarded
from taskcost_processor.receive.imports import MAX_IMPORTED

FORMATS = ("csv", "xlsx", "jsonl")
_SUFFIXES = dict.fromkeys((".xlsx", ".xlsm", ".xls"), "xlsx") | dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_CHUNK = 500  # rows; few enough to be freed before the garbage collector walks them again and again
_MAX_CELL = 16 * 2**20
_ROW = "#"  # never a key
_BLANKS = " \t\r\n\xa0\u202f\u200b\ufeff"

type Row = Sequence[Any]


def key(name: object) -> str:
    """`Ticket ID`, `ticket_id` and `ticketId` are one name."""
    return re.sub(r"[\W_]", "", str(name).casefold()) or str(name).strip().replace(_ROW, "number")


@dataclass
class Sheet:
    """`wanted` holds the keys of the columns to keep. A header has a name from each of `required`."""

    wanted: set[str]
    required: list[set[str]]
    amounts: set[str]  # a cell that is merged down a workbook's rows holds for each, but an amount counts once
    progress: Callable[[int], None]
    names: dict[str, str] = field(default_factory=dict)  # every column as the file spells it, by key
    repeated: set[str] = field(default_factory=set)
    decimal_mark: str | None = "."  # what the format itself suggests
    _rows: int = 0
    _chunks: list[pa.Table] = field(default_factory=list)

    def read(self, path: Path, file_format: str | None, encoding: str | None, tab: str | None) -> dict[str, Column]:
        file_format = file_format or _SUFFIXES.get(path.suffix.lower(), "csv")
        try:
            if file_format == "xlsx":
                with open(path, "rb") as binary:
                    self._read_workbook(binary, tab)
            else:
                with open(path, encoding=encoding or "utf-8-sig", newline="") as file:
                    (self._read_json if file_format == "jsonl" else self._read_csv)(file)
        except OSError as error:
            raise BadFile(f"it cannot be read ({error.strerror}). Check the path") from None
        except UnicodeError:
            raise BadFile(
                f"it is not {encoding or 'UTF-8'} text. Save it as UTF-8, or give --encoding, such as cp1252 or utf-16"
            ) from None
        except LookupError as error:
            if type(error) is not LookupError:
                raise
            raise BadFile(f"{encoding!r:.40} is no encoding. Give --encoding one such as cp1252 or utf-16") from None
        columns = self._columns()
        if file_format == "jsonl":
            return columns
        return {name: column._replace(cells=unguarded(column.cells)) for name, column in columns.items()}

    def _columns(self) -> dict[str, Column]:
        empty = {_ROW: pa.array([], pa.int64())} | dict.fromkeys(self.wanted & set(self.names), pa.array([], "string"))
        table = pa.concat_tables([pa.table(empty), *self._chunks], promote_options="default")
        rows = table[_ROW].to_numpy()
        return {
            name: Column(self.names[name], pc.utf8_trim(table[name].fill_null("").combine_chunks(), _BLANKS), rows)
            for name in empty
            if name != _ROW
        }

    def _add(self, numbers: Iterable[int], columns: dict[str, Sequence[Any]]) -> None:
        chunk = pa.table({_ROW: np.fromiter(numbers, np.int64)} | {n: _as_text(v) for n, v in columns.items()})
        self._chunks.append(chunk)
        self._rows += len(chunk)
        if self._rows > MAX_IMPORTED:
            raise BadFile(f"it has more than {MAX_IMPORTED:,} rows. Split it")
        self.progress(self._rows)

    def _header_in(self, rows: Sequence[Row]) -> int | None:
        keys = ({key(cell) for cell in row} for row in rows)
        return next((index for index, row in enumerate(keys) if all(row & names for names in self.required)), None)

    def _name_likeliest_header(self, rows: Iterable[Row]) -> None:
        """Where no header was found, so that the message can list what the file has."""
        fullest = max(rows, key=lambda row: sum(cell != "" for cell in row), default=())
        self.names = {key(cell): str(cell).strip() for cell in fullest if key(cell)}

    def _read_rows(self, rows: Iterator[Row], header_index: int) -> None:
        header = next(itertools.islice(rows, header_index, None))
        keys = [key(cell) for cell in header]
        self.names = {name: str(cell).strip(_BLANKS) for name, cell in zip(keys, header, strict=True) if name}
        self.repeated = {name for name in self.wanted if keys.count(name) > 1}
        getters = {name: itemgetter(index) for index, name in enumerate(keys) if name in self.wanted}
        first, width = header_index + 2, len(header)
        while chunk := list(itertools.islice(rows, _CHUNK)):
            if set(map(len, chunk)) != {width}:
                chunk = [_fitted(row, width, number) for number, row in enumerate(chunk, first)]
            self._add(range(first, first + len(chunk)), {name: list(map(get, chunk)) for name, get in getters.items()})
            first += len(chunk)

    def _read_csv(self, file: IO[str]) -> None:
        csv.field_size_limit(_MAX_CELL)
        top = list(itertools.islice(file, _HEADER_WITHIN))
        if sum(map(len, top)) > _MAX_CELL:
            raise BadFile("its first lines hold over 16 MB, so it is hardly CSV. Check --file-format")
        readings = {mark: list(csv.reader(top, delimiter=mark, skipinitialspace=True)) for mark in _DELIMITERS}
        found = [(index, mark) for mark, rows in readings.items() if (index := self._header_in(rows)) is not None]
        if not found:
            return self._name_likeliest_header(itertools.chain(*readings.values()))
        header_index, delimiter = min(found)
        self.decimal_mark = "." if delimiter == "," else None
        # Strict, because a quote that is never closed would otherwise swallow the rows after it without a word.
        reader = csv.reader(itertools.chain(top, file), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            return self._read_rows(reader, header_index)
        except csv.Error as error:
            raise BadFile(
                f"line {reader.line_num}: a quoted cell that ends here is not closed properly ({error}). "
                "Mend its quotes, or export the file again"
            ) from None

    def _read_workbook(self, file: IO[bytes], tab: str | None) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            book = CalamineWorkbook.from_filelike(file)
            tabs = [name for name in book.sheet_names if tab is None or key(name) == key(tab)]
            if not tabs:
                raise BadFile(f"it has no sheet {tab!r:.40}. Give --sheet one of {book.sheet_names!r:.200}")
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=True) for name in tabs}
            tops = {name: each.to_python(skip_empty_area=False, nrows=_HEADER_WITHIN) for name, each in sheets.items()}
            found = {name: index for name, top in tops.items() if (index := self._header_in(top)) is not None}
            if not found:
                return self._name_likeliest_header(itertools.chain(*tops.values()))
            if len(found) > 1:
                raise BadFile(f"the sheets {list(found)!r:.200} all hold verdicts. Choose one with --sheet")
            ((name, header_index),) = found.items()
            rows: list[list[Any]] = sheets[name].to_python(skip_empty_area=False, preserve_errors=True)
            shared = {index for index, cell in enumerate(rows[header_index]) if key(cell) not in self.amounts}
            for (top, left), (bottom, _) in sheets[name].merged_cell_ranges:
                if top > header_index and left in shared:
                    for row in rows[top + 1 : bottom + 1]:
                        row[left] = rows[top][left]
            return self._read_rows(iter(rows), header_index)
        except CalamineError as error:
            raise BadFile(
                f"it is not a workbook that can be read ({error!s:.80}). Save it again, or give --file-format"
            ) from None

    def _read_json(self, file: IO[str]) -> None:
        lines: Iterator[tuple[int, str]] = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        entries: Iterator[tuple[int, Any]] = itertools.starmap(_parsed, lines)
        for number, line in itertools.islice(lines, 1):
            if line.lstrip().startswith("["):  # one list, as the API takes
                entries = enumerate(_parsed(number, line + file.read())[1], 1)
            else:
                entries = itertools.chain([_parsed(number, line)], entries)
        while chunk := list(itertools.islice(entries, _CHUNK)):
            numbers, objects = zip(*chunk, strict=True)
            if set(map(type, objects)) != {dict}:
                number = next(number for number, entry in chunk if type(entry) is not dict)
                raise BadFile(f'row {number}: it is not an object such as {{"task_id": "T-1", "outcome": "accepted"}}')
            self._add(numbers, self._fields(objects, ""))

    def _fields(self, objects: Sequence[dict[str, Any]], path: str) -> dict[str, Sequence[Any]]:
        """A nested field is named by its path, as in `metric_set.reopens`."""
        columns: dict[str, Sequence[Any]] = {}
        for spelled in dict.fromkeys(itertools.chain.from_iterable(objects)):
            name = key(path + spelled)
            self.names.setdefault(name, path + spelled)
            if not name or not any(wanted.startswith(name) for wanted in self.wanted):
                continue
            values = [entry.get(spelled) for entry in objects]
            if dict in set(map(type, values)) and key(spelled):
                columns |= self._fields([each if type(each) is dict else {} for each in values], f"{path}{spelled}.")
            if name in columns:
                values = [new if old is None else old for old, new in zip(columns[name], values, strict=True)]
            if name in self.wanted:
                columns[name] = values
        return columns


def _parsed(number: int, text: str) -> tuple[int, Any]:
    try:
        return number, orjson.loads(text)
    except orjson.JSONDecodeError as error:
        line = number + text.rstrip().count("\n", 0, error.pos)
        raise BadFile(f"line {line}: it is not JSON ({error.msg}). Put one whole object on each line") from None


def _fitted(row: Row, width: int, number: int) -> Row:
    if any(cell.strip() for cell in row[width:]):
        raise BadFile(
            f"row {number}: it has {len(row)} cells and the header has {width}, so they may have shifted. "
            "Put quotes around a cell that holds the separator"
        )
    return [*row, *[""] * (width - len(row))]


def _as_text(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except pa.ArrowTypeError:
        return pa.array(list(map(_text, values)), pa.string())


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        # A spreadsheet keeps 15 digits, so a longer number is spelled as the approximation that it is.
        return str(int(value)) if abs(value) < 1e15 else f"{value:.14E}"
    return "" if value is None else str(value)
