"""Why a run ended, from the exception that ended it."""

from collections.abc import Sequence

from taskcost.control.budget import BudgetExceeded
from taskcost_semconv import attributes as names

# Exceptions that frameworks steer by, under their package and class name, so that none has to be imported.
_CONTROL_FLOW: dict[tuple[str, str], names.EndedReason] = {
    ("langgraph", "GraphInterrupt"): "suspended",
    ("langgraph", "GraphDrained"): "suspended",
    ("langgraph", "ParentCommand"): "completed",
    ("langgraph", "GraphRecursionError"): "budget_exhausted",
    ("agents", "MaxTurnsExceeded"): "budget_exhausted",
    ("pydantic_ai", "UsageLimitExceeded"): "budget_exhausted",
    ("pydantic_ai", "ApprovalRequired"): "suspended",
    ("pydantic_ai", "CallDeferred"): "suspended",
    ("celery", "Ignore"): "completed",
}
_MOST_TELLING_FIRST = (
    "budget_exhausted",
    "no_progress",
    "tool_failure",
    "error",
    "abandoned",
    "suspended",
    "completed",
)
_MAX_CAUSES = 16


def reason_for(
    error: BaseException | None, tool_errors: Sequence[BaseException] = (), depth: int = 0
) -> names.EndedReason:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return "completed"
    if stated := _stated(error):
        return stated
    if isinstance(error, Exception) and any(error is failed for failed in tool_errors):
        return "tool_failure"
    if depth < _MAX_CAUSES:
        if isinstance(error, BaseExceptionGroup):
            reasons = [reason_for(member, tool_errors, depth + 1) for member in error.exceptions]
            return min(reasons, key=_MOST_TELLING_FIRST.index)
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause and (reason := reason_for(cause, tool_errors, depth + 1)) in _MOST_TELLING_FIRST[:3]:
            return reason
    return "error" if isinstance(error, Exception) else "abandoned"  # cancelled, interrupted or closed early


def failure(error: BaseException | None) -> BaseException | None:
    """The error, unless it only steers."""
    return None if error is None or reason_for(error) in names.NOT_FAILURES else error


def _stated(error: BaseException) -> names.EndedReason | None:
    if isinstance(error, BudgetExceeded):
        return "budget_exhausted"
    for kind in type(error).__mro__:
        package = kind.__module__.partition(".")[0]
        own: names.EndedReason | None = getattr(error, "ended_reason", None) if package == "taskcost" else None
        if own in names.ENDED_REASONS:
            return own
        if reason := _CONTROL_FLOW.get((package, kind.__name__)):
            return reason
    return None
