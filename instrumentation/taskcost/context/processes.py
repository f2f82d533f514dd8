"""Takes the task into child processes, and into each item that a process pool is given, by any start method."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context

from taskcost.context.carrier import borrow, inject
from taskcost.context.state import OUTSIDE, TaskState, current_frame
from taskcost.context.threads import calling_back_here, in_frame, in_this_frame, run_in, run_lent
from taskcost.patching import Patch, is_active
from taskcost.runtime import runtime

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess


class _RemoteLease:
    """Tells a child process when the task that started it has ended."""

    def __init__(self, task: TaskState) -> None:
        from multiprocessing import Pipe

        self._reader, writer = Pipe(duplex=False)
        self._ending: tuple[int, Connection] | None = os.getpid(), writer
        task.when_over.append(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ending": None}

    def __call__(self) -> None:
        if self._ending and self._ending[0] == os.getpid():
            # Closing would not do: forked children hold the writing end too.
            with contextlib.suppress(OSError), self._reader, self._ending[1] as writer:
                writer.send_bytes(b"")

    @property
    def over(self) -> bool:
        try:
            return self._reader.poll()
        except OSError:
            return True


def _run_process(
    process: BaseProcess, own_run: Callable[[], None] | None, carrier: dict[str, str], lease: _RemoteLease | None
) -> None:
    del process.run
    try:
        with in_frame(OUTSIDE):
            _run_borrowed(carrier, _run_leased, own_run or process.run, lease)
    finally:
        if sender := runtime.sender:  # a forked child leaves by os._exit, which skips atexit
            sender.close()


def _run_leased(run: Callable[[], None], lease: _RemoteLease | None) -> None:
    frame = current_frame.get()
    if lease:
        run_lent(frame, frame.trace_context(), lease, run)
    else:
        run()


def _run_borrowed(carrier: dict[str, str], work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not is_active():  # a spawned child has not run the parent's `if __name__ == "__main__"` block
        from taskcost.instrumentor import Instrumentor

        Instrumentor().instrument()
    with borrow(carrier):
        return work(*args, **kwargs)


def _start_process(start: Any, process: BaseProcess, args: Any, kwargs: Any) -> Any:
    task, lease = current_frame.get().task, None
    if task and not task.over:
        lease = next((each for each in task.when_over if isinstance(each, _RemoteLease)), None) or _RemoteLease(task)
    own_run = vars(process).get("run")
    vars(process)["run"] = functools.partial(_run_process, process, own_run, inject(), lease)
    try:
        return start(*args, **kwargs)
    finally:
        del vars(process)["run"]
        if own_run:
            vars(process)["run"] = own_run


def _carrying(work: Callable[..., Any], pool: object) -> Callable[..., Any]:
    if any(kind.__name__ == "ThreadPool" for kind in type(pool).__mro__):
        return in_this_frame(work)
    carrier = inject()
    return functools.partial(_run_borrowed, carrier, work) if carrier else work


def _giving_work(position: int, starts_workers: bool = False) -> Callable[..., Any]:
    def give(wrapped: Any, pool: object, args: Any, kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], _carrying(args[position], pool), *args[position + 1 :])
        elif "func" in kwargs:
            kwargs = kwargs | {"func": _carrying(kwargs["func"], pool)}
        return _outside(wrapped, pool, args, kwargs) if starts_workers else wrapped(*args, **kwargs)

    return give


def _outside(wrapped: Any, pool: object, args: Any, kwargs: Any) -> Any:
    """A pool's workers belong to no task."""
    if current_frame.get() is OUTSIDE:
        return wrapped(*args, **kwargs)
    return run_in(OUTSIDE, Context(), wrapped, *args, **kwargs)


_submit = _giving_work(0, starts_workers=True)
PATCHES = (
    Patch("multiprocessing.process", "BaseProcess.start", _start_process),
    Patch("concurrent.futures.process", "ProcessPoolExecutor.submit", _submit),
    Patch("loky.process_executor", "ProcessPoolExecutor.submit", _submit),
    Patch("joblib.externals.loky.process_executor", "ProcessPoolExecutor.submit", _submit),
    Patch("multiprocessing.pool", "ApplyResult.__init__", calling_back_here),
    Patch("multiprocessing.pool", "Pool.__init__", _outside),
    Patch("multiprocessing.pool", "Pool.apply_async", _giving_work(0)),
    Patch("multiprocessing.pool", "Pool._guarded_task_generation", _giving_work(1)),  # every kind of map, by chunk
)
