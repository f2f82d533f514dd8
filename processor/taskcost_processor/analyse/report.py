"""The report: the measure over a period, in total and by group."""

from typing import Any

from taskcost_processor.analyse.levers import levers
from taskcost_processor.analyse.measure import SUMS, figures
from taskcost_processor.analyse.prices import prices_note
from taskcost_processor.analyse.terms import IN_PERIOD, SETTLED, Parameters, Terms
from taskcost_processor.errors import UserError
from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.schema import SPEND, TASK_TOTAL, WORK_COSTS
from taskcost_semconv.money import to_usd
from taskcost_semconv.times import DAY, to_datetime

_KEYS = {"type": "type", "variant": "variant", "model": "model", "day": f"presented_ns - presented_ns % {DAY}"}
_TAG_PREFIXES = ("tag:", "tag.", "tag=")

# A task once for each model that it used, with what it spent on that model. Its other amounts are shared out by cost.
_SHARED_OUT = ", ".join(
    f"CAST(coalesce(t.{name} * (CAST(m.cost AS DOUBLE PRECISION) / nullif(t.cost, 0)), 0) AS BIGINT) AS {name}"
    for name in WORK_COSTS
)
# A task that used no model has only runs and free tools to show. Taking no more of it keeps the join in memory.
_OF_THE_MODEL = ", ".join(
    f"coalesce(m.{name}, {f't.{name}' if name in ('runs', 'tools') else 0}) AS {name}" for name in ("runs", *SPEND)
)
_BY_MODEL = f"""(
    SELECT m.model, {_OF_THE_MODEL}, {_SHARED_OUT},
           {", ".join(f"t.{name}" for name in TASK_TOTAL.names if name not in ("runs", *SPEND, *WORK_COSTS))}
    FROM task_total t LEFT JOIN task_model m ON m.task_id = t.task_id)"""


class Grouping:
    """`by` is a list with commas, of type, variant, model, day and tag:NAME."""

    def __init__(self, by: str) -> None:
        self.names = list(dict.fromkeys(name.strip() for name in by.split(",") if name.strip()))
        self.source = f"{_BY_MODEL if 'model' in self.names else 'task_total'} tasks"
        self.parameters: dict[str, str] = {}
        self.keys = [self._key(name) for name in self.names]

    def _key(self, name: str) -> str:
        if name in _KEYS:
            return _KEYS[name]
        if not name.startswith(_TAG_PREFIXES):
            raise UserError(f"cannot group by {name!r:.40}: use {', '.join(_KEYS)} or tag:NAME")
        alias = f"tag_{len(self.parameters)}"
        self.parameters[alias] = name[len("tag:") :]
        self.source += f" LEFT JOIN (SELECT task_id, tag FROM task_tag WHERE name = ${alias}) {alias} USING (task_id)"
        return f"{alias}.tag"

    def key_of(self, row: Row) -> dict[str, Any]:
        key = {name: row[f"key_{index}"] for index, name in enumerate(self.names)}
        return key | ({"day": to_datetime(key["day"]).date().isoformat()} if "day" in key else {})


def report(session: Session, terms: Terms, parameters: Parameters) -> dict[str, Any]:
    grouping = Grouping(parameters.get("by", ""))
    everything = _view(session, terms, grouping, "true")
    query = f"SELECT count(*) AS tasks FROM task_total WHERE {IN_PERIOD} AND {SETTLED}"
    settled_tasks = session.rows(query, **terms.sql)[0]["tasks"]
    # Most periods lie wholly on one side of the horizon, and need not be summed twice.
    all_settled = settled_tasks == everything["total"]["tasks"]
    settled = everything if all_settled else _view(session, terms, grouping, SETTLED)
    young = total(session, terms, f"NOT {SETTLED}") if settled_tasks else everything["total"]
    use_settled = everything["total"]["pending"] > 0 and settled_tasks > 0
    return {
        **terms.as_json(),
        "prices": prices_note(session),
        "by": grouping.names,
        "headline": "settled" if use_settled else "total",
        "total": everything["total"] | unattributed(session, terms.since_ns, terms.until_ns),
        "groups": everything["groups"],
        "settled": {
            "total": settled["total"]
            | unattributed(session, terms.since_ns, min(terms.until_ns, terms.sql["horizon"])),
            "groups": settled["groups"],
        },
        "young": {"total": young},
        "levers": levers(session, terms),
    }


def total(session: Session, terms: Terms, condition: str, **parameters: Any) -> dict[str, Any]:
    """The ROW for the period's tasks that meet `condition`."""
    query = f"SELECT {SUMS} FROM task_total WHERE {IN_PERIOD} AND {condition}"
    return figures(session.rows(query, **terms.sql, **parameters)[0], terms)


def groups(session: Session, terms: Terms, grouping: Grouping, condition: str) -> list[dict[str, Any]]:
    if not grouping.keys:
        return []
    keys = ", ".join(f"{key} AS key_{index}" for index, key in enumerate(grouping.keys))
    positions = ", ".join(str(index + 1) for index in range(len(grouping.keys)))
    rows = session.rows(
        f"SELECT {keys}, {SUMS} FROM {grouping.source} WHERE {IN_PERIOD} AND {condition} "
        f"GROUP BY {positions} ORDER BY {positions}",
        **terms.sql,
        **grouping.parameters,
    )
    return [{"key": grouping.key_of(row), **figures(row, terms)} for row in rows]


def _view(session: Session, terms: Terms, grouping: Grouping, condition: str) -> dict[str, Any]:
    return {"total": total(session, terms, condition), "groups": groups(session, terms, grouping, condition)}


def unattributed(session: Session, since_ns: int, until_ns: int) -> dict[str, Any]:
    (row,) = session.rows(
        """SELECT coalesce(sum(cost), 0) AS cost, coalesce(sum(calls), 0) AS calls,
                  coalesce(sum(calls) FILTER (WHERE source = 'unpriced'), 0) AS unpriced,
                  coalesce(sum(calls) FILTER (WHERE source = 'estimated'), 0) AS estimated
           FROM observation WHERE task_id IS NULL AND dropped = 0 AND start_ns >= $since AND start_ns < $until""",
        since=since_ns,
        until=until_ns,
    )
    return {
        "unattributed_usd": to_usd(row["cost"]),
        "unattributed_calls": row["calls"],
        "unattributed_unpriced_calls": row["unpriced"],
        "unattributed_estimated_calls": row["estimated"],
    }
