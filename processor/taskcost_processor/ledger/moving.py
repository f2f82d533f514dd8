"""Copies a DuckDB ledger into an empty PostgreSQL one."""

from collections.abc import Callable

from taskcost_processor.errors import UserError
from taskcost_processor.ledger.engine import Session, is_postgres
from taskcost_processor.ledger.schema import TABLES
from taskcost_processor.ledger.store import Ledger

_ROWS_AT_ONCE = 100_000


def copy_ledger(source: str, target: str, progress: Callable[[int, int], None]) -> dict[str, int]:
    """All of it or none, and the source is left whole. Returns each table's rows; `progress` gets done and total."""
    if is_postgres(source) or not is_postgres(target):
        raise UserError("a ledger moves from a DuckDB file (--store) to a postgresql:// URL (--to)")
    names = [name for name in TABLES if name != "ledger_version"]
    with Ledger(source, create=False) as old, old.reading() as reading, Ledger(target) as new, new.writing() as writing:
        if _count(writing, "observation") or _count(writing, "outcome"):
            raise UserError(f"the ledger {new.engine.name} is not empty, so nothing was moved. Give --to an empty one.")
        counts, done = {name: _count(reading, name) for name in names}, 0
        for name in names:
            writing.run(f"DELETE FROM {name}")
            rows_end = reading.rows(f"SELECT coalesce(max(rowid) + 1, 0) AS rows_end FROM {name}")[0]["rows_end"]
            for first in range(0, rows_end, _ROWS_AT_ONCE):
                rows = reading.table(f"SELECT * FROM {name} WHERE rowid >= {first} AND rowid < {first + _ROWS_AT_ONCE}")
                writing.insert(name, rows)
                done += len(rows)
                progress(done, sum(counts.values()))
            writing.run(f"ANALYZE {name}")
    return counts


def _count(session: Session, table: str) -> int:
    return int(session.rows(f"SELECT count(*) AS rows_held FROM {table}")[0]["rows_held"])
