"""Everything that the page shows, from one snapshot."""

from typing import Any

from taskcost_processor.analyse import tail
from taskcost_processor.analyse.compare import ROLES, compare
from taskcost_processor.analyse.measure import BRIEF_SUMS, brief
from taskcost_processor.analyse.report import report
from taskcost_processor.analyse.selection import Selection
from taskcost_processor.analyse.task import tasks
from taskcost_processor.analyse.terms import Parameters, Terms
from taskcost_processor.analyse.trend import distribution, trend
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.verdicts import MIXED
from taskcost_semconv.money import to_usd

_DEAREST_TASKS = 8
_MOST_GROUPS, _MOST_MODELS = 12, 5


def overview(session: Session, terms: Terms, parameters: Parameters) -> dict[str, Any]:
    chosen = Selection.read(session, terms, {})
    variants = _largest(session, terms, chosen, "variant")
    dearest = tail.dearest_tasks(session, chosen, _DEAREST_TASKS)
    return {
        "report": report(session, terms, parameters),
        "trend": trend(session, terms),
        "distribution": distribution(session, chosen),
        "usd_by_model": _usd_by_model(session, chosen),
        "by_variant": variants,
        "by_type": _largest(session, terms, chosen, "type"),
        "by_value": tail.by_value(session, terms, chosen),
        "comparison": _comparison(session, terms, parameters, variants["groups"]),
        "dearest_tasks": tasks(session, terms, [found["task_id"] for found in dearest]),
    }


def _largest(session: Session, terms: Terms, chosen: Selection, key: str) -> dict[str, Any]:
    rows = session.rows(
        f"""SELECT {key} AS name, min(presented_ns) AS first_ns, count(*) OVER () AS names, {BRIEF_SUMS}
            FROM task_total WHERE {chosen.where} GROUP BY 1 ORDER BY tasks DESC, first_ns, 1 LIMIT {_MOST_GROUPS}""",
        **chosen.sql,
    )
    return {
        "groups": [{"name": row["name"], "first_ns": row["first_ns"], **brief(row, terms)} for row in rows],
        "left_out": rows[0]["names"] - len(rows) if rows else 0,
    }


def _usd_by_model(session: Session, chosen: Selection) -> list[tuple[str, float]]:
    rows = session.rows(
        f"""SELECT model, sum(cost - tool_cost) AS cost, sum(tool_cost) AS tool_cost FROM task_model
            WHERE start_ns >= $since AND task_id IN (SELECT task_id FROM task_total WHERE {chosen.where})
            GROUP BY model ORDER BY 2 DESC, 1""",
        **chosen.sql,
    )
    costs = [
        *((row["model"] or "No model named", row["cost"]) for row in rows[:_MOST_MODELS]),
        ("Other models", sum(row["cost"] for row in rows[_MOST_MODELS:])),
        ("Tools", sum(row["tool_cost"] for row in rows)),
    ]
    return [(name, to_usd(cost)) for name, cost in costs]


def _comparison(
    session: Session, terms: Terms, parameters: Parameters, variants: list[dict[str, Any]]
) -> dict[str, Any] | None:
    """Unless the sides are named: the two variants with the most tasks, the older as the baseline."""
    asked = {name: parameters[name] for name in (*ROLES, "pair", "margin") if parameters.get(name)}
    if not asked.keys() & ROLES:
        named = [variant for variant in variants if variant["name"] not in (None, "", MIXED)]
        if len(named) < len(ROLES):
            return None
        older_first = sorted(named[: len(ROLES)], key=lambda variant: variant["first_ns"])
        asked |= {role: variant["name"] for role, variant in zip(ROLES, older_first, strict=True)}
    return compare(session, terms, asked)
