"""What this process has done since it started. Each replica has its own."""

import logging
import time
import traceback

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from taskcost_processor.errors import StoreUnavailable, UserError

logger = logging.getLogger("taskcost")

_QUIET_SECONDS = 60
_logged_at: dict[str, float] = {}


class Health:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("requests", "Requests to the processor, by result.", "protocol", "result")
        self.stored = self._counter("stored_records", "Spans and their verdicts made durable, repeats included.")
        self.refused = self._counter("refused_spans", "Spans left out of requests that were otherwise stored.")
        self.forwarded = self._counter("forwarded_requests", "Queued requests, by what became of them.", "result")
        self.left_out = self._counter("forward_left_out_spans", "Spans that the backend left out of requests it took.")
        self.rollups = self._counter("rollups", "Rollup spans that this replica has queued.")
        self.failures = self._counter("failures", "Background work that failed and will be tried again.", "work")
        self.held_bytes = self._gauge("held_bytes", "Bodies in memory that wait to be stored or answered.")
        self.spool_bytes = self._gauge("forward_spool_bytes", "Other senders' spans that wait for the backend.")
        self.ledger_up = self._gauge("ledger_up", "1 if the last scrape or push could read the ledger.")
        # A counter that first appears at 1 shows no increase, and would raise no alert.
        for result in ("sent", "refused", "overflowed"):
            self.forwarded.labels(result)
        for protocol in ("http", "grpc"):
            for result in ("ok", "refused", "denied", "unavailable"):
                self.requests.labels(protocol, result)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"taskcost_processor_{name}", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"taskcost_processor_{name}", meaning, registry=self.registry)


def log_failure(job: str, error: Exception) -> None:
    """Once a minute for each job and kind. An unexpected error's message may quote a span, so it is left out."""
    key = f"{job} {type(error)}"
    if time.monotonic() - _logged_at.get(key, -_QUIET_SECONDS) < _QUIET_SECONDS:
        return
    _logged_at[key] = time.monotonic()
    if isinstance(error, StoreUnavailable | UserError | OSError):
        logger.error("cannot %s: %s", job, error)
    else:
        where = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        logger.error("cannot %s: %s\n%s", job, type(error).__name__, where)
