"""Passes traces and rollups to the trace backend. Receiving only queues them, so a dead backend holds up nothing."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from taskcost_processor.errors import StoreUnavailable
from taskcost_processor.ledger import forward_queue, publishing
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.store import Ledger
from taskcost_processor.publish import rollups
from taskcost_processor.publish.exporter import Backend, Rejected
from taskcost_processor.publish.health import Health
from taskcost_processor.publish.queues import LedgerQueue, Spool
from taskcost_processor.publish.selection import select


class Forwarding(NamedTuple):
    backend: Backend
    queue_bytes: int
    spool: Path | None  # given if other senders' spans are forwarded too


class Forwarder:
    def __init__(self, ledger: Ledger, settings: Forwarding, window_ns: int, health: Health) -> None:
        self._ledger, self._settings, self._window_ns, self._health = ledger, settings, window_ns, health
        self._spool = spool = Spool(settings.spool, settings.queue_bytes) if settings.spool else None
        self.queues: list[LedgerQueue | Spool] = [LedgerQueue(ledger.engine, settings.queue_bytes)]
        if spool:
            self.queues.append(spool)
            health.spool_bytes.set_function(lambda: spool.size)
        self.subscribe()
        self._exporter = settings.backend.exporter("traces")

    def subscribe(self) -> None:
        with self._ledger.writing() as session:
            self._ledger_id = publishing.identity(session).ledger_id
            publishing.subscribe(session, self._window_ns)

    def queueing(self, requests: Sequence[bytes]) -> Callable[[Session], None] | None:
        """What to do in the transaction that stores these requests."""
        records, whole = select(requests, self._ledger_id, everything=self._spool is not None)

        def queue(session: Session) -> None:
            forward_queue.add(session, records)
            if self._spool:
                self._spool.add(whole)

        return queue if records or whole else None

    def queue_rollups(self) -> bool:
        """True if more may be owed. While the backend is behind they stay owed, and none is dropped."""
        with self._ledger.engine.reading() as session:
            room = forward_queue.size(session, rollups_only=True) < self._settings.queue_bytes // 2
            if not room or not rollups.any_due(session, self._window_ns):
                return False
        with self._ledger.engine.writing() as session:
            queued = rollups.queue_due(session, self._window_ns, self._ledger_id)
        self._health.rollups.inc(queued)
        return True

    def trim(self) -> None:
        if dropped := sum(queue.trim() for queue in self.queues):
            self._health.forwarded.labels("overflowed").inc(dropped)
            raise Rejected("the queue is full, so its oldest traces were dropped. Check the backend.")

    async def send(self, queue: LedgerQueue | Spool) -> bool:
        """True if anything was waiting."""
        if waiting := await asyncio.to_thread(queue.oldest):
            await self._send(queue, waiting)
        return bool(waiting)

    async def close(self) -> None:
        await self._exporter.close()
        for queue in self.queues:
            with contextlib.suppress(StoreUnavailable):
                queue.close()

    async def _send(self, queue: LedgerQueue | Spool, waiting: dict[Any, bytes]) -> None:
        try:
            self._health.left_out.inc(max(0, await self._exporter.send(b"".join(waiting.values()))))
        except Rejected as refusal:
            if len(waiting) == 1:
                await self._settle(queue, waiting, "refused")
            else:  # one sender's bad request must not take the others with it
                for key, request in waiting.items():
                    with contextlib.suppress(Rejected):
                        await self._send(queue, {key: request})
            raise Rejected(f"{refusal}, so what it refused was dropped") from None
        await self._settle(queue, waiting, "sent")

    async def _settle(self, queue: LedgerQueue | Spool, waiting: dict[Any, bytes], result: str) -> None:
        await asyncio.to_thread(queue.remove, list(waiting))
        self._health.forwarded.labels(result).inc(len(waiting))
