"""The application's view of the task that it is in."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import SupportsFloat

from taskcost.context.state import Frame, checked_labels, current_frame
from taskcost.context.threads import in_frame
from taskcost.control.budget import Budget, Spend, extend_account
from taskcost.records import Record
from taskcost_semconv import attributes as names


class Task:
    """Outside any task it is false, its id is None and its methods do nothing."""

    __slots__ = ("_frame",)

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        if frame.account:
            frame.account.belongs_to(frame)

    def __bool__(self) -> bool:
        return self._frame.task is not None

    def __repr__(self) -> str:
        return f"Task({self.id!r})"

    @property
    def id(self) -> str | None:
        return self._frame.task.id if self._frame.task else None

    @property
    def spent(self) -> Spend:
        """By the whole task. Calls in flight count as steps, but their cost does not show until they end."""
        return self._frame.account.entry.spent if self._frame.account else Spend()

    def save(self, partial: object) -> None:
        """Keep the work so far, for `BudgetExceeded.partial`. It is neither copied nor recorded."""
        if self._frame.account:
            self._frame.account.entry.partial = partial

    @contextlib.contextmanager
    def extend(self, budget: Budget, *, reason: str) -> Iterator[None]:
        """Let the calls in this block use `budget` beyond the task's ceiling, as for a hand-off, and record `reason`.

        Outside the block, a task that has tripped stays tripped.
        """
        frame = current_frame.get()
        frame = (frame if frame.task is self._frame.task else self._frame).copy()
        if frame.account:
            frame.account = extend_account(frame.account, budget, reason, frame)
        with in_frame(frame):
            yield

    def set(
        self,
        *,
        type: str | None = None,
        variant: str | None = None,
        value: SupportsFloat | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        """Add or change labels. They apply to the whole task, including what it has already spent.

        A task that makes calls under two variants is reported as mixed.
        """
        frame = self._frame
        if task := frame.task:
            labels = checked_labels(type, variant, value, tags)
            task.labels = task.labels | labels
            if labels and (task.shared or task.over):  # records with the old labels may end last, or none may follow
                change = Record("labels", "set labels", Frame(place=frame.place, nesting=frame.nesting))
                change.attributes |= {names.TASK_ID: task.id, **labels}
                change.end()

    def end(self, reason: names.EndedReason) -> None:
        """Say why the run ends. It takes effect when the run's scope is left, and does not leave it."""
        if reason not in names.ENDED_REASONS:
            raise ValueError(f"unknown reason {reason!r}: use one of {', '.join(names.ENDED_REASONS)}")
        run = self._frame.run
        if run and (run.ended_reason, reason) != ("budget_exhausted", "completed"):
            run.ended_reason = reason


def current() -> Task:
    """The task that the calling code is in."""
    return Task(current_frame.get())
