"""The metrics, for a scrape or a push. Counters come from the ledger's running totals, so all replicas agree."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from taskcost_processor.analyse.terms import Defaults, Terms
from taskcost_processor.ledger import forward_queue, running_totals
from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.store import Ledger
from taskcost_processor.publish.health import Health, log_failure
from taskcost_processor.publish.window import window_gauges
from taskcost_semconv.attributes import VERDICTS
from taskcost_semconv.money import NANOS_PER_USD
from taskcost_semconv.times import SECOND
from taskcost_semconv.usage import TOKEN_KINDS

_MEANINGS = {
    "spend_usd": "Dollars that tasks spent on models and tools.",
    "calls": "Model calls in tasks.",
    "inexact_calls": "Model calls in tasks whose cost is estimated or unknown.",
    "tokens": "Tokens in tasks. Input is uncached, and output includes reasoning.",
    "tasks": "Tasks presented.",
    "outcomes": "Verdicts that came to hold.",
    "people_usd": "Dollars that outcomes gave for people's work.",
    "budget_trips": "Runs that a budget stopped.",
}
# From a running total's family and amount, to a counter and its further labels.
_COUNTERS: dict[tuple[str, str], tuple[str, dict[str, str]]] = {
    ("spend", "cost"): ("spend_usd", {}),
    ("spend", "calls"): ("calls", {}),
    **{("spend", f"{source}_calls"): ("inexact_calls", {"source": source}) for source in ("estimated", "unpriced")},
    **{("spend", f"{kind}_tokens"): ("tokens", {"kind": kind}) for kind in TOKEN_KINDS},
    ("tasks", "events"): ("tasks", {}),
    ("outcomes", "events"): ("outcomes", {}),
    ("outcomes", "cost"): ("people_usd", {}),
    ("trips", "events"): ("budget_trips", {}),
}
_DETAIL_LABELS = {"spend": "model", "outcomes": "outcome", "trips": "limit"}
_WAIT_SECONDS = 2.0
_RESTS_PER_QUERY = 20
_QUICK_SECONDS = 0.25


class Metrics:
    def __init__(self, ledger: Ledger, defaults: Defaults, period: str, health: Health) -> None:
        self._ledger, self._defaults, self._period, self._health = ledger, defaults, period, health
        self._measurer = ThreadPoolExecutor(1, "taskcost-gauges")
        self._measuring: Future[None] | None = None
        self._gauges: list[Metric] = []
        self._fresh_until = 0.0

    def collect(self) -> Iterable[Metric]:
        return [*self.of_ledger(), *self.of_process()]

    def of_process(self) -> list[Metric]:
        families = list(self._health.registry.collect())
        for family in families:
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
        return families

    def of_ledger(self) -> list[Metric]:
        """Nothing while the ledger is out of reach, so that the process's own metrics still get through."""
        try:
            with self._ledger.reading() as session:
                totals = running_totals.totals(session)
                families = [*_counters(totals), *_queue_gauges(session), *self._window_gauges(totals)]
        except Exception as error:
            log_failure("measure the ledger", error)
            families = []
        self._health.ledger_up.set(bool(families))
        return families

    def close(self) -> None:
        self._measurer.shutdown(cancel_futures=True)

    def _window_gauges(self, totals: list[Row]) -> list[Metric]:
        """Where the period holds so many tasks that its query is slow, a scrape gets the last result."""
        measuring = self._measuring
        if measuring is None or (measuring.done() and time.monotonic() >= self._fresh_until):
            self._measuring = self._measurer.submit(self._measure, running_totals.Labels(totals))
            if wait([self._measuring], _WAIT_SECONDS).done:
                self._measuring.result()
        return self._gauges

    def _measure(self, labels: running_totals.Labels) -> None:
        started = time.monotonic()
        with self._ledger.engine.reading() as session:
            self._gauges = list(window_gauges(session, Terms.read({"since": self._period}, self._defaults), labels))
        took = time.monotonic() - started
        self._fresh_until = 0.0 if took < _QUICK_SECONDS else time.monotonic() + _RESTS_PER_QUERY * took


def _counters(totals: list[Row]) -> Iterator[Metric]:
    series: dict[str, dict[Any, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for row in totals:
        name, further = _COUNTERS[row["family"], row["amount"]]
        labels = {"type": row["type"], "variant": row["variant"]}
        if row["family"] == "tasks":
            # A counter that first appears at 1 shows no increase, so each verdict starts at 0.
            for verdict in VERDICTS:
                series["outcomes"].setdefault((*labels.items(), ("outcome", verdict)), Counter())
        else:
            labels[_DETAIL_LABELS[row["family"]]] = row["detail"]
        series[name][tuple((labels | further).items())].update(added=row["added"], reversed=row["reversed"])
    for name, meaning in _MEANINGS.items():
        unit = NANOS_PER_USD if name.endswith("_usd") else 1
        sides = {"added": CounterMetricFamily(f"taskcost_{name}", meaning)}
        if name != "budget_trips":
            sides["reversed"] = CounterMetricFamily(
                f"taskcost_reversed_{name}", f"Taken back from taskcost_{name}_total."
            )
        for side, family in sides.items():
            for key, amounts in series[name].items():
                family.add_sample(f"{family.name}_total", dict(key), amounts[side] / unit)
            yield family


def _queue_gauges(session: Session) -> Iterator[Metric]:
    waiting, oldest_ns = forward_queue.backlog(session)
    age = (time.time_ns() - oldest_ns) / SECOND if oldest_ns else 0
    yield GaugeMetricFamily("taskcost_forward_queue_requests", "Requests that wait for the trace backend.", waiting)
    yield GaugeMetricFamily("taskcost_forward_queue_bytes", "Their size.", forward_queue.size(session))
    yield GaugeMetricFamily("taskcost_forward_queue_age_seconds", "How long the oldest has waited.", age)
