"""Sums over the records that carry `taskcost.control.` attributes, and over the tasks that they belong to."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

from taskcost_processor.analyse.terms import IN_PERIOD, PENDING, SETTLED, Terms
from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.packed import BEFORE_NAME, BEFORE_VALUE, value_sql
from taskcost_semconv.money import NANOS_PER_USD

Sums = Counter[str]

_IN_TIME = "start_ns >= $since AND start_ns <= $last"
# Whether a row belongs to a task presented in the period. Only the few tasks that straddle one of its ends are looked
# up, which is far cheaper than a join to every task.
OF_THE_PERIOD = f"""{_IN_TIME} AND task_id IS NOT NULL
    AND task_id NOT IN (SELECT task_id FROM task_total WHERE presented_ns < $since AND last_ns >= $since)
    AND (start_ns < $until OR task_id IN (SELECT task_id FROM task_total WHERE {IN_PERIOD} AND last_ns >= $until))"""
OUTCOMES = f"""count(*) AS tasks, count(*) FILTER (WHERE verdict = 'accepted') AS successes,
    count(*) FILTER (WHERE {PENDING}) AS pending, count(*) FILTER (WHERE {SETTLED}) AS settled,
    count(*) FILTER (WHERE {SETTLED} AND verdict = 'accepted') AS settled_successes"""


def value(name: str) -> str:
    return value_sql("control", name)


def having(name: str) -> str:
    return f"control IS NOT NULL AND dropped = 0 AND strpos(control, '{BEFORE_NAME}{name}{BEFORE_VALUE}') > 0"


def one_if(condition: str) -> str:
    return f"CASE WHEN {condition} THEN 1 END"


def _nanos(text: str) -> str:
    """Null unless the text is an amount of dollars: any sender can write these attributes."""
    return f"""CASE WHEN {text} ~ '^[0-9]{{1,6}}([.][0-9]{{1,30}})?(e-[0-9]{{1,2}})?$'
               THEN CAST(round(CAST({text} AS DOUBLE PRECISION) * {NANOS_PER_USD}) AS BIGINT) END"""


class Events:
    def __init__(self, session: Session, terms: Terms) -> None:
        self._session = session
        query = f"SELECT coalesce(max(last_ns), 0) AS last FROM task_total WHERE {IN_PERIOD}"
        self._parameters = terms.sql | session.rows(query, **terms.sql)[0]

    def rows(self, query: str) -> list[Row]:
        return self._session.rows(query, **self._parameters)

    def tally(
        self,
        kind: str,
        name: str,
        keys: Mapping[str, str],
        values: Mapping[str, str] = {},
        dollars: Mapping[str, str] = {},
        apart: str = "events",
        **amounts: str,
    ) -> dict[tuple[str, ...], tuple[Sums, Sums]]:
        """Sum `amounts`, `events` and `OUTCOMES` over the records of a `kind` that have the attribute `name`.

        `keys`, `values` and `dollars` give attributes the column names by which `amounts` may use them. Each key gets
        two sums: of the tasks that have none of the amount `apart`, and of those that have some.
        """
        amounts = {"events": "1", **amounts}
        texts = [f"{value(attribute)} AS {column}" for column, attribute in {**keys, **values, **dollars}.items()]
        typed = [*keys, *values, *(f"{_nanos(column)} AS {column}" for column in dollars)]
        summed = [f"coalesce(sum({amount}), 0) AS {column}" for column, amount in amounts.items()]
        grouping = ", ".join([*keys, f"{apart} > 0"])
        tallies: dict[tuple[str, ...], tuple[Sums, Sums]] = defaultdict(lambda: (Counter(), Counter()))
        for row in self.rows(
            f"""WITH texts AS (
                    SELECT {", ".join(["task_id", *texts])} FROM observation
                    WHERE kind = '{kind}' AND {having(name)} AND {_IN_TIME}
                ), by_task AS (
                    SELECT {", ".join(["task_id", *keys, *summed])}
                    FROM (SELECT {", ".join(["task_id", *typed])} FROM texts) typed
                    GROUP BY {", ".join(["task_id", *keys])}
                )
                SELECT {grouping} AS apart, {", ".join(f"sum({column}) AS {column}" for column in amounts)}, {OUTCOMES}
                FROM by_task JOIN task_total USING (task_id) WHERE {IN_PERIOD}
                GROUP BY {grouping} ORDER BY {grouping}"""
        ):
            key = tuple(row.pop(column) for column in keys)
            tallies[key][row.pop("apart")].update(row)
        return tallies
