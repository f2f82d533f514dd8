"""The embedded engine: one DuckDB file, held by one process."""

import contextlib
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from taskcost_processor.errors import StoreUnavailable, UserError
from taskcost_processor.ledger.engine import Row, Session, first_line, no_ledger, sql_type

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # In DuckDB 2.0.1 these two together mix up columns when grouping by the empty side of a left join.
    "disabled_optimizers": "compressed_materialization,projection_pullup",
    "memory_limit": "450MB",
}


class DuckSession:
    def __init__(self, cursor: duckdb.DuckDBPyConnection) -> None:
        self._cursor = cursor

    def run(self, sql: str, **parameters: Any) -> None:
        self._cursor.execute(sql, _used(sql, parameters))

    def rows(self, sql: str, **parameters: Any) -> list[Row]:
        self.run(sql, **parameters)
        columns = [column[0] for column in self._cursor.description]
        return [dict(zip(columns, values, strict=True)) for values in self._cursor.fetchall()]

    def table(self, sql: str, **parameters: Any) -> pa.Table:
        return self._cursor.sql(sql, params=_used(sql, parameters)).to_arrow_table()

    def stage(self, name: str, source: pa.Table | str, **parameters: Any) -> None:
        if isinstance(source, str):
            self.run(f"CREATE OR REPLACE TEMP TABLE {name} AS {source}", **parameters)
        else:
            self._cursor.register(name, source)

    def insert(self, name: str, rows: pa.Table) -> None:
        self.stage("inserted", rows)
        self.run(f"INSERT INTO {name} BY NAME SELECT * FROM inserted")


class Duck:
    def __init__(self, path: str, create: bool) -> None:
        self.name = path
        self._writing, self._connecting = threading.RLock(), threading.Lock()
        if re.search(r"://|\b(host|dbname|password) *=", path):
            raise UserError("a store is the path of a DuckDB file or a postgresql:// URL. Check --store.")
        file = Path(path).expanduser().absolute()
        if file.exists():
            _refuse_other_files(file)
        elif not create:
            raise no_ledger(path)
        else:
            _create_whole(file)
        self._file = file
        try:
            self._connection: duckdb.DuckDBPyConnection | None = duckdb.connect(str(file), config=_SETTINGS)
        except duckdb.Error as error:
            if re.search(r"\block\b", str(error)):
                raise UserError(
                    f"the ledger {path} is locked by another process. If that is `taskcost serve`, ask it with "
                    "--endpoint in place of --store or TASKCOST_STORE, or stop it first."
                ) from None
            raise UserError(f"cannot open the ledger {path}: {first_line(error)}. Check --store.") from None

    @contextlib.contextmanager
    def reading(self) -> Iterator[Session]:
        connection = None
        try:
            with self._connecting:
                connection = self._connection = self._connection or duckdb.connect(str(self._file), config=_SETTINGS)
                cursor = connection.cursor()
            with cursor:  # closing it rolls back what was not committed
                cursor.begin()
                yield DuckSession(cursor)
                cursor.commit()
        except (duckdb.OperationalError, duckdb.FatalException) as error:
            # After a checkpoint fails, as on a full disk, DuckDB serves nothing more until it is opened again.
            if isinstance(error, duckdb.FatalException) and connection is self._connection:
                self.close()
            raise StoreUnavailable(f"the ledger {self.name} failed: {first_line(error)}") from error

    @contextlib.contextmanager
    def writing(self) -> Iterator[Session]:
        with self._writing, self.reading() as session:
            yield session

    appending = writing

    def table_names(self, session: Session) -> set[str]:
        return {row["table_name"] for row in session.rows("SELECT table_name FROM information_schema.tables")}

    def create(self, session: Session, name: str, columns: pa.Schema) -> None:
        session.run(f"CREATE TABLE {name} ({', '.join(f'{field.name} {sql_type(field.type)}' for field in columns)})")

    def close(self) -> None:
        with self._connecting:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()


def _used(sql: str, parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: parameters[name] for name in re.findall(r"\$([a-z_]\w*)", sql)}


def _refuse_other_files(file: Path) -> None:
    """DuckDB would open a CSV or Parquet file as a database in memory, and lose all that is written to it."""
    with contextlib.suppress(OSError), open(file, "rb") as content:
        if content.read(12)[8:] != b"DUCK":
            raise UserError(f"{file} is not a taskcost ledger, and was left as it is. Give --store another path.")


def _create_whole(file: Path) -> None:
    """A kill while DuckDB writes a new file's header would leave one that it cannot open."""
    with contextlib.suppress(OSError, duckdb.Error), tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, "ledger.duckdb")
        duckdb.connect(str(draft)).close()
        draft.chmod(0o600)
        file.hardlink_to(draft)
