"""Usage that no patch sees, handed in by the application."""

import math
from datetime import datetime
from typing import Any

from taskcost.context.state import current_frame
from taskcost.metering import late
from taskcost.metering.exchange import NO_FIELDS, Api, Fields, Reply, Request, count, fields
from taskcost.providers import anthropic, openai
from taskcost_semconv.money import to_nanos
from taskcost_semconv.pricing.units import UNITS
from taskcost_semconv.times import SECOND, to_ns
from taskcost_semconv.usage import TOKEN_KINDS, Usage

_MAX_COUNT = 10**10


def record(
    reply: Any = None,
    /,
    *,
    model: str | None = None,
    provider: str | None = None,
    tier: str | None = None,
    region: str | None = None,
    usd: float | None = None,
    id: str | None = None,
    at: datetime | str | None = None,
    **counts: float,
) -> None:
    """Record one model call in the current task, such as a batch result or a realtime response.

    Give an OpenAI or Anthropic `reply` that has a `usage`, as the SDK's object or a dict; or `counts` by the names in
    the price file, where `input` leaves out the cache; or just `usd`. A call with an `id` counts once, however often
    it is recorded. The budget is charged, and never refuses. Raises ValueError for arguments that make no sense.
    """
    texts = {"model": model, "provider": provider, "tier": tier, "region": region, "id": id}
    for name, value in texts.items():
        if value is not None and not (isinstance(value, str) and value):
            raise ValueError(f"{name} must be a string that is not empty, not {value!r:.40}")
    read, body = Reply(), fields(reply)
    if reply is not None:
        if counts:
            raise ValueError("give record() a reply or counts, not both")
        api, maker = _api_for(body)
        api.read(body, read)
        if not read.final:
            raise ValueError("the reply given to record() has no usage: pass the message or response that holds it")
        provider = provider or read.provider or maker
    elif counts:
        read.usage, read.final = _usage(counts), True
    elif usd is None:
        raise ValueError("record() needs a reply, counts such as input= and output=, or usd=")
    if usd is not None:
        read.reported_nanos = to_nanos(usd)
    elif not (model or read.model):
        raise ValueError("record() needs model= to price this usage")
    read.id = id or read.id
    for usage in filter(None, (read.usage, *(part for _, part in read.parts or ()))):
        usage.tier, usage.region = tier or usage.tier, region or usage.region
    start_ns = to_ns(at) if at else count(body.get("created") or body.get("created_at")) * SECOND
    request = Request(_ByHand(), provider or "", model or read.model, NO_FIELDS)
    late.record_once(request, read, current_frame.get(), start_ns)


class _ByHand(Api):
    estimable = False


def _api_for(body: Fields) -> tuple[Api, str]:
    usage = fields(body.get("usage"))
    if "prompt_tokens" in usage:
        return openai.Chat(), "openai"
    if body.get("type") == "message" or ("cache_read_input_tokens" in usage and "total_tokens" not in usage):
        return anthropic.Messages(), "anthropic"
    return openai.Responses(), "openai"


def _usage(counts: dict[str, float]) -> Usage:
    usage = Usage()
    for name, value in counts.items():
        if name not in UNITS or name == "requests":
            raise ValueError(f"record() has no count called {name!r}: use {', '.join(list(UNITS)[:-1])}")
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _MAX_COUNT:
            raise ValueError(f"{name} must be a number from 0 to {_MAX_COUNT:,}, not {value!r:.40}")
        if name in TOKEN_KINDS:
            setattr(usage, name, math.ceil(value))
        else:
            usage.add_detail(name, value)
    for name, value in counts.items():
        if (whole := UNITS[name].carved_from) and value > getattr(usage, whole):
            raise ValueError(f"{name} is a part of {whole}, so {whole}= must be at least {value}")
    return usage
