"""The shared engine: a PostgreSQL schema, used by any number of processors at once."""

import contextlib
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.csv
from psycopg.adapt import Buffer, Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from taskcost_processor.errors import StoreUnavailable, UserError
from taskcost_processor.ledger.engine import Row, Session, first_line, sql_type

# A table that is not named here has an index on `task_id`, if it has that column.
_INDEXES = {
    "observation": (
        "(id)",
        "(task_id)",
        "(trace_id)",
        "(response_id) WHERE response_id IS NOT NULL",
        "USING brin (start_ns)",
        "(start_ns) WHERE task_id IS NULL",
        "(start_ns) WHERE library IS NOT NULL",
        "(start_ns) WHERE control IS NOT NULL",
        "(start_ns) WHERE kind = 'verdict'",
    ),
    "outcome": ("(id)", "(task_id)"),
    "task_total": ("(task_id)", "(presented_ns)"),
}
_KEYS = ("id", "task_id", "key")  # of staged rows, as their first column
_FEW_ROWS = 50
_ARROW_TYPES = {16: pa.bool_(), 20: pa.int64(), 21: pa.int16(), 23: pa.int32(), 25: pa.string(), 701: pa.float64()}
_CSV = pyarrow.csv.WriteOptions(include_header=False)
_WAIT_SECONDS = 5
# A replica that freezes or vanishes in its turn must not hold up the others for ever.
_TURN_WAIT, _TURN_IDLE = "20s", "60s"
_KEEPALIVES = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
# It quotes nothing, as a misread password ends up in the other parts.
_BAD_URL = "the postgresql:// URL is not valid. Check --store, and percent-encode any / @ or % in its password."
_REMEDIES = {
    psycopg.errors.InsufficientPrivilege: "GRANT USAGE, CREATE ON SCHEMA to this role, and all rights on the ledger's "
    "tables: reading rolls up new spans, so it writes too",
    psycopg.errors.InvalidSchemaName: "CREATE SCHEMA with the name in the URL's search_path, for this role",
    psycopg.errors.LockNotAvailable: "Another processor has been busy with it for too long; try again",
}
_TROUBLES = (
    psycopg.OperationalError,
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.errors.IdleInTransactionSessionTimeout,
    *_REMEDIES,
)


class _NumberLoader(Loader):
    """A sum of integers is `numeric` here, and an integer in DuckDB."""

    def load(self, data: Buffer) -> int | Decimal:
        text = bytes(data).decode()
        return int(text) if text.lstrip("-").isdigit() else Decimal(text)


class PostgresSession:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._cursor = psycopg.ClientCursor(connection)  # the server takes no parameters in CREATE TABLE AS
        self._staged: set[str] = set()

    def run(self, sql: str, **parameters: Any) -> None:
        self._cursor.execute(re.sub(r"\$([a-z_]\w*)", r"%(\1)s", sql.replace("%", "%%")), parameters)

    def rows(self, sql: str, **parameters: Any) -> list[Row]:
        self.run(sql, **parameters)
        columns = [column.name for column in self._cursor.description or ()]
        return [dict(zip(columns, values, strict=True)) for values in self._cursor.fetchall()]

    def table(self, sql: str, **parameters: Any) -> pa.Table:
        self.run(sql, **parameters)
        described = self._cursor.description or []
        columns = list(zip(*self._cursor.fetchall(), strict=True)) or [()] * len(described)
        arrays = [
            pa.array(values, _ARROW_TYPES.get(column.type_code))
            for values, column in zip(columns, described, strict=True)
        ]
        return pa.table(arrays, [column.name for column in described])

    def stage(self, name: str, source: pa.Table | str, **parameters: Any) -> None:
        if name in self._staged:
            self.run(f"DROP TABLE pg_temp.{name}")
        self._staged.add(name)
        if isinstance(source, str):
            self.run(f"CREATE TEMP TABLE {name} ON COMMIT DROP AS {source}", **parameters)
        else:
            self.run(f"CREATE TEMP TABLE {name} ({_columns(source.schema)}) ON COMMIT DROP")
            self.insert(name, source)
        # New traffic is unlike the statistics, so the planner often expects one stored row and loops over these for it.
        if self._cursor.rowcount > _FEW_ROWS:
            self.run(f"SELECT * FROM {name} LIMIT 0")
            if (key := (self._cursor.description or [])[0].name) in _KEYS:
                self.run(f"CREATE INDEX ON {name} ({key})")
        self.run(f"ANALYZE {name}")

    def insert(self, name: str, rows: pa.Table) -> None:
        for index, field in enumerate(rows.schema):
            if field.type == pa.binary():
                spelled = [None if value is None else f"\\x{value.hex()}" for value in rows[index].to_pylist()]
                rows = rows.set_column(index, field.name, pa.array(spelled, pa.string()))
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(rows.combine_chunks(), sink, _CSV)  # an empty first chunk would be written as NULs
        with self._cursor.copy(f"COPY {name} ({', '.join(rows.column_names)}) FROM STDIN (FORMAT csv)") as copy:
            copy.write(memoryview(sink.getvalue()))


