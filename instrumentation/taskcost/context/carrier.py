"""Takes a run across a queue, a request or a process boundary."""

import json
import math
import sys
import uuid
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import get_current

from taskcost import faults
from taskcost.context.scope import Scope
from taskcost.context.scopes import MAX_ATTEMPT, RunScope, attempt_number
from taskcost.context.state import OUTSIDE, Frame, Place, Run, TaskState, current_frame
from taskcost.control.budget import Budget, open_account, resume_account
from taskcost.runtime import runtime
from taskcost_semconv import attributes as names

_KEY = "taskcost"
_VERSION = "1"
_MAX_LENGTH = 2**20
_LABELS = (names.TASK_ID, names.TASK_TYPE, names.TASK_VARIANT, names.TASK_VALUE, names.TAG)
_MARKS = (names.CALL_ROLE, names.CONTROL)


def inject() -> dict[str, str]:
    """The current run as a dict of ASCII text, for `resume`. Outside a task it is empty."""
    frame = current_frame.get()
    task, run, place = frame.task, frame.run, frame.place
    if task is None or run is None or place is None:
        return {}
    span = trace.get_current_span(frame.trace_context()).get_span_context()
    traced = span.is_valid and not place.minted
    ids = span if traced else place
    carried = {
        "budget": frame.account.carry() if frame.account else None,
        "labels": task.labels,
        "marks": dict(frame.marks),
        "run": [run.id, run.attempt, run.attributes.get(names.RUN_PARENT_ID), run.attributes.get(names.RUN_BRANCH)],
        "worked": run.worked,
        "ids": [f"{ids.trace_id:x}", f"{ids.span_id:x}"],
        "trace": [int(span.trace_flags), span.trace_state.to_header()] if traced else None,
        "job": _celery_job(),
    }
    run.handed_on = task.shared = True
    text = json.dumps({key: value for key, value in carried.items() if value}, separators=(",", ":"))
    version = f"{_VERSION}+budget" if carried["budget"] else _VERSION
    return {_KEY: f"{version};{_checksum(text)};{text}"}


def resume(carrier: Mapping[str, Any] | None, *, attempt: int | None = None) -> Scope:
    """Go on with the run that `inject` described, on the same budget. An empty carrier changes nothing.

    `attempt` counts the deliveries of this carrier: above 1, the work is a retry. In a Celery task it is known.
    """
    if callable(carrier) and not hasattr(carrier, "items"):
        raise TypeError("resume needs a carrier: write `with taskcost.resume(carrier):` inside the function")
    return _ResumeScope(carrier, None if attempt is None else attempt_number(attempt))


def borrow(carrier: Mapping[str, str]) -> Scope:
    """Like `resume`, for a child process that only helps: when and why the run ends is still its parent's to say."""
    return _ResumeScope(carrier, 1, borrowed=True)


class _Carried(NamedTuple):
    task: TaskState
    run: Run
    marks: dict[str, Any]
    place: Place
    parent: trace.SpanContext | None
    job: tuple[str, int] | None
    budget: Any


class _ResumeScope(RunScope):
    _state: TaskState | None = None

    def __init__(self, carrier: object, attempt: int | None, borrowed: bool = False) -> None:
        self._carrier, self._attempt, self._borrowed = carrier, attempt, borrowed

    def _begin(self, outer: Frame) -> Frame:
        self._attempts = self._state = None
        # Work that came from no task is not the work of the task that started this thread.
        text, otherwise = "", OUTSIDE if current_frame.binding().lease else outer
        try:
            if not (text := _text_in(self._carrier)):
                return otherwise
            carried = _read(text)
            account = resume_account(carried.task.id, carried.budget)
        except Exception:
            return _after_damage(text, otherwise)
        self._state, run = carried.task, carried.run
        if retries := self._retries(carried.job):
            run = run.retry(min(run.attempt + retries, MAX_ATTEMPT))
        above = Frame(carried.task, None, account, carried.place, carried.marks, nesting=outer.nesting)
        context, parent = above.trace_context(), carried.parent
        if parent and trace.get_current_span(context).get_span_context().trace_id != parent.trace_id:
            above.nesting = get_current(), trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        runtime.follow_provider()
        return self._begin_runs(run, above, self._borrowed)

    def _retries(self, injected_in: tuple[str, int] | None) -> int:
        if self._attempt:
            return self._attempt - 1
        if job := _celery_job():
            return max(0, job[1] - (injected_in[1] if injected_in and injected_in[0] == job[0] else 0))
        return 0

    def _finish(self, error: BaseException | None) -> None:
        super()._finish(error)
        if self._state:
            self._state.close()
            if self._frame.account:
                self._frame.account.close()


