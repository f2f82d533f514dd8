"""Takes trace requests to the ledger in groups, since decoding and committing cost much the same for one or many."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from taskcost_processor.errors import StoreUnavailable
from taskcost_processor.ledger.engine import is_postgres
from taskcost_processor.ledger.store import FOLD_ROWS
from taskcost_processor.publish.forwarder import Forwarder
from taskcost_processor.publish.health import Health, log_failure
from taskcost_processor.receive.limits import MAX_BODY_BYTES, check_protobuf
from taskcost_processor.receive.refusals import Refused
from taskcost_processor.server.failures import Busy
from taskcost_processor.server.processor import Processor

MAX_HELD_BYTES = 2 * MAX_BODY_BYTES + 2**20  # the largest request, both compressed and not
READ_SECONDS = 60
_GROUP_BYTES = 16 * 2**20
_GROUP_SPANS = 500_000  # by an estimate that is some twenty times too high for real spans
_MAX_WAITING = 4096


class _Waiting(NamedTuple):
    request: bytes
    most_spans: int
    stored: asyncio.Future[Refused]


class Intake:
    def __init__(self, processor: Processor, health: Health, forwarder: Forwarder | None = None) -> None:
        self._processor, self._health, self._forwarder = processor, health, forwarder
        self._waiting: deque[_Waiting] = deque()
        self._arrived = asyncio.Event()
        self._writer = ThreadPoolExecutor(1, "taskcost-writer")
        # In a shared ledger a fold waits for other processors' turns, and storing need not wait with it.
        shared = is_postgres(processor.ledger.engine.name)
        self._folder = ThreadPoolExecutor(1, "taskcost-folder") if shared else self._writer
        self._unfolded_rows = self._held_bytes = 0
        self.healthy = True
        health.held_bytes.set_function(lambda: self._held_bytes)

    @contextlib.contextmanager
    def holding(self) -> Iterator[Callable[[bytes], bytes]]:
        """Gives a function that counts bytes against the memory for all requests, until the block ends."""
        held = 0

        def hold(content: bytes) -> bytes:
            nonlocal held
            if self._held_bytes + len(content) > MAX_HELD_BYTES or len(self._waiting) >= _MAX_WAITING:
                raise Busy("the processor is busy, and stored none of this request. Send it again.")
            held += len(content)
            self._held_bytes += len(content)
            return content

        try:
            yield hold
        finally:
            self._held_bytes -= held

    async def submit(self, request: bytes, unreadable: Refused | None = None) -> ExportTraceServiceResponse:
        """Returns once the request's spans are durable. `unreadable` are those that were left out of it already."""
        stored: asyncio.Future[Refused] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(request, check_protobuf(request), stored))
        self._arrived.set()
        shares = [refused for refused in (unreadable, await stored) if refused and refused.spans]
        reply = ExportTraceServiceResponse()
        if shares:
            reply.partial_success.rejected_spans = sum(refused.spans for refused in shares)
            reply.partial_success.error_message = "; ".join(refused.message for refused in shares)
            self._health.refused.inc(reply.partial_success.rejected_spans)
        return reply

    async def keep_storing(self) -> None:
        while await self._arrived.wait():
            await self._store_group()
            if self._unfolded_rows >= FOLD_ROWS:
                try:
                    await self.fold()
                except Exception as error:
                    log_failure("roll up", error)

    async def fold(self) -> None:
        self._unfolded_rows = 0
        try:
            await asyncio.get_running_loop().run_in_executor(self._folder, self._fold)
        except Exception:
            self.healthy = False
            raise
        self.healthy = True

    def close(self) -> None:
        self._writer.shutdown()
        self._folder.shutdown()

    def _fold(self) -> None:
        if not self.healthy:  # a load balancer now sends nothing that would show the recovery
            self._processor.ledger.try_writing()
        self._processor.ledger.catch_up()

    async def _store_group(self) -> None:
        group, size, spans = [], 0, 0
        while self._waiting and size < _GROUP_BYTES and spans < _GROUP_SPANS:
            if not (waiting := self._waiting.popleft()).stored.done():  # else its sender has given up
                group.append(waiting)
                size, spans = size + len(waiting.request), spans + waiting.most_spans
        if not self._waiting:
            self._arrived.clear()
        requests = [waiting.request for waiting in group]
        results = await asyncio.get_running_loop().run_in_executor(self._writer, self._store, requests)
        for (_, _, stored), result in zip(group, results, strict=True):
            if not stored.done():
                stored.set_exception(result) if isinstance(result, Exception) else stored.set_result(result)

    def _store(self, requests: list[bytes]) -> list[Refused | Exception]:
        try:
            batch, refused = self._processor.normalise(requests)
            self._processor.ledger.append(batch, self._forwarder.queueing(requests) if self._forwarder else None)
        except StoreUnavailable as error:
            self.healthy = False
            return [StoreUnavailable(*error.args) for _ in requests]
        except BaseException as error:  # a panic in the decoder is no Exception
            if len(requests) > 1:
                return [self._store([request])[0] for request in requests]
            return [error if isinstance(error, Exception) else RuntimeError()] * len(requests)
        self._unfolded_rows += batch.size
        self._health.stored.inc(batch.size)
        return list(refused)


@contextlib.asynccontextmanager
async def reading_in_time() -> AsyncIterator[None]:
    """A sender that stalls must not keep its share of memory."""
    try:
        async with asyncio.timeout(READ_SECONDS):
            yield
    except TimeoutError:
        raise Busy(f"the request took over {READ_SECONDS} seconds to arrive. Send it again.") from None