class Postgres:
    def __init__(self, url: str) -> None:
        self.name = _without_password(url)
        try:
            psycopg.connect(url, connect_timeout=_WAIT_SECONDS).close()
        except psycopg.OperationalError as error:
            raise UserError(f"cannot connect to {self.name}: {first_line(error)}. Check --store.") from None
        except psycopg.Error:
            raise UserError(_BAD_URL) from None
        self._pool = ConnectionPool(
            url,
            min_size=1,
            max_size=12,
            timeout=_WAIT_SECONDS,
            kwargs={"connect_timeout": _WAIT_SECONDS, "client_encoding": "utf8", **_KEEPALIVES},
            configure=_configure,
            check=ConnectionPool.check_connection,
            open=True,
        )

    @contextlib.contextmanager
    def _transaction(self, first: str) -> Iterator[Session]:
        try:
            with self._pool.connection() as connection:
                session = PostgresSession(connection)
                session.run(first)
                yield session
        except _TROUBLES as error:
            remedy = "".join(f". {text}." for kind, text in _REMEDIES.items() if isinstance(error, kind))
            raise StoreUnavailable(f"the ledger {self.name} failed: {first_line(error)}{remedy}") from error

    def reading(self) -> contextlib.AbstractContextManager[Session]:
        # Questions join whole periods, where a nested loop chosen on old statistics takes the square of the time.
        return self._transaction("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL enable_nestloop = off")

    def appending(self) -> contextlib.AbstractContextManager[Session]:
        return self._transaction("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def writing(self) -> contextlib.AbstractContextManager[Session]:
        return self._transaction(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL lock_timeout = '{_TURN_WAIT}'; SET LOCAL idle_in_transaction_session_timeout = '{_TURN_IDLE}'; "
            "SELECT pg_advisory_xact_lock(hashtext('taskcost'), hashtext(current_schema()))"
        )

    def table_names(self, session: Session) -> set[str]:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return {row["tablename"] for row in session.rows(query)}

    def create(self, session: Session, name: str, columns: pa.Schema) -> None:
        session.run(f"CREATE TABLE {name} ({_columns(columns)})")
        for field in columns:
            if field.type == pa.binary():  # already compressed
                session.run(f"ALTER TABLE {name} ALTER {field.name} SET STORAGE EXTERNAL")
        shard_key = "trace_id" if name == "observation" else "task_id"
        if shard_key in columns.names and session.rows("SELECT 1 FROM pg_extension WHERE extname = 'citus'"):
            session.run("SELECT create_distributed_table($name, $key)", name=name, key=shard_key)
        for index in _INDEXES.get(name, ("(task_id)",) if "task_id" in columns.names else ()):
            session.run(f"CREATE INDEX ON {name} {index}")

    def close(self) -> None:
        self._pool.close()


def _without_password(url: str) -> str:
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:
        raise UserError(_BAD_URL) from None
    host, port, database = (str(given.get(part, "")) for part in ("host", "port", "dbname"))
    if "@" in host + database or not re.fullmatch(r"[\d,]*", port):
        raise UserError(_BAD_URL)
    return f"postgresql://{host}{':' * bool(port)}{port}/{database}"


def _configure(connection: psycopg.Connection[Any]) -> None:
    connection.adapters.register_loader("numeric", _NumberLoader)
    # An acknowledgement promises that the commit is on disk, whatever the server's default is.
    if connection.execute("SHOW synchronous_commit").fetchone() == ("off",):
        connection.execute("SET synchronous_commit = on")
    connection.execute("SET jit = off; SET work_mem = '64MB'; SET timezone = 'UTC'; SET default_statistics_target = 5")
    connection.execute("; ".join(f"SET tcp_{name} = {value}" for name, value in _KEEPALIVES.items()))
    connection.commit()


def _columns(columns: pa.Schema) -> str:
    """Text is ordered by its bytes, as in DuckDB."""
    collated = ' COLLATE "C"'
    return ", ".join(
        f"{field.name} {sql_type(field.type)}{collated * (field.type == pa.string())}" for field in columns
    )
