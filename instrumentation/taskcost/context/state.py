"""The task, run and budget that are in force, held in one context variable of our own.

Baggage is not used, because HTTP instrumentors would send it on to providers.
"""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsFloat
from uuid import UUID

from taskcost_semconv import attributes as names

if TYPE_CHECKING:
    from taskcost.control.budget import Account

TaskId = str | int | UUID


class Place(NamedTuple):
    """Where a record stands in its trace. `minted` means that the application has no tracing to give it ids."""

    trace_id: int
    span_id: int
    parent_id: int
    minted: bool


class TaskState:
    """One entry into a task. `labels` is replaced, never changed, so that other threads can read it without a lock."""

    __slots__ = ("attempts", "id", "labels", "tool_error")

    def __init__(self, task_id: TaskId) -> None:
        self.id = task_id_text(task_id)
        self.labels: dict[str, Any] = {names.TASK_ID: self.id}
        self.attempts = 1
        self.tool_error: BaseException | None = None

    def set_labels(
        self,
        type: str | None = None,
        variant: str | None = None,
        value: SupportsFloat | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        texts = {names.TASK_TYPE: type, names.TASK_VARIANT: variant}
        labels = self.labels | {name: str(text) for name, text in texts.items() if text is not None}
        if value is not None:
            if not isinstance(value, SupportsFloat) or not math.isfinite(value):
                raise ValueError(f"a task's value must be a finite number, not {value!r:.40}")
            labels[names.TASK_VALUE] = float(value)
        for name, tag in (tags or {}).items():
            if tag is not None:
                labels[f"{names.TAG}{name}"] = tag if isinstance(tag, bool) else str(tag)
        self.labels = labels


class Run:
    __slots__ = ("attempt", "attributes", "calls", "ended_reason", "id", "worked")

    def __init__(self, attempt: int, parent_id: str | None = None, branch: str | None = None, id: str = "") -> None:
        self.id = id or os.urandom(8).hex()
        self.attempt = attempt
        self.attributes: dict[str, Any] = {names.RUN_ID: self.id, names.RUN_ATTEMPT: attempt}
        if parent_id:
            self.attributes |= {names.RUN_PARENT_ID: parent_id, names.RUN_BRANCH: branch or ""}
        self.calls = 0
        self.worked = False  # whether it has made a call, used a tool or forked
        self.ended_reason: names.EndedReason | None = None


@dataclass(slots=True)
class Frame:
    """What one scope sees. `marks` go on every record made inside it, such as the role of its calls."""

    task: TaskState | None = None
    run: Run | None = None
    account: Account | None = None
    place: Place | None = None
    marks: Mapping[str, Any] = field(default_factory=dict)
    # The scope of a task's implicit run, while an `attempt()` may still take it over or follow it.
    first_run: Any = None

    def label(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Tags come last: at a span's attribute limit, it is the later keys that are dropped."""
        return {
            **attributes,
            **self.marks,
            **(self.run.attributes if self.run else {}),
            **(self.task.labels if self.task else {}),
        }


OUTSIDE = Frame()
current_frame: ContextVar[Frame] = ContextVar("taskcost", default=OUTSIDE)


def task_id_text(task_id: TaskId) -> str:
    if isinstance(task_id, bool) or not isinstance(task_id, str | Integral | UUID) or task_id == "":
        raise ValueError(f"a task id must be an integer, a UUID or a string that is not empty, not {task_id!r:.40}")
    text = str(task_id)
    if len(text) <= names.MAX_ID_LENGTH:
        return text
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
    return f"{text[: names.MAX_ID_LENGTH - 33]}~{digest}"
