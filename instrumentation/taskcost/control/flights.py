"""Lets one caller work out a result while the others who want it wait."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar

from taskcost.forks import in_forked_child


class Flight:
    def __init__(self) -> None:
        self.landed: Future[None] = Future()
        self.landed.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self.entry: bytes | None = None
        self.result = "hit"  # what the entry is to those who waited
        self.failed = True


_flights: dict[tuple[int, str], Flight] = {}
_led: ContextVar[tuple[Flight, ...]] = ContextVar("taskcost.flights", default=())

in_forked_child(_flights.clear)  # their leaders are not in the child


@contextmanager
def join(cache: object, key: str) -> Iterator[tuple[Flight, bool]]:
    """The flight for `key`, and whether the caller leads it. It lands when its leader leaves, in whatever way."""
    own, place = Flight(), (id(cache), key)
    flight = _flights.setdefault(place, own)
    if flight is not own:
        yield flight, False
        return
    outer = _led.get()
    try:
        _led.set((*outer, own))
        yield own, True
    finally:
        _led.set(outer)
        _flights.pop(place, None)
        own.landed.set_result(None)


def inside(flight: Flight) -> bool:
    """Whether the caller is part of that flight's own work, and so must not wait for it."""
    return flight in _led.get()
