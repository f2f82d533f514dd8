"""Writes tables as CSV that is safe to open in a spreadsheet, or as Parquet."""

import contextlib
import functools
import json
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from taskcost_processor.analyse.relations import DOLLARS, TIME
from taskcost_processor.errors import UserError
from taskcost_processor.receive.helpdesk.formulas import guarded
from taskcost_semconv.money import NANOS_PER_USD

CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "parquet": "application/vnd.apache.parquet"}

_AT_ONCE = 16_384  # rows


def checked_format(name: str) -> str:
    if name.lower() not in CONTENT_TYPES:
        raise UserError(f"cannot export as {name!r:.40}: give --format csv or parquet")
    return name.lower()


def write(tables: Iterable[pa.Table], file_format: str, sink: IO[bytes], terms: Mapping[str, Any]) -> int:
    """Returns the count of rows. There must be at least one table. Parquet keeps `terms` in its metadata."""
    import pyarrow.parquet as pq

    rows = 0
    with contextlib.ExitStack() as stack:
        for number, table in enumerate(tables):
            if not number and file_format == "parquet":
                schema = table.schema.with_metadata({"taskcost": json.dumps(terms)})
                add = stack.enter_context(pq.ParquetWriter(sink, schema, compression="zstd")).write_table
            elif not number:
                sink.write(f"{','.join(table.column_names)}\n".encode())
                add = functools.partial(_write_csv, sink)
            add(table)
            rows += len(table)
    return rows


def _write_csv(sink: IO[bytes], table: pa.Table) -> None:
    for batch in table.to_batches(_AT_ONCE):
        lines = pc.binary_join_element_wise(*map(_cells, batch.columns), ",", null_handling="replace")
        sink.write(b"\n".join([*lines.cast(pa.binary()).to_pylist(), b""]))


def _cells(values: pa.Array) -> pa.Array:
    """Arrow's own CSV writer spells a small decimal as 1E-9, and would not guard against formulas."""
    if values.type == DOLLARS:
        digits = pc.ascii_lpad(values.view(pa.decimal128(19, 0)).cast(pa.string()), 10, "0")
        return pc.binary_replace_slice(digits, -9, -9, ".")
    if values.type == TIME:
        text = pc.binary_replace_slice(values.cast(pa.timestamp("us")).cast(pa.string()), 10, 11, "T")
        return pc.binary_join_element_wise(text, "Z", "")
    if values.type != pa.string():
        return values.cast(pa.string())
    encoded = values.dictionary_encode()
    texts = guarded(encoded.dictionary)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, r'[",;\s]'), quoted, texts).take(encoded.indices)


def spend_table(spend: Mapping[str, Any]) -> pa.Table:
    """One row for each date, model and token kind, as an invoice has them."""
    rows = []
    for row in spend["rows"]:
        for kind, usd in row["usd_by_kind"].items():
            tokens = row["tokens"].get(kind)
            no_usage = kind == "input" and row["unpriced_calls"]
            if usd or tokens or no_usage:
                unknown = row["unpriced_calls"] and not usd
                amount = None if unknown else Decimal(round(usd * NANOS_PER_USD)).scaleb(-9)
                rows.append(row | {"kind": kind, "tokens": tokens, "usd": amount})
    terms = {"timezone": spend["timezone"], "as_of": spend["as_of"], "prices": spend["prices"]["summary"]}
    columns = dict.fromkeys(("date", "provider", "model", "kind"), pa.string())
    columns |= {"tokens": pa.int64(), "usd": DOLLARS, "unpriced_calls": pa.int64(), "estimated_calls": pa.int64()}
    return pa.Table.from_pylist([row | terms for row in rows], pa.schema(columns | dict.fromkeys(terms, pa.string())))
