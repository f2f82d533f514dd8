"""Checks verdicts, from the API or from spans, and turns them into the ledger's rows."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from taskcost_processor.errors import UserError
from taskcost_processor.ledger.schema import OUTCOME
from taskcost_processor.receive.decode import MAX_LABEL_LENGTH, Spans
from taskcost_processor.receive.refusals import Refusals
from taskcost_semconv import attributes as names
from taskcost_semconv.money import to_nanos
from taskcost_semconv.times import to_ns

KEYS = ("task_id", "outcome", "at", "usd", "criterion", "correction", "presented_at", "type", "variant")


class Outcome(NamedTuple):
    task_id: str
    verdict: str
    at_ns: int | None = None
    people_cost: int | None = None
    criterion: str | None = None
    correction: bool = False
    presented_ns: int | None = None
    type: str | None = None
    variant: str | None = None


# What a sender says, before the ledger gives it an id and a time of arrival.
SAID = pa.schema([OUTCOME.field(name) for name in Outcome._fields])


def checked(given: Mapping[str, Any]) -> Outcome:
    """Read one outcome with the API's `KEYS`. Raises ValueError."""
    if unknown := given.keys() - KEYS:
        raise ValueError(f"unknown key {min(unknown)!r:.40}: use {', '.join(KEYS)}")
    task_id, verdict, at, usd, criterion, correction, presented_at, kind, variant = map(given.get, KEYS)
    if type(task_id) not in (str, int) or not 0 < len(str(task_id)) <= names.MAX_ID_LENGTH:
        raise ValueError(f"task_id must be an integer, or a string of 1 to {names.MAX_ID_LENGTH} characters")
    if (word := str(verdict).strip().lower()) not in names.VERDICTS:
        raise ValueError(f"unknown verdict {verdict!r:.40}: use accepted, rejected or escalated")
    if correction not in (None, True, False):
        raise ValueError(f"correction must be true or false, not {correction!r:.40}")
    if isinstance(usd, str):
        raise ValueError(f"usd must be a number such as 6.40, with a point and no quotes, not the text {usd!r:.40}")
    return Outcome(
        _storable(task_id),
        word,
        None if at is None else _time(at, "at"),
        None if usd is None else to_nanos(usd),
        label(criterion),
        bool(correction),
        None if presented_at is None else _time(presented_at, "presented_at"),
        label(kind),
        label(variant),
    )


def _time(given: object, what: str) -> int:
    """Unix seconds come as text from a command line. Eight digits are a date."""
    in_seconds = isinstance(given, str) and re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?", given.strip())
    return to_ns(float(in_seconds[0]) if in_seconds else given, what)


def as_rows(outcomes: Iterable[Outcome]) -> pa.Table:
    if not (listed := list(outcomes)):
        return OUTCOME.empty_table()
    return identified(pa.table(list(zip(*listed, strict=True)), schema=SAID), time.time_ns())


def identified(said: pa.Table, now: int) -> pa.Table:
    """An undated verdict is dated now, but its id leaves the date out, so only its first arrival is kept."""
    # No stored text holds a NUL or is empty, so different verdicts never join to the same bytes.
    joined = pc.binary_join_element_wise(
        *(column.cast(pa.string()) for column in said.columns), "\0", null_handling="replace"
    )
    texts = joined.cast(pa.binary()).to_numpy(zero_copy_only=False)
    columns = dict(zip(said.column_names, said.columns, strict=True)) | {
        "id": np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(said)).view(np.int64),
        "at_ns": said["at_ns"].fill_null(now),
        "received_ns": np.full(len(said), now),
    }
    return pa.table(columns, OUTCOME)


def outcomes_from_json(given: Any) -> pa.Table:
    """All of them or none."""
    outcomes = []
    for number, entry in enumerate(given if isinstance(given, list) else [given], 1):
        try:
            if not isinstance(entry, dict):
                raise ValueError('each must be an object such as {"task_id": "T-1", "outcome": "accepted"}')
            outcomes.append(checked(entry))
        except ValueError as error:
            raise UserError(f"outcome {number}: {error}. None was stored.") from None
    return as_rows(outcomes)


def outcomes_on_spans(spans: Spans, observations: pa.Table, usable: NDArray[np.bool_], refusals: Refusals) -> pa.Table:
    """A span whose verdict is refused keeps its place among the observations, so that its spend is not lost."""
    rows = np.flatnonzero(spans.has(names.OUTCOME) & usable)
    if not len(rows):
        return OUTCOME.empty_table()
    usd = spans.number(names.OUTCOME_USD)
    given = pa.table(
        {
            **{key: observations[key] for key in ("task_id", "type", "variant", "end_ns")},
            "outcome": spans.label(names.OUTCOME),
            "at": spans.label(names.OUTCOME_AT),
            "usd": pa.array(usd, mask=np.isnan(usd)),
            "usd_text": spans.label(names.OUTCOME_USD),
            "criterion": spans.label(names.OUTCOME_CRITERION),
            "correction": spans.label(names.OUTCOME_CORRECTION),
            "presented_at": spans.label(names.OUTCOME_PRESENTED_AT),
        }
    )
    outcomes = []
    for row, entry in zip(rows.tolist(), given.take(rows).to_pylist(), strict=True):
        end_ns, usd_text = entry.pop("end_ns"), entry.pop("usd_text")
        if entry["usd"] == -np.inf:  # it is no number
            entry["usd"] = usd_text or ""
        entry["correction"] = (entry["correction"] or "").lower() in ("true", "1")
        entry["at"], entry["presented_at"] = _moment(entry["at"]), _moment(entry["presented_at"])
        try:
            outcome = checked(entry)
            outcomes.append(outcome._replace(at_ns=outcome.at_ns or end_ns))
        except ValueError as error:
            refusals.add_one(row, f"{names.OUTCOME}: {error}")
    return as_rows(outcomes)


def _moment(text: str | None) -> str | float | None:
    """A sender may give Unix time in any of the usual units, which lie a thousandfold apart."""
    try:
        number = float(text or "")
    except ValueError:
        return text
    return number / next((unit for unit in (1e9, 1e6, 1e3) if number > 1e8 * unit), 1)


def _storable(value: object) -> str:
    return str(value).encode(errors="backslashreplace").decode().replace("\0", "\ufffd")


def label(value: object) -> str | None:
    return None if value in (None, "") else _storable(value)[:MAX_LABEL_LENGTH]
