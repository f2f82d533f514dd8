"""The sums of products, taken in SQL, from which every interval of a comparison follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taskcost_processor.analyse.measure import FAILED
from taskcost_processor.analyse.terms import PENDING as IS_PENDING
from taskcost_processor.analyse.terms import Terms
from taskcost_processor.ledger.engine import Row, Session
from taskcost_semconv.money import NANOS_PER_USD
from taskcost_semconv.times import SECOND

Array = NDArray[np.float64]

# What is known of each task, with the unit it is divided by. The squares of nanos would overflow a BIGINT.
_AMOUNTS = (
    ("1", 1),
    ("CASE WHEN verdict = 'accepted' THEN 1 ELSE 0 END", 1),
    ("cost", NANOS_PER_USD),
    (
        f"coalesce(people_cost, CASE WHEN verdict = 'escalated' THEN $escalation WHEN {FAILED} THEN $failure END, 0)",
        NANOS_PER_USD,
    ),
    ("last_ns - presented_ns", SECOND),
    (f"CASE WHEN {IS_PENDING} THEN 1 ELSE 0 END", 1),
    ("unpriced_calls", 1),
)
WIDTH = len(_AMOUNTS)
# A quantity is a row of weights on those amounts, so `SPEND + PEOPLE` is the fully loaded cost.
TASKS, SUCCESSES, SPEND, PEOPLE, SECONDS, PENDING, UNPRICED = np.eye(WIDTH)
_COLUMNS = ", ".join(
    f"CAST({amount} AS DOUBLE PRECISION) / {unit} AS x{index}" for index, (amount, unit) in enumerate(_AMOUNTS)
)


@dataclass(frozen=True)
class Tally:
    """Some tasks of one side."""

    products: Array  # for every two amounts, the sum of their product over the tasks
    with_people: int  # the tasks on which people spent something
    key: Row = field(default_factory=dict)

    @classmethod
    def of(cls, parts: Iterable[Tally]) -> Tally:
        parts = list(parts)
        products = sum((part.products for part in parts), np.zeros((WIDTH, WIDTH)))
        return cls(products, sum(part.with_people for part in parts))

    @property
    def sums(self) -> Array:
        return np.asarray(self.products[0])

    def total(self, quantity: Array) -> float:
        return float(self.sums @ quantity)


@dataclass(frozen=True)
class Moments:
    """Both sides, the baseline first. A unit is what varies independently: a task, or when paired a shared input."""

    sums: Array  # a row of amounts for each side
    products: Array  # for every two amounts of either side, the sum of their product over the units
    units: tuple[float, float]

    @classmethod
    def unpaired(cls, baseline: Tally, candidate: Tally) -> Moments:
        products = _side_by_side(baseline.products, candidate.products)
        return cls(np.array([baseline.sums, candidate.sums]), products, (baseline.total(TASKS), candidate.total(TASKS)))

    def times(self, factor: float) -> Moments:
        """As if there were more units of the same kind."""
        return Moments(self.sums * factor, self.products * factor, (self.units[0] * factor, self.units[1] * factor))

    def supposing(self, baseline: Array, candidate: Array) -> Moments:
        """As if each task's amounts were multiplied by its side's matrix."""
        both = _side_by_side(baseline, candidate)
        return Moments((both @ self.sums.ravel()).reshape(2, WIDTH), both @ self.products @ both.T, self.units)


def tallies(session: Session, terms: Terms, tasks: str, keys: Sequence[str], **parameters: Any) -> list[Tally]:
    """One for each value of `keys`. `tasks` is a query with those columns and the ones of `task_total`."""
    names = ", ".join(keys)
    rows = session.rows(
        f"""SELECT {names}, count(*) FILTER (WHERE x{PEOPLE.argmax()} > 0) AS with_people, {_products(WIDTH)}
            FROM (SELECT {names}, {_COLUMNS} FROM ({tasks}) tasks) amounts GROUP BY {names}""",
        **_parameters(terms, parameters),
    )
    return [Tally(_matrix(row, WIDTH), row["with_people"], {key: row[key] for key in keys}) for row in rows]


def paired(
    session: Session, terms: Terms, tasks: str, tag: str, sides: Sequence[Tally], **parameters: Any
) -> tuple[Moments, Row]:
    """Clusters `tasks`, whose `side` is 0 or 1, by a tag. Also counts the shared inputs, and the tasks they hold."""
    per_side = ", ".join(
        f"sum(x{index} * {weight}) AS x{side * WIDTH + index}"
        for side, weight in enumerate(("(1 - side)", "side"))
        for index in range(WIDTH)
    )
    shared = f"FILTER (WHERE x0 > 0 AND x{WIDTH} > 0)"
    (row,) = session.rows(
        f"""SELECT count(nullif(x0, 0)) AS baseline_units, count(nullif(x{WIDTH}, 0)) AS candidate_units,
                   count(*) {shared} AS inputs, coalesce(sum(x0 + x{WIDTH}) {shared}, 0) AS tasks,
                   {_products(2 * WIDTH)}
            FROM (
                SELECT {per_side}
                FROM (SELECT task_id, side, {_COLUMNS} FROM ({tasks}) tasks) amounts
                LEFT JOIN (SELECT task_id, tag FROM task_tag WHERE name = $tag) tags USING (task_id)
                GROUP BY tag, CASE WHEN tag IS NULL THEN task_id END
            ) units""",
        tag=tag,
        **_parameters(terms, parameters),
    )
    units = (row["baseline_units"], row["candidate_units"])
    moments = Moments(np.array([side.sums for side in sides]), _matrix(row, 2 * WIDTH), units)
    return moments, {"inputs": row["inputs"], "tasks": round(row["tasks"])}


def _parameters(terms: Terms, parameters: dict[str, Any]) -> dict[str, Any]:
    return terms.sql | {"escalation": terms.escalation_cost or 0, "failure": terms.failure_cost or 0} | parameters


def _products(width: int) -> str:
    return ", ".join(f"sum(x{i} * x{j}) AS p{i}_{j}" for i, j in combinations_with_replacement(range(width), 2))


def _matrix(row: Row, width: int) -> Array:
    return np.array([[row[f"p{min(i, j)}_{max(i, j)}"] for j in range(width)] for i in range(width)], float)


def _side_by_side(baseline: Array, candidate: Array) -> Array:
    both = np.zeros((2 * WIDTH, 2 * WIDTH))
    both[:WIDTH, :WIDTH], both[WIDTH:, WIDTH:] = baseline, candidate
    return both
