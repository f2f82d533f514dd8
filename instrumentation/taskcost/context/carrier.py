"""Takes a run across a queue, a request or a process boundary."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from taskcost.context.scope import Scope
from taskcost.context.scopes import RunScope
from taskcost.context.state import Frame, Place, Run, TaskState, current_frame
from taskcost.control.budget import resume_account
from taskcost_semconv import attributes as names

_KEY = "taskcost"


def inject() -> dict[str, str]:
    """The current run as a dict of text, for `resume`. Outside a task it is empty."""
    frame = current_frame.get()
    if frame.task is None or frame.run is None:
        return {}
    carried = {
        "labels": frame.task.labels,
        "run": frame.run.attributes,
        "worked": frame.run.worked,
        "marks": dict(frame.marks),
        "place": frame.place and [f"{frame.place.trace_id:x}", f"{frame.place.span_id:x}"],
        "budget": frame.account and frame.account.carry(),
    }
    return {_KEY: json.dumps(carried, separators=(",", ":"))}


def resume(carrier: Mapping[str, str] | None) -> Scope:
    """Go on with the run that `inject` described, on the same budget. An empty carrier changes nothing."""
    return _ResumeScope(json.loads(carrier[_KEY]) if carrier and _KEY in carrier else None)


class _ResumeScope(RunScope):
    def __init__(self, carried: dict[str, Any] | None) -> None:
        self._carried = carried

    def _begin(self, outer: Frame) -> Frame:
        carried = self._carried
        if carried is None:
            return outer
        state = TaskState(carried["labels"][names.TASK_ID])
        state.labels = carried["labels"]
        given = carried["run"]
        run = Run(
            given[names.RUN_ATTEMPT], given.get(names.RUN_PARENT_ID), given.get(names.RUN_BRANCH), given[names.RUN_ID]
        )
        run.worked, state.attempts = carried["worked"], run.attempt
        trace_id, span_id = (int(part, 16) for part in carried["place"])
        account = resume_account(state.id, carried["budget"])
        return self._begin_first_run(
            run, Frame(state, None, account, Place(trace_id, span_id, 0, True), carried["marks"])
        )
