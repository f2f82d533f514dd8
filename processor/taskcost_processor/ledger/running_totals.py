"""Counters over the ledger's whole life, kept up by each fold, so that a scrape reads a few rows and no history.

What the ledger takes back (a duplicate, a revised verdict, a task that moves to other labels) is counted apart as
`reversed`, so neither column ever falls, and their difference is what the ledger holds.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa

from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.packed import value_sql
from taskcost_semconv.usage import TOKEN_KINDS

MAX_VALUES = 100  # of one label
MAX_SETS = 1000  # of labels together
OVERFLOW = "(other)"

# `detail` is a model, a verdict or a budget's limit, by `family`. Amounts are doubles, which no total can overflow.
_KEY = ("family", "amount", "type", "variant", "detail")
_COLUMNS = pa.schema({**dict.fromkeys(_KEY, pa.string()), "added": pa.float64(), "reversed": pa.float64()})
TABLES = {"running_total": _COLUMNS}

_LABELS = "coalesce(type, '') AS type, coalesce(variant, '') AS variant"
_SPEND = ("cost", "calls", "unpriced_calls", "estimated_calls", *(f"{kind}_tokens" for kind in TOKEN_KINDS))
_SUMMED = f"""SELECT {", ".join(_KEY)}, sum(added) AS added, sum(reversed) AS reversed, count(*) AS entries
              FROM running_total GROUP BY {", ".join(_KEY)}"""


def _after_less_before(select: str) -> str:
    return f"({select.format(sign=1, side='after')} UNION ALL {select.format(sign=-1, side='before')}) signed"


def _spend_changes(models: str) -> str:
    signed = _after_less_before(
        f"SELECT {{sign}} AS sign, {_LABELS}, coalesce(model, '') AS detail, m.{', m.'.join(_SPEND)} "
        f"FROM {models} m JOIN task_{{side}} USING (task_id)"
    )
    sums = ", ".join(f"sum(sign * CAST({name} AS DOUBLE PRECISION)) AS {name}" for name in _SPEND)
    return f"SELECT 'spend' AS family, type, variant, detail, {sums} FROM {signed} GROUP BY type, variant, detail"


# A verdict can give a task its labels, which moves spend that `model_before` and `model_after` do not show.
_RELABELLED = """
    SELECT a.task_id, a.start_ns FROM task_after a JOIN task_before b USING (task_id)
    WHERE (a.type IS DISTINCT FROM b.type OR a.variant IS DISTINCT FROM b.variant) AND a.start_ns IS NOT NULL
      AND NOT EXISTS (SELECT 1 FROM changed WHERE changed.task_id = a.task_id)"""

_TRIPPED = value_sql("control", "budget.tripped")
_TASKS = _after_less_before(f"SELECT {{sign}} AS sign, {_LABELS} FROM task_{{side}}")
_VERDICTS = _after_less_before(
    f"SELECT {{sign}} AS sign, task_id, {_LABELS}, verdict, people_cost FROM task_{{side}} WHERE verdict IS NOT NULL"
)
_COUNT_CHANGES = f"""
    SELECT 'tasks' AS family, type, variant, '' AS detail, sum(sign) AS events, 0 AS cost FROM {_TASKS}
    GROUP BY type, variant
    UNION ALL
    SELECT 'outcomes', type, variant, verdict, sum(events), sum(cost) FROM (
        SELECT type, variant, verdict, sum(sign) AS events, coalesce(sum(sign * people_cost), 0) AS cost
        FROM {_VERDICTS} GROUP BY task_id, type, variant, verdict
    ) by_task GROUP BY type, variant, verdict, events > 0, cost > 0
    UNION ALL
    SELECT 'trips', {_LABELS}, detail, count(*), 0 FROM (
        SELECT task_id, {_TRIPPED} AS detail FROM marked_now WHERE kind = 'task' AND dropped = 0
    ) trips LEFT JOIN task_after USING (task_id) WHERE detail IS NOT NULL GROUP BY type, variant, detail"""


def totals(session: Session) -> list[Row]:
    return session.rows(f"{_SUMMED} ORDER BY {', '.join(_KEY)}")


def follow(session: Session) -> None:
    changes = session.rows(_spend_changes("model_{side}")) + session.rows(_COUNT_CHANGES) + _moved_spend(session)
    known = totals(session)
    labels = Labels(known)
    entries: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for change in sorted(changes, key=lambda change: -change["cost"]):  # the dearest are first to get a name
        for key, amount in _entries(change, labels):
            entries[key][amount < 0] += abs(float(amount))
    rows = [(*key, *amounts) for key, amounts in entries.items()]
    if sum(row["entries"] - 1 for row in known) > len(known) + 1000:
        session.run("DELETE FROM running_total")
        rows += [tuple(row[name] for name in _COLUMNS.names) for row in known]
    if rows:
        session.insert("running_total", pa.table(list(map(list, zip(*rows, strict=True))), _COLUMNS))


def _moved_spend(session: Session) -> list[Row]:
    (found,) = session.rows(f"SELECT min(start_ns) AS earliest FROM ({_RELABELLED}) relabelled")
    if found["earliest"] is None:
        return []
    theirs = f"start_ns >= $earliest AND task_id IN (SELECT task_id FROM ({_RELABELLED}) relabelled)"
    session.stage("model_moved", f"SELECT * FROM task_model WHERE {theirs}", **found)
    return session.rows(_spend_changes("model_moved"))


def _entries(change: Row, labels: Labels) -> Iterator[tuple[tuple[str, ...], float]]:
    family, *named = (change.pop(name) for name in ("family", "type", "variant", "detail"))
    if any(change.values()):
        capped = labels.admit(family, *named, free=family == "spend" and not change["cost"])
        yield from (((family, name, *capped), amount) for name, amount in change.items() if amount)


class Labels:
    """Values get a name in order of arrival, and keep it, so a reversal lands where its amount was added."""

    def __init__(self, known: Iterable[Row]) -> None:
        self._values: dict[str, set[str]] = defaultdict(set)
        self._sets: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for row in known:
            self._keep(row["family"], (row["type"], row["variant"], row["detail"]))

    def admit(self, family: str, task_type: str, variant: str, detail: str, *, free: bool = False) -> tuple[str, ...]:
        """Models that cost nothing, as mistyped ones do, may take only half of the names."""
        capped = (
            self._capped("type", task_type, MAX_VALUES),
            self._capped("variant", variant, MAX_VALUES),
            self._capped(family, detail, MAX_VALUES // 2 if free else MAX_VALUES),
        )
        if capped not in self._sets[family] and len(self._sets[family]) >= MAX_SETS:
            capped = (OVERFLOW, OVERFLOW, capped[2])
        self._keep(family, capped)
        return capped

    def _capped(self, label: str, value: str, most: int) -> str:
        return value if value in self._values[label] or len(self._values[label]) < most else OVERFLOW

    def _keep(self, family: str, capped: tuple[str, ...]) -> None:
        self._sets[family].add(capped)
        for label, value in zip(("type", "variant", family), capped, strict=True):
            if value != OVERFLOW:
                self._values[label].add(value)
