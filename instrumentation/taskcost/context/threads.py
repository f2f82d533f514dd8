"""Takes the task into threads, and into each item that a thread pool is given."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from opentelemetry import context as otel_context

from taskcost.context.binding import Lease
from taskcost.context.state import OUTSIDE, Frame, current_frame
from taskcost.patching import Patch


@contextlib.contextmanager
def in_frame(frame: Frame) -> Iterator[None]:
    binding = current_frame.set(frame)
    try:
        yield
    finally:
        current_frame.reset(binding)


def in_this_frame(work: Callable[..., Any]) -> Callable[..., Any]:
    """`work`, to be run by another thread as if it were run here."""
    frame = current_frame.get()
    if frame is OUTSIDE:
        return work
    return functools.partial(run_in, frame, frame.trace_context(), work)


def run_in(frame: Frame, context: otel_context.Context, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = otel_context.attach(context)
    try:
        with in_frame(frame):
            return work(*args, **kwargs)
    finally:
        otel_context.detach(token)


def run_lent(frame: Frame, context: otel_context.Context, lease: Lease, run: Callable[[], None]) -> None:
    """A thread or process has its task, and that task's trace, only for the `lease`: it may go on to others' work."""
    lent, own_context = frame.copy(), otel_context.get_current()
    if own_context is context:  # attached for us, as in a child process
        own_context = otel_context.Context()
    lent.nesting = own_context, context
    token, binding = otel_context.attach(own_context), current_frame.set(lent, lease=lease)
    try:
        run()
    finally:
        current_frame.reset(binding)
        otel_context.detach(token)


def _start_thread(start: Any, thread: threading.Thread, args: Any, kwargs: Any) -> Any:
    frame = current_frame.get()
    if (task := frame.task) is None or thread.ident is not None:
        return start(*args, **kwargs)
    context, own_run, inner_run = frame.trace_context(), vars(thread).get("run"), thread.run

    def run() -> None:
        restore()
        run_lent(frame, context, task, inner_run)

    def restore() -> None:
        vars(thread).pop("run", None)
        if own_run:
            vars(thread)["run"] = own_run

    vars(thread)["run"] = run
    try:
        with in_frame(OUTSIDE):  # a thread can start with a copy of this context
            return start(*args, **kwargs)
    except RuntimeError:  # no thread was started
        restore()
        raise


def _submit(submit: Any, pool: object, args: Any, kwargs: Any) -> Any:
    if not args or current_frame.get() is OUTSIDE:
        return submit(*args, **kwargs)
    # Another interpreter shares no objects with this one, and is not instrumented.
    work = args[0] if _is_interpreter_pool(pool) else in_this_frame(args[0])
    with in_frame(OUTSIDE):  # the pool may start a worker now
        return submit(work, *args[1:], **kwargs)


def _is_interpreter_pool(pool: object) -> bool:
    pools = sys.modules.get("concurrent.futures.interpreter")
    return isinstance(pool, getattr(pools, "InterpreterPoolExecutor", ()))


def calling_back_here(wrapped: Any, owner: object, args: Any, kwargs: Any) -> Any:
    """For a method whose callbacks are run by whichever thread ends the work."""

    def here(given: Any) -> Any:
        return in_this_frame(given) if callable(given) else given

    return wrapped(*map(here, args), **{name: here(given) for name, given in kwargs.items()})


def _create_task(create: Any, loop: object, args: Any, kwargs: Any) -> Any:
    """While a generator is inside a scope, the context that a new task would copy can be wrong in either direction."""
    if not current_frame.generators:
        return create(*args, **kwargs)
    with in_frame(current_frame.get()):
        return create(*args, **kwargs)


def _to_thread(to_thread: Any, module: object, args: Any, kwargs: Any) -> Any:
    """As for a new task."""
    if not (args and current_frame.generators):
        return to_thread(*args, **kwargs)
    return to_thread(in_frame(current_frame.get())(args[0]), *args[1:], **kwargs)


PATCHES = (
    Patch("threading", "Thread.start", _start_thread),
    Patch("concurrent.futures.thread", "ThreadPoolExecutor.submit", _submit),
    Patch("concurrent.futures._base", "Future.add_done_callback", calling_back_here),
    Patch("asyncio.base_events", "BaseEventLoop.create_task", _create_task),
    Patch("asyncio", "to_thread", _to_thread),
)
