"""What one process shares: its tracer, prices and delivery. The last two come from the environment on first use."""

from __future__ import annotations

import threading
from functools import cached_property

from opentelemetry import trace

from taskcost import faults
from taskcost.delivery.sender import Sender
from taskcost_semconv.pricing import PriceBook, PriceFileError

SCOPE_NAME = "taskcost"


class Runtime:
    def __init__(self) -> None:
        self.tracer = trace.get_tracer(SCOPE_NAME)
        self._setting_up = threading.RLock()

    @cached_property
    def prices(self) -> PriceBook:
        try:
            return PriceBook.from_environment()
        except PriceFileError as error:  # instrument() raises this; a call in flight must not
            faults.warn_once("prices", f"{error} Until then, list prices apply.")
            return PriceBook()

    @cached_property
    def sender(self) -> Sender | None:
        with self._setting_up:
            if "sender" not in vars(self):
                self.sender = None
                try:
                    self.sender = Sender.from_environment()
                except ValueError as error:
                    faults.warn_once("endpoint", f"{error} Until then, nothing is delivered.")
            return self.sender

    def configure(self, tracer_provider: trace.TracerProvider | None) -> None:
        """Read the environment again. Raises ValueError where it is wrong."""
        prices, sender = PriceBook.from_environment(), Sender.from_environment()
        with self._setting_up:
            if previous := vars(self).get("sender"):
                previous.close()
            self.prices, self.sender = prices, sender
            self.tracer = trace.get_tracer(SCOPE_NAME, tracer_provider=tracer_provider)


runtime = Runtime()


def flush(timeout: float = 10.0) -> bool:
    """Send what has been recorded so far. True only if the processor has stored all of it within `timeout` seconds."""
    try:
        return runtime.sender is not None and runtime.sender.flush(timeout)
    except Exception:
        faults.note("flushing")
        return False
