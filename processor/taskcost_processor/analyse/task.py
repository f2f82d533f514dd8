"""One task in full: its runs, their calls, and every verdict on it."""

from collections import defaultdict
from typing import Any

from taskcost_processor.analyse.measure import spend_by_kind
from taskcost_processor.analyse.selection import storable
from taskcost_processor.analyse.terms import STATUS, Parameters, Terms
from taskcost_processor.errors import NotFound
from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.packed import unpack
from taskcost_processor.ledger.schema import TOKENS
from taskcost_processor.ledger.verdicts import holding_verdicts
from taskcost_semconv.money import to_usd
from taskcost_semconv.times import SECOND, to_rfc3339
from taskcost_semconv.usage import TOKEN_KINDS

_STEP_COLUMNS = "coalesce(run_id, trace_id) AS run_id, kind, model, tool, evaluator, source, calls, cost, control"


def task(session: Session, terms: Terms, parameters: Parameters) -> dict[str, Any]:
    return tasks(session, terms, [storable(parameters["id"])])[0]


def tasks(session: Session, terms: Terms, ids: list[str]) -> list[dict[str, Any]]:
    """Finding a task by its id is a scan, which several can share."""
    if not ids:
        return []
    named = {f"id_{index}": task_id for index, task_id in enumerate(ids)}
    among = f"WHERE task_id IN ({', '.join(f'${name}' for name in named)})"
    totals = session.rows(f"SELECT *, {STATUS} AS status FROM task_total {among}", **named, **terms.sql)
    found, outcomes = {row["task_id"]: row for row in totals}, defaultdict(list)
    for row in session.rows(f"SELECT * FROM outcome {among} ORDER BY at_ns, verdict, id", **named):
        outcomes[row["task_id"]].append(_outcome(row))
    return [
        _tree(session, terms, found[task_id], outcomes[task_id])
        if task_id in found
        else _verdicts_alone(session, task_id, outcomes[task_id])
        for task_id in ids
    ]


def _verdicts_alone(session: Session, task_id: str, outcomes: list[Row]) -> dict[str, Any]:
    if not outcomes:
        raise NotFound(
            f"there is no task {task_id!r:.80} in the ledger. Check the id, and that its sender has flushed."
        )
    status = session.rows(holding_verdicts("(SELECT * FROM outcome WHERE task_id = $id)"), id=task_id)[0]["verdict"]
    return {"task_id": task_id, "status": status, "usd": 0.0, "runs": [], "outcomes": outcomes}


def _tree(session: Session, terms: Terms, row: Row, outcomes: list[Row]) -> dict[str, Any]:
    own = {"id": row["task_id"], "first": row["presented_ns"], "last": row["last_ns"]}
    of_task = "WHERE task_id = $id AND start_ns BETWEEN $first AND $last"
    steps = defaultdict(list)
    for step in session.rows(
        f"SELECT {_STEP_COLUMNS}, start_ns, end_ns, {', '.join(TOKENS)} FROM observation {of_task} "
        "AND kind IN ('call', 'tool') AND dropped = 0 ORDER BY start_ns, calls DESC, id",
        **own,
    ):
        steps[step["run_id"]].append(_step(step))
    runs = session.rows(f"SELECT * FROM run_total {of_task} ORDER BY start_ns, attempt, run_id", **own)
    tags = session.rows(f"SELECT name, tag FROM task_tag {of_task} ORDER BY name", **own)
    return {
        **{name: row[name] for name in ("task_id", "status", "type", "variant", "value", "trace_id")},
        "tags": {tag["name"]: tag["tag"] for tag in tags},
        "presented_at": to_rfc3339(row["presented_ns"]),
        "seconds": (row["last_ns"] - row["presented_ns"]) / SECOND,
        "late": row["verdict"] is not None and row["first_verdict_ns"] - row["last_ns"] > terms.window_ns,
        "people_usd": _optional_usd(row["people_cost"]),
        **_spend(row),
        "runs": [_run(run) | {"steps": steps[run["run_id"]]} for run in runs],
        "outcomes": outcomes,
    }


def _spend(row: Row) -> dict[str, Any]:
    counts = {name: row[name] for name in ("calls", "unpriced_calls", "estimated_calls")}
    return {"usd": to_usd(row["cost"]), **counts, **spend_by_kind(row)}


def _times(row: Row) -> dict[str, Any]:
    return {"started_at": to_rfc3339(row["start_ns"]), "seconds": (row["end_ns"] - row["start_ns"]) / SECOND}


def _run(row: Row) -> dict[str, Any]:
    facts = ("run_id", "attempt", "retry", "parent_run_id", "branch", "ended_reason", "trace_id")
    return {**{name: row[name] for name in facts}, **_times(row), **_spend(row)}


def _step(row: Row) -> dict[str, Any]:
    return {
        "kind": row["kind"],
        "name": row["model"] or row["tool"],
        "role": "evaluator" if row["evaluator"] else "agent",
        "usd": None if row["source"] == "unpriced" and row["calls"] and not row["cost"] else to_usd(row["cost"]),
        "source": row["source"] if row["calls"] or row["cost"] else None,
        "tokens": dict(zip(TOKEN_KINDS, (row[name] for name in TOKENS), strict=True)),
        "control": unpack(row["control"]),
        **_times(row),
    }


def _outcome(row: Row) -> dict[str, Any]:
    return {
        "outcome": row["verdict"],
        "at": to_rfc3339(row["at_ns"]),
        "usd": _optional_usd(row["people_cost"]),
        "criterion": row["criterion"],
        "correction": row["correction"],
    }


def _optional_usd(nanos: int | None) -> float | None:
    return None if nanos is None else to_usd(nanos)
