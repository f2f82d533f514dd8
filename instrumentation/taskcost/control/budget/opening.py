"""How a scope comes by its account. It can add a ceiling to those around it, and only an extension lifts one."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, Any

from taskcost.control.budget import trips
from taskcost.control.budget.account import Account, Entry, Seat, carried_accounts, carried_entries
from taskcost.control.budget.books import INHERITED, Absent, Book, process, shelf
from taskcost.control.budget.figures import ENFORCED, LIFTED, NO_CEILING, TASK, WATCHED, Guard
from taskcost.control.budget.hold import Tally
from taskcost.control.budget.terms import Budget, Unavailable
from taskcost_semconv.money import to_nanos

if TYPE_CHECKING:
    from taskcost.context.state import Frame

_NO_GUARD = Guard(TASK, NO_CEILING, NO_CEILING, NO_CEILING, ENFORCED)


def open_account(task_id: str, budget: Budget | None, outer: Account | None) -> Account:
    """Entering a task again continues its account, under the lowest ceilings that it has been given."""
    around = outer
    while around and around.entry.task_id != task_id:
        around = around.outer
    if outer and around:
        account = Account(around.entry, outer)
        return _narrowed(account, budget, whole_task=True) if budget else account
    account = Account(Entry(task_id), outer)
    if budget and _has_ceiling(budget):
        _seat(account, _book(task_id), (), TASK, budget)
        return account
    account.entry.shows = _counted(account)
    account.entry.tallies = account.tallies
    return _joined(account)


def _joined(account: Account) -> Account:
    """An entry with no budget draws on one that another entry has given the task."""
    task_id = account.entry.task_id
    with contextlib.suppress(Unavailable):
        store = shelf()
        if store.remote:
            account.unchecked = store
        elif store.find(task_id):
            account.join(store.open(task_id))
    return account


def narrow_account(account: Account | None, budget: Budget | None) -> Account | None:
    """A budget with no ceiling gives an account that only counts what is spent through it."""
    return _narrowed(Account(account.entry, account), budget) if account and budget else account


def extend_account(account: Account, budget: Budget, reason: str, frame: Frame) -> Account:
    """An account that is under `budget` alone, though what it spends still counts against the ceilings around it."""
    if not isinstance(budget, Budget) or not (budget.enforce and _has_ceiling(budget)):
        raise ValueError("an extension needs an enforced ceiling of its own, such as Budget(usd=0.05)")
    if not isinstance(reason, str) or not reason.strip():
        raise ValueError(f"an extension needs a reason to record, such as 'hand-off', not {reason!r:.40}")
    extended = _narrowed(Account(account.entry, account), budget)
    own = extended.shows
    extended.seats = tuple(
        Seat(book, tuple(guard if (book, guard.key) == own else guard._replace(mode=LIFTED) for guard in path))
        for book, path in extended.seats
    )
    trips.record(frame, "extended", reason[:200])
    return extended


def resume_account(task_id: str, carried: Any) -> Account:
    account, sender = Account(Entry(task_id), None), carried_entries.get(task_id)
    if sender:
        account.tallies = sender.tallies
        account.entry.shows = sender.tallies[-1]
    if carried is None:
        return _joined(account) if sender else open_account(task_id, None, None)
    try:
        if (alive := carried_accounts.get(carried["token"])) is not None:
            return Account(alive.entry, alive)
        account.seats = tuple(
            Seat(_carried_book(str(of_task), owner), tuple(Guard(str(key), *map(int, rest)) for key, *rest in path))
            for of_task, owner, path in carried["seats"]
        )
        account.wait = float(carried["wait"])
        own = [book for book, _ in account.seats if book.task_id == task_id]
        account.entry.shows = (own[0], TASK) if own else _counted(account)
    except TypeError, ValueError, LookupError, OverflowError:
        damaged = Unavailable("inherited", "the carrier's budget is damaged: pass what inject() returned, unchanged")
        account.seats = ()
        _seat(account, Absent(task_id, damaged), (), TASK, Budget(steps=0))
    return account


def _narrowed(account: Account, budget: Budget, whole_task: bool = False) -> Account:
    if not _has_ceiling(budget):
        account.shows = _counted(account)
        return account
    task_id, seats = account.entry.task_id, account.seats
    own = next((seat for seat in seats if seat.book.task_id == task_id), None)
    account.seats = tuple(seat for seat in seats if seat is not own)
    book, path = own or (_book(task_id), (_NO_GUARD,))
    if own is None and not book.shelf and book.process_id != process.id:
        book = Book(task_id)  # a fork's parent had only its own branches' ceilings in that one
    # A ceiling that is only watched, or is given inside an extension, cannot take the place of the task's.
    whole_task = whole_task and budget.enforce and path[0].mode != LIFTED
    _seat(account, book, path, TASK if whole_task else os.urandom(8).hex(), budget)
    return account


def _seat(account: Account, book: Book, path: tuple[Guard, ...], key: str, budget: Budget) -> None:
    guard = _guard(key, budget)
    guards = (_lowest(path[0], guard), *path[1:]) if path and key == TASK else (*path, guard)
    account.seats += (Seat(book, guards),)
    account.shows = book, key
    account.wait = min(account.wait, budget.wait) if path else budget.wait
    if budget.on_trip:
        account.hooks = {**account.hooks, (book.task_id, key): budget.on_trip}
    if not path:
        account.entry.shows = account.shows
    if key == TASK and not book.shelf:
        with contextlib.suppress(Unavailable):
            book.here().ask(("limit", (guard,)))  # so that an entry with no budget finds it before any call is made


def _lowest(old: Guard, new: Guard) -> Guard:
    if old.mode != ENFORCED:
        return new
    return Guard(TASK, min(old.nanos, new.nanos), min(old.steps, new.steps), min(old.tokens, new.tokens), ENFORCED)


def _counted(account: Account) -> Tally:
    tally = Tally()
    account.tallies += (tally,)
    return tally


def _has_ceiling(budget: Budget) -> bool:
    if not isinstance(budget, Budget):
        raise ValueError(f"a budget must be a taskcost.Budget, such as Budget(usd=0.50), not {budget!r:.40}")
    return (budget.usd, budget.steps, budget.tokens) != (None, None, None)


def _guard(key: str, budget: Budget) -> Guard:
    nanos = NO_CEILING if budget.usd is None else to_nanos(budget.usd)
    steps = NO_CEILING if budget.steps is None else min(budget.steps, NO_CEILING)
    tokens = NO_CEILING if budget.tokens is None else min(budget.tokens, NO_CEILING)
    return Guard(key, nanos, steps, tokens, ENFORCED if budget.enforce else WATCHED)


def _book(task_id: str) -> Book:
    try:
        return shelf().open(task_id)
    except Unavailable as error:
        return Absent(task_id, error)


def _carried_book(task_id: str, owner: str | None) -> Book:
    """`owner` is the process that keeps the account in its memory, or None where it is in Redis."""
    try:
        store = shelf()
    except Unavailable as error:
        return Absent(task_id, error)
    if (owner is None and store.remote) or (owner == process.id and store.find(task_id)):
        return store.open(task_id)
    return Absent(task_id, Unavailable("inherited", INHERITED))
