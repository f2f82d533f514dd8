"""Which frame is in force for the running code: a context variable, mended where one would leak.

A generator has no context of its own, so what it sets stays set for its consumer. And a thread may outlive the task
that it was lent.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar, Token
from types import FrameType
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from taskcost.context.state import Frame

# A token can be reset only in the context that it came from, which is the one way to recognise a context.
_probe: ContextVar[None] = ContextVar("taskcost.probe")


class Lease(Protocol):
    @property
    def over(self) -> bool: ...


class Binding:
    """`frame` is in force until the binding is `left` or its `lease` is over, and then `outer` is."""

    __slots__ = ("frame", "generator", "hidden", "home", "lease", "left", "outer", "token", "within")

    def __init__(self, frame: Frame, outer: Binding | None, lease: Lease | None = None) -> None:
        self.frame, self.outer, self.lease, self.left = frame, outer, lease, False
        self.token: Token[Binding] | None = None
        self.within: Binding | None = outer.within if outer else None  # the nearest binding that a generator holds
        self.generator: FrameType | None = None  # the one that holds this binding
        self.hidden: Binding | None = None  # what that generator held before
        self.home: Token[None] | None = None

    def is_at_home(self) -> bool:
        """Whether a generator made this binding in the current context, not in one that this is a copy of."""
        if self.home is None:
            return False
        try:
            _probe.reset(self.home)
        except ValueError, RuntimeError:
            return False
        self.home = _probe.set(None)
        return True


class CurrentFrame:
    def __init__(self, outside: Frame) -> None:
        self._root = Binding(outside, None)
        self._variable = ContextVar("taskcost", default=self._root)
        self.generators: dict[FrameType, Binding] = {}  # those that are inside a `with`, running or suspended

    def get(self) -> Frame:
        binding = self._variable.get()
        return self.binding().frame if self.generators or binding.left or binding.lease else binding.frame

    def binding(self) -> Binding:
        running = self._running() if self.generators else None
        binding = self._variable.get()
        while (
            binding.left or (binding.lease and binding.lease.over) or (binding is not running and binding.is_at_home())
        ):
            binding = binding.outer or self._root
        return binding if running is None or binding.within is running else running

    def has_outlived_lease(self) -> bool:
        lease = self._variable.get().lease
        return lease is not None and lease.over

    def set(self, frame: Frame, *, lease: Lease | None = None, generator: FrameType | None = None) -> Binding:
        """Where a `generator` holds the frame, it is in force only while that runs, and in what that starts."""
        binding = Binding(frame, self.binding(), lease)
        if generator is None:
            if lease:
                binding.outer = None
            binding.token = self._variable.set(binding)
        else:
            binding.within, binding.generator, binding.home = binding, generator, _probe.set(None)
            binding.hidden, self.generators[generator] = self.generators.get(generator), binding
            self._variable.set(binding)
        return binding

    def reset(self, binding: Binding) -> bool:
        """Returns whether the binding was undone in order, and in the context that made it."""
        if generator := binding.generator:
            binding.left, binding.generator, binding.within = True, None, None
            if binding.hidden and not binding.hidden.left:
                self.generators[generator] = binding.hidden
            else:
                self.generators.pop(generator, None)
            return False
        inner, token, binding.token = self._variable.get(), binding.token, None
        if token is None or binding.left:
            return False
        try:
            self._variable.reset(token)
        except ValueError:
            binding.left = True
            return False
        # A scope that is left after the one around it must not bring that one back.
        unfinished = []
        while inner is not binding and inner.outer:
            unfinished.append(inner)
            inner = inner.outer
        for skipped in unfinished if inner is binding else ():
            skipped.left = skipped.left or skipped.generator is None
        binding.outer = None  # asyncio tasks that were started inside keep the binding, and need no more than that
        return True

    def _running(self) -> Binding | None:
        caller: FrameType | None = sys._getframe(2)
        held = self.generators.get
        while caller:
            if binding := held(caller):
                return binding
            caller = caller.f_back
        return None
