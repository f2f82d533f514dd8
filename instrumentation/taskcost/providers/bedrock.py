"""Amazon Bedrock, through boto3 or aiobotocore. Every AWS call passes these patches, so the others leave at once."""

import base64
import copy
import json
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from taskcost.metering.call import Call, begin, begin_async
from taskcost.metering.exchange import NO_FIELDS, Fields, Request, Unmetered, fields
from taskcost.metering.streams import StreamMeter
from taskcost.patching import Patch
from taskcost.providers.bedrock_apis import Converse, InvokeModel, cache_lifetimes, invoke_api, model_id, read_tier
from taskcost.providers.passage import Passage, under_way

# Of `bedrock-runtime`, each with the key of its reply that holds a stream.
METERED = {"Converse": None, "ConverseStream": "stream", "InvokeModel": None, "InvokeModelWithResponseStream": "body"}
# Billed, by the service and the operation's name on the span, but with no usage in the reply.
UNPRICED = {
    ("bedrock-runtime", "guardrail"): ("ApplyGuardrail", "InvokeGuardrailChecks"),
    ("bedrock-runtime", "realtime"): ("InvokeModelWithBidirectionalStream",),
    ("bedrock-runtime", "invoke_model"): ("StartAsyncInvoke",),
    ("bedrock-agent-runtime", "invoke_agent"): ("InvokeAgent", "InvokeInlineAgent", "InvokeFlow", "StartFlowExecution"),
    ("bedrock-agent-runtime", "retrieval"): (
        "Retrieve",
        "RetrieveAndGenerate",
        "RetrieveAndGenerateStream",
        "AgenticRetrieveStream",
        "GenerateQuery",
    ),
    ("bedrock-agent-runtime", "rerank"): ("Rerank",),
    ("bedrock-agent-runtime", "optimize_prompt"): ("OptimizePrompt",),
    ("bedrock-agentcore", "invoke_agent"): ("InvokeAgentRuntime", "InvokeHarness"),
    ("bedrock-agentcore", "evaluation"): ("Evaluate",),
    ("bedrock-agentcore", "search"): ("InvokeWebSearch",),
    ("bedrock-data-automation-runtime", "extraction"): ("InvokeDataAutomation", "InvokeDataAutomationAsync"),
    ("bedrock", "batch"): ("CreateModelInvocationJob",),
    ("bedrock", "evaluation"): ("CreateEvaluationJob",),
    ("bedrock", "fine_tuning"): ("CreateModelCustomizationJob",),
}
_UNMETERED = {(service, name): Unmetered(kind) for (service, kind), names in UNPRICED.items() for name in names}
_NAMES = frozenset({*METERED, *(name for _, name in _UNMETERED)})
_CONVERSE = Converse()
_METER = "_taskcost_meter"


class _Invocation(Passage):
    def describe(self) -> Request | None:
        name, given = self.args
        service = self.instance.meta.service_model.service_name
        if service != "bedrock-runtime" or name not in METERED:
            unmetered = _UNMETERED.get((service, name))
            return Request(unmetered, "aws.bedrock", None, NO_FIELDS) if unmetered else None
        model, stream = model_id(given.get("modelId")), bool(METERED[name])
        if name.startswith("Converse"):
            return Request(_CONVERSE, "aws.bedrock", model, given, stream)
        api, body = invoke_api(model or ""), _parsed(given.get("body"))  # a file is left for the SDK to read
        tier = read_tier(given.get("serviceTier"), given.get("performanceConfigLatency"))
        return Request(api, "aws.bedrock", model, body, stream, tier)

    def amend(self, changes: Fields) -> None:
        name, given = self.args
        if not name.startswith("Converse"):
            changes = {"body": json.dumps({**self.call.request.body, **changes})}
        self.args = name, {**given, **changes}

    def receive(self) -> bool:
        (name, given), call, result = self.args, self.call, self.result
        metadata, request = result["ResponseMetadata"], call.request
        if isinstance(request.api, Unmetered):
            return True
        guarded = "guardrailConfig" in given or "guardrailIdentifier" in given
        if isinstance(request.api, InvokeModel) and result.keys() & {"serviceTier", "performanceConfigLatency"}:
            request.tier = read_tier(result.get("serviceTier"), result.get("performanceConfigLatency"))
        if key := METERED[name]:
            _FrameMeter(call, guarded).watch_stream(result[key], self.asynchronous)
            return False
        request.api.read(result if request.api is _CONVERSE else metadata["HTTPHeaders"], call.reply)
        _complete(call, guarded)
        return True

    def may_be_billed(self, error: BaseException) -> bool:
        status = fields(fields(getattr(error, "response", None)).get("ResponseMetadata")).get("HTTPStatusCode")
        if status:
            return status in (408, 504)  # the model timed out at its work
        lost = any(kind.__name__ in ("HTTPClientError", "TimeoutError") for kind in type(error).__mro__)
        return lost or not isinstance(error, Exception)


