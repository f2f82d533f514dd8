"""The OpenAI and Anthropic SDKs come from one generator, so every call of either passes through a `request` method."""

import re
from collections.abc import Mapping
from typing import Any

from taskcost import faults
from taskcost.control.budget import BudgetExceeded, hook_finished
from taskcost.metering.call import metered_above
from taskcost.metering.exchange import NO_FIELDS, Api, Request
from taskcost.patching import Patch
from taskcost.providers import flight
from taskcost.providers.flight import Flight, PollFlight
from taskcost.providers.hosts import host_of


class StainlessSdk:
    """`apis` are by the path that is posted to, and `polls` by method and path. In both, `*` stands for an id."""

    def __init__(self, package: str, apis: Mapping[str, Api], polls: Mapping[tuple[str, str], Api] = {}) -> None:
        self._package = package
        self._plain = {path + query: api for path, api in apis.items() for query in ("", "?beta=true")}
        routes = [("post", path, api, False) for path, api in apis.items()]
        self._routes = routes + [(method, path, api, True) for (method, path), api in polls.items()]
        client, streaming = f"{package}._base_client", f"{package}._streaming"
        send, send_async = self.wrappers(Flight)
        self.patches = (
            Patch(client, "SyncAPIClient.request", send),
            Patch(client, "AsyncAPIClient.request", send_async),
            Patch(client, "SyncAPIClient._process_response", flight.note_response),
            Patch(client, "AsyncAPIClient._process_response", flight.note_response),
            Patch(client, "SyncAPIClient._sleep_for_retry", flight.retry),
            Patch(client, "AsyncAPIClient._sleep_for_retry", flight.retry_async),
            Patch(streaming, "Stream.close", flight.close_stream),
            Patch(streaming, "AsyncStream.close", flight.close_stream),
        )

    def wrappers(self, kind: type[Flight]) -> tuple[Any, Any]:
        """For the sync and the async client."""
        plan = self._plan

        def send(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            planned = plan(kind, client, args, kwargs)
            return planned.fly(wrapped) if planned else wrapped(*args, **kwargs)

        async def send_async(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            planned = plan(kind, client, args, kwargs)
            try:
                return await (planned.fly_async(wrapped) if planned else wrapped(*args, **kwargs))
            except BudgetExceeded as trip:
                await hook_finished(trip)
                raise

        return send, send_async

    def _plan(self, kind: type[Flight], client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Flight | None:
        try:
            # Middleware may send any number of requests for one call, or none, so there each attempt is metered.
            if (not getattr(client, "_middleware", None)) is kind.under_middleware or metered_above.get():
                return None
            options = args[kind.options_at] if len(args) > kind.options_at else kwargs["options"]
            given = options.__dict__
            api = self._plain.get(given["url"]) if given["method"] == "post" else None
            if api is None:
                api, is_poll = self._route(options.method.lower(), options.url)
                if api is None:
                    return None
                kind = PollFlight if is_poll else kind
            body = given["json_data"]
            if not isinstance(body, (dict, Mapping)):
                body = NO_FIELDS
            if extra := given["extra_json"]:
                body = {**body, **extra}
            host, model = host_of(client), body.get("model")
            request = Request(
                api,
                host.provider or self._package,
                model if isinstance(model, str) else None,
                body,
                kwargs.get("stream", False),
                None,
                host.region,
                host.provider is None,
            )
            api.read_request(request)
            return kind(client, host, request, options, args, kwargs)
        except Exception:
            faults.note("reading a request")
            return None

    def _route(self, method: str, url: str) -> tuple[Api | None, bool]:
        path = "/" + url.partition("?")[0].strip("/")
        for route_method, pattern, api, is_poll in self._routes:
            if method == route_method and re.fullmatch(pattern.replace("*", "[^/]+"), path):
                return api, is_poll
        return None, False
