"""Carries a budget's trip out through litellm, which would retry it, wrap it, and blame a deployment for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from taskcost.control.budget import BudgetExceeded


class _Carried(BaseException):
    """Like a cancellation, it passes every `except Exception`."""


# Not empty while a way out is waiting. A task that was started inside may outlive it.
_way_out: ContextVar[list[None] | None] = ContextVar("taskcost.litellm.way_out", default=None)


@contextmanager
def carrying() -> Iterator[None]:
    """Around code of litellm's that may catch a trip. The outermost of these raises it again as it was."""
    if _way_out.get():
        try:
            yield
        except BudgetExceeded as raised:
            raise _Carried(raised) from None
        return
    waiting, trip = [None], None
    token = _way_out.set(waiting)
    try:
        yield
    except _Carried as carried:
        trip = carried.args[0]
    finally:
        if _way_out.get() is waiting:  # a coroutine that is collected ends in another context
            _way_out.reset(token)
        waiting.clear()
    if trip:
        raise trip


def carry(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with carrying():
        return wrapped(*args, **kwargs)


async def carry_async(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with carrying():
        return await wrapped(*args, **kwargs)
