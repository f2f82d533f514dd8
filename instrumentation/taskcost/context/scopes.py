"""The scopes that an application draws: task, attempt, branch, tool and evaluator."""

import inspect
import sys
import uuid
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Self, SupportsFloat, overload

from opentelemetry.context import get_current

from taskcost import faults, patching
from taskcost.context.handle import Task
from taskcost.context.reasons import failure
from taskcost.context.runs import Attempts, RunRecord
from taskcost.context.scope import Scope
from taskcost.context.state import Frame, Run, TaskId, TaskState, checked_labels, label_text, task_id_text
from taskcost.control.budget import Budget, Hold, narrow_account, open_account
from taskcost.records import Record
from taskcost.runtime import runtime
from taskcost_semconv import attributes as names
from taskcost_semconv.cost import Cost
from taskcost_semconv.money import to_nanos

type IdFrom = str | Callable[..., TaskId | None]

MAX_ATTEMPT = 1_000_000
_TOOL_ERRORS_KEPT = 16
_PROVIDER_SDKS = ("openai", "anthropic", "google.genai", "botocore", "litellm")


@overload
def task(
    id: TaskId | None = None,
    *,
    id_from: IdFrom | None = None,
    type: str | None = None,
    variant: str | None = None,
    value: SupportsFloat | None = None,
    tags: Mapping[str, object] | None = None,
    budget: Budget | None = None,
    attempt: int = 1,
) -> Scope: ...
@overload
def task[Function: Callable[..., Any]](id: Function, /) -> Function: ...
def task(
    id: Any = None,
    *,
    id_from: IdFrom | None = None,
    type: str | None = None,
    variant: str | None = None,
    value: SupportsFloat | None = None,
    tags: Mapping[str, object] | None = None,
    budget: Budget | None = None,
    attempt: int = 1,
) -> Any:
    """Charge everything inside to the task `id`, which is generated if left out.

    As a decorator it can take the id from each call: `id_from` is a parameter's name, as in "ticket" or "ticket.id",
    or a function of the same arguments. Entering an id again, in any process, is a new run of that task: a retry if
    `attempt` is above 1 or the last run failed, and otherwise a follow-up.
    """
    bare = callable(id)
    if (bare and getattr(id, "__name__", "") == "<lambda>") or (id is not None and id_from is not None):
        raise ValueError("give a task either an id, or id_from= to take one from the decorated function's arguments")
    task_id = None if bare or id is None else task_id_text(id)
    labels = checked_labels(type, variant, value, tags)
    scope = _TaskScope(task_id, id_from, labels, _checked_budget(budget), attempt_number(attempt))
    return scope(id) if bare else scope


@overload
def attempt(number: int | None = None) -> Scope: ...
@overload
def attempt[Function: Callable[..., Any]](number: Function) -> Function: ...
def attempt(number: Any = None) -> Any:
    """One try at the task. It is the first unless the task has done work already; each further one is a retry."""
    if callable(number):
        return attempt()(number)
    return _AttemptScope(None if number is None else attempt_number(number))


@overload
def branch(name: str, *, budget: Budget | None = None) -> Scope: ...
@overload
def branch[Function: Callable[..., Any]](name: Function) -> Function: ...
def branch(name: Any, *, budget: Budget | None = None) -> Any:
    """A child run, such as a sub-agent or one arm of a fan-out. Its `budget` can only narrow the task's."""
    scope = _BranchScope(_name_of(name), _checked_budget(budget))
    return scope(name) if callable(name) else scope


@overload
def tool(name: str, *, usd: float | Decimal = 0) -> Scope: ...
@overload
def tool[Function: Callable[..., Any]](name: Function) -> Function: ...
def tool(name: Any, *, usd: float | Decimal = 0) -> Any:
    """A tool call: one step, and `usd` of spend whether or not it succeeds."""
    scope = _ToolScope(_name_of(name), to_nanos(usd))
    return scope(name) if callable(name) else scope


@overload
def evaluator() -> Scope: ...
@overload
def evaluator[Function: Callable[..., Any]](function: Function, /) -> Function: ...
def evaluator(function: Any = None, /) -> Any:
    """Calls inside judge the task. They are part of its cost, and are shown apart."""
    scope = MarkedScope({names.CALL_ROLE: "evaluator"})
    return scope if function is None else scope(function)


def attempt_number(number: object) -> int:
    if not isinstance(number, int) or isinstance(number, bool) or not 1 <= number <= MAX_ATTEMPT:
        raise ValueError(f"an attempt is numbered from 1 to {MAX_ATTEMPT:,}, not {number!r:.40}")
    return number


def _checked_budget(budget: object) -> Budget | None:
    if budget is None or isinstance(budget, Budget):
        return budget
    raise ValueError(f"a budget must be one such as taskcost.Budget(usd=0.50), not {budget!r:.40}")


def _name_of(named: object) -> str:
    return label_text(getattr(named, "__name__", type(named).__name__) if callable(named) else named)


