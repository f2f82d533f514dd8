"""Where a task's account is kept. This is the store in the process's own memory; `shared` has the one in Redis."""

from __future__ import annotations

import functools
import os
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from taskcost import faults
from taskcost.control.budget.figures import Guard, Quote, Verdict
from taskcost.control.budget.rules import Move, State
from taskcost.control.budget.terms import Unavailable
from taskcost.forks import in_forked_child
from taskcost_semconv.times import DEFAULT_WINDOW, SECOND, duration_ns

if TYPE_CHECKING:
    from taskcost.control.budget.estimate import Estimate

REMEMBERED_TASKS = 10_000
INHERITED = (
    "this task's budget belongs to another process, and a copy would multiply it: "
    "set TASKCOST_BUDGET_URL=redis://... in every process that works on the task"
)


class Process:
    """What a fork must not share with its parent."""

    def __init__(self) -> None:
        self.renew()
        in_forked_child(self.renew)

    def renew(self) -> None:
        self.id = os.urandom(8).hex()
        self.lock = threading.RLock()
        # Marks a thread that is inside a book, where a finaliser or a signal handler may come back to one.
        self.inside = threading.local()


process = Process()


class Book:
    """One task's state. Moves that need no answer wait in an outbox, so posting one takes no lock."""

    shelf: Any = None  # the store that it is in, where that is outside this process

    def __init__(self, task_id: str) -> None:
        self.task_id, self.process_id = task_id, process.id
        self.state = State()
        self.used = time.monotonic()
        # By id, the holds at a rough quote. They are tightened before any call waits, is lowered or is refused.
        self.rough: dict[str, Estimate] = {}
        self._outbox: deque[Move] = deque()
        self._lock = threading.Lock()

    def here(self) -> Book:
        """The book that this process may use in place of this one, which is another after a fork."""
        if self.process_id != process.id:
            raise Unavailable("inherited", INHERITED)
        return self

    def post(self, move: Move) -> None:
        """Never raises or deadlocks. Any later `ask` or `read` in this process sees the move."""
        self._outbox.append(move)

    def ask(self, move: Move) -> Any:
        return self._alone(self._exchange, move)

    def offer(self, hold_id: str, path: Sequence[Guard], estimate: Estimate) -> Verdict | None:
        """Hold the rough quote, if the whole call fits. Only for a book in memory."""
        return self._alone(self._offer, (hold_id, path, estimate))

    def read[Answer](self, look: Callable[[State], Answer], stale: float = 0) -> Answer:
        """Look at the state, as it was at most `stale` seconds ago."""

        def fresh_look(_: None) -> Answer:
            self._refresh(stale)
            return look(self.state)

        return self._alone(fresh_look, None)

    def judge(self, path: Sequence[Guard], quote: Quote, stale: float = 0) -> Verdict:
        """What a patient caller would be told."""

        def look(state: State) -> Verdict:
            if self.rough:
                self._tighten()
            return state.judge(path, quote, True)

        return self.read(look, stale)

    def _alone[Answer](self, work: Callable[[Any], Answer], argument: Any) -> Answer:
        inside = process.inside.__dict__
        if inside:
            raise Unavailable("busy", "a finaliser or signal handler interrupted the budget: make the call outside it")
        try:
            inside["book"] = True
            with self._lock:
                return work(argument)
        finally:
            inside.clear()

    def _refresh(self, stale: float) -> None:
        self._exchange(None)

    def _exchange(self, move: Move | None) -> Any:
        # A call that ends posts its settlement and then leaves `rough`, so these are read in the other order.
        any_rough, state = bool(self.rough), self.state
        self._apply_posted()
        if move:
            self.used = time.monotonic()
            if any_rough and move[0] in ("ask", "grow"):
                if move[0] == "ask" and (whole := state.offer(*move[1:4], *move[5:])):
                    return whole
                self._tighten()
            return state.apply(move)
        return None

    def _offer(self, call: tuple[str, Sequence[Guard], Estimate]) -> Verdict | None:
        hold_id, path, estimate = call
        self._apply_posted()
        self.used = time.monotonic()
        if verdict := self.state.offer(hold_id, path, estimate.rough):
            self.rough[hold_id] = estimate
        return verdict

    def _tighten(self) -> None:
        """Under the lock, so that no rough hold slips in before the answer."""
        for hold_id in tuple(self.rough):
            if estimate := self.rough.pop(hold_id, None):
                self.state.tighten(hold_id, estimate.closely())
        self._apply_posted()  # a call that ended meanwhile was passed over

    def _apply_posted(self) -> None:
        while self._outbox:
            self.state.apply(self._outbox.popleft())


class Absent(Book):
    """Stands in for a book that cannot be had, so that the refusal comes where a call is made."""

    def __init__(self, task_id: str, reason: Unavailable) -> None:
        super().__init__(task_id)
        self._reason = reason.args

    def here(self) -> Book:
        raise Unavailable(*self._reason)


class Shelf:
    """The books of tasks in progress, and of the latest others until the window has passed."""

    remote = False

    def __init__(self, window: float) -> None:
        self.window = window
        self._latest: OrderedDict[str, Book] = OrderedDict()
        self._in_use: weakref.WeakValueDictionary[str, Book] = weakref.WeakValueDictionary()

    def here(self) -> Shelf:
        return self

    def find(self, task_id: str) -> Book | None:
        book = self._in_use.get(task_id)
        return book if book and time.monotonic() - book.used <= self.window else None

    def open(self, task_id: str) -> Book:
        with process.lock:
            book = self._in_use[task_id] = self._latest[task_id] = self.find(task_id) or self._new(task_id)
            self._latest.move_to_end(task_id)
            if len(self._latest) > REMEMBERED_TASKS:
                self._latest.popitem(last=False)
            return book

    def _new(self, task_id: str) -> Book:
        return Book(task_id)


class _Settings(NamedTuple):
    url: str
    window: str
    process_id: str  # a fork keeps its parent's books in memory, to refuse them, but connects to Redis afresh


_shelves: dict[_Settings, Shelf] = {}


def shelf() -> Shelf:
    """The store that the environment names. Raises Unavailable where that cannot be used."""
    url = os.environ.get("TASKCOST_BUDGET_URL", "")
    settings = _Settings(url, os.environ.get("TASKCOST_WINDOW") or DEFAULT_WINDOW, url and process.id)
    if found := _shelves.get(settings):
        return found
    window = _seconds(settings.window)
    if not url:
        return _shelves.setdefault(settings, Shelf(window))
    try:
        from taskcost.control.budget.shared import SharedShelf

        return _shelves.setdefault(settings, SharedShelf(url, window))
    except ImportError:
        raise Unavailable("store", "TASKCOST_BUDGET_URL needs redis-py: pip install 'taskcost[redis]'") from None
    except ValueError:  # its message could quote the password
        raise Unavailable("store", "TASKCOST_BUDGET_URL must be a URL such as redis://host:6379/0") from None


@functools.cache
def _seconds(window: str) -> float:
    try:
        return max(1, duration_ns(window, "TASKCOST_WINDOW") / SECOND)
    except ValueError as error:
        faults.warn_once("window", f"{error}. Until then, budgets are remembered for {DEFAULT_WINDOW}.")
        return _seconds(DEFAULT_WINDOW)


def forget() -> None:
    """Drop every account that this process remembers, for tests that use a task id again."""
    _shelves.clear()
