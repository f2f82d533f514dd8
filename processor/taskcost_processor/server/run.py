"""Starts the listeners and the chores, and stops them on a signal."""

import asyncio
import contextlib
import logging
import signal
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from aiohttp import web

from taskcost_processor.addresses import Address, is_loopback
from taskcost_processor.publish.exporter import Backend
from taskcost_processor.publish.forwarder import Forwarder, Forwarding
from taskcost_processor.publish.health import Health
from taskcost_processor.publish.metrics import Metrics
from taskcost_processor.publish.push import Pusher
from taskcost_processor.server import chores
from taskcost_processor.server.access import Access, Tls
from taskcost_processor.server.chores import Chore
from taskcost_processor.server.http import HttpListener
from taskcost_processor.server.intake import Intake
from taskcost_processor.server.processor import Processor
from taskcost_processor.server.rpc import GrpcListener
from taskcost_semconv.times import duration_ns


@dataclass(frozen=True)
class Settings:
    http: Address
    grpc: Address | None
    access: Access
    tls: Tls | None
    forwarding: Forwarding | None
    metrics_period: str
    push: Backend | None
    push_seconds: float
    retention_ns: int | None


async def serve(settings: Settings, open_processor: Callable[[], Processor]) -> None:
    """The ports are bound before the ledger is opened, so that a start that is refused leaves nothing behind."""
    logging.basicConfig(format="taskcost: %(message)s")
    health, stopping = Health(), asyncio.Event()
    async with contextlib.AsyncExitStack() as running:
        listening = running.enter_context(settings.http.listen())
        rpc = GrpcListener(settings.grpc, settings.tls, settings.access, health) if settings.grpc else None
        processor = running.enter_context(contextlib.closing(open_processor()))
        # Whatever a thread is doing to the ledger ends before the ledger is closed.
        running.push_async_callback(asyncio.get_running_loop().shutdown_default_executor)
        intake, metrics = _start_work(running, settings, processor, health)

        http = HttpListener(processor, intake, settings.access, metrics, health)
        await http.runner.setup()
        running.push_async_callback(lambda: asyncio.gather(*(part.stop() for part in (http, rpc) if part)))
        await web.SockSite(
            http.runner, listening, ssl_context=settings.tls and settings.tls.context, backlog=1024
        ).start()
        if rpc:
            await rpc.start(intake)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        _announce(settings, settings.http._replace(port=listening.getsockname()[1]), rpc.address if rpc else None)
        await stopping.wait()


def _start_work(
    running: contextlib.AsyncExitStack, settings: Settings, processor: Processor, health: Health
) -> tuple[Intake, Metrics]:
    ledger, jobs, forwarder = processor.ledger, list[Chore](), None
    metrics = Metrics(ledger, processor.defaults, settings.metrics_period, health)
    running.callback(metrics.close)
    if settings.forwarding:
        forwarder = Forwarder(ledger, settings.forwarding, duration_ns(processor.defaults.window), health)
        running.push_async_callback(forwarder.close)
        jobs += chores.forwarding(forwarder)
    if settings.push:
        pusher = Pusher(ledger.engine, metrics, settings.push, settings.push_seconds)
        running.push_async_callback(pusher.close)
        jobs.append(Chore("push metrics", settings.push_seconds, pusher.push))
    if settings.retention_ns:
        jobs.append(chores.retention(ledger, settings.retention_ns))
    intake = Intake(processor, health, forwarder)
    running.callback(intake.close)
    jobs.append(Chore("roll up", chores.FOLD_SECONDS, intake.fold))
    tasks = [asyncio.create_task(work) for work in (intake.keep_storing(), *(job.keep_doing(health) for job in jobs))]
    running.push_async_callback(_cancel, tasks)
    return intake, metrics


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    await asyncio.gather(*(task for task in tasks if task.cancel()), return_exceptions=True)


def _announce(settings: Settings, http: Address, rpc: Address | None) -> None:
    secure = "s" if settings.tls else ""
    lines = [f"listening on http{secure}://{http}" + (f" and grpc{secure}://{rpc}" if rpc else "")]
    if not secure and not all(is_loopback(address.host) for address in (http, rpc) if address):
        lines.append("without --tls-cert, tokens and spans cross the network in the clear")
    if settings.forwarding:
        lines.append(f"forwarding to {settings.forwarding.backend.name}")
    if settings.push:
        lines.append(f"pushing metrics to {settings.push.name}")
    print("".join(f"taskcost: {line}\n" for line in lines), end="", file=sys.stderr, flush=True)
