"""The task, run and budget that are in force.

Baggage is not used, because HTTP instrumentors would send it on to providers.
"""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsFloat
from uuid import UUID

from opentelemetry.context import Context, get_current

from taskcost.context.binding import CurrentFrame
from taskcost_semconv import attributes as names

if TYPE_CHECKING:
    from taskcost.context.runs import Attempts
    from taskcost.control.budget import Account
    from taskcost.metering.content import Content

type TaskId = str | int | UUID

_MAX_LABEL_LENGTH = 1024


class Place(NamedTuple):
    """Where a record stands in its trace. `minted` means that the ids are ours, as the tracer gave none."""

    trace_id: int
    span_id: int
    parent_id: int
    minted: bool


class TaskState:
    """One entry into a task. `labels` is replaced, never changed, so that other threads can read it without a lock."""

    __slots__ = ("__weakref__", "id", "labels", "over", "shared", "tool_errors", "when_over")

    def __init__(self, task_id: TaskId) -> None:
        self.id = task_id_text(task_id)
        self.labels: dict[str, Any] = {names.TASK_ID: self.id}
        self.tool_errors: tuple[BaseException, ...] = ()  # the latest few
        self.over = False
        self.shared = False  # whether a carrier has copied the labels, to here or from here
        self.when_over: list[Callable[[], None]] = []

    def close(self) -> None:
        self.over, self.tool_errors = True, ()
        while self.when_over:
            self.when_over.pop()()


class Run:
    __slots__ = ("asked", "attempt", "attributes", "calls", "ended_reason", "handed_on", "id", "paused", "worked")

    def __init__(self, attempt: int, parent_id: str | None = None, branch: str | None = None, id: str = "") -> None:
        self.id = id or os.urandom(8).hex()
        self.attempt = attempt
        self.attributes: dict[str, Any] = {names.RUN_ID: self.id, names.RUN_ATTEMPT: attempt}
        if parent_id:
            self.attributes |= {names.RUN_PARENT_ID: parent_id, names.RUN_BRANCH: branch or ""}
        self.calls = 0
        self.asked: dict[str | None, Content] | None = {}  # a recent request to each model, until the run ends
        self.worked = False  # whether it has made a call, used a tool or forked
        self.handed_on = False  # whether another process may have worked on it
        self.paused = False  # whether the last graph that it ran stopped for a person
        self.ended_reason: names.EndedReason | None = None

    def retry(self, attempt: int) -> Run:
        return Run(attempt, self.attributes.get(names.RUN_PARENT_ID), self.attributes.get(names.RUN_BRANCH))


@dataclass(slots=True)
class Frame:
    """What one scope sees. `marks` go on every record made inside it, such as the role of its calls."""

    task: TaskState | None = None
    run: Run | None = None
    account: Account | None = None
    place: Place | None = None
    marks: Mapping[str, Any] = field(default_factory=dict)
    attempts: Attempts | None = None
    claims: int = 0  # how many of the `attempt()` scopes around this frame stand for `run`
    # While OpenTelemetry's context is the first, records nest in the second. A generator or a thread cannot attach it.
    nesting: tuple[Context, Context] | None = None

    def copy(self) -> Frame:
        return Frame(
            self.task, self.run, self.account, self.place, self.marks, self.attempts, self.claims, self.nesting
        )

    def trace_context(self) -> Context:
        context, nesting = get_current(), self.nesting
        return nesting[1] if nesting and nesting[0] is context else context

    def label(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Tags come last: at a span's attribute limit, it is the later keys that are dropped."""
        return {
            **attributes,
            **self.marks,
            **(self.run.attributes if self.run else {}),
            **(self.task.labels if self.task else {}),
        }


OUTSIDE = Frame()
current_frame = CurrentFrame(OUTSIDE)


def checked_labels(
    type: str | None, variant: str | None, value: SupportsFloat | None, tags: Mapping[str, object] | None
) -> dict[str, Any]:
    texts = {names.TASK_TYPE: type, names.TASK_VARIANT: variant}
    labels: dict[str, Any] = {name: label_text(text) for name, text in texts.items() if text is not None}
    if value is not None:
        if not isinstance(value, SupportsFloat) or not math.isfinite(value):
            raise ValueError(f"a task's value must be a finite number, not {value!r:.40}")
        labels[names.TASK_VALUE] = float(value)
    if not isinstance(tags, Mapping | None):
        raise ValueError(f"tags must be a dict such as {{'team': 'ship'}}, not {tags!r:.40}")
    for name, tag in (tags or {}).items():
        if tag is not None:
            labels[names.TAG + label_text(name)] = tag if isinstance(tag, bool) else label_text(tag)
    return labels


def label_text(label: object) -> str:
    return _text(label)[:_MAX_LABEL_LENGTH]


def _text(value: object) -> str:
    """A string enum's `str()` is its name; its value is what the user means."""
    return str.__str__(value) if isinstance(value, str) else str(value)


def task_id_text(task_id: TaskId) -> str:
    if isinstance(task_id, bool) or not isinstance(task_id, str | Integral | UUID) or task_id == "":
        raise ValueError(f"a task id must be an integer, a UUID or a string that is not empty, not {task_id!r:.40}")
    text = _text(task_id)
    if len(text) <= names.MAX_ID_LENGTH:
        return text
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
    return f"{text[: names.MAX_ID_LENGTH - 33]}~{digest}"
