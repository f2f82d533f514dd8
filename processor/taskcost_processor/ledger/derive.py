"""Derives runs and tasks again, from everything that is known of them, so that order of arrival cannot matter."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from taskcost_processor.ledger import followers, rollup, verdicts
from taskcost_processor.ledger.counting import SUPERSEDED
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.schema import OBSERVATION, RUN_TOTAL, TASK_SPANS
from taskcost_processor.ledger.stretches import observations_within

_OF_CHANGED_TASKS = "task_id IN (SELECT task_id FROM changed)"


def again(
    session: Session, observations: pa.Table, judged: pa.ChunkedArray | None = None, added: pa.Table | None = None
) -> None:
    """`observations` has the `task_id` and `start_ns` of each one added or changed, and `judged` the tasks that have
    new outcomes. `added` has the new observations whole, for the followers."""
    session.stage("observed_now", OBSERVATION.empty_table() if added is None else added)
    spans = (
        observations.drop_null()
        .group_by("task_id", use_threads=False)
        .aggregate([("start_ns", "min"), ("start_ns", "max")])
    )
    judged_chunks = [] if judged is None else judged.chunks
    touched = pc.unique(pa.chunked_array([*spans["task_id"].chunks, *judged_chunks], pa.string()))
    session.stage("touched", pa.table({"task_id": touched}))
    session.stage("changed", spans.select(["task_id"]))
    session.stage("task_before", "SELECT * FROM task_total WHERE task_id IN (SELECT task_id FROM touched)")

    columns = ", ".join(TASK_SPANS.names)
    from_spans = f"SELECT {columns} FROM task_before WHERE start_ns IS NOT NULL"
    if len(spans):
        _replace_spend(session, spans)
        unchanged = "NOT EXISTS (SELECT 1 FROM changed WHERE changed.task_id = task_before.task_id)"
        from_spans += f" AND {unchanged} UNION ALL SELECT {columns} FROM task_spans"
    else:
        for name in ("model_before", "model_after"):
            session.stage(name, "SELECT * FROM task_model WHERE false")
    session.stage("task_after", verdicts.joined_to(from_spans))
    earliest = session.rows("SELECT min(presented_ns) AS ns FROM task_before")[0]["ns"]
    if earliest is not None:
        session.run(
            "DELETE FROM task_total WHERE presented_ns >= $earliest AND task_id IN (SELECT task_id FROM task_before)",
            earliest=earliest,
        )
    session.run("INSERT INTO task_total SELECT * FROM task_after ORDER BY presented_ns")
    followers.follow(session)


def _replace_spend(session: Session, spans: pa.Table) -> None:
    known = session.table(
        f"SELECT start_ns, end_ns FROM task_before WHERE start_ns IS NOT NULL AND {_OF_CHANGED_TASKS}"
    )
    starts = np.concatenate([spans["start_ns_min"].to_numpy(), known["start_ns"].to_numpy()])
    ends = np.concatenate([spans["start_ns_max"].to_numpy(), known["end_ns"].to_numpy()])
    observed = observations_within(starts, ends, "*", f"{_OF_CHANGED_TASKS} AND dropped < {SUPERSEDED}")

    stale = f"start_ns >= {pc.min(known['start_ns'])} AND {_OF_CHANGED_TASKS}" if len(known) else "false"
    session.stage("model_before", f"SELECT * FROM task_model WHERE {stale}")
    if len(known):
        for table in ("run_total", "task_model", "task_tag"):
            session.run(f"DELETE FROM {table} WHERE {stale}")

    session.stage("slice", rollup.slices(observed))
    session.stage("run_after", rollup.RUNS)
    session.stage("model_after", rollup.MODELS)
    session.stage("task_spans", rollup.tasks(observed))
    session.run(f"INSERT INTO run_total SELECT {', '.join(RUN_TOTAL.names)} FROM run_after ORDER BY start_ns")
    session.run("INSERT INTO task_model SELECT * FROM model_after ORDER BY start_ns")
    session.run(f"INSERT INTO task_tag {rollup.TAGS}")
