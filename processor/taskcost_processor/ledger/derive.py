"""Derives runs and tasks again, from everything that is known of them, so that order of arrival cannot matter."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from taskcost_processor.ledger import followers, rollup, verdicts
from taskcost_processor.ledger.counting import SUPERSEDED, TRACE_REACH
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.schema import OBSERVATION, RUN_TOTAL, SPEND, TASK_SPANS, TASK_VERDICT, TIMES, WORK_COSTS
from taskcost_processor.ledger.stretches import observations_within

_OF_CHANGED_TASKS = "task_id IN (SELECT task_id FROM changed)"
_UNCHANGED = "NOT EXISTS (SELECT 1 FROM changed WHERE changed.task_id = b.task_id)"
_SET_BY_VERDICTS = [name for name in TASK_VERDICT.names if name not in ("presented_ns", "last_ns")]
_COUNTED = ("runs", "attempts", *SPEND, *WORK_COSTS, *TIMES)  # all zero for a task that no agent ran


def again(
    session: Session, observations: pa.Table, judged: pa.ChunkedArray | None = None, added: pa.Table | None = None
) -> None:
    """`observations` has the `task_id` and `start_ns` of each one added or changed, and `judged` the tasks that have
    new outcomes. `added` has the new observations whole, for the followers."""
    marked = (OBSERVATION.empty_table() if added is None else added).select(["task_id", "kind", "dropped", "control"])
    session.stage("marked_now", marked.filter(marked["control"].is_valid()))
    spans = (
        observations.drop_null()
        .group_by("task_id", use_threads=False)
        .aggregate([("start_ns", "min"), ("start_ns", "max")])
    )
    judged_chunks = [] if judged is None else judged.chunks
    touched = pc.unique(pa.chunked_array([*spans["task_id"].chunks, *judged_chunks], pa.string()))
    session.stage("touched", pa.table({"task_id": touched}))
    session.stage("changed", spans.select(["task_id"]))
    before = f"SELECT {verdicts.FROM_SPANS}, {', '.join(TASK_VERDICT.names)} FROM task_total"
    session.stage("task_before", f"{before} WHERE task_id IN (SELECT task_id FROM touched)")
    session.stage("history", "SELECT * FROM outcome WHERE task_id IN (SELECT task_id FROM touched)")

    # A verdict on a task whose spans are as they were changes a few columns of its row, and reads no observation.
    only_judged = f"SELECT {verdicts.FROM_SPANS} FROM task_before b WHERE start_ns IS NOT NULL AND {_UNCHANGED}"
    if len(spans):
        _replace_spend(session, spans)
        session.stage(
            "task_after", verdicts.judged(f"{only_judged} UNION ALL SELECT {verdicts.FROM_SPANS} FROM task_spans")
        )
    else:
        for name in ("model_before", "model_after"):
            session.stage(name, "SELECT * FROM task_model WHERE false")
        session.stage("task_after", verdicts.judged(only_judged))
    _write_tasks(session, len(spans) > 0, any(map(len, judged_chunks)))
    followers.follow(session)


def _write_tasks(session: Session, spans_changed: bool, any_judged: bool) -> None:
    replaced = f"FROM task_before b WHERE start_ns IS NULL OR NOT {_UNCHANGED}"
    (earliest,) = session.rows(f"SELECT min(presented_ns) AS ns {replaced}")
    if earliest["ns"] is not None:
        session.run(
            f"DELETE FROM task_total WHERE presented_ns >= $ns AND task_id IN (SELECT task_id {replaced})", **earliest
        )
    judged = ", ".join(f"a.{name}" for name in TASK_VERDICT.names)
    if any_judged:
        session.run(
            f"""UPDATE task_total SET {", ".join(f"{name} = b.{name}" for name in _SET_BY_VERDICTS)}
                FROM (SELECT * FROM task_after b WHERE start_ns IS NOT NULL AND {_UNCHANGED}) b
                WHERE task_total.task_id = b.task_id"""
        )
    if spans_changed:
        session.run(
            f"""INSERT INTO task_total SELECT {", ".join(f"s.{name}" for name in TASK_SPANS.names)}, {judged}
                FROM task_spans s JOIN task_after a ON a.task_id = s.task_id ORDER BY a.presented_ns"""
        )
    session.run(
        f"""INSERT INTO task_total (task_id, mixed, {", ".join((*_COUNTED, *TASK_VERDICT.names))})
            SELECT task_id, false, {"0, " * len(_COUNTED)}{judged} FROM task_after a WHERE start_ns IS NULL"""
    )


def _replace_spend(session: Session, spans: pa.Table) -> None:
    known = session.table(
        f"SELECT start_ns, end_ns FROM task_before WHERE start_ns IS NOT NULL AND {_OF_CHANGED_TASKS}"
    )
    starts = np.concatenate([spans["start_ns_min"].to_numpy(), known["start_ns"].to_numpy()])
    ends = np.concatenate([spans["start_ns_max"].to_numpy(), known["end_ns"].to_numpy()])
    # A span that carries a verdict is outside its task's time until a call turns up within it.
    carriers = f"kind = 'verdict' AND {_OF_CHANGED_TASKS}"
    carriers = observations_within(starts - TRACE_REACH, ends + TRACE_REACH, "start_ns", carriers)
    carried = session.table(carriers)["start_ns"].to_numpy()
    starts, ends = np.concatenate([starts, carried]), np.concatenate([ends, carried])
    observed = observations_within(starts, ends, "*", f"{_OF_CHANGED_TASKS} AND dropped < {SUPERSEDED}")

    stale = f"start_ns >= {pc.min(known['start_ns'])} AND {_OF_CHANGED_TASKS}" if len(known) else "false"
    session.stage("model_before", f"SELECT * FROM task_model WHERE {stale}")
    if len(known):
        for table in ("run_total", "task_model", "task_tag"):
            session.run(f"DELETE FROM {table} WHERE {stale}")

    session.stage("slice", rollup.slices(observed))
    session.run(rollup.RANK_LABELS)
    session.run(rollup.DELETE_BARE_VERDICTS)
    session.stage("run_after", rollup.RUNS)
    session.stage("model_after", rollup.MODELS)
    session.stage("busy", rollup.busy_times(observed))
    session.stage("task_spans", rollup.TASKS)
    session.run(f"INSERT INTO run_total SELECT {', '.join(RUN_TOTAL.names)} FROM run_after ORDER BY start_ns")
    session.run("INSERT INTO task_model SELECT * FROM model_after ORDER BY start_ns")
    session.run(f"INSERT INTO task_tag {rollup.TAGS}")
