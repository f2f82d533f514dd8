"""One attempt of litellm's to get an answer, while provider SDKs further in pass the request straight through."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from taskcost.metering.call import metered_above
from taskcost.metering.exchange import Api, Fields, Request, fields
from taskcost.providers import litellm_streams as streams
from taskcost.providers.litellm_apis import CHAT, amend_reply, describe, uses_fallbacks
from taskcost.providers.litellm_trips import carrying
from taskcost.providers.passage import Passage, under_way
from taskcost_semconv.usage import Usage

# litellm serves any of these by translating it into another.
_INTERCHANGEABLE = frozenset({"chat", "text_completion", "generate_content"})
_LOG = "litellm_logging_obj"  # the argument that follows one call through litellm


class Entry(NamedTuple):
    api: Api
    positional: tuple[str, ...] = ()  # the names of its arguments
    is_poll: bool = False
    streams: bool = False  # without being told to


class Attempt(Passage):
    """Where one entry point hands its request to another, the inner takes over the call that the outer began."""

    instance: Entry
    over = False  # the call has ended, or belongs to an inner attempt or a stream
    hit_cache = False  # only the Rust extension looks in the cache after its call has begun

    @classmethod
    def send(cls, wrapped: Any, entry: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        attempt = cls(entry, args, kwargs)
        outer = attempt._outer()
        if (outer and attempt._is_twin_of(outer)) or not (request := attempt.request()):
            return wrapped(*args, **kwargs)
        with carrying():
            if not (outer and attempt._takes_over(outer)):
                attempt.admit(request)
            return attempt.go(partial(attempt._sent, wrapped))

    @classmethod
    async def send_async(cls, wrapped: Any, entry: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        attempt = cls(entry, args, kwargs)
        if not (request := attempt.request()):
            return await wrapped(*args, **kwargs)
        with carrying():
            if not ((outer := attempt._outer()) and attempt._takes_over(outer)):
                await attempt.admit_async(request)
            return await attempt.go_async(partial(attempt._sent_async, wrapped))

    def describe(self) -> Request | None:
        entry = self.instance
        self._later: list[Attempt] = []
        self._earlier_error = sys.exception()
        self._given = given = dict(zip(entry.positional, self.args, strict=False)) | self.kwargs
        # Fallbacks and model lists come back through here, one attempt at a time.
        fans_out = entry.api is CHAT and (uses_fallbacks(given) or given.get("model_list"))
        if fans_out or given.get("mock_response") or given.get("mock_tool_calls"):
            return None
        self.is_poll, self._last_sent_at = entry.is_poll, self._sent_at()
        return describe(entry.api, given | {"stream": True} if entry.streams else given)

    def amend(self, changes: Fields) -> None:
        extra = fields(self._given.get("extra_body"))  # which is laid over the arguments
        overlaid = {key: changes[key] for key in changes if key in extra}
        self._given = {**self._given, **changes} | ({"extra_body": {**extra, **overlaid}} if overlaid else {})
        self.args, self.kwargs = (), self._given

    def receive(self) -> bool:
        call, result = self.call, self.result
        if inspect.iscoroutine(result):  # a sync entry point, called for an async one, has only built the request
            self.over, self.result = False, self.go_async(partial(_awaited, result))
            return False
        if self.hit_cache or type(result).__name__.startswith("Cached"):
            call.reply.usage, call.reply.final = Usage(), True
        elif self._is_a_later_reply():
            pass  # litellm has kept this round's own reply to itself, so it is estimated
        elif streams.is_stream(result):
            self.result = streams.watched(call, result)
            return False
        else:
            call.request.api.read(result, call.reply)
            amend_reply(call.request, call.reply)
        return True

    def may_be_billed(self, error: BaseException) -> bool:
        if not isinstance(error, Exception) and _LOG in self.kwargs:
            return self._has_sent()  # it may have been cancelled before that
        return streams.may_be_billed(error, self._earlier_error, self._has_sent())

    def failed(self, error: BaseException) -> None:
        self.over = True
        super().failed(error)

    def answered(self) -> Any:
        if self.over:
            result, self.result = self.result, None
            return result
        self.over = True
        try:
            return super().answered()
        finally:
            if self.over:  # a copied context can keep this for ever, and the arguments lead to the stream
                self.args, self.kwargs, self._given = (), {}, {}

    def _is_a_later_reply(self) -> bool:
        ids = {later.call.reply.id for later in self._later if hasattr(later, "call")} - {None}
        return streams.is_watched(self.result) or fields(self.result).get("id") in ids

    def _outer(self) -> Attempt | None:
        outer, api = under_way.get(), self.instance.api
        if not isinstance(outer, Attempt) or outer.over:
            return None
        is_handed_on = outer.instance.api is api or {outer.instance.api.operation, api.operation} <= _INTERCHANGEABLE
        return outer if is_handed_on else None

    def _is_twin_of(self, outer: Attempt) -> bool:
        """An async entry point has its sync twin build the request, in a thread, and then reads the reply itself."""
        same_call = self.kwargs.get(_LOG) is outer.kwargs.get(_LOG) or not outer._has_sent()
        return outer.asynchronous and outer.instance.api is self.instance.api and same_call

    def _takes_over(self, outer: Attempt) -> bool:
        if outer._has_sent():  # a later round of a tool loop, or a callback's own call
            outer._later.append(self)
            return False
        outer.over = True
        self.call = outer.call
        self.call.request.api = self.instance.api
        return True

    def _has_sent(self) -> bool:
        return bool(self._sent_at() != self._last_sent_at)

    def _sent_at(self) -> Any:
        details = getattr(self.kwargs.get(_LOG), "model_call_details", None)
        return fields(details).get("api_call_start_time")

    def _sent(self, wrapped: Any, *args: Any, **kwargs: Any) -> Any:
        with _metered_here():
            if asking := self._asking_for_usage():
                try:
                    return wrapped(**asking)
                except Exception as error:
                    if not _refuses_usage(error):
                        raise
            return wrapped(*args, **kwargs)

    async def _sent_async(self, wrapped: Any, *args: Any, **kwargs: Any) -> Any:
        with _metered_here():
            if asking := self._asking_for_usage():
                try:
                    return await wrapped(**asking)
                except Exception as error:
                    if not _refuses_usage(error):
                        raise
            return await wrapped(*args, **kwargs)

    def _asking_for_usage(self) -> Fields | None:
        """As `extra_body`, which litellm passes on unread; it then keeps the extra chunk from the caller itself."""
        request = self.call.request
        if self.instance.api is not CHAT or not request.stream or not (asking := CHAT.usage_request(request)):
            return None
        return {**self._given, "extra_body": {**fields(self._given.get("extra_body")), **asking}}


async def _awaited(sending: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _metered_here():
        return await sending


def _refuses_usage(error: Exception) -> bool:
    return getattr(error, "status_code", None) in (400, 422) and "stream_options" in str(error)


def run_hooks(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call that the application's own hook makes does not carry litellm's request."""
    token = under_way.set(None)
    try:
        with _metered_here(False):
            return wrapped(*args, **kwargs)
    finally:
        under_way.reset(token)


@contextmanager
def _metered_here(here: bool = True) -> Iterator[None]:
    token = metered_above.set(here)
    try:
        yield
    finally:
        with suppress(ValueError):  # a coroutine that is collected ends in another context
            metered_above.reset(token)
