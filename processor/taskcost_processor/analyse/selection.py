"""Which tasks a decision rests on: those asked for, and of them only the settled ones while any is pending."""

from dataclasses import dataclass
from typing import Any

from taskcost_processor.analyse.terms import IN_PERIOD, PENDING, SETTLED, Parameters, Terms
from taskcost_processor.ledger.engine import Row, Session

# Aggregates over `task_total`, for `settled_only`.
AGES = f"""count(*) AS tasks, count(*) FILTER (WHERE {PENDING}) AS pending,
           count(*) FILTER (WHERE {SETTLED}) AS settled"""


def storable(text: str) -> str:
    """A name as the ledger holds it."""
    return text.replace("\0", "\ufffd")


def settled_only(*sides: Row) -> bool:
    return any(side["pending"] for side in sides) and all(side["settled"] for side in sides)


def octave(column: str) -> str:
    """SQL for a number's band, where each band starts at twice the one before. Nothing and less share the lowest."""
    band = f"least(1023, floor(ln({column}) / ln(2) + 1e-9))"
    return f"CASE WHEN {column} > 0 THEN {band} WHEN {column} <= 0 THEN -9999 END"


def labelled(parameters: Parameters) -> tuple[str, dict[str, str]]:
    """The condition that the parameters `variant` and `type` set, and its values."""
    labels = {name: storable(parameters[name]) for name in ("variant", "type") if parameters.get(name)}
    return " AND ".join(f"{name} = ${name}" for name in labels) or "true", labels


@dataclass(frozen=True)
class Selection:
    where: str  # a condition on `task_total`
    sql: dict[str, Any]  # its parameters
    described: dict[str, Any]  # for the answer

    @classmethod
    def read(cls, session: Session, terms: Terms, parameters: Parameters) -> Selection:
        condition, labels = labelled(parameters)
        where, sql = f"{IN_PERIOD} AND {condition}", terms.sql | labels
        (ages,) = session.rows(f"SELECT {AGES} FROM task_total WHERE {where}", **sql)
        settled = settled_only(ages)
        described = {
            **terms.as_json(),
            **{name: labels.get(name) for name in ("variant", "type")},
            "basis": "settled" if settled else "total",
            "young_tasks_left_out": ages["tasks"] - ages["settled"] if settled else 0,
        }
        return cls(f"{where} AND {SETTLED}" if settled else where, sql, described)
