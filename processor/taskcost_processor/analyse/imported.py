"""What a file of verdicts would add to the ledger, and which of them would count for nothing."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from taskcost_processor.analyse.similar_ids import doubles, similar_tasks
from taskcost_processor.errors import UserError
from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.schema import OUTCOME
from taskcost_processor.ledger.verdicts import holding_verdicts
from taskcost_semconv.attributes import VERDICTS

_MOST_LISTED = 1000


def new_outcomes(session: Session, outcomes: pa.Table) -> tuple[pa.Table, dict[str, Any]]:
    """The outcomes that the ledger lacks, and an account of them all."""
    rows = outcomes.select(["id", "task_id", "verdict"]).append_column("place", pa.array(np.arange(len(outcomes))))
    session.stage("offered", rows.append_column("presented", outcomes["presented_ns"].is_valid()))
    session.stage(
        "taskless",
        """SELECT f.place, f.task_id, f.verdict, f.presented
           FROM offered f LEFT JOIN task_total t ON t.task_id = f.task_id WHERE t.task_id IS NULL""",
    )
    _refuse_doubles(session)
    known = session.table("SELECT id FROM outcome WHERE id IN (SELECT id FROM offered)")["id"].to_numpy()
    ids, first = np.unique(outcomes["id"].to_numpy(), return_index=True)
    new = outcomes.take(np.sort(first[~np.isin(ids, known, assume_unique=True)]))
    unmatched = session.rows(
        f"""SELECT task_id, verdict, count(*) OVER () AS total FROM taskless
            WHERE NOT presented ORDER BY place LIMIT {_MOST_LISTED}"""
    )
    counts = {each["values"]: each["counts"] for each in pc.value_counts(outcomes["verdict"]).to_pylist()}
    similar = similar_tasks(session, [row["task_id"] for row in unmatched])
    overruled = _overruled(session, outcomes)
    return new, {
        "received": len(outcomes),
        "new": len(new),
        "verdicts": {verdict: counts.get(verdict, 0) for verdict in VERDICTS},
        "unmatched": unmatched[0]["total"] if unmatched else 0,
        "unmatched_verdicts": [
            {"task_id": row["task_id"], "outcome": row["verdict"], "similar_task": similar.get(row["task_id"])}
            for row in unmatched
        ],
        "overruled": overruled[0]["total"] if overruled else 0,
        "overruled_verdicts": [{name: row[name] for name in ("task_id", "outcome", "status")} for row in overruled],
    }


def _refuse_doubles(session: Session) -> None:
    """A misspelt id is harmless until it makes a task. Then its ticket counts twice."""
    if not session.rows("SELECT 1 FROM taskless WHERE presented LIMIT 1"):
        return
    unnamed = "NOT EXISTS (SELECT 1 FROM offered WHERE offered.task_id = alike.similar_task)"
    for row in doubles(session, "taskless", 1, unnamed):
        raise UserError(
            f"the row with the id {row['task_id']!r:.60} matches no task, but there is a task "
            f"{row['similar_task']!r:.60} (ids like it: {row['total']:,}). The file makes tasks of tickets that no "
            "agent ran, so ids spelled otherwise would count tickets twice. Spell them alike, as with --id-prefix or "
            "--id-digits; or, if it is another ticket, leave it out with --skip-if and give it to `taskcost outcome`. "
            "Nothing was imported."
        )


def _overruled(session: Session, outcomes: pa.Table) -> list[Row]:
    """The tasks on which the file's verdict does not hold once the ledger's own are set beside it."""
    contested = session.table(
        "SELECT DISTINCT f.task_id FROM offered f JOIN outcome o ON o.task_id = f.task_id AND o.verdict <> f.verdict"
    )
    if not len(contested):
        return []
    columns = ", ".join(OUTCOME.names)
    session.stage("disputed", outcomes.filter(pc.is_in(outcomes["task_id"], contested["task_id"])))
    session.stage("recorded", f"SELECT {columns} FROM outcome WHERE task_id IN (SELECT task_id FROM disputed)")
    session.stage(
        "together",
        f"""SELECT {columns} FROM recorded UNION ALL
            SELECT {columns} FROM disputed WHERE NOT EXISTS (SELECT 1 FROM recorded WHERE recorded.id = disputed.id)""",
    )
    return session.rows(
        f"""SELECT task_id, told.verdict AS outcome, held.verdict AS status, count(*) OVER () AS total
            FROM ({holding_verdicts("disputed")}) told JOIN ({holding_verdicts("together")}) held USING (task_id)
            WHERE told.verdict <> held.verdict ORDER BY held.verdict, task_id LIMIT {_MOST_LISTED}"""
    )
