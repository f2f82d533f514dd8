"""What all scopes share: they work as `with`, as `async with` and as decorators."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from types import FrameType, TracebackType
from typing import Any, Self, cast

from opentelemetry import context as otel_context

from taskcost import faults
from taskcost.context.binding import Binding
from taskcost.context.handle import Task
from taskcost.context.state import OUTSIDE, Frame, current_frame
from taskcost.control.budget import BudgetExceeded, hook_finished

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# These enter a scope for their caller, and so does a generator that one of them drives. The last is pytest's.
_GO_BETWEENS = frozenset({"__enter__", "__aenter__", "enter_context", "enter_async_context", "call_fixture_func"})


class Scope:
    """A subclass gives the frame that holds inside it, and ends whatever it began.

    It keeps the state of one entry on `self`. An entry that overlaps another gets a copy of the scope.
    """

    _frame = OUTSIDE
    _binding: Binding | None = None
    _otel_token: Any = None
    _trace_context: otel_context.Context | None = None  # what is current inside

    def _begin(self, outer: Frame) -> Frame:
        raise NotImplementedError

    async def _begin_async(self, outer: Frame) -> Frame:
        return self._begin(outer)

    def _finish(self, error: BaseException | None) -> None:
        pass

    def _for_call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Self:
        """The scope around one call of a decorated function."""
        return self._copy()

    def _handle(self) -> Task:
        return Task(self._frame)

    def __enter__(self) -> Task:
        entry = self._free_entry()
        try:
            entry._began(entry._begin(current_frame.get()))
        except BaseException:
            self._release(entry)
            raise
        return entry._activate(_holding_generator(sys._getframe(1)))

    async def __aenter__(self) -> Task:
        entry, generator = self._free_entry(), _holding_generator(sys._getframe(1))
        try:
            entry._began(await entry._begin_async(current_frame.get()))
        except BaseException:
            self._release(entry)
            raise
        return entry._activate(generator)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        entry = self._entry_in_force()
        entry._deactivate()
        entry._end(error)
        self._release(entry)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            await hook_finished(error)
        finally:
            self.__exit__(kind, error, traceback)

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        if isinstance(function, type | staticmethod | classmethod) or not callable(function):
            raise TypeError(f"a scope decorates a function, not {function!r:.40}: put it below any other decorator")
        if inspect.isasyncgenfunction(function):
            wrapper: Callable[..., Any] = self._around_async_generator(function)
        elif inspect.isgeneratorfunction(function):
            wrapper = self._around_generator(function)
        elif inspect.iscoroutinefunction(function):
            wrapper = self._around_coroutine(function)
        else:
            wrapper = self._around_function(function)
        return cast(Function, functools.wraps(function)(wrapper))

    def _copy(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _binding=None, _otel_token=None)
        return twin

    def _free_entry(self) -> Self:
        own, ticket = vars(self), object()
        entry = self if own.setdefault("_taken", ticket) is ticket else self._copy()
        own.setdefault("_entries", []).append(entry)
        return entry

    def _release(self, entry: Scope) -> None:
        vars(self)["_entries"].remove(entry)
        if entry is self:
            del vars(self)["_taken"]

    def _entry_in_force(self) -> Scope:
        entries: list[Scope] = vars(self)["_entries"][:]
        binding = current_frame.binding() if len(entries) > 1 else None
        while binding:
            for entry in entries:
                if entry._binding is binding:
                    return entry
            binding = binding.outer
        return entries[-1]

    def _began(self, frame: Frame) -> None:
        self._frame, self._process = frame, os.getpid()
        self._task_handle = self._handle()  # it tells a new account whose it is, so a decorator needs one too

    def _activate(self, generator: FrameType | None = None) -> Task:
        self._binding = current_frame.set(self._frame, generator=generator)
        if generator is None and (context := self._frame.trace_context()) is not otel_context.get_current():
            self._otel_token = otel_context.attach(context)
        self._trace_context = otel_context.get_current()
        return self._task_handle

    def _deactivate(self) -> None:
        if self._binding and current_frame.reset(self._binding) and self._otel_token:
            otel_context.detach(self._otel_token)
        self._binding = self._otel_token = None

    def _end(self, error: BaseException | None) -> None:
        if self._process == os.getpid():  # a forked child unwinds scopes that are still its parent's
            try:
                self._finish(error)
            except Exception:
                faults.note("leaving a scope")

    @contextlib.contextmanager
    def _ending(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._end(error)
            raise
        self._end(None)

    def _around_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def in_scope(*arguments: Any, **keywords: Any) -> Any:
            entry = self._for_call(arguments, keywords)
            entry._began(entry._begin(current_frame.get()))
            try:
                with _Steps(entry):
                    result = function(*arguments, **keywords)
            except BaseException as error:
                entry._end(error)
                raise
            if inspect.iscoroutine(result):  # an async function under a decorator that hides the fact
                return entry._awaiting(lambda: result)
            entry._end(None)
            return result

        return in_scope

    def _around_coroutine(self, function: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
        async def in_scope(*arguments: Any, **keywords: Any) -> Any:
            entry = self._for_call(arguments, keywords)
            entry._began(await entry._begin_async(current_frame.get()))
            return await entry._awaiting(lambda: function(*arguments, **keywords))

        return in_scope

    async def _awaiting(self, work: Callable[[], Awaitable[Any]]) -> Any:
        with self._ending(), _Steps(self):
            try:
                return await work()
            except BudgetExceeded as trip:
                await hook_finished(trip)
                raise

    def _around_generator(self, function: Callable[..., Generator[Any, Any, Any]]) -> Callable[..., Any]:
        def in_scope(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            entry, generator = self._for_call(arguments, keywords), function(*arguments, **keywords)
            entry._began(entry._begin(current_frame.get()))
            steps, sent = _Steps(entry), cast(Any, None)
            advance: Callable[[Any], Any] = generator.send
            with entry._ending():
                while True:
                    try:
                        with steps:
                            item = advance(sent)
                    except StopIteration as stop:
                        return stop.value
                    try:
                        advance, sent = generator.send, (yield item)
                    except BaseException as thrown:
                        advance, sent = generator.throw, thrown

        return in_scope

    def _around_async_generator(self, function: Callable[..., AsyncGenerator[Any, Any]]) -> Callable[..., Any]:
        async def in_scope(*arguments: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
            entry, generator = self._for_call(arguments, keywords), function(*arguments, **keywords)
            entry._began(await entry._begin_async(current_frame.get()))
            steps, sent = _Steps(entry), cast(Any, None)
            advance: Callable[[Any], Awaitable[Any]] = functools.partial(_start_unwatched, generator)
            with entry._ending():
                while True:
                    try:
                        with steps:
                            item = await advance(sent)
                    except StopAsyncIteration:
                        return
                    try:
                        advance, sent = generator.asend, (yield item)
                    except GeneratorExit:
                        with steps:
                            await generator.aclose()
                        raise
                    except BaseException as thrown:
                        advance, sent = generator.athrow, thrown

        return in_scope


class _Steps:
    """Puts a scope in force for each step of a decorated function, with the span that the step before left current."""

    def __init__(self, entry: Scope) -> None:
        self._entry = entry
        self._context = entry._trace_context = entry._frame.trace_context()

    def __enter__(self) -> None:
        self._entry._binding = current_frame.set(self._entry._frame)
        self._entry._otel_token = otel_context.attach(self._context)

    def __exit__(self, *how: object) -> None:
        self._context = otel_context.get_current()
        self._entry._deactivate()


def _start_unwatched(generator: AsyncGenerator[Any, Any], sent: None) -> Awaitable[Any]:
    """An event loop closes every async generator that it has seen start. This one is for its wrapper to close."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda collected: None)
    try:
        return generator.asend(sent)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _holding_generator(caller: FrameType) -> FrameType | None:
    """The generator whose `with` this is, if it is one's."""
    while True:
        above, is_generator = caller.f_back, caller.f_code.co_flags & _GENERATOR
        if above is None or (above if is_generator else caller).f_code.co_name not in _GO_BETWEENS:
            return caller if is_generator else None
        caller = above
