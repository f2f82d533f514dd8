"""A ceiling on one task's dollars, steps and tokens: each call is held for before it is sent, and settled after."""

from taskcost.control.budget.account import Account
from taskcost.control.budget.hold import Hold
from taskcost.control.budget.opening import extend_account, narrow_account, open_account, resume_account
from taskcost.control.budget.terms import Budget, BudgetExceeded, Spend
from taskcost.control.budget.trips import hook_finished, running_loop

__all__ = [
    "Account",
    "Budget",
    "BudgetExceeded",
    "Hold",
    "Spend",
    "extend_account",
    "hook_finished",
    "narrow_account",
    "open_account",
    "resume_account",
    "running_loop",
]
