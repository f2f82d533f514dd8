"""OTLP requests that wait for the trace backend. Only rollups and the SDK's own records are kept here."""

import secrets
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from taskcost_processor.ledger.engine import Session

TABLES = {
    "forward_queue": pa.schema(
        {
            "id": pa.int64(),
            "queued_ns": pa.int64(),
            "size": pa.int64(),
            "of_rollups": pa.bool_(),
            "request": pa.binary(),
        }
    )
}


class Backlog(NamedTuple):
    requests: int
    oldest_ns: int | None


def add(session: Session, requests: Iterable[bytes], *, rollup: bool = False) -> None:
    for request in requests:
        session.run(
            "INSERT INTO forward_queue VALUES ($id, $now, $size, $rollup, $request)",
            id=secrets.randbits(63),
            now=time.time_ns(),
            size=len(request),
            rollup=rollup,
            request=request,
        )


def backlog(session: Session) -> Backlog:
    return Backlog(**session.rows("SELECT count(*) AS requests, min(queued_ns) AS oldest_ns FROM forward_queue")[0])


def size(session: Session, *, rollups_only: bool = False) -> int:
    query = "SELECT coalesce(sum(size), 0) AS size FROM forward_queue WHERE of_rollups OR NOT $only"
    return int(session.rows(query, only=rollups_only)[0]["size"])


def oldest(session: Session, most_bytes: int) -> dict[int, bytes]:
    """By id, as many of the oldest requests as fit, and always one if any waits."""
    fitting = session.rows(
        """SELECT id FROM (
               SELECT id, size, sum(size) OVER (ORDER BY queued_ns, id) AS reached FROM forward_queue
           ) sized WHERE reached <= $most OR reached = size""",
        most=most_bytes,
    )
    if not fitting:
        return {}
    chosen = _with_ids([row["id"] for row in fitting])
    return {row["id"]: bytes(row["request"]) for row in session.rows(f"SELECT id, request {chosen} ORDER BY queued_ns")}


def overflowing(session: Session, most_bytes: int) -> list[int]:
    """The oldest requests, without which the rest would fit. Rollups are never among them."""
    query = """SELECT id FROM (
                   SELECT id, of_rollups, sum(size) OVER (ORDER BY of_rollups DESC, queued_ns DESC, id) AS reached
                   FROM forward_queue
               ) sized WHERE reached > $most AND NOT of_rollups """
    return [row["id"] for row in session.rows(query, most=most_bytes)]


def remove(session: Session, ids: Sequence[int]) -> None:
    session.run(f"DELETE {_with_ids(ids)}")


def _with_ids(ids: Sequence[int]) -> str:
    return f"FROM forward_queue WHERE id IN ({', '.join(map(str, ids))})"
