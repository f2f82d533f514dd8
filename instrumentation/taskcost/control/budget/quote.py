"""The most that a request can cost, before it is sent."""

import functools
from time import time_ns
from typing import Any

from taskcost.control.budget.figures import Quote, from_fields
from taskcost.metering.content import Content
from taskcost.metering.exchange import Api, Fields, Request, items
from taskcost.metering.parts import CACHED, CACHED_LONG, UNSEEN, Part
from taskcost.runtime import runtime
from taskcost_semconv.pricing import Rates
from taskcost_semconv.usage import Usage

HIDDEN_TOKENS = 20_000  # until a call of the task has shown how much input its provider adds
LEAST_OUTPUT = 16  # OpenAI's Responses API rejects a lower limit
_MILLION = 1_000_000
_MEDIA = ("audio", "image", "video")
_UNASKED_MEDIA = ("image", "video")  # a model that draws does so unless told not to, but speech must be asked for

# What a tariff depends on beside the body: the API, provider, model and rates, any fixed usage, and the traits.
type Basis = tuple[Api, str, str | None, Rates | None, Usage | None, int]


class Tariff:
    """The dearest rates that one request can incur, with no cache hit."""

    __slots__ = ("_answers", "_cache_write", "_fixed", "_kind", "_limit", "_media", "_rates", "basis", "hidden")

    def __init__(self, basis: Basis, body: Fields) -> None:
        api, provider, model, self._rates, self._fixed, traits = self.basis = basis
        limit = 0 if api.operation == "embeddings" else api.output_limit(body)
        self._limit = limit if limit is not None and 0 <= limit < 2**32 else None  # some servers take -1 for no limit
        self._answers = api.answers(body) or 1
        asked = {kind.lower() for kind in items(api.modalities(body)) if isinstance(kind, str)}
        self._media = tuple(filter(asked.__contains__, _MEDIA)) if asked else _UNASKED_MEDIA
        self.hidden = bool(traits & UNSEEN or api.hides_input(body))
        self._cache_write = _cache_write(traits, model or "")
        self._kind = f"{provider} {model} {api.operation} {self.hidden}"

    def quote(self, tokens: int) -> Quote:
        """For this many tokens of input."""
        rates, answers, limit, hidden = self._rates, self._answers, self._limit, self.hidden
        nanos = rate = 0
        if rates and self._fixed:
            nanos, limit = rates.cost(self._fixed).total, 0
        elif rates:
            per_thousand, fees, rate = _dearest(rates, (tokens + 999) // 1000, self._cache_write, self._media)
            nanos, rate = (tokens * per_thousand + 999) // 1000 + fees, rate * answers
            hidden = hidden or not (per_thousand or rate)  # it may be billed by the image or the second
        more_nanos, more_tokens = (nanos * HIDDEN_TOKENS // tokens, HIDDEN_TOKENS) if hidden else (0, 0)
        return from_fields(
            Quote, (self._kind, nanos, tokens, rate, answers, limit, LEAST_OUTPUT, more_nanos, more_tokens, bool(rates))
        )


def tariff_of(request: Request, content: Content, last: Content | None) -> Tariff:
    """Searching every turn for hidden input is slow, so it is done only where nothing else tells.

    `last` is an earlier request of the task, which may have the same settings though its turns are others.
    """
    api, settings, walked = request.api, content.settings, content.walked
    rates = runtime.prices.rates(request.provider, request.model, None, request.tier, request.region, time_ns())
    basis = api, request.provider, request.model, rates, request.usage, content.traits
    hides_nothing = api.hiding_keys and api.hiding_keys.isdisjoint(walked.distinct_keys)
    earlier: Tariff | None = content.earlier_tariff
    if earlier and earlier.basis == basis:
        if earlier.hidden:
            if not content.dropped_tokens:
                return earlier
        elif hides_nothing or not api.hides_input({**settings.copy, "tools": None, settings.turns_key: walked.copy}):
            return earlier
    elif hides_nothing and settings.turns_key and content.is_whole:
        try:
            alike: Tariff | None = last.tariff if last and last.settings.copy == settings.copy else None
            if alike and alike.basis == basis and not alike.hidden:
                return alike
            rest = {**settings.copy, "system": None}  # a prompt says nothing of the rates, and must not be kept
            if settings.tools:
                rest["tools"] = None
            return _tariff_of_settings(basis, settings.tools, tuple(rest.items()))
        except Exception:  # a setting is a list or an object, or cannot be compared
            return Tariff(basis, settings.copy)
    return Tariff(basis, request.body)


@functools.lru_cache(maxsize=64)
def _tariff_of_settings(basis: Basis, tools: Part | None, rest: tuple[tuple[str, Any], ...]) -> Tariff:
    return Tariff(basis, dict(rest) | ({"tools": tools.copy} if tools else {}))


def _cache_write(traits: int, model: str) -> str | None:
    """Claude writes to its cache only where the request marks a place; other models may do so unasked."""
    claude = "claude" in model
    if claude and not traits & CACHED:
        return None
    if traits & CACHED_LONG:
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
