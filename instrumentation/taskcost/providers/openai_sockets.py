"""The `openai` package's WebSockets, which bypass its HTTP client. Each connection is recorded as an unpriced call."""

from typing import Any

from taskcost import faults
from taskcost.metering.call import begin, begin_async, metered_above
from taskcost.metering.exchange import NO_FIELDS, Request, Unmetered
from taskcost.patching import Patch
from taskcost.providers.hosts import host_of

_API = Unmetered("realtime")
_MANAGERS = {
    "realtime.realtime": "Realtime",
    "realtime.translations.translations": "Translations",
    "responses.responses": "Responses",
    "beta.realtime.realtime": "Realtime",
    "beta.responses.responses": "Responses",
    "live.live": "Live",
    "live.forks": "Forks",
}


def _request(manager: Any) -> Request:
    provider = None
    try:
        provider = host_of(getattr(manager, f"_{type(manager).__name__}__client")).provider
    except Exception:
        faults.note("reading a request")
    return Request(_API, provider or "openai", None, NO_FIELDS)


def _connect(wrapped: Any, manager: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if metered_above.get():
        return wrapped(*args, **kwargs)
    call = begin(_request(manager))
    try:
        connection = wrapped(*args, **kwargs)
    except BaseException as error:
        call.finish_unbilled(error)
        raise
    call.finish()
    return connection


async def _connect_async(wrapped: Any, manager: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if metered_above.get():
        return await wrapped(*args, **kwargs)
    call = await begin_async(_request(manager))
    try:
        connection = await wrapped(*args, **kwargs)
    except BaseException as error:
        call.finish_unbilled(error)
        raise
    call.finish()
    return connection


PATCHES = tuple(
    Patch(f"openai.resources.{module}", f"{prefix}{name}ConnectionManager.{method}", wrapper, since=(2, 22))
    for module, name in _MANAGERS.items()
    for prefix, dunder, wrapper in (("", "__enter__", _connect), ("Async", "__aenter__", _connect_async))
    for method in (dunder, "enter")
)
