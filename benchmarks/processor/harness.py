"""Starts real servers on loopback, sends them requests, and reads what that cost them."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import grpc
import psutil

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests"))

from support.servers import PostgresServer  # noqa: E402
from support.serving import Serving  # noqa: E402

PROTOBUF = {"Content-Type": "application/x-protobuf"}
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


class Spent(NamedTuple):
    cpu: float
    wall: float


def cpu_seconds(pids: Sequence[int]) -> float:
    """Of these processes and all their children, living or ended."""
    total = 0.0
    for pid in pids:
        for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total


def spent_on(work: Callable[[], object], pids: Sequence[int]) -> Spent:
    cpu, wall = cpu_seconds(pids), time.perf_counter()
    work()
    return Spent(cpu_seconds(pids) - cpu, time.perf_counter() - wall)


def post_all(url: str, bodies: Iterable[bytes], headers: dict[str, str], senders: int) -> None:
    """Each sender waits for its acknowledgement before it sends again."""

    async def sender(session: aiohttp.ClientSession, queue: Iterator[bytes]) -> None:
        for body in queue:
            async with session.post(url, data=body, headers=headers) as reply:
                assert reply.status == 200, await reply.text()

    async def send() -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            queue = iter(bodies)
            await asyncio.gather(*(sender(session, queue) for _ in range(senders)))

    asyncio.run(send())


def call_all(address: str, bodies: Iterable[bytes], senders: int) -> None:
    async def sender(export: Any, queue: Iterator[bytes]) -> None:
        for body in queue:
            await export(body)

    async def send() -> None:
        async with grpc.aio.insecure_channel(address) as channel:
            queue = iter(bodies)
            await asyncio.gather(*(sender(channel.unary_unary(_EXPORT), queue) for _ in range(senders)))

    asyncio.run(send())


class Processor(Serving):
    """`taskcost serve` with its default settings, and the processes that work for it."""

    database: PostgresServer | None = None

    @property
    def pids(self) -> list[int]:
        if self.database is None:
            return [self.process.pid]
        return [self.process.pid, int(Path(self.database.folder, "data", "postmaster.pid").read_text().split()[0])]

    @property
    def grpc(self) -> str:
        return re.findall(r"127\.0\.0\.1:\d+", self.log)[1]

    def rolled_up(self) -> None:
        """Any read first folds in what has been acknowledged."""
        self.report(since="1s")

    def peak_megabytes(self) -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[0]) / 1000

    def bytes_on_disk(self) -> int:
        folder = Path(self.database.folder, "data", "base") if self.database else Path(self.store).parent
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@contextlib.contextmanager
def postgres() -> Iterator[PostgresServer]:
    server = PostgresServer("-c shared_buffers=1GB -c max_wal_size=4GB")
    try:
        yield server
    finally:
        server.stop()
        shutil.rmtree(server.folder)


@contextlib.contextmanager
def processor(engine: str, *options: str) -> Iterator[Processor]:
    for name in [name for name in os.environ if name.startswith(("TASKCOST_", "OTEL_"))]:
        del os.environ[name]
    with contextlib.ExitStack() as cleanup:
        database = cleanup.enter_context(postgres()) if engine == "PostgreSQL" else None
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        running = Processor(database.url if database else f"{folder}/ledger.duckdb", *options)
        running.database = database
        cleanup.callback(running.kill)
        yield running


def as_otlp_json(body: bytes) -> bytes:
    import base64

    from google.protobuf.json_format import MessageToDict
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    request = MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)
    for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = base64.b64decode(span[key]).hex()
    return json.dumps(request, separators=(",", ":")).encode()


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(title: str, *headings: str) -> None:
    print(f"\n### {title}\n")
    print_row(*headings)
    print_row("---", *["---:"] * (len(headings) - 1))
