"""Where a batch is durable from its acknowledgement until it is folded in.

Adding one row costs the same however many columns a batch has, and needs no look at what is already stored.
"""

import secrets
import time
from typing import NamedTuple

import pyarrow as pa

from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.schema import OBSERVATION, OUTCOME

_PACKING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_UNPACKING = pa.ipc.IpcReadOptions(use_threads=False)


class Batch(NamedTuple):
    observations: pa.Table = OBSERVATION.empty_table()
    outcomes: pa.Table = OUTCOME.empty_table()

    @property
    def size(self) -> int:
        return len(self.observations) + len(self.outcomes)

    @property
    def weight(self) -> int:
        """The work and memory of folding it in, counted in observations."""
        return len(self.observations) + (len(self.outcomes) + 2) // 3


def add(session: Session, batch: Batch) -> None:
    session.run(
        "INSERT INTO inbox VALUES ($id, $received, $size, $observations, $outcomes)",
        id=secrets.randbits(63),
        received=time.time_ns(),
        size=batch.weight,
        observations=_serialised(batch.observations),
        outcomes=_serialised(batch.outcomes),
    )


def waiting(session: Session) -> list[tuple[int, int]]:
    """Each waiting batch's id and size, oldest first."""
    return [(row["id"], row["size"]) for row in session.rows("SELECT id, size FROM inbox ORDER BY received_ns, id")]


def take(session: Session, ids: list[int]) -> Batch:
    chosen = f"FROM inbox WHERE id IN ({', '.join(map(str, ids))})"
    rows = session.rows(f"SELECT observations, outcomes {chosen} ORDER BY received_ns, id")
    session.run(f"DELETE {chosen}")
    return Batch._make(
        pa.concat_tables(
            [empty, *(pa.ipc.open_stream(row[part], options=_UNPACKING).read_all() for row in rows if row[part])]
        ).combine_chunks()
        for part, empty in Batch()._asdict().items()
    )


def _serialised(table: pa.Table) -> bytes | None:
    if not len(table):
        return None
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_PACKING) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
