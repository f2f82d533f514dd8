"""Gauges of the measure over a recent period. As in a report, while any task is pending they use the settled ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from taskcost_processor.analyse.measure import BRIEF_SUMS, brief
from taskcost_processor.analyse.report import unattributed
from taskcost_processor.analyse.terms import IN_PERIOD, SETTLED, Terms
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.running_totals import Labels
from taskcost_semconv.times import SECOND

_FIGURES = {
    "usd_per_success": "Cost per successful task",
    "loaded_usd_per_success": "Cost per successful task, with what people cost",
    "success_rate": "The share of tasks that were accepted",
    "usd": "What the tasks spent",
    "tasks": "Tasks",
    "successes": "Accepted tasks",
    "provisional": "1 if pending tasks could change these figures",
}
_GROUPS = f"""SELECT coalesce(type, '') AS type, coalesce(variant, '') AS variant, {SETTLED} AS settled, {BRIEF_SUMS}
              FROM task_total WHERE {IN_PERIOD} GROUP BY 1, 2, 3"""


def window_gauges(session: Session, terms: Terms, labels: Labels) -> Iterator[Metric]:
    rows = session.rows(_GROUPS, **terms.sql)
    settled_only = any(row["pending"] for row in rows) and any(row["settled"] for row in rows)
    pending: Counter[tuple[str, ...]] = Counter()
    total: Counter[str] = Counter()
    groups: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for row in rows:
        key = labels.admit("tasks", row.pop("type"), row.pop("variant"), "")[:2]
        pending[key] += row["pending"]
        if row.pop("settled") or not settled_only:
            total.update(row)
            groups[key].update(row)

    overall, grouped = brief(total, terms), {key: brief(sums, terms) for key, sums in groups.items()}
    for name, meaning in _FIGURES.items():
        yield _gauge(name, f"{meaning}, over the period.", overall[name])
        yield _by_group(f"group_{name}", f"{meaning}, by group.", {key: row[name] for key, row in grouped.items()})
    best = overall["usd_per_success_range"]["low"] if overall["provisional"] else overall["usd_per_success"]
    yield _gauge("usd_per_success_at_best", "Cost per successful task if every pending one is accepted.", best)
    yield _gauge("pending_tasks", "Tasks that wait for a verdict, settled or young.", pending.total())
    yield _by_group("group_pending_tasks", "Tasks that wait for a verdict, by group.", dict(pending))
    outside = unattributed(session, terms.since_ns, terms.until_ns)
    yield _gauge("unattributed_usd", "Spend outside any task, over the period.", outside["unattributed_usd"])
    yield _gauge("unattributed_calls", "Model calls outside any task, over the period.", outside["unattributed_calls"])
    yield _gauge("timestamp_seconds", "When these gauges were measured.", terms.now_ns / SECOND)


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    """Where there is no ratio there is no sample."""
    return GaugeMetricFamily(f"taskcost_window_{name}", meaning, value)


def _by_group(name: str, meaning: str, values: dict[tuple[str, ...], float | None]) -> Metric:
    family = GaugeMetricFamily(f"taskcost_window_{name}", meaning, labels=("type", "variant"))
    for key, value in sorted(values.items()):
        if value is not None:
            family.add_metric(key, value)
    return family
