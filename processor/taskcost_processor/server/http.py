"""The HTTP listener: OTLP and the API."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

import orjson
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from taskcost_processor.errors import NotFound, StoreUnavailable, UserError
from taskcost_processor.server.intake import Intake
from taskcost_processor.server.processor import Document, Processor, Route
from taskcost_processor.server.routes import ROUTES

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

MAX_BODY_BYTES = 64 * 2**20


def application(processor: Processor, intake: Intake) -> web.Application:
    async def traces(request: web.Request) -> web.Response:
        refused = await intake.submit(await request.read())
        reply = ExportTraceServiceResponse()
        if refused.spans:
            reply.partial_success.rejected_spans, reply.partial_success.error_message = refused
        return web.Response(body=reply.SerializeToString(), content_type="application/x-protobuf")

    async def health(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_errors])
    app.router.add_post("/v1/traces", traces)
    app.router.add_get("/healthz", health)
    for route in ROUTES:
        app.router.add_route(route.method, route.path.replace("{id}", "{id:(?s:.+)}"), _handler(processor, route))
    return app


def _handler(processor: Processor, route: Route) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        parameters = {name: ",".join(request.query.getall(name)) for name in request.query} | dict(request.match_info)
        answer = await asyncio.to_thread(route.answer, processor, parameters, await request.read())
        if isinstance(answer, Document):
            return web.Response(body=answer.content, headers={"Content-Type": answer.content_type})
        return web.Response(body=orjson.dumps(answer), content_type="application/json")

    return handle


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except UserError as error:
        return web.json_response({"error": str(error)}, status=404 if isinstance(error, NotFound) else 400)
    except StoreUnavailable as error:
        return web.json_response({"error": str(error)}, status=503)
