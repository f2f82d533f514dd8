"""Verdicts on tasks, from any process at any time."""

from datetime import datetime
from decimal import Decimal

from taskcost.context.state import Frame, TaskId, TaskState, checked_labels, label_text
from taskcost.records import Record
from taskcost_semconv import attributes as names
from taskcost_semconv.money import to_nanos, to_usd
from taskcost_semconv.times import to_ns, to_rfc3339

type Moment = datetime | str | float


def outcome(
    task_id: TaskId,
    verdict: names.Verdict,
    *,
    at: Moment | None = None,
    usd: float | Decimal | None = None,
    criterion: str | None = None,
    correction: bool = False,
    presented_at: Moment | None = None,
    type: str | None = None,
    variant: str | None = None,
) -> None:
    """Record how a task turned out.

    `at` is when the verdict was given (now, by default) and `usd` what people's work on the task cost. The latest
    verdict holds, but only a `correction` undoes an escalation. `presented_at`, `type` and `variant` describe a task
    that went straight to a person.
    """
    if verdict not in names.VERDICTS:
        raise ValueError(f"unknown verdict {verdict!r}: use accepted, rejected or escalated")
    task = TaskState(task_id)
    task.labels |= checked_labels(type, variant, None, None)
    record = Record("outcome", f"outcome {verdict}", Frame(task))
    given = {
        names.OUTCOME: verdict,
        names.OUTCOME_AT: to_rfc3339(record.start_ns if at is None else to_ns(at, "at")),
        names.OUTCOME_USD: None if usd is None else to_usd(to_nanos(usd)),
        names.OUTCOME_CRITERION: None if criterion is None else label_text(criterion),
        names.OUTCOME_CORRECTION: bool(correction) or None,
        names.OUTCOME_PRESENTED_AT: None if presented_at is None else to_rfc3339(to_ns(presented_at, "presented_at")),
    }
    record.attributes |= {name: value for name, value in given.items() if value is not None}
    record.end()
