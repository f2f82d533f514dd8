"""The most that a request can cost, before it is sent."""

from __future__ import annotations

import functools
from time import time_ns

from taskcost.control.budget.rules import Quote
from taskcost.metering.estimate import Content
from taskcost.metering.exchange import Request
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
_FEW_TEXTS = 16
_LIFETIME_KEYS = frozenset({"ttl", "prompt_cache_retention"})
_LONG_LIFETIMES = frozenset({"1h", "12h", "24h"})


def quote(request: Request, content: Content, tokens: int, rough: Quote | None = None) -> Quote:
    """Prices `tokens` of input at the dearest rate that the request can incur, with no cache hit.

    `rough` is an earlier quote for the same request.
    """
    api, body, model = request.api, request.body, request.model
    if rough:
        answers, limit, hidden = rough.answers, rough.limit, rough.hidden_tokens > 0
    else:
        answers, limit = api.answers(body) or 1, 0 if api.operation == "embeddings" else api.output_limit(body)
        if limit is not None and not 0 <= limit < 2**32:  # some servers take -1 for no limit
            limit = None
        hidden = content.unseen or _hides_input(request, content)

    rates = runtime.prices.rates(request.provider, model, None, request.tier, request.region, time_ns())
    nanos = rate = 0
    if rates and request.usage:
        nanos, limit = rates.cost(request.usage).total, 0
    elif rates:
        per_thousand, fees, rate = _dearest(rates, -(-tokens // 1000), _cache_write(content, model or ""))
        nanos = -(-tokens * per_thousand // 1000) + fees
        hidden = hidden or not (per_thousand or rate)  # it may be billed by the image or the second
    kind = f"{request.provider} {model} {api.operation} {hidden}"
    guess_nanos, guess_tokens = (nanos * HIDDEN_TOKENS // tokens, HIDDEN_TOKENS) if hidden else (0, 0)
    return Quote(
        kind, nanos, tokens, rate * answers, answers, limit, LEAST_OUTPUT, guess_nanos, guess_tokens, bool(rates)
    )


def _cache_write(content: Content, model: str) -> str | None:
    """Claude writes to its cache only where the request marks a place; other models may do so unasked."""
    claude = "claude" in model
    keys = content.keys | content.tools.keys if content.tools else content.keys
    if claude and _CACHE_MARKERS.isdisjoint(keys):
        return None
    if not _LIFETIME_KEYS.isdisjoint(keys):
        texts = (*content.texts, *(content.tools.texts if content.tools else ()))
        if not _LONG_LIFETIMES.isdisjoint(texts):
            return "cache_write_1h" if claude else "cache_write_12h"
    return "cache_write"


def _hides_input(request: Request, content: Content) -> bool:
    """The adapter is spared a look at each message where none has anything but text and calls of the caller's tools."""
    body = request.body
    if len(content.texts) > _FEW_TEXTS and "messages" in body and content.keys.difference(body) <= _PLAIN_KEYS:
        body = {**body, "messages": ()}
    return request.api.hides_input(body)


@functools.lru_cache(maxsize=4096)
def _dearest(rates: Rates, thousands: int, cache_write: str | None) -> tuple[int, int, int]:
    """For an input this long: the nanos for 1,000 of its tokens, for the request, and for a token of output."""
    tokens = 1000 * thousands
    written = tokens if cache_write else 0
    long_lived = {cache_write: float(tokens)} if cache_write and cache_write != "cache_write" else None
    plain = rates.cost(Usage(tokens, 0, 0, _MILLION))
    dear = rates.cost(Usage(tokens - written, written, 0, _MILLION, _MILLION, long_lived))
    input_nanos, output_nanos = max(plain.input, dear.input + dear.cache_write), max(plain.output, dear.output)
    return -(-input_nanos // thousands), plain.fees, -(-output_nanos // _MILLION)
