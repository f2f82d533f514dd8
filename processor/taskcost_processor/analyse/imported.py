"""What a file of verdicts would add to the ledger, and which of them would count for nothing."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.schema import OUTCOME
from taskcost_processor.ledger.verdicts import holding_verdicts
from taskcost_semconv.attributes import VERDICTS

_MOST_LISTED = 1000
_CORES = pa.schema({"core": pa.string()})


def new_outcomes(session: Session, outcomes: pa.Table) -> tuple[pa.Table, dict[str, Any]]:
    """The outcomes that the ledger lacks, and an account of them all."""
    rows = outcomes.select(["id", "task_id", "verdict"]).append_column("place", pa.array(np.arange(len(outcomes))))
    session.stage("offered", rows.append_column("presented", outcomes["presented_ns"].is_valid()))
    known = session.table("SELECT id FROM outcome WHERE id IN (SELECT id FROM offered)")["id"].to_numpy()
    ids, first = np.unique(outcomes["id"].to_numpy(), return_index=True)
    new = outcomes.take(np.sort(first[~np.isin(ids, known, assume_unique=True)]))
    unmatched = session.rows(
        f"""SELECT task_id, verdict, count(*) OVER () AS total FROM offered
            WHERE NOT presented AND NOT EXISTS (SELECT 1 FROM task_total t WHERE t.task_id = offered.task_id)
            ORDER BY place LIMIT {_MOST_LISTED}"""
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


def _overruled(session: Session, outcomes: pa.Table) -> list[Row]:
    """The tasks on which the file's verdict does not hold once the ledger's own are set beside it."""
    contested = session.table(
        "SELECT DISTINCT f.task_id FROM offered f JOIN outcome o ON o.task_id = f.task_id AND o.verdict <> f.verdict"
    )
    if not len(contested):
        return []
    columns = ", ".join(OUTCOME.names)
    session.stage("disputed", outcomes.filter(pc.is_in(outcomes["task_id"], contested["task_id"])))
    session.stage(
        "together",
        f"""SELECT {columns} FROM outcome WHERE task_id IN (SELECT task_id FROM disputed) UNION ALL
            SELECT {columns} FROM disputed WHERE NOT EXISTS (SELECT 1 FROM outcome WHERE outcome.id = disputed.id)""",
    )
    return session.rows(
        f"""SELECT task_id, told.verdict AS outcome, held.verdict AS status, count(*) OVER () AS total
            FROM ({holding_verdicts("disputed")}) told JOIN ({holding_verdicts("together")}) held USING (task_id)
            WHERE told.verdict <> held.verdict ORDER BY held.verdict, task_id LIMIT {_MOST_LISTED}"""
    )


def similar_tasks(session: Session, ids: list[str]) -> dict[str, str]:
    """For ids that match no task, one that differs only in leading zeros, a prefix, letter case or digit grouping."""
    if not ids:
        return {}
    before = "abcdefghijklmnopqrstuvwxyz-_#0"

    def core(task_id: str) -> str:
        return re.sub(r"(?<=\d)[,. '](?=\d{3})|[.,]0+$", "", task_id).lower().lstrip(before)

    session.stage("sought", pa.table({"core": sorted({core(task_id) for task_id in ids} - {""})}, _CORES))
    found = session.rows(
        """SELECT core, min(task_id) AS task_id
           FROM task_total JOIN sought ON core = ltrim(lower(task_id), $before) GROUP BY core""",
        before=before,
    )
    by_core = {row["core"]: row["task_id"] for row in found}
    return {task_id: by_core[core(task_id)] for task_id in ids if core(task_id) in by_core}
