"""The application's view of the task that it is in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import SupportsFloat

from taskcost.context.state import Frame, current_frame
from taskcost.control.budget import Spend
from taskcost_semconv import attributes as names


class Task:
    """Outside any task it is false, its id is None and its methods do nothing."""

    __slots__ = ("_frame",)

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def __bool__(self) -> bool:
        return self._frame.task is not None

    def __repr__(self) -> str:
        return f"Task({self.id!r})"

    @property
    def id(self) -> str | None:
        return self._frame.task.id if self._frame.task else None

    @property
    def spent(self) -> Spend:
        return self._frame.account.spent if self._frame.account else Spend()

    def set(
        self,
        *,
        type: str | None = None,
        variant: str | None = None,
        value: SupportsFloat | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        """Add or change labels. They apply to the whole task, including what it has already spent."""
        if self._frame.task:
            self._frame.task.set_labels(type, variant, value, tags)

    def end(self, reason: names.EndedReason) -> None:
        """Say why the run ends. It takes effect when the run's scope is left, and does not leave it."""
        if reason not in names.ENDED_REASONS:
            raise ValueError(f"unknown reason {reason!r}: use one of {', '.join(names.ENDED_REASONS)}")
        if self._frame.run:
            self._frame.run.ended_reason = reason


def current() -> Task:
    """The task that the calling code is in."""
    return Task(current_frame.get())
