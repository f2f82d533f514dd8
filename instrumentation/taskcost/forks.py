"""A forked child has its parent's memory, but not its threads: locks and whatever those were doing must be renewed."""

import os
from collections.abc import Callable


def in_forked_child(renew: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=renew)
