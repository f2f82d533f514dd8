"""The OpenAI and Anthropic SDKs come from one generator, so every call of either passes through a `request` method."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from taskcost import faults
from taskcost.metering.call import Call, begin, begin_async, metered_above
from taskcost.metering.exchange import NO_FIELDS, Api, Request
from taskcost.metering.streams import StreamMeter
from taskcost.patching import Patch

_METER = "_taskcost_meter"


class StainlessSdk:
    def __init__(self, package: str, apis: Mapping[str, Api], provider_of: Callable[[Any], str]) -> None:
        self._apis, self._provider_of = apis, provider_of
        self.patches = (
            Patch(f"{package}._base_client", "SyncAPIClient.request", self._request),
            Patch(f"{package}._base_client", "AsyncAPIClient.request", self._request_async),
            Patch(f"{package}._streaming", "Stream.close", _close),
            Patch(f"{package}._streaming", "AsyncStream.close", _close),
        )

    def _request(self, wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        request = self._describe(client, args, kwargs)
        if request is None:
            return wrapped(*args, **kwargs)
        call = begin(request)
        args, hide_usage = _amended(call, args)
        try:
            result = wrapped(*args, **kwargs)
        except BaseException as error:
            _failed(call, error)
            raise
        return _answered(call, result, hide_usage)

    async def _request_async(self, wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        request = self._describe(client, args, kwargs)
        if request is None:
            return await wrapped(*args, **kwargs)
        call = await begin_async(request)
        args, hide_usage = _amended(call, args)
        try:
            result = await wrapped(*args, **kwargs)
        except BaseException as error:
            _failed(call, error)
            raise
        return _answered(call, result, hide_usage)

    def _describe(self, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request | None:
        try:
            options = args[1]
            api = self._apis.get(options.url.partition("?")[0])
            if api is None or options.method != "post" or metered_above.get():
                return None
            body = options.json_data or NO_FIELDS
            if options.extra_json:
                body = {**body, **options.extra_json}
            return Request(api, self._provider_of(client), body.get("model"), body, bool(kwargs.get("stream")))
        except Exception:
            faults.note("reading a request")
            return None


def _amended(call: Call, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], bool]:
    """Changes go into a copy, as the body's values are the caller's own objects."""
    request = call.request
    usage_request = request.api.usage_request(request) if request.stream else None
    changes = usage_request or NO_FIELDS
    if call.hold and call.hold.output_limit is not None:
        changes = {**changes, **request.api.limited_to(request.body, call.hold.output_limit)}
    if not changes:
        return args, False
    options = copy.copy(args[1])
    options.extra_json = {**(options.extra_json or NO_FIELDS), **changes}
    return (args[0], options, *args[2:]), usage_request is not None


def _failed(call: Call, error: BaseException) -> None:
    refused = getattr(error, "status_code", 0) >= 400 or "Connect" in type(error.__cause__).__name__
    if refused:
        call.finish_unbilled(error)
    else:
        call.finish(error)


def _answered(call: Call, result: Any, hide_usage: bool) -> Any:
    try:
        if call.request.stream and hasattr(result, "_iterator"):
            meter = StreamMeter(call, hide_usage)
            watch = meter.watch_async if hasattr(result, "__aiter__") else meter.watch
            result._iterator = watch(result._iterator)
            setattr(result, _METER, meter)
            return result
        call.request.api.read(result, call.reply)
    except Exception:
        faults.note("reading a reply")
    if trip := call.finish():
        trip.reply = result  # type: ignore[attr-defined]
        raise trip
    return result


def _close(wrapped: Any, stream: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if meter := getattr(stream, _METER, None):
        meter.call.finish()
    return wrapped(*args, **kwargs)
