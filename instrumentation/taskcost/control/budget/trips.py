"""What follows a refusal: the exception, the runs' ended reason, one record and one call of the hook."""

from __future__ import annotations

import contextlib
import copy
import inspect
import sys
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from taskcost import faults
from taskcost.control.budget.books import Book, process
from taskcost.control.budget.figures import NO_CEILING, Balance
from taskcost.control.budget.terms import BudgetExceeded, Spend, Unavailable
from taskcost.records import Record
from taskcost_semconv import attributes as names
from taskcost_semconv.money import to_usd

if TYPE_CHECKING:
    from taskcost.context.state import Frame
    from taskcost.control.budget.account import Account

_DIMENSIONS = ("usd", "steps", "tokens")
_running_hooks: dict[Any, BudgetExceeded] = {}  # by asyncio task, to which its loop keeps only a weak reference


def balance_of(book: Book, key: str) -> Balance:
    """As it stands, or as it was last known where the book cannot be consulted."""
    with contextlib.suppress(Unavailable):
        return book.here().read(lambda state: copy.copy(state.balances.get(key))) or Balance()
    return book.state.balances.get(key) or Balance()


def refusal(account: Account, frame: Frame, book: Book, key: str, dimension: str, cause: str) -> BudgetExceeded:
    trip, hook = announce(account, frame, book, key, dimension, cause)
    if awaitable := call_hook(hook, trip):
        _start(awaitable, trip)
    return trip


async def hook_finished(trip: BaseException | None) -> None:
    """An async path waits for the hook that `refusal` started, or the end of its event loop could cancel that."""
    for task, cause in tuple(_running_hooks.items()):
        if cause is trip and task.get_loop() is running_loop():
            await task


def announce(
    account: Account, frame: Frame, book: Book, key: str, dimension: str, cause: str
) -> tuple[BudgetExceeded, Any]:
    """The exception, and the hook if it falls to this caller. Nothing may stop the refusal itself."""
    try:
        return _announce(account, frame, book, key, dimension, cause)
    except Exception:
        faults.note("reporting a budget's refusal")
        return BudgetExceeded(cause, dimension), None


def _announce(
    account: Account, frame: Frame, book: Book, key: str, dimension: str, cause: str
) -> tuple[BudgetExceeded, Any]:
    balance = balance_of(book, key)
    held = Spend(to_usd(balance.held_nanos), balance.held_steps, balance.held_tokens)
    message = f"{_used(balance, dimension)}: {cause}" if dimension in _DIMENSIONS else cause
    trip = BudgetExceeded(message, dimension, Spend(to_usd(balance.nanos), balance.steps, balance.tokens), held)
    trip.partial = account.entry.partial
    if dimension in _DIMENSIONS:
        account.exhaust_runs(frame, book.task_id, key)
    else:
        account.entry.note_refusal(frame)
    if _first(account, book, f"record {key} {'trip' if dimension in _DIMENSIONS else dimension}"):
        record(frame, "tripped", dimension)
    hook = account.hooks.get((book.task_id, key)) if dimension in _DIMENSIONS else None
    return trip, hook if hook and _first(account, book, f"hook {key}") else None


def call_hook(hook: Any, trip: BudgetExceeded) -> Awaitable[None] | None:
    """Returns what is still to be awaited, where the hook is async. A hook that fails does not hide the trip."""

    async def finish(awaitable: Awaitable[object]) -> None:
        try:
            await awaitable
        except Exception:
            faults.logger.exception("taskcost: the budget's on_trip hook failed")

    try:
        result = hook and hook(trip)
    except Exception:
        faults.logger.exception("taskcost: the budget's on_trip hook failed")
        return None
    return finish(result) if inspect.isawaitable(result) else None


def would_trip(account: Account, frame: Frame, book: Book, key: str, dimension: str) -> None:
    if _first(account, book, f"watched {key}"):
        record(frame, "would_trip", dimension)


def record(frame: Frame, event: str, value: str) -> None:
    made = Record("task", f"budget {event.replace('_', ' ')}", frame)
    made.attributes[f"{names.CONTROL}budget.{event}"] = value
    made.end()


def running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio and asyncio._get_running_loop()


def _start(awaitable: Any, trip: BudgetExceeded) -> None:
    import asyncio

    if loop := running_loop():
        task = loop.create_task(awaitable)
        _running_hooks[task] = trip
        task.add_done_callback(_running_hooks.pop)
    else:
        asyncio.run(awaitable)


def _first(account: Account, book: Book, duty: str) -> bool:
    """Whether this caller is the first in the task, or failing the book, the first in this entry into it."""
    with process.lock:
        if (book.task_id, duty) in account.entry.duties:
            return False
        account.entry.duties |= {(book.task_id, duty)}
    try:
        return bool(book.here().ask(("claim", duty)))
    except Unavailable:
        return True


def _used(balance: Balance, dimension: str) -> str:
    spent, ceiling = {
        "usd": (balance.nanos, balance.max_nanos),
        "steps": (balance.steps, balance.max_steps),
        "tokens": (balance.tokens, balance.max_tokens),
    }[dimension]
    if ceiling == NO_CEILING:
        return f"the budget of {dimension} has tripped"
    if dimension == "usd":
        return f"the budget of ${to_usd(ceiling):g} has tripped, with ${to_usd(spent):g} spent"
    return f"the budget of {ceiling:,} {dimension} has tripped, with {spent:,} used"
