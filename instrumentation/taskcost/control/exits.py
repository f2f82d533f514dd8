"""Tests that end a loop before its budget does. Each is true when the loop should stop, and gives the run a reason."""

import inspect
import math
import threading
from collections import OrderedDict

from taskcost import faults
from taskcost.context.state import current_frame
from taskcost.control.events import Event
from taskcost.control.values import Unsupported, digest
from taskcost_semconv import attributes as names

_REMEMBERED_STEPS = 1024


def goal_satisfied(condition: object) -> bool:
    """Whether `condition`, your own test that the task is done, is true."""
    if callable(condition) or inspect.isawaitable(condition):
        raise TypeError("goal_satisfied takes the result of your test: call the test, and await it if it is async")
    return bool(condition) and _exit("goal_satisfied")


class NoProgress:
    """Stops one loop once `steps` steps in a row have each repeated an earlier step, result and all.

    That catches a cycle of any length up to 1,024, and lets polling go on for as long as its answers are new.
    """

    def __init__(self, steps: int = 3) -> None:
        self._streak = _Streak(steps, "no_progress")
        self._seen: OrderedDict[bytes, None] = OrderedDict()
        self._lock = threading.Lock()

    def __call__(self, call: object, result: object) -> bool:
        """Leave out of both whatever differs each time without meaning anything, such as a tool call's id."""
        if isinstance(result, BaseException):
            result = ("raised", type(result).__qualname__, str(result))
        try:
            step = digest((call, result))
        except Unsupported as error:
            faults.warn_once(f"progress {error}", f"NoProgress counts a step as progress if it holds {error}.")
            return self._streak.add(idle=False)
        with self._lock:
            repeated = step in self._seen
            self._seen[step] = None
            self._seen.move_to_end(step)
            if len(self._seen) > _REMEMBERED_STEPS:
                self._seen.popitem(last=False)
        return self._streak.add(idle=repeated)


class DiminishingReturns:
    """Stops one loop once `steps` scores in a row have each beaten the best before them by less than `epsilon`."""

    def __init__(self, epsilon: float, *, steps: int = 2) -> None:
        if not 0 < epsilon < math.inf:
            raise ValueError(f"epsilon must be a number above 0, not {epsilon!r:.40}")
        self._epsilon, self._best = epsilon, -math.inf
        self._streak = _Streak(steps, "diminishing_returns")

    def __call__(self, score: float) -> bool:
        """Higher is better."""
        gain = score - self._best
        self._best = max(self._best, score)
        # 0.3 - 0.2 is a gain of 0.1, although in floating point it falls short.
        return self._streak.add(idle=not (gain >= self._epsilon or math.isclose(gain, self._epsilon)))


class _Streak:
    def __init__(self, steps: int, reason: str) -> None:
        if isinstance(steps, bool) or not isinstance(steps, int) or steps < 1:
            raise ValueError(f"steps must be a whole number, 1 or more, not {steps!r:.40}")
        self._steps, self._reason, self._length = steps, reason, 0

    def add(self, idle: bool) -> bool:
        if not idle and self._length >= self._steps and self._reason == "no_progress":
            _change_reason("no_progress", None)  # the loop went on, and got somewhere
        self._length = self._length + 1 if idle else 0
        return _exit(self._reason) if self._length == self._steps else self._length > self._steps


def _exit(reason: str) -> bool:
    """A run that is given no reason ends `completed`, unless an error follows, which must not be hidden."""
    if reason == "no_progress":
        _change_reason(None, "no_progress")
    elif reason == "goal_satisfied":
        _change_reason("no_progress", None)
    Event("exit", reason).end(reason=reason)
    return True


def _change_reason(before: names.EndedReason | None, after: names.EndedReason | None) -> None:
    if (run := current_frame.get().run) and run.ended_reason == before:
        run.ended_reason = after
