"""Sees a LangGraph graph stop for a person, which its caller sees only as a return value."""

from typing import Any

from taskcost.context.reasons import reason_for
from taskcost.context.state import current_frame
from taskcost.patching import Patch


def _graph_stops(leave: Any, loop: object, args: Any, kwargs: Any) -> Any:
    if (run := current_frame.get().run) and len(args) == 3 and not getattr(loop, "is_nested", False):
        run.paused = reason_for(args[1]) == "suspended"
    return leave(*args, **kwargs)


PATCHES = (
    Patch("langgraph.pregel._loop", "SyncPregelLoop.__exit__", _graph_stops),
    Patch("langgraph.pregel._loop", "AsyncPregelLoop.__aexit__", _graph_stops),
)
