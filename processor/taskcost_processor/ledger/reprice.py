"""Prices stored calls again from their tokens, one page of time in each transaction."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from taskcost_processor.ledger import derive
from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.pages import pages
from taskcost_processor.ledger.pricing import PRICED_FROM, RECKONED, price
from taskcost_processor.ledger.schema import OBSERVATION, TOKEN_COSTS, TOKENS
from taskcost_processor.ledger.store import Ledger
from taskcost_semconv.attributes import COST_SOURCES
from taskcost_semconv.cost import Cost
from taskcost_semconv.money import MAX_USD, NANOS_PER_USD
from taskcost_semconv.pricing import PriceBook

# Why a call may keep the cost that it has.
KEPT = ("reported", "no_usage", "no_price", "earlier")

_KEY = ("id", "start_ns", "end_ns")
_SET = ("cost", *TOKEN_COSTS, "source")
_READ = ", ".join(
    dict.fromkeys((*_KEY, *_SET, *PRICED_FROM, "task_id", "trace_id", "span_id", "library", "calls", "dropped"))
)
_CHANGES = pa.schema([OBSERVATION.field(name) for name in (*_KEY, *_SET, "task_id")])

type Tally = dict[str | None, Counter[str]]  # for each model: calls, changed, before, after, unpriced, and each of KEPT


class Record(NamedTuple):
    """A repricing's row in the ledger, before its sums."""

    at_ns: int
    prices: str
    scope: str


@dataclass
class Repricing:
    book: PriceBook
    arrival_book: PriceBook  # what the processor prices with
    record: Record | None  # none on a dry run
    models: frozenset[str] = frozenset()  # in lower case; all, if there are none
    apply_list: bool = False
    _list: PriceBook = field(default_factory=PriceBook)

    def run(self, ledger: Ledger, since_ns: int, until_ns: int) -> Tally:
        """Stopped halfway, it leaves whole pages repriced and recorded, and running it again does the rest."""
        tally: Tally = defaultdict(Counter)
        with ledger.reading() as session:
            calls = "SELECT start_ns AS ns, 1 AS rows_at FROM observation WHERE kind = 'call'"
            cut = pages(session, calls, since_ns, until_ns)
        for page in cut:
            with (ledger.writing if self.record else ledger.reading)() as session:
                changes = self._changes(session, page.since_ns, page.until_ns, tally)
                if self.record:
                    _store(session, changes, self.record)
        return tally

    def _changes(self, session: Session, since_ns: int, until_ns: int, tally: Tally) -> list[Row]:
        # Reports that count for nothing now are priced too, because a late arrival can make one count again.
        rows = session.rows(
            f"SELECT {_READ} FROM observation WHERE kind = 'call' AND start_ns >= $since AND start_ns < $until",
            since=since_ns,
            until=until_ns,
        )
        for row in rows:
            row["chosen"] = not self.models or any(
                (row[name] or "").lower() in self.models for name in ("model", "request_model")
            )
            row["new"], row["kept"] = self._priced(row) if row["chosen"] else (_held(row), None)
        _share_doubt(rows)
        changes = []
        for row in rows:
            new: Cost = row["new"]
            changed, counts = new != _held(row), not row["dropped"]
            if counts and (changed or row["chosen"]) and (row["calls"] or row["cost"] or new.total):
                sums = tally[row["model"]]
                sums["calls"] += row["calls"]
                sums["before"] += row["cost"]
                sums["after"] += new.total
                sums["unpriced"] += row["calls"] * (new.source == "unpriced")
                sums["changed" if changed else row["kept"] or "same"] += row["calls"]
            if changed:
                counted = {"calls": row["calls"] * counts, "before": row["cost"] * counts, "after": new.total * counts}
                changes.append(row | dict(zip(_SET, (new.total, *new[:4], new.source), strict=True)) | counted)
        return changes

    def _priced(self, row: Row) -> tuple[Cost, str | None]:
        """A call's new cost; or the one that it has, and why."""
        facts = [row[name] for name in PRICED_FROM]
        if row["source"] == "reported" and not (
            (row["details"] or "").endswith(RECKONED) and price(self.book, *facts).source == "custom"
        ):
            return _held(row), "reported"
        if not row["details"] and not any(row[name] for name in TOKENS):
            return _held(row), "no_usage"
        new = price(self.book, *facts)
        if new.source == "unpriced" or new.total > MAX_USD * NANOS_PER_USD:
            return _held(row), "no_price"
        # No call goes back to list prices unasked: it may have had agreed rates, or an alias, which leaves no mark.
        protected = row["source"] != "unpriced" and not self.apply_list
        if protected and new != _held(row) and new == price(self._list, *facts):
            return _held(row), "earlier"
        # The SDK marks estimated counts in `details`. Of another sender's estimate we know only whether we doubt rates.
        if row["source"] == "estimated" and row["library"] and price(self.arrival_book, *facts).source != "estimated":
            return new.estimated(), None
        return new, None


def _held(row: Row) -> Cost:
    parts = [row[name] for name in TOKEN_COSTS]
    return Cost._make([*parts, row["cost"] - sum(parts), row["source"]])


def _share_doubt(rows: list[Row]) -> None:
    """A call that was billed in parts is counted on its first row, and is as doubtful as its most doubtful part."""

    def call(row: Row) -> tuple[str, int, int]:
        return row["trace_id"], row["start_ns"], row["end_ns"]

    in_parts: dict[tuple[str, int, int], list[Row]] = {call(row): [] for row in rows if row["span_id"] is None}
    for row in rows if in_parts else ():
        in_parts.get(call(row), []).append(row)
    for parts in in_parts.values():
        source = max((part["new"].source for part in parts), key=COST_SOURCES.index)
        for part in parts:
            part["new"] = part["new"]._replace(source=source)


def _store(session: Session, changes: list[Row], record: Record) -> None:
    if changes:
        repriced = pa.Table.from_pylist(changes, _CHANGES)
        session.stage("repriced", repriced)
        session.run(
            f"""UPDATE observation SET {", ".join(f"{name} = r.{name}" for name in _SET)} FROM repriced r
                WHERE {" AND ".join(f"observation.{name} = r.{name}" for name in _KEY)}
                AND observation.start_ns BETWEEN $first AND $last""",
            first=min(row["start_ns"] for row in changes),
            last=max(row["start_ns"] for row in changes),
        )
        derive.again(session, repriced.select(["task_id", "start_ns"]))
    session.run(
        """INSERT INTO repricing SELECT $at_ns, 0, 0, 0, $prices, $scope
           WHERE NOT EXISTS (SELECT 1 FROM repricing WHERE at_ns = $at_ns)""",
        **record._asdict(),
    )
    session.run(
        """UPDATE repricing SET calls = calls + $calls, cost_before = cost_before + $before,
           cost_after = cost_after + $after WHERE at_ns = $at_ns""",
        at_ns=record.at_ns,
        **{name: sum(row[name] for row in changes) for name in ("calls", "before", "after")},
    )
