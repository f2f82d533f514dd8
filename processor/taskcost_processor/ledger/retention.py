"""Removes old tasks whole, so that every task that is left still has its full cost."""

from __future__ import annotations

from taskcost_processor.ledger.engine import Session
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
    session.run(
        """DELETE FROM outcome WHERE received_ns < $before
           AND NOT EXISTS (SELECT 1 FROM task_total t WHERE t.task_id = outcome.task_id)""",
        before=before_ns,
    )
    return int(session.rows("SELECT count(*) AS tasks FROM expired")[0]["tasks"])
