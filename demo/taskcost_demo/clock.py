"""Simulated time, so that six days of tickets pass in seconds. Each ticket has a clock, which its work moves on."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from unittest import mock

from taskcost_semconv.times import SECOND

_TICK_NS = SECOND // 100
_ticket: ContextVar[int] = ContextVar("ticket")


class Clocks:
    def __init__(self) -> None:
        self._now_ns: dict[int, int] = {}

    def used_by_taskcost(self) -> AbstractContextManager[object]:
        return mock.patch("taskcost.records.time_ns", self._read)

    def start(self, ticket: int, at_ns: int) -> None:
        """From here on, the calling asyncio task and its children read this ticket's clock."""
        self._now_ns[ticket] = at_ns
        _ticket.set(ticket)

    def spend(self, ticket: int, seconds: float) -> None:
        self._now_ns[ticket] += round(seconds * SECOND)

    def _read(self) -> int:
        self._now_ns[_ticket.get()] += _TICK_NS
        return self._now_ns[_ticket.get()]
