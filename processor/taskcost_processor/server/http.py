"""The HTTP listener: OTLP, the API and the metrics."""

import asyncio
import gzip
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson
from aiohttp import web
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from taskcost_processor.errors import NotFound, UserError
from taskcost_processor.publish.health import Health
from taskcost_processor.publish.metrics import Metrics
from taskcost_processor.receive.limits import CODECS, MAX_BODY_BYTES, TooLarge, check_json, inflated
from taskcost_processor.receive.otlp_json import OtherSignal, to_protobuf
from taskcost_processor.server.access import Access
from taskcost_processor.server.failures import RETRY_SECONDS, UnsupportedType, WrongMethod, failure_of
from taskcost_processor.server.intake import Intake, reading_in_time
from taskcost_processor.server.processor import Document, Processor, Route
from taskcost_processor.server.routes import ROUTES

type Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
type Hold = Callable[[bytes], bytes]

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_OTHER_SIGNALS = ("/v1/metrics", "/v1/logs", "/v1development/profiles")
_WRITES = ("/v1/traces", "/api/outcomes", *_OTHER_SIGNALS)
_ON_EVERY_REPLY = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Server": "taskcost",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_ADVICE = {
    401: {"WWW-Authenticate": 'Basic realm="taskcost: any name, and the token as the password"'},
    503: {"Retry-After": str(RETRY_SECONDS)},
}
_STOP_SECONDS = 10


class HttpListener:
    def __init__(self, processor: Processor, intake: Intake, access: Access, metrics: Metrics, health: Health) -> None:
        self._processor, self._intake, self._access = processor, intake, access
        self._metrics, self._health = metrics, health
        # One request at a time is unpacked, so that however many arrive, one's growth is all that is not counted.
        self._unpacking = asyncio.Lock()
        # Apart, so that slow questions hold up no verdict. Together they stay within PostgreSQL's pool.
        self._readers, self._writers = ThreadPoolExecutor(4, "taskcost-read"), ThreadPoolExecutor(2, "taskcost-write")
        app = web.Application(middlewares=[self._guarded])
        app.router.add_post("/v1/traces", self._traces)
        for path in _OTHER_SIGNALS:
            app.router.add_post(path, _other_signal)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/metrics", self._scrape)
        for route in ROUTES:
            app.router.add_route(route.method, route.path.replace("{id}", "{id:(?s:.+)}"), self._handler(route))
        # aiohttp quotes a malformed header, which may hold a token, in its log.
        silent = logging.Logger("taskcost.http", logging.CRITICAL)
        self.runner = web.AppRunner(
            app, access_log=None, logger=silent, auto_decompress=False, shutdown_timeout=_STOP_SECONDS
        )

    async def stop(self) -> None:
        await self.runner.cleanup()
        for threads in (self._readers, self._writers):
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        result, allowed, unrouted = "ok", {}, request.match_info.http_exception
        try:
            if request.path != "/healthz":
                self._access.check_not_from_a_page(request.method, request.content_type, request.headers)
                reads = not unrouted and not (request.method == "POST" and request.path in _WRITES)
                self._access.check_token(request.headers.get("Authorization"), only_writes=not reads)
            if isinstance(unrouted, web.HTTPMethodNotAllowed):
                allowed = {"Allow": unrouted.headers["Allow"]}
                raise WrongMethod(f"this path takes {allowed['Allow']} only")
            if unrouted:
                raise NotFound("there is nothing at this path. Spans go to /v1/traces, and the API is under /api/.")
            reply = await handler(request)
        except Exception as error:
            failure = failure_of(error)
            result = failure.result
            if request.path.startswith("/v1"):
                reply = _otlp_reply(request, Status(code=failure.grpc.value[0], message=failure.message), failure.http)
            else:
                reply = web.json_response({"error": failure.message}, status=failure.http)
            reply.headers.update(_ADVICE.get(failure.http, allowed))
        self._health.requests.labels("http", result).inc()
        reply.headers.update(_ON_EVERY_REPLY)
        return reply

    async def _traces(self, request: web.Request) -> web.Response:
        if request.content_type not in (_PROTOBUF, _JSON):
            raise UnsupportedType(f"the Content-Type must be {_PROTOBUF} or {_JSON}")
        with self._intake.holding() as hold:
            body, unreadable = await self._body(request, hold), None
            if request.content_type == _JSON and body:
                async with self._unpacking:
                    body, unreadable = await asyncio.to_thread(to_protobuf, body)
            return _otlp_reply(request, await self._intake.submit(body, unreadable))

    async def _healthz(self, request: web.Request) -> web.Response:
        if self._intake.healthy:
            return web.Response(text="ok\n")
        return web.Response(text="the ledger is failing\n", status=503)

    async def _scrape(self, request: web.Request) -> web.Response:
        text = await asyncio.to_thread(generate_latest, self._metrics)
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            text, headers["Content-Encoding"] = gzip.compress(text, 1), "gzip"
        return web.Response(body=text, headers=headers)

    def _handler(self, route: Route) -> Handler:
        def answer(parameters: dict[str, str], body: bytes) -> Document:
            if body.lstrip()[:1] in (b"[", b"{"):
                check_json(body)
            given = route.answer(self._processor, parameters, body)
            return given if isinstance(given, Document) else Document(_JSON, orjson.dumps(given))

        async def handle(request: web.Request) -> web.Response:
            parameters = {name: ",".join(request.query.getall(name)) for name in request.query} | request.match_info
            threads = self._readers if route.method == "GET" else self._writers
            with self._intake.holding() as hold:
                body = await self._body(request, hold)
                document = await asyncio.get_running_loop().run_in_executor(threads, answer, parameters, body)
            return web.Response(body=document.content, headers={"Content-Type": document.content_type})

        return handle

    async def _body(self, request: web.Request, hold: Hold) -> bytes:
        encoding = request.headers.get("Content-Encoding", "").strip().lower()
        if encoding not in ("", "identity", "none", *CODECS):
            raise UnsupportedType("the Content-Encoding must be gzip, deflate or zstd, or be left out")
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise TooLarge
        body = await _read(request, hold)
        if encoding not in CODECS:
            return body
        async with self._unpacking:
            return hold(await asyncio.to_thread(inflated, body, encoding))


async def _read(request: web.Request, hold: Hold) -> bytes:
    chunks, size = [], 0
    async with reading_in_time():
        try:
            async for chunk in request.content.iter_any():
                if (size := size + len(chunk)) > MAX_BODY_BYTES:
                    raise TooLarge
                chunks.append(hold(chunk))
        except ConnectionError, web.RequestPayloadError:
            raise UserError("the body was cut short") from None
    return b"".join(chunks)


async def _other_signal(request: web.Request) -> web.Response:
    raise OtherSignal


def _otlp_reply(request: web.Request, message: Any, status: int = 200) -> web.Response:
    if request.content_type == _JSON:
        return web.Response(body=orjson.dumps(MessageToDict(message)), status=status, content_type=_JSON)
    return web.Response(body=message.SerializeToString(), status=status, content_type=_PROTOBUF)
