"""The jobs that run beside the listeners. One that fails is logged, counted and tried again."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import NamedTuple

from taskcost_processor.ledger.store import Ledger
from taskcost_processor.publish.exporter import Rejected, TryLater
from taskcost_processor.publish.forwarder import Forwarder
from taskcost_processor.publish.health import Health, log_failure

FOLD_SECONDS = 5.0
_QUEUE_SECONDS = 1.0
_HOUR_SECONDS = 3600.0
_MAX_BACKOFF_SECONDS = 15.0
_MAX_ASKED_SECONDS = 300.0


class Chore(NamedTuple):
    job: str
    seconds: float
    work: Callable[[], Awaitable[object]]  # returns True if there is more to do at once

    async def keep_doing(self, health: Health) -> None:
        failures, backoff = health.failures.labels(self.job), self.seconds
        while True:
            try:
                pause = 0 if await self.work() is True else self.seconds
                backoff = self.seconds
            except Exception as error:
                log_failure(self.job, error)
                failures.inc()
                pause = 0.1 if isinstance(error, Rejected) and self.seconds <= _QUEUE_SECONDS else self.seconds
                if isinstance(error, TryLater):
                    pause = max(backoff * random.uniform(0.5, 1), min(error.seconds, _MAX_ASKED_SECONDS))
                    backoff = max(self.seconds, min(2 * backoff, _MAX_BACKOFF_SECONDS))
            await asyncio.sleep(pause)


def forwarding(forwarder: Forwarder) -> Iterator[Chore]:
    for queue in forwarder.queues:
        yield Chore("forward", _QUEUE_SECONDS, partial(forwarder.send, queue))
    yield Chore("queue traces", _QUEUE_SECONDS, partial(asyncio.to_thread, forwarder.trim))
    yield Chore("queue rollups", _QUEUE_SECONDS, partial(asyncio.to_thread, forwarder.queue_rollups))
    yield Chore("queue rollups", _HOUR_SECONDS, partial(asyncio.to_thread, forwarder.subscribe))


def retention(ledger: Ledger, kept_ns: int) -> Chore:
    return Chore("prune", _HOUR_SECONDS, lambda: asyncio.to_thread(ledger.prune, time.time_ns() - kept_ns))
