"""Pushes the metrics by OTLP, under the names that a scrape shows. Points are stamped now, and never rewritten."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Iterable

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE
from prometheus_client.core import Metric

from taskcost_processor.errors import StoreUnavailable
from taskcost_processor.ledger import publishing
from taskcost_processor.ledger.engine import Engine
from taskcost_processor.publish.exporter import TIMEOUT_SECONDS, Backend
from taskcost_processor.publish.metrics import Metrics
from taskcost_processor.publish.queues import Lease
from taskcost_processor.publish.rollups import key_values
from taskcost_processor.publish.selection import in_runs


class Pusher:
    """A series has one writer: each replica pushes its own health, and one of them the ledger's metrics."""

    def __init__(self, engine: Engine, metrics: Metrics, backend: Backend, interval_seconds: float) -> None:
        self._metrics, self._started_ns = metrics, time.time_ns()
        self._lease = Lease(engine, "push", 2 * max(interval_seconds, TIMEOUT_SECONDS))
        with engine.writing() as session:
            self._identity = publishing.identity(session)
        self._exporter = backend.exporter("metrics")

    async def push(self) -> None:
        for run in in_runs(await asyncio.to_thread(self._requests)):
            await self._exporter.send(b"".join(run))

    async def close(self) -> None:
        await self._exporter.close()
        with contextlib.suppress(StoreUnavailable):
            self._lease.release()

    def _requests(self) -> list[bytes]:
        shared, requests = self._metrics.of_ledger(), list[bytes]()
        if shared and self._lease.hold():
            requests += _requests(shared, f"ledger-{self._identity.ledger_id}", self._identity.named_ns)
        instance = f"{socket.gethostname()}-{os.getpid()}"
        return [*requests, *_requests(self._metrics.of_process(), instance, self._started_ns)]


def _requests(families: Iterable[Metric], instance: str, since_ns: int) -> Iterable[bytes]:
    now = time.time_ns()
    resource = {"attributes": key_values({"service.name": "taskcost", "service.instance.id": instance})}
    for family in (family for family in families if family.samples):
        request = ExportMetricsServiceRequest()
        scope = request.resource_metrics.add(resource=resource).scope_metrics.add(scope={"name": "taskcost"})
        # With `_total` in the name and no unit, backends that add suffixes and those that do not agree.
        metric = scope.metrics.add(name=family.samples[0].name, description=family.documentation)
        counts = family.type == "counter"
        if counts:
            metric.sum.is_monotonic, metric.sum.aggregation_temporality = True, AGGREGATION_TEMPORALITY_CUMULATIVE
        for sample in family.samples:
            (metric.sum if counts else metric.gauge).data_points.add(
                attributes=key_values({name: value for name, value in sample.labels.items() if value}),
                start_time_unix_nano=since_ns if counts else 0,
                time_unix_nano=now,
                as_double=sample.value,
            )
        yield request.SerializeToString()
