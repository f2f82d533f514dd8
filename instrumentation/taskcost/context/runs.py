"""The record of one run, and the reason that it ended."""

from __future__ import annotations

from taskcost.context.state import Frame, Run
from taskcost.control.budget import BudgetExceeded
from taskcost.records import Record
from taskcost_semconv import attributes as names


class RunRecord(Record):
    __slots__ = ("ended", "frame", "run")

    def __init__(self, run: Run, frame: Frame) -> None:
        branch = run.attributes.get(names.RUN_BRANCH)
        super().__init__("run", f"attempt {run.attempt}" if branch is None else f"branch {branch}", frame)
        self.run, self.frame, self.ended = run, frame, False

    def finish(self, error: BaseException | None) -> None:
        if self.ended:
            return
        self.ended = True
        reason = self.run.ended_reason or _reason(error, self.frame)
        self.attributes |= {names.RUN_ENDED_REASON: reason, names.RUN_CALLS: self.run.calls}
        self.end(None if reason in ("completed", "suspended") else error)


def _reason(error: BaseException | None, frame: Frame) -> names.EndedReason:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return "completed"
    if not isinstance(error, Exception):  # cancelled, interrupted or closed early
        return "abandoned"
    causes = (error, error.__cause__, *getattr(error, "exceptions", ()))
    if any(isinstance(cause, BudgetExceeded) for cause in causes):
        return "budget_exhausted"
    tool_error = frame.task and frame.task.tool_error
    return "tool_failure" if tool_error and any(cause is tool_error for cause in causes) else "error"
