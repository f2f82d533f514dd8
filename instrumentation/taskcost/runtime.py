"""What one process shares: its tracer, prices and delivery. The last two come from the environment on first use."""

import threading
import time
from functools import cached_property
from typing import Any

from opentelemetry import trace

from taskcost import faults
from taskcost.delivery.encoding import Origin, encode_resource
from taskcost.delivery.sender import Sender
from taskcost.delivery.settings import Settings
from taskcost.forks import in_forked_child
from taskcost_semconv.pricing import PriceBook, PriceFileError

SCOPE_NAME = "taskcost"


class Runtime:
    def __init__(self) -> None:
        self.tracer: trace.Tracer | None = None  # None while the application has no tracing
        self.given_provider: trace.TracerProvider | None = None
        self._provider: Any = None
        self._global_provider: trace.TracerProvider | None = None
        self._origin: tuple[Any, Origin] | None = None  # with the resource that it was encoded from
        self._renew_lock()
        in_forked_child(self._renew_lock)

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
            if "sender" in vars(self):
                return self.sender
            try:
                self._use(Settings.from_environment())
            except ValueError as error:
                faults.warn_once("endpoint", f"{error} Until then, nothing is delivered.")
                self._use(None)
            return self.sender

    def configure(self, tracer_provider: trace.TracerProvider | None) -> None:
        """Read the environment again. Raises ValueError where it is wrong."""
        prices, settings = PriceBook.from_environment(), Settings.from_environment()
        with self._setting_up:
            self._use(settings)
            self.prices, self.given_provider, self._global_provider = prices, tracer_provider, None
            self.follow_provider()

    def follow_provider(self) -> trace.Tracer | None:
        """The application may set its provider at any time, and nothing announces that."""
        try:
            global_provider = trace.get_tracer_provider()
            if global_provider is not self._global_provider:
                with self._setting_up:
                    self._adopt(self.given_provider or global_provider, global_provider)
                    self._global_provider = global_provider
        except Exception:
            faults.note("joining the application's tracer provider")
        return self.tracer

    def origin(self) -> Origin:
        if self._global_provider is None:
            self.follow_provider()
        resource, known = getattr(self._provider, "resource", None), self._origin
        if known is None or known[0] is not resource:
            attributes = getattr(resource, "attributes", None) or _resource_from_environment()
            known = self._origin = resource, Origin(encode_resource(attributes), forward=self.tracer is None)
        return known[1]

    def _adopt(self, provider: trace.TracerProvider, global_provider: trace.TracerProvider) -> None:
        tracer = provider.get_tracer(SCOPE_NAME)
        self.tracer = None if isinstance(tracer, trace.NoOpTracer | trace.ProxyTracer) else tracer
        self._provider, self._origin = provider, None
        for each in (provider, global_provider):
            if hasattr(each, "add_span_processor"):
                from taskcost.context.labelling import label_spans_of

                label_spans_of(each, but_for=SCOPE_NAME)

    def _use(self, settings: Settings | None) -> None:
        previous: Sender | None = vars(self).get("sender")
        if previous is None or previous.settings != settings:
            self.sender = Sender(settings) if settings else None
            if previous:
                previous.close()

    def _renew_lock(self) -> None:
        self._setting_up = threading.RLock()


def _resource_from_environment() -> dict[str, Any]:
    from opentelemetry.sdk.resources import OTELResourceDetector

    return {"service.name": "unknown_service", **OTELResourceDetector().detect().attributes}


runtime = Runtime()


def flush(timeout: float = 10.0) -> bool:
    """Send what has been recorded so far, and wait `timeout` seconds at most.

    True only if the processor has stored everything: never once a record has been lost, or with delivery off.
    """
    deadline = time.monotonic() + timeout
    try:
        return runtime.sender is not None and runtime.sender.flush(deadline)
    except Exception:
        faults.note("flushing")
        return False
