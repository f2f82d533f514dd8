"""Cost control inside the agent loop: cascades, caches and early exit.

Each name is imported on first use, because every application imports this package for its budget.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "Cascade": "cascade",
    "DiminishingReturns": "exits",
    "MemoryStore": "stores",
    "NoProgress": "exits",
    "RedisStore": "stores",
    "Similar": "similarity",
    "cached_subtask": "caches",
    "cached_tool": "caches",
    "goal_satisfied": "exits",
    "stable_first": "layout",
    "watch_prefixes": "prefixes",
}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from taskcost.control.caches import cached_subtask as cached_subtask
    from taskcost.control.caches import cached_tool as cached_tool
    from taskcost.control.cascade import Cascade as Cascade
    from taskcost.control.exits import DiminishingReturns as DiminishingReturns
    from taskcost.control.exits import NoProgress as NoProgress
    from taskcost.control.exits import goal_satisfied as goal_satisfied
    from taskcost.control.layout import stable_first as stable_first
    from taskcost.control.prefixes import watch_prefixes as watch_prefixes
    from taskcost.control.similarity import Similar as Similar
    from taskcost.control.stores import MemoryStore as MemoryStore
    from taskcost.control.stores import RedisStore as RedisStore
else:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
