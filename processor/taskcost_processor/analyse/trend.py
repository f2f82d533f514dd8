"""The measure over time, and how tasks spread over cost."""

from typing import Any

from taskcost_processor.analyse.measure import BRIEF_SUMS, brief
from taskcost_processor.analyse.selection import Selection
from taskcost_processor.analyse.terms import IN_PERIOD, STATUS, Terms
from taskcost_processor.ledger.engine import Session
from taskcost_semconv.money import NANOS_PER_USD
from taskcost_semconv.times import DAY, HOUR, LATEST, SECOND, to_rfc3339

BINS_PER_DECADE = 10
_STEPS = (SECOND, 10 * SECOND, 60 * SECOND, 600 * SECOND, HOUR, 6 * HOUR, DAY, 7 * DAY, 28 * DAY, 364 * DAY, LATEST)
_TASKS_PER_POINT, _FEWEST_POINTS, _MOST_POINTS = 100, 8, 31


def trend(session: Session, terms: Terms) -> dict[str, Any]:
    """All the period's tasks, by when they were presented. A step in which none was has no point."""
    (span,) = session.rows(
        f"""SELECT count(*) AS tasks, coalesce(max(presented_ns) - min(presented_ns), 0) AS ns
            FROM task_total WHERE {IN_PERIOD}""",
        **terms.sql,
    )
    points = min(_MOST_POINTS, max(_FEWEST_POINTS, span["tasks"] // _TASKS_PER_POINT))
    step = next(step for step in _STEPS if span["ns"] < step * points)
    rows = session.rows(
        f"""SELECT presented_ns - presented_ns % {step} AS from_ns, {BRIEF_SUMS}
            FROM task_total WHERE {IN_PERIOD} GROUP BY 1 ORDER BY 1""",
        **terms.sql,
    )
    return {
        "step_seconds": step // SECOND,
        "points": [{"from": to_rfc3339(row["from_ns"]), **brief(row, terms)} for row in rows],
    }


def distribution(session: Session, chosen: Selection) -> list[dict[str, Any]]:
    """Tasks by status and by `bin`, which starts at 10 ** (bin / BINS_PER_DECADE) dollars and is None for $0."""
    dollars = f"CAST(nullif(cost, 0) AS DOUBLE PRECISION) / {NANOS_PER_USD}"
    return session.rows(
        f"""SELECT CAST(floor(log10({dollars}) * {BINS_PER_DECADE} + 1e-9) AS INTEGER) AS bin, {STATUS} AS status,
                   count(*) AS tasks, sum(cost) AS cost
            FROM task_total WHERE {chosen.where} GROUP BY 1, 2 ORDER BY 1, 2""",
        **chosen.sql,
    )
