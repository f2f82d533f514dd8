"""Removes old tasks whole, so that every task that is left still has its full cost."""

import pyarrow as pa
import pyarrow.compute as pc

from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.inbox import Batch
from taskcost_processor.ledger.schema import TABLES


def prune(session: Session, before_ns: int) -> int:
    recently_judged = "SELECT 1 FROM outcome o WHERE o.task_id = t.task_id AND o.received_ns >= $before"
    session.stage(
        "expired",
        f"SELECT task_id FROM task_total t WHERE last_ns < $before AND NOT EXISTS ({recently_judged})",
        before=before_ns,
    )
    for name, columns in TABLES.items():
        if "task_id" in columns.names:
            session.run(f"DELETE FROM {name} WHERE task_id IN (SELECT task_id FROM expired)")
    session.run("DELETE FROM observation WHERE task_id IS NULL AND start_ns < $before", before=before_ns)
    carriers = "FROM observation WHERE kind IN ('outcome', 'verdict') AND start_ns < $before"
    session.stage("judged", f"SELECT DISTINCT task_id {carriers}", before=before_ns)
    session.stage("living", "SELECT task_id FROM task_total WHERE task_id IN (SELECT task_id FROM judged)")
    session.run(f"DELETE {carriers} AND task_id NOT IN (SELECT task_id FROM living)", before=before_ns)
    session.run(
        """DELETE FROM outcome WHERE received_ns < $before
           AND NOT EXISTS (SELECT 1 FROM task_total t WHERE t.task_id = outcome.task_id)""",
        before=before_ns,
    )
    session.run("DELETE FROM pruned WHERE before_ns <= $before", before=before_ns)
    session.run("INSERT INTO pruned SELECT $before WHERE NOT EXISTS (SELECT 1 FROM pruned)", before=before_ns)
    return int(session.rows("SELECT count(*) AS tasks FROM expired")[0]["tasks"])


def without_forgotten(session: Session, batch: Batch) -> Batch:
    """Sent again, what has been pruned would count twice, and its verdict would make a task that cost nothing."""
    pruned = session.rows("SELECT before_ns FROM pruned")
    if not pruned:
        return batch
    (spans, outcomes), before_ns = batch, pruned[0]["before_ns"]
    old = pc.less(spans["end_ns"], before_ns)
    if pc.any(old).as_py():
        session.stage("old", spans.select(["task_id"]).filter(old))
        stored = session.table("SELECT task_id FROM task_total WHERE task_id IN (SELECT task_id FROM old)")["task_id"]
        living = pa.chunked_array([*stored.chunks, *spans["task_id"].filter(pc.invert(old)).chunks], pa.string())
        spans = spans.filter(pc.or_(pc.invert(old), pc.is_in(spans["task_id"], living.drop_null())))
    presented = outcomes["presented_ns"]
    presented = pc.if_else(pc.less(presented, before_ns), None, presented)
    return Batch(spans, outcomes.set_column(outcomes.column_names.index("presented_ns"), "presented_ns", presented))
