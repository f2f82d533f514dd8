"""The record of one run, and the attempts that follow one another in a task or a branch."""

import sys
import threading
from collections.abc import Callable

from opentelemetry.context import get_current

from taskcost.context.reasons import reason_for
from taskcost.context.state import Frame, Run
from taskcost.records import Record
from taskcost_semconv import attributes as names


class RunRecord(Record):
    """`inside` is the frame of the run's work. A `borrowed` run is recorded by another process, and not here."""

    __slots__ = ("_borrowed", "claims", "ended", "inside", "open_attempts", "run")

    def __init__(self, run: Run, above: Frame, borrowed: bool = False) -> None:
        own = above.copy()
        own.run, own.attempts, own.claims = run, None, 0
        super().__init__("run", _name(run), own)
        self.run, self.ended, self.claims, self.open_attempts = run, False, 0, 0
        # Both keep their place should the application fill the span with attributes.
        self.attributes |= {names.RUN_ENDED_REASON: "abandoned", names.RUN_CALLS: 0}
        self.inside, self._borrowed = own.copy(), borrowed
        if not borrowed:
            self.nest(self.inside)
            self.insure({})

    def renumber(self, attempt: int) -> None:
        self.run.attempt, self.run.attributes = attempt, self.run.attributes | {names.RUN_ATTEMPT: attempt}
        if not self._borrowed:
            self.rename(_name(self.run))
            self.insure({})

    def finish(self, error: BaseException | None) -> None:
        if self.ended:
            return
        self.ended, run, task = True, self.run, self.inside.task
        run.asked = None
        reason = run.ended_reason or reason_for(error, task.tool_errors if task else ())
        if run.paused and reason == "completed" and not run.ended_reason:
            reason = "suspended"
        self.attributes |= {names.RUN_ENDED_REASON: reason, names.RUN_CALLS: run.calls}
        if not self._borrowed:
            self.end(None if reason in names.NOT_FAILURES else error)


class Attempts:
    """The runs of one entry into a task or branch. The first is implicit, and an `attempt()` may claim it.

    The latest run stays open after its `attempt()` is left without a failure, because what comes next, such as
    judging its answer, belongs to it and can still fail it.
    """

    __slots__ = ("_above", "_handling", "_highest", "_lock", "_move_on", "latest")

    def __init__(self, first: Run, above: Frame, move_on: Callable[[RunRecord], None], borrowed: bool) -> None:
        self._above, self._highest, self._lock = above, first.attempt, threading.RLock()
        self._move_on: Callable[[RunRecord], None] | None = move_on  # None once closed
        self._handling = id(sys.exception())  # an exception from before the first run is not what ended it
        self.latest = RunRecord(first, above, borrowed)

    def begin(self, outer: Frame, number: int | None) -> RunRecord:
        with self._lock:
            record = previous = self.latest
            run = record.run
            if run.worked or run.handed_on or record.ended or outer.run is not run or outer.claims != record.claims:
                if not previous.open_attempts:
                    handling = sys.exception()
                    previous.finish(None if id(handling) == self._handling else handling)
                above = self._above.copy()
                above.nesting = get_current(), previous.trace_context  # beside the run before
                record = self.latest = RunRecord(run.retry(number or self._highest + 1), above)
                if self._move_on:
                    self._move_on(record)
            elif number not in (None, run.attempt):
                record.renumber(number)
            self._highest = max(self._highest, record.run.attempt)
            record.claims += 1
            record.open_attempts += 1
            return record

    def end(self, record: RunRecord, error: BaseException | None) -> None:
        with self._lock:
            record.open_attempts -= 1
            stays_open = record.open_attempts or (record is self.latest and self._move_on)
            if error is not None or record.run.ended_reason or not stays_open:
                record.finish(error)

    def close(self, error: BaseException | None) -> None:
        with self._lock:
            self._move_on = None
            if not self.latest.open_attempts:
                self.latest.finish(error)


def _name(run: Run) -> str:
    branch = run.attributes.get(names.RUN_BRANCH)
    return f"attempt {run.attempt}" if branch is None else f"branch {branch}"
