"""Pieces of SQL that both engines run alike."""

from collections.abc import Iterable

# A billion dollars for one task. A sum that overflowed would fail its fold for ever, and hold up all that follows.
_GREATEST_SUM = 10**18


def total(value: str, condition: str = "") -> str:
    where = f" FILTER (WHERE {condition})" if condition else ""
    return f"CAST(least(coalesce(sum({value}){where}, 0), {_GREATEST_SUM}) AS BIGINT)"


def sums(columns: Iterable[str], condition: str = "") -> str:
    return ", ".join(f"{total(column, condition)} AS {column}" for column in columns)


def at_greatest(value: str, order: str) -> str:
    """The text `value` of the row with the greatest `order` among rows that have one; on a tie, the greatest value.

    PostgreSQL has no `arg_max`, and DuckDB's breaks ties by arrival.
    """
    nineteen_digits = f"CAST({10**18} + {order} AS TEXT)"
    return f"substr(max(CASE WHEN {value} IS NOT NULL THEN {nineteen_digits} || {value} END), 20)"


def uncovered(reached: str) -> str:
    """How much of a row's interval lies after `reached`. Summed in order of start, it is the length of the union."""
    return f"greatest(0, end_ns - greatest(start_ns, {reached}))"
