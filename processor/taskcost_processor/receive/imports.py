"""How an import travels: as Parquet, so that a million verdicts fit in one request and are stored all or none."""

import time

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from taskcost_processor.errors import UserError
from taskcost_processor.ledger.schema import OUTCOME
from taskcost_processor.receive.decode import MAX_LABEL_LENGTH
from taskcost_processor.receive.outcomes import SAID, identified
from taskcost_semconv import attributes as names
from taskcost_semconv.money import MAX_USD, NANOS_PER_USD
from taskcost_semconv.times import LATEST

MAX_IMPORTED = 5_000_000


def to_parquet(said: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(said, sink, compression="zstd", use_dictionary=["verdict", "criterion", "type", "variant"])
    return bytes(sink.getvalue())


def outcomes_from_parquet(body: bytes) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(body))
        if not file.schema_arrow.equals(SAID):
            raise ValueError("its columns are not those of this release")
        if file.metadata.num_rows > MAX_IMPORTED:
            raise ValueError(f"it holds more than {MAX_IMPORTED:,} verdicts")
        now = time.time_ns()
        parts = [identified(_valid(pa.table(batch)), now) for batch in file.iter_batches(16_384, use_threads=False)]
    except (ValueError, OSError, pa.ArrowException) as error:
        raise UserError(
            f"the body is not an import ({str(error).partition(chr(10))[0]!s:.120}). None was stored. "
            "Send files with `taskcost outcomes import`, or JSON to /api/outcomes."
        ) from None
    return pa.concat_tables(parts) if parts else OUTCOME.empty_table()


def _valid(said: pa.Table) -> pa.Table:
    """What `checked` ensures of one outcome, for whole columns."""
    said.validate(full=True)

    def within(values: pa.ChunkedArray, least: int, most: int) -> pa.ChunkedArray:
        return pc.and_(pc.greater_equal(values, least), pc.less_equal(values, most))

    def storable(name: str, longest: int) -> pa.ChunkedArray:
        return pc.and_not(within(pc.utf8_length(said[name]), 1, longest), pc.match_substring(said[name], "\0"))

    sound = {
        "task_id": storable("task_id", names.MAX_ID_LENGTH).fill_null(False),
        "verdict": pc.is_in(said["verdict"], pa.array(names.VERDICTS)),
        "people_cost": within(said["people_cost"], 0, MAX_USD * NANOS_PER_USD),
        "correction": said["correction"].is_valid(),
        **{name: within(said[name], 0, LATEST - 1) for name in ("at_ns", "presented_ns")},
        **{name: storable(name, MAX_LABEL_LENGTH) for name in ("criterion", "type", "variant")},
    }
    for name, passed in sound.items():
        if not pc.all(passed, min_count=0).as_py():
            raise ValueError(f"a value of {name} is out of range")
    return said
