"""The most that a request can cost, before it is sent."""

from __future__ import annotations

from time import time_ns

from taskcost.control.budget.rules import Quote
from taskcost.metering.estimate import Content
from taskcost.metering.exchange import Request
from taskcost.runtime import runtime
from taskcost_semconv.usage import Usage

HIDDEN_TOKENS = 20_000  # until a call of the task has shown how much input its provider adds
LEAST_OUTPUT = 16  # OpenAI's Responses API rejects a lower limit
_MILLION = 1_000_000
_CACHE_MARKERS = frozenset({"cache_control", "cachePoint"})
_LIFETIME_KEYS = frozenset({"ttl", "prompt_cache_retention"})
_LONG_LIFETIMES = frozenset({"1h", "12h", "24h"})


def quote(request: Request, content: Content, tokens: int) -> Quote:
    """Prices `tokens` of input at the dearest rate that the request can incur, with no cache hit."""
    api, body, model = request.api, request.body, request.model
    answers, limit = max(1, api.answers(body)), api.output_limit(body)
    if api.operation == "embeddings":
        limit = 0
    elif limit is not None and not 0 < limit < 2**32:  # some servers take 0 or -1 for no limit
        limit = None
    hidden = content.unseen or api.hides_input(body)

    nanos = rate = 0
    rates = runtime.prices.rates(request.provider, model, None, request.tier, request.region, time_ns())
    if rates and request.usage:
        nanos, limit = rates.cost(request.usage).total, 0
    elif rates:
        plain = rates.cost(Usage(tokens, 0, 0, _MILLION))
        dear = rates.cost(_dearest_usage(content, model or "", tokens))
        nanos = max(plain.input, dear.input + dear.cache_write) + plain.fees + 1  # 1 for rounding
        rate = -(-max(plain.output, dear.output) // _MILLION) * answers
        hidden = hidden or plain.source == "unpriced"  # billed by the image or the second, which only a reply shows
    kind = f"{request.provider} {model} {api.operation} {'hidden' if hidden else 'shown'}"
    guess = (nanos * HIDDEN_TOKENS // tokens, HIDDEN_TOKENS) if hidden else (0, 0)
    return Quote(kind, nanos, tokens, rate, answers, limit, LEAST_OUTPUT, *guess, rates is not None)


def _dearest_usage(content: Content, model: str, tokens: int) -> Usage:
    """Claude writes to its cache only where the request marks a place; other models may do so unasked."""
    if "claude" in model and _CACHE_MARKERS.isdisjoint(content.keys):
        return Usage(tokens, 0, 0, _MILLION, _MILLION)
    usage = Usage(0, tokens, 0, _MILLION, _MILLION)
    if not (_LIFETIME_KEYS.isdisjoint(content.keys) or _LONG_LIFETIMES.isdisjoint(content.texts)):
        usage.details = {"cache_write_1h" if "claude" in model else "cache_write_12h": tokens}
    return usage
