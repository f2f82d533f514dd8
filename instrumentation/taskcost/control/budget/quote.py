"""The most that a request can cost, before it is sent."""

from __future__ import annotations

import functools
from time import time_ns
from typing import Any

from taskcost.control.budget.figures import Quote
from taskcost.metering.estimate import Content
from taskcost.metering.exchange import Api, Fields, Request, items
from taskcost.runtime import runtime
from taskcost_semconv.pricing import Rates
from taskcost_semconv.usage import Usage

HIDDEN_TOKENS = 20_000  # until a call of the task has shown how much input its provider adds
LEAST_OUTPUT = 16  # OpenAI's Responses API rejects a lower limit
_MILLION = 1_000_000
_CACHE_MARKERS = frozenset({"cache_control", "cachePoint"})
_PLAIN_KEYS = frozenset(
    {"role", "content", "type", "text", "name", "id", "tool_calls", "tool_call_id", "function", "arguments"}
).union(_CACHE_MARKERS)
_LONG_LIFETIMES = frozenset({"1h", "12h"})
_MEDIA = ("audio", "image", "video")
_UNASKED_MEDIA = ("image", "video")  # a model that draws does so unless told not to, but speech must be asked for

# The number of answers, the limit on each, whether input is hidden, and the media that an answer may hold.
Shape = tuple[int, int | None, bool, tuple[str, ...]]


class Tariff:
    """The dearest rates that one request can incur, with no cache hit."""

    __slots__ = ("_cache_write", "_fixed", "_kind", "_rates", "_shape")

    def __init__(self, request: Request, content: Content) -> None:
        model = request.model
        self._rates = runtime.prices.rates(request.provider, model, None, request.tier, request.region, time_ns())
        self._shape = _shape_of(request, content)
        self._cache_write = _cache_write(request.body, content, model or "")
        self._kind = f"{request.provider} {model} {request.api.operation} {self._shape[2]}"
        self._fixed = request.usage

    def quote(self, tokens: int) -> Quote:
        """For this many tokens of input."""
        rates, (answers, limit, hidden, media) = self._rates, self._shape
        nanos = rate = 0
        if rates and self._fixed:
            nanos, limit = rates.cost(self._fixed).total, 0
        elif rates:
            per_thousand, fees, rate = _dearest(rates, -(-tokens // 1000), self._cache_write, media)
            nanos, rate = -(-tokens * per_thousand // 1000) + fees, rate * answers
            hidden = hidden or not (per_thousand or rate)  # it may be billed by the image or the second
        more_nanos, more_tokens = (nanos * HIDDEN_TOKENS // tokens, HIDDEN_TOKENS) if hidden else (0, 0)
        priced = rates is not None
        return Quote(self._kind, nanos, tokens, rate, answers, limit, LEAST_OUTPUT, more_nanos, more_tokens, priced)


def _shape_of(request: Request, content: Content) -> Shape:
    body = request.body
    if content.keys <= _PLAIN_KEYS and "messages" in body and not content.unseen:
        # Messages of plain text and tool calls hide nothing, and the rest of a loop's requests seldom changes.
        try:
            return _settings_shape(request.api, content.tools, tuple({**content.root, "messages": ()}.items()))
        except TypeError:  # a setting is a list or an object
            pass
    return _shape(request.api, body, content.unseen)


@functools.lru_cache(maxsize=64)
def _settings_shape(api: Api, tools: Content | None, settings: tuple[tuple[str, Any], ...]) -> Shape:
    return _shape(api, dict(settings) | ({"tools": tools.root} if tools else {}), False)


def _shape(api: Api, body: Fields, unseen: bool) -> Shape:
    limit = 0 if api.operation == "embeddings" else api.output_limit(body)
    if limit is not None and not 0 <= limit < 2**32:  # some servers take -1 for no limit
        limit = None
    asked = {kind.lower() for kind in items(api.modalities(body)) if isinstance(kind, str)}
    media = tuple(filter(asked.__contains__, _MEDIA)) if asked else _UNASKED_MEDIA
    return api.answers(body) or 1, limit, unseen or bool(api.hides_input(body)), media


def _cache_write(body: Fields, content: Content, model: str) -> str | None:
    """Claude writes to its cache only where the request marks a place; other models may do so unasked."""
    tools, claude = content.tools or content, "claude" in model
    if claude and all(map(_CACHE_MARKERS.isdisjoint, (body, content.keys, tools.keys))):
        return None
    if ("ttl" in content.keys or "ttl" in tools.keys) and not _LONG_LIFETIMES.isdisjoint(
        (*content.texts, *tools.texts)
    ):
        return "cache_write_1h" if claude else "cache_write_12h"
    return "cache_write"


@functools.lru_cache(maxsize=4096)
def _dearest(rates: Rates, thousands: int, cache_write: str | None, media: tuple[str, ...]) -> tuple[int, int, int]:
    """For an input this long: the nanos for 1,000 of its tokens, for the request, and for a token of output."""
    tokens = 1000 * thousands
    written = tokens if cache_write else 0
    long_lived = {cache_write: float(tokens)} if cache_write and cache_write != "cache_write" else None
    plain = rates.cost(Usage(tokens, 0, 0, _MILLION))
    dear = rates.cost(Usage(tokens - written, written, 0, _MILLION, _MILLION, long_lived))
    made = (rates.cost(Usage(tokens, 0, 0, _MILLION, 0, {f"output_{medium}": _MILLION})) for medium in media)
    input_nanos = max(plain.input, dear.input + dear.cache_write)
    output_nanos = max(cost.output for cost in (plain, dear, *made))
    return -(-input_nanos // thousands), plain.fees, -(-output_nanos // _MILLION)
