"""Finds the task that a misspelt id was meant for."""

import pyarrow as pa

from taskcost_processor.ledger.engine import Row, Session

_BEFORE = "abcdefghijklmnopqrstuvwxyz-_#0"
_UNGROUPED = r"regexp_replace(regexp_replace(task_id, '[,. ''](\d{3})', '\1', 'g'), '[.,]0+$', '')"
_PAIRS = f"sought s JOIN task_total t ON s.key = ltrim(lower(t.task_id), '{_BEFORE}') AND s.key <> ''"


def similar_tasks(session: Session, ids: list[str]) -> dict[str, str]:
    """For ids that match no task, one that differs only in leading zeros, a prefix, letter case or digit grouping."""
    if not ids:
        return {}
    session.stage("misspelt", pa.table({"task_id": ids}))
    _seek(session, "misspelt")
    found = session.rows(f"SELECT s.task_id, min(t.task_id) AS similar_task FROM {_PAIRS} GROUP BY s.task_id")
    return {row["task_id"]: row["similar_task"] for row in found}


def doubles(session: Session, ids: str, most: int, among: str = "true", **parameters: object) -> list[Row]:
    """The rows of `ids` that seem to be another spelling of an agent's `similar_task`, with their `total`.

    Only pairs that meet `among` count. Two different prefixes, as in SUP-2 and BILL-2, are taken for two tickets.
    """
    _seek(session, ids, **parameters)
    own, its = (f"regexp_replace(lower({name}.task_id), '[^a-z]', '', 'g')" for name in "st")
    session.stage(
        "alike",
        f"""SELECT t.task_id AS similar_task, s.task_id FROM {_PAIRS}
            WHERE t.start_ns IS NOT NULL AND ({own} LIKE '%' || {its} OR {its} LIKE '%' || {own})""",
    )
    return session.rows(
        f"""SELECT task_id, min(similar_task) AS similar_task, count(*) OVER () AS total FROM alike
            WHERE {among} GROUP BY task_id ORDER BY task_id LIMIT {most}"""
    )


def _seek(session: Session, ids: str, **parameters: object) -> None:
    session.stage("sought", f"SELECT ltrim(lower({_UNGROUPED}), '{_BEFORE}') AS key, task_id FROM {ids}", **parameters)
