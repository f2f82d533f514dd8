"""The scopes that an application draws: task, attempt, branch, tool and evaluator."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any, SupportsFloat

from taskcost.context.runs import RunRecord
from taskcost.context.scope import Scope
from taskcost.context.state import Frame, Run, TaskId, TaskState
from taskcost.control.budget import Budget, Hold, narrow_account, open_account
from taskcost.records import Record
from taskcost_semconv import attributes as names
from taskcost_semconv.cost import Cost
from taskcost_semconv.money import to_nanos


def task(
    id: TaskId | None = None,
    *,
    type: str | None = None,
    variant: str | None = None,
    value: SupportsFloat | None = None,
    tags: Mapping[str, object] | None = None,
    budget: Budget | None = None,
    attempt: int = 1,
) -> Scope:
    """Charge everything inside to the task `id`, which is generated if left out.

    Entering an id again, in any process, is a new run of that task: a retry if `attempt` is above 1 or the last run
    failed, and otherwise a follow-up.
    """
    labels = TaskState("generated" if id is None else id)
    labels.set_labels(type, variant, value, tags)
    return _TaskScope(None if id is None else labels.id, labels.labels, budget, _attempt_number(attempt))


def attempt(number: int | None = None) -> Scope:
    """One try at the task. It is the first unless the task has done work already; each further one is a retry."""
    return _AttemptScope(None if number is None else _attempt_number(number))


def branch(name: str, *, budget: Budget | None = None) -> Scope:
    """A child run, such as a sub-agent or one arm of a fan-out. Its `budget` can only narrow the task's."""
    return _BranchScope(str(name), budget)


def tool(name: str, *, usd: float | Decimal = 0) -> Scope:
    """A tool call: one step, and `usd` of spend whether or not it succeeds."""
    return _ToolScope(str(name), to_nanos(usd))


def evaluator() -> Scope:
    """Calls inside judge the task. They are part of its cost, and are shown apart."""
    return MarkedScope({names.CALL_ROLE: "evaluator"})


def _attempt_number(number: int) -> int:
    if not isinstance(number, int) or number < 1:
        raise ValueError(f"an attempt is numbered from 1, not {number!r:.40}")
    return number


class RunScope(Scope):
    _run: RunRecord | None = None

    def _begin_run(self, run: Run, outer: Frame) -> Frame:
        own = replace(outer, run=run)
        self._run = RunRecord(run, own)
        inner = replace(own)
        self._open(self._run, inner)
        self._run.insure({names.RUN_ENDED_REASON: "abandoned"})
        return inner

    def _begin_first_run(self, run: Run, outer: Frame) -> Frame:
        inner = self._begin_run(run, outer)
        inner.first_run = self._run
        return inner

    def _finish(self, error: BaseException | None) -> None:
        if self._run:
            self._run.finish(error)


class _TaskScope(RunScope):
    def __init__(self, task_id: str | None, labels: dict[str, Any], budget: Budget | None, attempt: int) -> None:
        self._id, self._labels, self._budget, self._attempt = task_id, labels, budget, attempt

    def _begin(self, outer: Frame) -> Frame:
        state = self._state = TaskState(self._id or uuid.uuid4())
        state.labels = self._labels | state.labels
        state.attempts = self._attempt
        own = Frame(state, None, open_account(state.id, self._budget, outer.account), outer.place)
        kind = state.labels.get(names.TASK_TYPE)
        self._record = Record("task", f"task {kind}" if kind else "task", own)
        above_run = replace(own)
        self._open(self._record, above_run)
        return self._begin_first_run(Run(self._attempt), above_run)

    def _finish(self, error: BaseException | None) -> None:
        super()._finish(error)
        self._state.tool_error = None
        self._record.end(error if isinstance(error, Exception) else None)


class _AttemptScope(RunScope):
    def __init__(self, number: int | None) -> None:
        self._number = number

    def _begin(self, outer: Frame) -> Frame:
        task, run = outer.task, outer.run
        if task is None or run is None:
            return outer
        first: RunRecord | None = outer.first_run
        if first and first.run is run and not (run.worked or first.ended) and self._number in (None, run.attempt):
            self._run, run.worked = first, True
            return replace(outer, first_run=None)
        task.attempts = self._number or task.attempts + 1
        retry = Run(task.attempts, run.attributes.get(names.RUN_PARENT_ID), run.attributes.get(names.RUN_BRANCH))
        if first:
            first.finish(sys.exception())
            outer.run = retry  # what the task does after this scope, such as judging, belongs to its latest attempt
        return self._begin_run(retry, replace(first.frame if first else outer, marks=outer.marks, first_run=None))


class _BranchScope(RunScope):
    def __init__(self, name: str, budget: Budget | None) -> None:
        self._name, self._budget = name, budget

    def _begin(self, outer: Frame) -> Frame:
        if outer.run is None:
            return outer
        outer.run.worked = True
        inner = replace(outer, account=narrow_account(outer.account, self._budget), first_run=None)
        return self._begin_first_run(Run(outer.run.attempt, outer.run.id, self._name), inner)


class _ToolScope(Scope):
    def __init__(self, name: str, nanos: int) -> None:
        self._name, self._nanos = name, nanos

    def _begin(self, outer: Frame) -> Frame:
        return self._admitted(outer, outer.account.admit_tool(self._nanos, outer) if outer.account else None)

    async def _begin_async(self, outer: Frame) -> Frame:
        account = outer.account
        return self._admitted(outer, await account.admit_tool_async(self._nanos, outer) if account else None)

    def _admitted(self, outer: Frame, hold: Hold | None) -> Frame:
        self._hold, self._task = hold, outer.task
        if outer.run:
            outer.run.worked = True
        record = self._record = Record("tool", f"execute_tool {self._name}", outer)
        record.attributes |= {names.OPERATION: "execute_tool", names.TOOL_NAME: self._name}
        Cost(0, 0, 0, 0, self._nanos, "reported").write(record.attributes)
        inner = replace(outer, first_run=None)
        self._open(record, inner)
        if self._nanos:
            record.insure({names.COST_SOURCE: "estimated"})
        return inner

    def _finish(self, error: BaseException | None) -> None:
        if self._task and error:
            self._task.tool_error = error
        if self._hold:
            self._hold.settle(self._nanos, 0, self._record.attributes)
        self._record.end(error)


class MarkedScope(Scope):
    """Puts attributes on every record made inside it."""

    def __init__(self, marks: Mapping[str, Any]) -> None:
        self._marks = marks

    def _begin(self, outer: Frame) -> Frame:
        return replace(outer, marks={**outer.marks, **self._marks}, first_run=None)