def _celery_job() -> tuple[str, int] | None:
    """The id of the Celery task that is running, and how often it has been retried."""
    running = sys.modules["celery"].current_task if "celery._state" in sys.modules else None
    return (str(running.request.id), running.request.retries or 0) if running else None


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _text_in(carrier: Any) -> str:
    """Headers may have changed the key's case, and a broker may have made the value bytes."""
    if carrier is None:
        return ""
    if isinstance(carrier, str | bytes):  # serialised, and not read back
        return _as_text(carrier)
    return next((_as_text(value) for key, value in carrier.items() if _as_text(key).lower() == _KEY), "")


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _read(text: str) -> _Carried:
    """Raises some Exception on anything that `inject` could not have written."""
    version, checksum, body = text.split(";", 2)
    if version.removesuffix("+budget") != _VERSION or len(body) > _MAX_LENGTH or checksum != _checksum(body):
        raise ValueError
    carried = json.loads(body)
    labels = _attributes(carried["labels"], _LABELS)
    task = TaskState(labels.pop(names.TASK_ID))
    task.labels, task.shared = task.labels | labels, True
    run_id, number, parent_id, branch = carried["run"]
    if not run_id or not all(
        part is None or (isinstance(part, str) and len(part) <= most)
        for part, most in ((run_id, names.MAX_ID_LENGTH), (parent_id, names.MAX_ID_LENGTH), (branch, _MAX_LENGTH))
    ):
        raise ValueError
    run = Run(attempt_number(number), parent_id, branch, run_id)
    run.worked = bool(carried.get("worked"))
    trace_id, span_id = (int(part, 16) for part in carried["ids"])
    if not (0 < trace_id < 2**128 and 0 < span_id < 2**64):
        raise ValueError
    parent = None
    if traced := carried.get("trace"):
        flags, state = trace.TraceFlags(traced[0] & 0xFF), trace.TraceState.from_header([traced[1]])
        parent = trace.SpanContext(trace_id, span_id, True, flags, state)
    job = carried.get("job")
    return _Carried(
        task,
        run,
        _attributes(carried.get("marks", {}), _MARKS),
        Place(trace_id, span_id, 0, parent is None),
        parent,
        (str(job[0]), int(job[1])) if job else None,
        carried.get("budget"),
    )


def _attributes(given: dict[str, Any], allowed: tuple[str, ...]) -> dict[str, Any]:
    """A carrier must not be able to put a cost or a verdict on our records."""
    return {
        name: value
        for name, value in given.items()
        if name.startswith(allowed) and (isinstance(value, str | int) or math.isfinite(value))
    }


def _after_damage(text: str, otherwise: Frame) -> Frame:
    # A carrier says so twice at its start, so that it shows in one that has been cut short or changed.
    budgeted = "budget" in text[:40]
    effect = "its calls are refused, as it had a budget" if budgeted else "its spend misses its task"
    faults.warn_once(
        f"carrier {budgeted}",
        f"resume() was given a carrier that it cannot read, so {effect}. Pass it the dict from inject() unchanged.",
    )
    return Frame(account=open_account(str(uuid.uuid4()), Budget(steps=0), None)) if budgeted else otherwise
