"""The gRPC listener."""

import asyncio
from typing import Any

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from taskcost_processor.addresses import Address
from taskcost_processor.errors import UserError
from taskcost_processor.publish.health import Health
from taskcost_processor.receive.limits import MAX_BODY_BYTES
from taskcost_processor.receive.otlp_json import OtherSignal
from taskcost_processor.server.access import Access, Tls
from taskcost_processor.server.failures import RETRY_SECONDS, Failure, failure_of
from taskcost_processor.server.intake import Intake, reading_in_time

_OPTIONS = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_BODY_BYTES)]
_READS_AT_ONCE = 4
_STOP_SECONDS = 10


class GrpcListener:
    """Binds when it is made, so that a port in use is refused before a ledger is created."""

    def __init__(self, address: Address, tls: Tls | None, access: Access, health: Health) -> None:
        self._access, self._health = access, health
        self._reading = asyncio.Semaphore(_READS_AT_ONCE)
        self._server = grpc.aio.server(options=_OPTIONS)
        address.listen().close()  # gRPC does not say why it cannot bind
        try:
            if tls:
                credentials = grpc.ssl_server_credentials([(tls.key, tls.certificate)])
                port = self._server.add_secure_port(str(address), credentials)
            else:
                port = self._server.add_insecure_port(str(address))
        except RuntimeError:
            raise address.unusable("gRPC cannot bind it") from None
        self.address = address._replace(port=port)

    async def start(self, intake: Intake) -> None:
        async def traces(context: Any) -> bytes:
            with intake.holding() as hold:
                async with reading_in_time(), self._reading:
                    request = await context.read()
                if request is grpc.aio.EOF:  # gRPC has refused it for its size
                    raise UserError("the call carried no request")
                return bytes((await intake.submit(hold(request))).SerializeToString())

        async def other_signal(context: Any) -> bytes:
            raise OtherSignal

        for signal, answer in (("trace", traces), ("metrics", other_signal), ("logs", other_signal)):
            service = f"opentelemetry.proto.collector.{signal}.v1.{signal.title()}Service"
            handler = grpc.method_handlers_generic_handler(service, {"Export": self._handler(answer)})
            self._server.add_generic_rpc_handlers([handler])
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(_STOP_SECONDS)

    def _handler(self, answer: Any) -> Any:
        async def handle(requests: Any, context: Any) -> bytes:
            try:
                self._access.check_token(dict(context.invocation_metadata()).get("authorization"), only_writes=True)
                reply: bytes = await answer(context)
            except Exception as error:
                failure = failure_of(error)
                self._health.requests.labels("grpc", failure.result).inc()
                await context.abort(failure.grpc, failure.message, _trailers(failure))
            self._health.requests.labels("grpc", "ok").inc()
            return reply

        # The same on the wire as a unary call, but the request is not read into memory until it has been admitted.
        return grpc.stream_unary_rpc_method_handler(handle)


def _trailers(failure: Failure) -> tuple[tuple[str, bytes], ...]:
    """The Collector reads the delay from the status, and Python's exporter from a trailer of its own."""
    if failure.grpc != grpc.StatusCode.UNAVAILABLE:
        return ()
    delay = RetryInfo(retry_delay={"seconds": RETRY_SECONDS})
    status = Status(code=failure.grpc.value[0], message=failure.message)
    status.details.add().Pack(delay)
    return (
        ("grpc-status-details-bin", status.SerializeToString()),
        ("google.rpc.retryinfo-bin", delay.SerializeToString()),
    )
