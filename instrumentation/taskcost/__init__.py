"""What one successful agent task costs, and a ceiling on what any one task may cost."""

from taskcost.context.carrier import inject, resume
from taskcost.context.handle import Task, current
from taskcost.context.scopes import attempt, branch, evaluator, task, tool
from taskcost.control.budget import Budget, BudgetExceeded, Spend
from taskcost.instrumentor import instrument, uninstrument
from taskcost.outcomes import outcome
from taskcost.providers.by_hand import record
from taskcost.runtime import flush

__all__ = [
    "Budget",
    "BudgetExceeded",
    "Spend",
    "Task",
    "attempt",
    "branch",
    "current",
    "evaluator",
    "flush",
    "inject",
    "instrument",
    "outcome",
    "record",
    "resume",
    "task",
    "tool",
    "uninstrument",
]
