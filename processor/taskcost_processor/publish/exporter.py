"""Sends OTLP requests to a backend, over HTTP or gRPC, and says whether a failure is worth another try."""

import asyncio
import contextlib
import email.utils
import gzip
import re
import ssl
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import aiohttp
import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from taskcost_processor.addresses import is_loopback
from taskcost_processor.errors import UserError

TIMEOUT_SECONDS = 10
_MAX_REPLY_BYTES = 4 * 2**20
# Besides what OTLP retries: a wrong key or address, which says nothing against the data and can be put right.
_HTTP_RETRIED = {429, 502, 503, 504} | {301, 302, 303, 307, 308, 401, 403, 404, 405, 408}
_GRPC_RETRIED = {"CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"} | {
    "UNAUTHENTICATED",
    "PERMISSION_DENIED",
    "UNIMPLEMENTED",
}


class TryLater(ConnectionError):
    def __init__(self, message: str, seconds: float = 0.0) -> None:
        super().__init__(message)
        self.seconds = seconds


class Rejected(UserError):
    """The backend will not take this request, now or later."""


class Backend(NamedTuple):
    url: str
    headers: dict[str, str]
    ca_file: str | None

    @classmethod
    def read(cls, option: str, url: str | None, headers: str | None, ca_file: str | None) -> Backend | None:
        """No message quotes the URL or a header, since either may hold a key."""
        if not url:
            if headers or ca_file:
                raise UserError(f"{option}-headers and {option}-ca need {option} beside them.")
            return None
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https", "grpc", "grpcs") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise UserError(f"{option} must be a URL such as http://localhost:4318, or grpc://localhost:4317.")
        if parts.username is not None:
            raise UserError(f"{option} takes no password in its URL. Give an Authorization header in {option}-headers.")
        pairs = [pair.partition("=") for pair in (headers or "").split(",") if pair.strip()]
        named = {name.strip().lower(): unquote(value).strip() for name, _, value in pairs}
        if not all(re.fullmatch(r"[a-z0-9_.-]+\n[ -~]+", f"{name}\n{value}") for name, value in named.items()):
            raise UserError(f"{option}-headers must be NAME=VALUE pairs in ASCII, with commas between them.")
        if ca_file:
            try:
                ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise UserError(
                    f"cannot use {ca_file} ({error.strerror}). Give {option}-ca a PEM certificate."
                ) from None
        return cls(url, named, ca_file)

    @property
    def name(self) -> str:
        """Safe to print."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}"

    def exporter(self, signal: str) -> HttpExporter | GrpcExporter:
        """`signal` is `traces` or `metrics`."""
        return (GrpcExporter if self.url.lower().startswith("grpc") else HttpExporter)(self, signal)


class HttpExporter:
    def __init__(self, backend: Backend, signal: str) -> None:
        parts, path = urlsplit(backend.url), f"/v1/{signal}"
        self._name = backend.name
        self._url = parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path).geturl()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=backend.ca_file)),
            headers=backend.headers | {"content-type": "application/x-protobuf", "content-encoding": "gzip"},
            timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS),
            trust_env=not is_loopback(parts.hostname),
        )

    async def send(self, request: bytes) -> int:
        """Returns how many of its items the backend left out. Raises TryLater or Rejected."""
        body = await asyncio.to_thread(gzip.compress, request, 1)
        try:
            # A redirect would take the backend's key to another host.
            async with self._session.post(self._url, data=body, allow_redirects=False) as reply:
                content = await reply.content.read(_MAX_REPLY_BYTES)
        except (aiohttp.ClientError, OSError) as error:
            raise TryLater(f"{self._name} does not answer ({type(error).__name__})") from None
        if reply.status in _HTTP_RETRIED:
            raise TryLater(f"{self._name} answered {reply.status}", _seconds(reply.headers.get("Retry-After", "")))
        if not 200 <= reply.status < 300:
            raise Rejected(f"{self._name} answered {reply.status}")
        return _left_out(content)

    async def close(self) -> None:
        await self._session.close()


class GrpcExporter:
    def __init__(self, backend: Backend, signal: str) -> None:
        parts, self._backend = urlsplit(backend.url), backend
        target = parts.netloc if parts.port else f"{parts.netloc}:4317"
        options = [
            ("grpc.enable_http_proxy", not is_loopback(parts.hostname)),
            ("grpc.max_reconnect_backoff_ms", 5000),
            ("grpc.max_receive_message_length", _MAX_REPLY_BYTES),
        ]
        if parts.scheme == "grpcs":
            roots = Path(backend.ca_file).read_bytes() if backend.ca_file else None
            self._channel = grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(roots), options)
        else:
            self._channel = grpc.aio.insecure_channel(target, options)
        package = "trace" if signal == "traces" else signal
        method = f"/opentelemetry.proto.collector.{package}.v1.{package.title()}Service/Export"
        self._export = self._channel.unary_unary(method)

    async def send(self, request: bytes) -> int:
        metadata = tuple(self._backend.headers.items())
        try:
            reply = await self._export(
                request, timeout=TIMEOUT_SECONDS, metadata=metadata, compression=grpc.Compression.Gzip
            )
        except grpc.aio.AioRpcError as error:
            code, delay = error.code().name, _grpc_delay(error.trailing_metadata())
            if code in _GRPC_RETRIED or (code == "RESOURCE_EXHAUSTED" and delay is not None):
                raise TryLater(f"{self._backend.name} gave {code}", delay or 0.0) from None
            raise Rejected(f"{self._backend.name} gave {code}") from None
        return _left_out(reply)

    async def close(self) -> None:
        await self._channel.close()


def _left_out(reply: bytes) -> int:
    """Every signal's reply has the same layout."""
    with contextlib.suppress(DecodeError):
        return int(ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans)
    return 0


def _seconds(retry_after: str) -> float:
    with contextlib.suppress(ValueError):
        if retry_after.isdigit():
            return float(retry_after)
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0.0


def _grpc_delay(trailers: Any) -> float | None:
    advice = RetryInfo()
    with contextlib.suppress(DecodeError):
        status = Status.FromString(dict(tuple(trailers or ())).get("grpc-status-details-bin", b""))
        if any(detail.Unpack(advice) for detail in status.details):
            return float(advice.retry_delay.ToTimedelta().total_seconds())
    return None