class RunScope(Scope):
    """A scope with runs of its own: a task, a branch, or a resumed run."""

    _attempts: Attempts | None = None

    def _begin_runs(self, first: Run, above: Frame, borrowed: bool = False) -> Frame:
        attempts = self._attempts = Attempts(first, above, self._move_on, borrowed)
        inner = attempts.latest.inside.copy()
        inner.attempts = attempts
        self._shown = inner.copy()
        return inner

    def _handle(self) -> Task:
        return Task(self._shown if self._attempts else self._frame)

    def _move_on(self, retry: RunRecord) -> None:
        """What follows an attempt belongs to it. The frame is replaced, so that calls in flight keep their run."""
        frame, inside = self._frame.copy(), retry.inside
        frame.run, frame.place, self._shown.run = retry.run, inside.place, retry.run
        if inside.nesting and self._trace_context is not None:
            frame.nesting = self._trace_context, inside.nesting[1]
        self._frame = frame
        if binding := self._binding:
            binding.frame = frame

    def _finish(self, error: BaseException | None) -> None:
        if self._attempts:
            self._attempts.close(error)


class _TaskScope(RunScope):
    def __init__(
        self, task_id: str | None, id_from: IdFrom | None, labels: dict[str, Any], budget: Budget | None, attempt: int
    ) -> None:
        self._id, self._id_from, self._labels, self._budget, self._attempt = task_id, id_from, labels, budget, attempt

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        if not isinstance(self._id_from, str):
            return super().__call__(function)
        scope = self._copy()
        scope._id_from = _argument_reader(function, self._id_from)
        return scope(function)

    def _for_call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Self:
        scope = self._copy()
        if callable(self._id_from):
            task_id = self._id_from(*arguments, **keywords)
            scope._id, scope._id_from = None if task_id is None else task_id_text(task_id), None
        return scope

    def _begin(self, outer: Frame) -> Frame:
        if self._id_from is not None:
            raise ValueError("id_from= is for a decorator: in a `with`, give the id itself")
        if not patching.is_active():
            _warn_of_unmetered_calls(self._budget)
        if outer.task and outer.run and outer.task.id == self._id and not outer.task.over:
            state, marks, number = outer.task, outer.marks, max(self._attempt, outer.run.attempt)
            outer.run.worked = True
        else:
            state, marks, number = TaskState(self._id or uuid.uuid4()), {}, self._attempt
        self._own_state = None if state is outer.task else state
        state.labels = state.labels | self._labels
        account = open_account(state.id, self._budget, outer.account)
        own = Frame(state, None, account, outer.place, marks, nesting=outer.nesting)
        kind = state.labels.get(names.TASK_TYPE)
        self._record, above_run = Record("task", f"task {kind}" if kind else "task", own), own.copy()
        self._record.nest(above_run)
        return self._begin_runs(Run(number), above_run)

    def _finish(self, error: BaseException | None) -> None:
        super()._finish(error)
        self._record.end(failure(error) if isinstance(error, Exception) else None)
        if self._own_state:
            self._own_state.close()
        if self._frame.account:
            self._frame.account.close()


def _warn_of_unmetered_calls(budget: Budget | None) -> None:
    """Without a budget, an application that has tracing may leave its calls to another instrumentor."""
    if any(map(sys.modules.get, _PROVIDER_SDKS)) and (budget or not runtime.follow_provider()):
        faults.warn_once(
            "not instrumented",
            "model calls are neither metered nor held to a budget, so tasks will show $0. "
            "Call taskcost.instrument() at start-up.",
        )


def _argument_reader(function: Callable[..., Any], path: str) -> Callable[..., Any]:
    signature, (parameter, *parts) = inspect.signature(function), path.split(".")
    if parameter not in signature.parameters:
        raise ValueError(f"id_from={path!r:.40} names no parameter: use one of {', '.join(signature.parameters)}")

    def read(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        value = given.arguments[parameter]
        for part in parts:
            value = value[part] if isinstance(value, Mapping) else getattr(value, part)
        return value

    return read


class _AttemptScope(Scope):
    def __init__(self, number: int | None) -> None:
        self._number = number

    def _begin(self, outer: Frame) -> Frame:
        attempts = self._attempts = outer.attempts
        if attempts is None:
            return outer
        record = self._record = attempts.begin(outer, self._number)
        inner = outer.copy()
        inner.run, inner.claims = record.run, record.claims
        if record.run is not outer.run:
            inner.place, nesting = record.inside.place, record.inside.nesting
            inner.nesting = nesting and (get_current(), nesting[1])
        return inner

    def _finish(self, error: BaseException | None) -> None:
        if self._attempts:
            self._attempts.end(self._record, error)


class _BranchScope(RunScope):
    def __init__(self, name: str, budget: Budget | None) -> None:
        self._name, self._budget = name, budget

    def _begin(self, outer: Frame) -> Frame:
        self._attempts, above = None, outer.copy()
        above.account = narrow_account(outer.account, self._budget)
        if outer.run is None:
            return above
        outer.run.worked = True
        return self._begin_runs(Run(outer.run.attempt, outer.run.id, self._name), above)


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
        inner = outer.copy()
        record.nest(inner)
        if self._nanos:
            record.insure({names.COST_SOURCE: "estimated"})
        return inner

    def _finish(self, error: BaseException | None) -> None:
        error = failure(error)
        if self._task and error is not None:
            self._task.tool_errors = (error, *self._task.tool_errors)[:_TOOL_ERRORS_KEPT]
        if self._hold:
            self._hold.settle(self._nanos, 0, self._record.attributes)
        self._record.end(error)


class MarkedScope(Scope):
    """Puts attributes on every record made inside it."""

    def __init__(self, marks: Mapping[str, Any]) -> None:
        self._marks = marks

    def _begin(self, outer: Frame) -> Frame:
        inner = outer.copy()
        inner.marks = {**outer.marks, **self._marks}
        return inner
