"""The `google-genai` package, against the Gemini API or Vertex AI.

It is patched where each request leaves, so every round of automatic function calling or continuation is a call.
"""

import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from taskcost.context.lazy import stepping_here, stepping_here_async
from taskcost.metering.bodies import BodyMeter, read_body
from taskcost.metering.call import begin, begin_async
from taskcost.metering.exchange import NO_FIELDS, Api, Fields, Request, Unmetered, fields, text
from taskcost.metering.streams import StreamMeter
from taskcost.patching import Patch
from taskcost.providers import google_apis as apis
from taskcost.providers.flight import may_be_billed
from taskcost.providers.passage import Passage, under_way

_GENERATE, _EMBED, _INTERACT = apis.GenerateContent(), apis.Embeddings(), apis.Interactions()
# By the end of the path that is posted to.
OPERATIONS: dict[str, Api] = {
    "generateContent": _GENERATE,  # models.generate_content, chats
    "streamGenerateContent": _GENERATE,
    "embedContent": _EMBED,
    "batchEmbedContents": _EMBED,
    "predict": apis.Images(),  # Imagen; Vertex AI's text embeddings are posted here too
    "cachedContents": apis.CacheCreation(),
    "predictLongRunning": Unmetered("video_generation"),
    **dict.fromkeys(("batchGenerateContent", "asyncBatchEmbedContent", "batchPredictionJobs"), Unmetered("batch")),
    **dict.fromkeys(("tuningJobs", "tunedModels"), Unmetered("fine_tuning")),
    **dict.fromkeys(("uploadToFileSearchStore", "importFile"), Unmetered("indexing")),
}
# The package has a second HTTP client for these, which names them itself. The second value: whether it is a poll.
NAMED_OPERATIONS: dict[str, tuple[Api, bool]] = {
    "CreateInteraction": (_INTERACT, False),
    "getInteractionById": (_INTERACT, True),
    "cancelInteractionById": (_INTERACT, True),
    "CreateDecision": (apis.Decisions(), False),
    "RunTrigger": (Unmetered("invoke_agent"), False),
}
LIVE = Unmetered("realtime")  # each WebSocket connection


def _request(api: Api, vertex: bool, location: Any, model: str | None, body: Fields, stream: bool = False) -> Request:
    model = model and re.sub(r"^(?:models|(?:.*/)?publishers/[^/]+/models)/", "", model)
    region = apis.priced_region(text(location), model) if vertex else None
    return Request(api, "gcp.vertex_ai" if vertex else "gcp.gemini", model, body, stream, region=region)


def _merged(body: Fields, extra: Fields) -> dict[str, Any]:
    both = {key for key in extra if isinstance(extra[key], dict) and isinstance(body.get(key), dict)}
    return {**body, **extra, **{key: _merged(body[key], extra[key]) for key in both}}


class _Google(Passage):
    def may_be_billed(self, error: BaseException) -> bool:
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if "ClientError" in kinds and not hasattr(error, "code"):  # aiohttp's, not this package's
            return kinds.isdisjoint(("ClientConnectorError", "ConnectionTimeoutError", "InvalidURL"))
        return may_be_billed(error, getattr(error, "code", None))


class _Whole(_Google):
    stream = False
    lost: Exception | None = None  # what ended the last try

    @contextmanager
    def noting_loss(self) -> Iterator[None]:
        self.lost = None
        try:
            yield
        except Exception as error:
            self.lost = error
            raise

    def describe(self) -> Request | None:
        given = dict(zip(("http_method", "path", "request_dict", "http_options"), self.args, strict=False))
        self._given = given = given | self.kwargs
        path, client = given["path"].partition("?")[0], self.instance
        target, _, action = path.rpartition(":")
        api = OPERATIONS.get(action.rpartition("/")[2])
        if api is None or given["http_method"].lower() != "post":
            return None
        self._extra = fields(given.get("http_options")).get("extra_body") or client._http_options.extra_body or {}
        body = _merged({key: value for key, value in given["request_dict"].items() if key[:1] != "_"}, self._extra)
        if action == "predict" and "embed" in target:
            api = _EMBED
        return _request(api, client.vertexai, client.location, target or text(body.get("model")), body, self.stream)

    def amend(self, changes: Fields) -> None:
        """They go in `extra_body`, which the SDK lays over the body last."""
        options: Any = self._given.get("http_options")
        extra = {"extra_body": _merged(self._extra, changes)}
        options = options.model_copy(update=extra) if hasattr(options, "model_copy") else {**(options or {}), **extra}
        self.args, self.kwargs = (), self._given | {"http_options": options}

    def receive(self) -> bool:
        self.call.request.api.read(json.loads(self.result.body or "{}"), self.call.reply)
        return True


class _Streamed(_Whole):
    stream = True

    def receive(self) -> bool:
        meter = _ChunkMeter(self.call)
        self.result = (meter.watch_async if self.asynchronous else meter.watch)(self.result)
        return False


