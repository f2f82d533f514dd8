"""Splits a span into several observations, where parts of it are priced or counted apart."""

from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from taskcost_processor.ledger.counting import TOTALS
from taskcost_processor.ledger.packed import pack
from taskcost_processor.ledger.schema import NAMED, OBSERVATION, TOKEN_COSTS, TOKENS
from taskcost_processor.receive.decode import MAX_LABEL_LENGTH
from taskcost_processor.receive.spend import TOKEN_COST_NAMES
from taskcost_semconv import attributes as names
from taskcost_semconv.money import to_nanos

_MAX_PARTS = 256
_COUNTS = (
    names.INPUT_TOKENS,
    names.CACHE_WRITE_TOKENS,
    names.CACHE_READ_TOKENS,
    names.OUTPUT_TOKENS,
    names.REASONING_TOKENS,
)
_NO_SPEND = dict.fromkeys(("calls", *TOKENS, "cost", *TOKEN_COSTS), 0) | dict.fromkeys(("model", "source"))
_SAID_ONCE = dict.fromkeys(("response_id", "expected_calls", "control"))


def split_into_parts(observations: pa.Table, parts: pa.Array) -> pa.Table:
    """Gives each model that billed a call its own spend, which can be repriced. The first part stands for the call.
    Parts that do not add up to their call are ignored, and it stays whole."""
    if parts.null_count == len(parts):
        return observations
    in_parts = np.asarray(parts.is_valid())
    rows: list[dict[str, Any]] = []
    for call, text in zip(observations.filter(in_parts).to_pylist(), parts.drop_null().to_pylist(), strict=True):
        try:
            split = [_part(call, number, part) for number, part in enumerate(orjson.loads(text)[:_MAX_PARTS])]
        except ValueError, TypeError, AttributeError, KeyError:
            split = []
        adds_up = split and all(sum(row[name] for row in split) == call[name] for name in (*TOKENS, "cost"))
        rows += split if adds_up else [call]
    return pa.concat_tables([observations.filter(~in_parts), pa.Table.from_pylist(rows, OBSERVATION)])


def split_off_totals(observations: pa.Table) -> pa.Table:
    """Makes the spend on a task's or run's span a call of its own, which can be dropped while the span stays."""
    has_total = pc.field("kind").isin(list(TOTALS)) & (pc.field("calls") > 0)
    rows = []
    for span in observations.filter(has_total).to_pylist():
        total = {"id": _further_id(span, 1), "kind": "call", "tool": TOTALS[span["kind"]]}
        rows += [span | _NO_SPEND, span | _SAID_ONCE | total]
    return pa.concat_tables([observations.filter(~has_total), pa.Table.from_pylist(rows, OBSERVATION)])


def _part(call: dict[str, Any], number: int, part: dict[str, Any]) -> dict[str, Any]:
    all_input, written, read, output, reasoning = (part.get(name, 0) for name in _COUNTS)
    tokens = (all_input - written - read, written, read, output, reasoning)
    details = {name.removeprefix(names.USAGE): value for name, value in part.items() if name.startswith(names.USAGE)}
    if "estimated" in (call["details"] or ""):
        details["estimated"] = "true"
    texts = [
        part.get(names.REQUEST_MODEL) or "",
        part.get(names.RESPONSE_MODEL) or "",
        *details,
        *map(str, details.values()),
    ]
    if not all(type(count) is int and count >= 0 for count in tokens) or not all(map(_plain, texts)):
        raise ValueError("not a part")
    row = call | dict(zip(TOKENS, tokens, strict=True))
    row |= {column: to_nanos(part.get(name, 0)) for column, name in zip(TOKEN_COSTS, TOKEN_COST_NAMES, strict=True)}
    row |= {"cost": to_nanos(part.get(names.COST, 0)), "details": pack(details)}
    row |= {"request_model": texts[0] or None, "model": texts[1] or texts[0] or call["model"]}
    if number:
        row |= {"calls": 0, "span_id": None, "response_id": None, "control": None}
        row["id"] = _further_id(call, number)
    return row


def _further_id(row: dict[str, Any], number: int) -> int:
    return int(xxh3_64_intdigest(f"{row['id']}/{number}".encode()) >> 1 & ~NAMED | row["id"] & NAMED)


def _plain(text: str) -> bool:
    return text.isprintable() and len(text) <= MAX_LABEL_LENGTH
