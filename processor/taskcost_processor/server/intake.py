"""Takes trace requests to the ledger in groups, since decoding and committing cost much the same for one or many."""

from __future__ import annotations

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from taskcost_processor.errors import UserError
from taskcost_processor.ledger.store import FOLD_ROWS
from taskcost_processor.receive.refusals import Refused
from taskcost_processor.server.processor import Processor

logger = logging.getLogger("taskcost")

_GROUP_BYTES = 16 * 2**20
_FOLD_SECONDS = 5.0


class Intake:
    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._waiting: asyncio.Queue[tuple[bytes, asyncio.Future[Refused]]] = asyncio.Queue()
        self._writer = ThreadPoolExecutor(1, "taskcost-writer")
        self._unfolded_rows = 0

    async def submit(self, request: bytes) -> Refused:
        """Returns once the request's spans are durable. Raises UserError or StoreUnavailable."""
        stored: asyncio.Future[Refused] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((request, stored))
        return await stored

    async def keep_storing(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            group = [await self._waiting.get()]
            size = len(group[0][0])
            while size < _GROUP_BYTES and not self._waiting.empty():
                group.append(self._waiting.get_nowait())
                size += len(group[-1][0])
            results = await loop.run_in_executor(self._writer, self._store, [request for request, _ in group])
            for (_, stored), result in zip(group, results, strict=True):
                if not stored.done():
                    stored.set_exception(result) if isinstance(result, Exception) else stored.set_result(result)
            if self._unfolded_rows >= FOLD_ROWS:
                await loop.run_in_executor(self._writer, self._fold)

    async def keep_folding(self) -> None:
        while True:
            await asyncio.sleep(_FOLD_SECONDS)
            await asyncio.get_running_loop().run_in_executor(self._writer, self._fold)

    def close(self) -> None:
        self._writer.submit(self._fold)
        self._writer.shutdown()

    def _store(self, requests: list[bytes]) -> list[Refused | Exception]:
        try:
            batch, refused = self._processor.normalise(requests)
            self._processor.ledger.append(batch)
        except UserError as error:
            return [error] if len(requests) == 1 else [self._store([request])[0] for request in requests]
        except Exception as error:
            return [error] * len(requests)
        self._unfolded_rows += batch.size
        return list(refused)

    def _fold(self) -> None:
        self._unfolded_rows = 0
        try:
            self._processor.ledger.catch_up()
        except Exception as error:
            logger.error("cannot roll up yet: %s", error)
