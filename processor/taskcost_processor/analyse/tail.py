"""The tail: what the valuable tasks get, how much the dearest runs take, and which tasks those are."""

from typing import Any

from taskcost_processor.analyse.measure import BRIEF_SUMS, brief, ratio
from taskcost_processor.analyse.report import total
from taskcost_processor.analyse.selection import Selection, octave
from taskcost_processor.analyse.terms import STATUS, Parameters, Terms
from taskcost_processor.errors import UserError
from taskcost_processor.ledger.engine import Row, Session
from taskcost_semconv.money import to_usd
from taskcost_semconv.times import SECOND

_TOP_PERCENTS = (1, 5, 10, 25)
# A segment by value ends at the first band that takes it past one of these shares of the tasks, from the top.
_SEGMENT_ENDS = (0.01, 0.1, 0.5)
_MOST_TASKS = 1000


def tail(session: Session, terms: Terms, parameters: Parameters) -> dict[str, Any]:
    limit = parameters.get("limit") or "10"
    if not (limit.isdecimal() and len(limit) < 9 and int(limit) <= _MOST_TASKS):
        raise UserError(f"limit must be a whole number up to {_MOST_TASKS:,}, not {limit!r:.40}")
    chosen = Selection.read(session, terms, parameters)
    labels = {name: value for name, value in chosen.sql.items() if name not in terms.sql}
    return {
        **chosen.described,
        "total": total(session, terms, chosen.where, **labels),
        "by_value": by_value(session, terms, chosen),
        "dearest_runs": _dearest_runs(session, chosen),
        "dearest_tasks": dearest_tasks(session, chosen, int(limit)),
    }


def by_value(session: Session, terms: Terms, chosen: Selection) -> list[dict[str, Any]]:
    """From the most valuable down, and last the tasks with no value. Empty where no task has one."""
    bands = session.rows(
        f"""SELECT min(value) AS least, max(value) AS most, {BRIEF_SUMS} FROM task_total WHERE {chosen.where}
            GROUP BY {octave("value")} ORDER BY 1 DESC NULLS LAST""",
        **chosen.sql,
    )
    valued = [band for band in bands if band["least"] is not None]
    everything, above = sum(band["tasks"] for band in valued), 0
    merged: dict[int, list[Row]] = {}
    for band in valued:
        merged.setdefault(sum(above / everything >= end for end in _SEGMENT_ENDS), []).append(band)
        above += band["tasks"]
    segments = [*merged.values(), *([band] for band in bands[len(valued) :])] if valued else []
    return [
        {
            "value_from": segment[-1]["least"],
            "value_to": segment[0]["most"],
            **brief({name: sum(band[name] or 0 for band in segment) for name in segment[0]}, terms),
        }
        for segment in segments
    ]


def _dearest_runs(session: Session, chosen: Selection) -> list[dict[str, Any]]:
    """What lies above a percentile, plus the percentile itself for each run in the top, is right through ties."""
    quantiles = ", ".join(str(1 - percent / 100) for percent in _TOP_PERCENTS)
    tops = ", ".join(
        f"max(cuts[{index}]) AS cut_{percent}, sum(greatest(cost - cuts[{index}], 0)) AS above_{percent}"
        for index, percent in enumerate(_TOP_PERCENTS, 1)
    )
    (row,) = session.rows(
        f"""WITH runs AS MATERIALIZED (
                SELECT cost FROM run_total
                WHERE start_ns >= $since AND task_id IN (SELECT task_id FROM task_total WHERE {chosen.where})
            ), cut AS MATERIALIZED (
                SELECT percentile_disc(ARRAY[{quantiles}]) WITHIN GROUP (ORDER BY cost) AS cuts FROM runs
            )
            SELECT count(*) AS runs, sum(cost) AS cost, {tops} FROM runs, cut""",
        **chosen.sql,
    )
    return [
        {
            "share_of_runs": percent / 100,
            "from_usd": to_usd(row[f"cut_{percent}"]),
            "share_of_spend": ratio(
                row[f"above_{percent}"] + row[f"cut_{percent}"] * row["runs"] * percent / 100, row["cost"]
            ),
        }
        for percent in _TOP_PERCENTS
        if row["cost"] and row["runs"] * percent >= 100
    ]


def dearest_tasks(session: Session, chosen: Selection, limit: int) -> list[dict[str, Any]]:
    facts = ("task_id", "type", "variant", "value", "runs", "calls", "unpriced_calls", "trace_id")
    rows = session.rows(
        f"""SELECT {", ".join(facts)}, {STATUS} AS status, cost, last_ns - presented_ns AS elapsed_ns
            FROM task_total WHERE {chosen.where} ORDER BY cost DESC, task_id LIMIT {limit}""",
        **chosen.sql,
    )
    return [
        {name: row[name] for name in (*facts, "status")}
        | {"usd": to_usd(row["cost"]), "seconds": row["elapsed_ns"] / SECOND}
        for row in rows
    ]
