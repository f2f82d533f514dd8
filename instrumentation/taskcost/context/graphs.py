"""Sees a LangGraph graph stop for a person, which its caller sees only as a return value."""

from __future__ import annotations

from typing import Any

from taskcost.context.state import current_frame
from taskcost.patching import Patch


def _graph_stops(suppress_interrupt: Any, loop: object, args: Any, kwargs: Any) -> Any:
    interrupted = suppress_interrupt(*args, **kwargs)
    if (run := current_frame.get().run) and not getattr(loop, "is_nested", False):
        run.paused = bool(interrupted)
    return interrupted


PATCHES = (Patch("langgraph.pregel._loop", "PregelLoop._suppress_interrupt", _graph_stops),)