def _parsed(body: Any, decode: Callable[[Any], Any] | None = None) -> Fields:
    try:
        return fields(json.loads(decode(body) if decode else body))
    except TypeError, ValueError:
        return NO_FIELDS


def _complete(call: Call, guarded: bool) -> None:
    """Add what only the request says. A count that has no rate marks the cost as estimated."""
    request, reply = call.request, call.reply
    if not (usage := reply.usage):
        return
    details = {"guardrails": 1} if guarded else {}
    if request.api is not _CONVERSE:
        usage.tier = request.tier
        # Why the model stopped, and for how long it cached, are in a body that is the caller's to read.
        limit = call.hold and call.hold.output_limit
        reply.truncated |= isinstance(limit, int) and usage.output >= limit
        if usage.cache_write and not request.stream and "1h" in (lifetimes := cache_lifetimes(request.body)):
            details |= {"cache_write_1h": usage.cache_write} if len(lifetimes) == 1 else {"unreported_lifetimes": 1}
    if details:
        usage.details = {**(usage.details or {}), **details}


class _FrameMeter(StreamMeter):
    """Watches the frames of an event stream, before the SDK parses them."""

    def __init__(self, call: Call, guarded: bool) -> None:
        super().__init__(call)
        self._guarded = guarded

    def watch_stream(self, stream: Any, asynchronous: bool) -> None:
        # The SDK's generator refers to its stream. Reading through a twin lets a stream end as soon as it is dropped.
        twin = copy.copy(stream)
        del twin._event_generator
        stream._event_generator = self.watch_async(_frames_async(twin)) if asynchronous else self.watch(_frames(twin))
        setattr(stream, _METER, self)

    def shows(self, event: Any) -> bool:
        name, payload = event.headers.get(":event-type"), _parsed(event.payload)
        super().shows(_parsed(payload.get("bytes"), base64.b64decode) if name == "chunk" else {name: payload})
        if self.call.reply.final:
            _complete(self.call, self._guarded)
        return True


def _frames(stream: Any) -> Iterator[Any]:
    try:
        for frame in stream._create_raw_event_generator():
            if frame.headers.get(":message-type") != "event":
                stream._parse_event(frame)  # which raises the SDK's error here, where the meter sees it
            yield frame
    except GeneratorExit:
        stream._raw_stream.close()
        raise


async def _frames_async(stream: Any) -> AsyncIterator[Any]:
    try:
        async for frame in stream._create_raw_event_generator():
            if frame.headers.get(":message-type") != "event":
                await stream._parse_event(frame)
            yield frame
    except GeneratorExit:
        stream._raw_stream.close()
        raise


def _call(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _Invocation.send(wrapped, client, args, kwargs) if _is_ours(args) else wrapped(*args, **kwargs)


def _call_async(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _Invocation.send_async(wrapped, client, args, kwargs) if _is_ours(args) else wrapped(*args, **kwargs)


def _is_ours(args: tuple[Any, ...]) -> bool:
    return len(args) == 2 and args[0] in _NAMES


def _retried(args: tuple[Any, ...]) -> tuple[Passage, BaseException] | None:
    """botocore sends a request again after a read timeout, and the model may well have answered the first."""
    passage = under_way.get()
    if isinstance(passage, _Invocation) and len(args) == 5 and args[1].name == passage.args[0]:
        return (passage, args[4]) if passage.ends_before_retry(args[4]) else None
    return None


def _needs_retry(wrapped: Any, endpoint: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    again = wrapped(*args, **kwargs)
    if again and (retried := _retried(args)):
        passage, error = retried
        passage.resume(begin(passage.call.request), error)
    return again


async def _needs_retry_async(wrapped: Any, endpoint: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    again = await wrapped(*args, **kwargs)
    if again and (retried := _retried(args)):
        passage, error = retried
        passage.resume(await begin_async(passage.call.request), error)
    return again


def _close(wrapped: Any, stream: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if meter := getattr(stream, _METER, None):
        meter.end()
    return wrapped(*args, **kwargs)


PATCHES = (
    Patch("botocore.client", "BaseClient._make_api_call", _call),
    Patch("botocore.endpoint", "Endpoint._needs_retry", _needs_retry),
    Patch("botocore.eventstream", "EventStream.close", _close),
    Patch("aiobotocore.client", "AioBaseClient._make_api_call", _call_async),
    Patch("aiobotocore.endpoint", "AioEndpoint._needs_retry", _needs_retry_async),
)
