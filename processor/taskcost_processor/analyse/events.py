"""Sums over the records that carry `taskcost.control.` attributes, and over the tasks that they belong to.

Millions of records say a few things between them. So they are first grouped by what they say, and only the groups are
taken apart.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import pyarrow as pa

from taskcost_processor.analyse.terms import IN_PERIOD, PENDING, SETTLED, Terms
from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.packed import BEFORE_NAME, BEFORE_VALUE, unpack, value_sql
from taskcost_semconv.money import NANOS_PER_USD

Sums = Counter[str]
type Key = tuple[str, ...]

_IN_TIME = "start_ns >= $since AND start_ns <= $last"
# Whether a row belongs to a task presented in the period. Only the few tasks that straddle one of its ends are looked
# up, which is far cheaper than a join to every task.
OF_THE_PERIOD = f"""{_IN_TIME} AND task_id IS NOT NULL
    AND task_id NOT IN (SELECT task_id FROM task_total WHERE presented_ns < $since AND last_ns >= $since)
    AND (start_ns < $until OR task_id IN (SELECT task_id FROM task_total WHERE {IN_PERIOD} AND last_ns >= $until))"""
OUTCOMES = f"""count(*) AS tasks, count(*) FILTER (WHERE verdict = 'accepted') AS successes,
    count(*) FILTER (WHERE {PENDING}) AS pending, count(*) FILTER (WHERE {SETTLED}) AS settled,
    count(*) FILTER (WHERE {SETTLED} AND verdict = 'accepted') AS settled_successes"""

_MARKED = "control IS NOT NULL AND dropped = 0"
_COUNTS = "(kind <> 'call' OR calls > 0)"  # and not the further parts of one call
_AMOUNT = f"coalesce({value_sql('control', 'cache.avoided_usd')}, {value_sql('control', 'cascade.first_usd')})"
_BY_CONTROL = f"""
    SELECT *, regexp_replace(control, '((?:_usd|lowered_to){BEFORE_VALUE})[^{BEFORE_NAME}]*', '\\1', 'g') AS shape,
           -- Any sender can write these attributes.
           CASE WHEN {_AMOUNT} ~ '^[0-9]{{1,6}}([.][0-9]{{1,30}})?(e-[0-9]{{1,2}})?$'
                THEN CAST(round(CAST({_AMOUNT} AS DOUBLE PRECISION) * {NANOS_PER_USD}) AS BIGINT) END AS amount
    FROM (
        SELECT control, count(*) FILTER (WHERE {_COUNTS}) AS events, sum(cost) AS cost,
               sum(CASE WHEN source = 'unpriced' THEN calls ELSE 0 END) AS unpriced,
               sum(CASE WHEN source = 'estimated' THEN calls ELSE 0 END) AS estimated
        FROM observation WHERE {_MARKED} AND {OF_THE_PERIOD} GROUP BY control
    ) marked"""
_BY_SHAPE = """
    SELECT shape, sum(events) AS events, sum(cost) AS cost, sum(unpriced) AS unpriced, sum(estimated) AS estimated,
           coalesce(sum(CAST(amount AS DECIMAL(18, 0)) * events), 0) AS amount,
           coalesce(sum(events) FILTER (WHERE amount IS NULL), 0) AS without_amount,
           coalesce(sum(events) FILTER (WHERE amount > 0), 0) AS above_zero
    FROM lever_control GROUP BY shape ORDER BY shape"""


class Shape(NamedTuple):
    """The records whose attributes are the same but for amounts. `sums` has the columns of `_BY_SHAPE`."""

    text: str
    attributes: dict[str, str]
    sums: Sums


class Events:
    def __init__(self, session: Session, terms: Terms) -> None:
        self._session = session
        query = f"SELECT coalesce(max(last_ns), 0) AS last FROM task_total WHERE {IN_PERIOD}"
        self._parameters = terms.sql | session.rows(query, **terms.sql)[0]
        session.stage("lever_control", _BY_CONTROL, **self._parameters)
        self.shapes = [
            Shape(text := row.pop("shape"), unpack(text), Counter({name: int(sum_) for name, sum_ in row.items()}))
            for row in session.rows(_BY_SHAPE)
        ]

    def rows(self, query: str) -> list[Row]:
        return self._session.rows(query, **self._parameters)

    def outcomes(self, sorted_shapes: list[tuple[Shape, Key, bool]]) -> dict[Key, tuple[Sums, Sums]]:
        """`OUTCOMES` of the tasks with a record of each key: those with none that is flagged, and those with some."""
        found: dict[Key, tuple[Sums, Sums]] = defaultdict(lambda: (Counter(), Counter()))
        if not sorted_shapes:
            return found
        numbers: dict[Key, int] = {}
        columns = [
            {"shape": shape.text, "number": numbers.setdefault(key, len(numbers)), "flag": flag}
            for shape, key, flag in sorted_shapes
        ]
        self._session.stage("lever_shape", pa.Table.from_pylist(columns))
        self._session.stage(
            "lever_key", "SELECT control, number, flag FROM lever_control JOIN lever_shape USING (shape)"
        )
        keys = list(numbers)
        for row in self.rows(
            f"""SELECT number, flag, {OUTCOMES}
                FROM (
                    SELECT task_id, number, bool_or(flag) AS flag FROM observation JOIN lever_key USING (control)
                    WHERE {_MARKED} AND {_COUNTS} AND {_IN_TIME} GROUP BY task_id, number
                ) touched JOIN task_total USING (task_id)
                WHERE {IN_PERIOD} GROUP BY number, flag"""
        ):
            found[keys[row.pop("number")]][row.pop("flag")].update(row)
        return found
