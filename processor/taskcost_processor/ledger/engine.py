"""What the ledger needs of a database. Only connecting, DDL and bulk loading differ between engines."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

import pyarrow as pa

from taskcost_processor.errors import UserError

type Row = dict[str, Any]


class Session(Protocol):
    """One transaction. Parameters are written `$name`; those that a statement does not use are ignored."""

    def run(self, sql: str, **parameters: Any) -> None: ...

    def rows(self, sql: str, **parameters: Any) -> list[Row]: ...

    def table(self, sql: str, **parameters: Any) -> pa.Table: ...

    def stage(self, name: str, source: pa.Table | str, **parameters: Any) -> None:
        """Make rows, or a query's result, readable under `name` until the transaction ends."""

    def insert(self, name: str, rows: pa.Table) -> None:
        """Add rows to a table, matching columns by name."""


class Engine(Protocol):
    name: str  # safe to print

    def reading(self) -> AbstractContextManager[Session]:
        """A snapshot."""

    def appending(self) -> AbstractContextManager[Session]:
        """For inserts that may run beside other writers. Durable once the block is left."""

    def writing(self) -> AbstractContextManager[Session]:
        """Excludes every other `writing` block on this ledger, in any process. Durable once the block is left."""

    def table_names(self, session: Session) -> set[str]: ...

    def create(self, session: Session, name: str, columns: pa.Schema) -> None: ...

    def close(self) -> None: ...


def sql_type(arrow_type: pa.DataType) -> str:
    return {
        "string": "TEXT",
        "int64": "BIGINT",
        "int32": "INTEGER",
        "int16": "SMALLINT",
        "double": "DOUBLE PRECISION",
        "bool": "BOOLEAN",
        "binary": "BYTEA",
    }[str(arrow_type)]


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def no_ledger(name: str) -> UserError:
    return UserError(f"there is no ledger at {name}. Check --store, or start one with `taskcost serve`.")


def is_postgres(store: str) -> bool:
    return store.startswith(("postgresql://", "postgres://"))


def open_engine(store: str, create: bool) -> Engine:
    if is_postgres(store):
        from taskcost_processor.ledger.postgres import Postgres

        return Postgres(store)
    from taskcost_processor.ledger.duck import Duck

    return Duck(store, create)
