"""Switches metering on and off."""

import threading
from typing import Any

from opentelemetry.trace import TracerProvider

from taskcost import faults, patching, providers
from taskcost.context import graphs, processes, threads
from taskcost.runtime import runtime

_switching = threading.Lock()


def instrument(*, tracer_provider: TracerProvider | None = None) -> None:
    """Meter every provider SDK, whether it is imported already or later, and follow tasks into threads and processes.

    Spans are made on `tracer_provider`, by default the global one. Calling it again patches nothing twice, and reads
    the environment again. Raises ValueError where a `TASKCOST_` variable cannot be used.
    """
    with _switching:
        if patching.is_active():
            runtime.configure(tracer_provider or runtime.given_provider)
        else:
            runtime.configure(tracer_provider)
            patching.activate([*providers.PATCHES, *threads.PATCHES, *processes.PATCHES, *graphs.PATCHES])


def uninstrument() -> None:
    """Take the patches off. Scopes, tools and outcomes are still recorded."""
    with _switching:
        patching.deactivate()


class Instrumentor:
    """The entry point for `opentelemetry-instrument`, where an exception would stop every later instrumentor."""

    def instrument(self, **options: Any) -> None:
        try:
            instrument(tracer_provider=options.get("tracer_provider"))
        except ValueError as error:
            faults.logger.error("taskcost is off: %s", error)

    def uninstrument(self, **options: Any) -> None:
        uninstrument()