class _ChunkMeter(StreamMeter):
    def shows(self, event: Any) -> bool:
        super().shows(json.loads(event.body))  # which the SDK has just written, from JSON that it parsed
        return True


def _send_streamed(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
    """The SDK sends nothing until the first chunk is asked for, so the call starts then, and can be refused then."""

    def opened(*args: Any, **kwargs: Any) -> Iterator[Any]:
        chunks = wrapped(*args, **kwargs)
        return resumed(next(chunks, None), chunks)

    def resumed(first: Any, rest: Iterator[Any]) -> Iterator[Any]:
        if first is not None:
            yield first
            yield from rest

    yield from _Streamed.send(opened, client, args, kwargs)


def _started_here(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A stream does all its work as it is read, which may be in another task, or in none."""
    return stepping_here(wrapped(*args, **kwargs))


async def _started_here_async(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return stepping_here_async(await wrapped(*args, **kwargs))


class _Named(_Google):
    def describe(self) -> Request | None:
        self._given = dict(zip(("hook_ctx", "request"), self.args, strict=False)) | self.kwargs
        api, self.is_poll = NAMED_OPERATIONS.get(self._given["hook_ctx"].operation_id, (None, False))
        if api is None:
            return None
        sent = self._given["request"]
        body = fields(json.loads(sent.content or "{}"))
        place = re.search(r"/projects/[^/]+/locations/([^/]+)/", sent.url.path)
        vertex = bool(place) or "aiplatform" in sent.url.host
        model = text(body.get("model") or body.get("agent"))
        return _request(api, vertex, place and place[1], model, body, bool(body.get("stream")))

    def amend(self, changes: Fields) -> None:
        sent, body = self._given["request"], {**self.call.request.body, **changes}
        headers = [(name, value) for name, value in sent.headers.multi_items() if name != "content-length"]
        amended = type(sent)(sent.method, sent.url, headers=headers, json=body, extensions=sent.extensions)
        self.args, self.kwargs = (), {**self.kwargs, "hook_ctx": self._given["hook_ctx"], "request": amended}

    def receive(self) -> bool:
        response = self.result
        if not response.is_success:  # which the SDK raises further up
            self.failed(HTTPStatusError(response.status_code))
        elif hasattr(response, "_content"):
            read_body(self.call, response)
        else:
            BodyMeter(self.call, response, False, self.asynchronous)
            return False
        return True


class HTTPStatusError(Exception):
    """Only ever recorded, as the type of a call's error."""

    def __init__(self, code: int) -> None:
        self.code = code


class _Live(_Google):
    def describe(self) -> Request:
        return _request(LIVE, self.instance._api_client.vertexai, None, None, NO_FIELDS)

    def receive(self) -> bool:
        return True

    def may_be_billed(self, error: BaseException) -> bool:
        return False


@asynccontextmanager
async def _connect(wrapped: Any, live: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        yield await _Live.send_async(partial(stack.enter_async_context, wrapped(*args, **kwargs)), live, (), {})


def _try(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Where retries are configured, the SDK follows a timeout with another try, and both may be billed."""
    if not isinstance(passage := under_way.get(), _Whole):
        return wrapped(*args, **kwargs)
    if (lost := passage.lost) and passage.ends_before_retry(lost):
        passage.resume(begin(passage.call.request), lost)
    with passage.noting_loss():
        return wrapped(*args, **kwargs)


async def _try_async(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not isinstance(passage := under_way.get(), _Whole):
        return await wrapped(*args, **kwargs)
    if (lost := passage.lost) and passage.ends_before_retry(lost):
        passage.resume(await begin_async(passage.call.request), lost)
    with passage.noting_loss():
        return await wrapped(*args, **kwargs)


PATCHES = (
    Patch("google.genai._api_client", "BaseApiClient.request", _Whole.send),
    Patch("google.genai._api_client", "BaseApiClient.async_request", _Whole.send_async),
    Patch("google.genai._api_client", "BaseApiClient.request_streamed", _send_streamed),
    Patch("google.genai._api_client", "BaseApiClient.async_request_streamed", _Streamed.send_async),
    Patch("google.genai.models", "Models.generate_content_stream", _started_here),
    Patch("google.genai.models", "AsyncModels.generate_content_stream", _started_here_async),
    Patch("google.genai.chats", "Chat.send_message_stream", _started_here),
    Patch("google.genai.chats", "AsyncChat.send_message_stream", _started_here_async),
    Patch("google.genai._gaos.basesdk", "BaseSDK.do_request", _Named.send),
    Patch("google.genai._gaos.basesdk", "AsyncBaseSDK.do_request_async", _Named.send_async),
    Patch("google.genai._api_client", "BaseApiClient._request_once", _try),
    Patch("google.genai._api_client", "BaseApiClient._async_request_once", _try_async),
    Patch("google.genai.live", "AsyncLive.connect", _connect),
    Patch(
        "google.genai._interactions_websocket",
        "InteractionWebSocketConnectionContext._connect",
        _Live.send_async,
        since=(3, 7),
    ),
)
