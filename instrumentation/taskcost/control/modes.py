"""Lets a lever's logic stand once, as a coroutine, for sync and async callers alike.

The logic waits only through a `Mode`. `BLOCKING` never suspends, so `run_blocking` needs no event loop.
"""

import asyncio
import concurrent.futures
import inspect
import time
from collections.abc import Callable, Coroutine
from typing import Any, cast


class Mode:
    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the application's code."""
        result = function(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    async def offload[T](self, function: Callable[..., T], *args: Any) -> T:
        """Call code of ours that blocks."""
        return await asyncio.to_thread(function, *args)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, future: concurrent.futures.Future[Any], seconds: float) -> None:
        """Being cancelled here leaves the future, and whoever else waits for it, as they are."""
        await asyncio.wait([asyncio.wrap_future(future)], timeout=seconds)


class _Stopped(BaseException):
    """Carries the application's StopIteration, which a coroutine would turn into a RuntimeError."""


class _Blocking(Mode):
    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except StopIteration as stop:
            raise _Stopped(stop) from None
        if inspect.iscoroutine(result):
            result.close()
            raise NeedsAsync(f"{result.__qualname__} is async and its caller is not: use run_async, or `async def`")
        return result

    async def offload[T](self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, future: concurrent.futures.Future[Any], seconds: float) -> None:
        concurrent.futures.wait([future], seconds)


class NeedsAsync(TypeError):
    pass


ASYNC, BLOCKING = Mode(), _Blocking()


def run_blocking[T](logic: Coroutine[Any, Any, T]) -> T:
    try:
        logic.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    except _Stopped as carrier:
        stop: StopIteration = carrier.args[0]
    raise stop
