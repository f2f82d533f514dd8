"""The `usage` object of OpenAI and of the hosts that imitate it, read by its shape, as a gateway hides the host."""

from collections.abc import Callable
from typing import Any

from taskcost.metering.exchange import Fields, count, fields
from taskcost_semconv.money import MAX_USD, NANOS_PER_USD
from taskcost_semconv.usage import Usage

_STANDARD_TIERS = frozenset({"auto", "default", "standard", "on_demand"})
_CACHE_READ_NAMES = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens", "cache_read_input_tokens")
_OTHER_NAMES = frozenset({*_CACHE_READ_NAMES, "cache_creation_input_tokens", "reasoning_tokens"})
_TICKS_PER_NANO = 10  # xAI's unit of money


def read_tier(given: Any) -> str | None:
    return given if isinstance(given, str) and given and given not in _STANDARD_TIERS else None


def read_usage(given: Fields) -> Usage:
    """Input counts include the cache, and output counts include reasoning, unless the total shows otherwise."""
    get: Callable[[str], Any] = given.get
    if "prompt_tokens" in given:
        all_input, output = get("prompt_tokens"), get("completion_tokens") or 0
        of_input, of_output = fields(get("prompt_tokens_details")), fields(get("completion_tokens_details"))
    else:
        all_input, output = get("input_tokens"), get("output_tokens") or 0
        of_input = fields(get("input_tokens_details") or get("input_token_details"))
        of_output = fields(get("output_tokens_details") or get("output_token_details"))
    read, written = of_input.get("cached_tokens") or 0, of_input.get("cache_write_tokens") or 0
    reasoning, total = of_output.get("reasoning_tokens") or 0, get("total_tokens") or 0
    if not _OTHER_NAMES.isdisjoint(given) or "cache_creation_tokens" in of_input:
        read = read or next(filter(None, map(get, _CACHE_READ_NAMES)), 0)
        written = written or of_input.get("cache_creation_tokens") or get("cache_creation_input_tokens")
        reasoning = reasoning or get("reasoning_tokens")
    try:  # one test for what nearly always holds: that all are whole numbers, and none is negative
        sound = all_input | output | read | written | reasoning | total >= 0
    except TypeError:
        sound = False
    if not sound:
        all_input, output, read, written, reasoning, total = map(
            count, (all_input, output, read, written, reasoning, total)
        )
    cached, uncounted = read + written, total - all_input - output
    if cached > all_input or (uncounted == cached and uncounted != reasoning):
        all_input, uncounted = all_input + cached, uncounted - cached
    if uncounted > 0 and not (all_input or output):  # some hosts give embeddings only a total
        all_input = uncounted
    elif uncounted > 0:  # Gemini and xAI bill thinking that their output count leaves out
        output, reasoning = output + uncounted, max(reasoning, uncounted)
    usage = Usage(all_input - cached, written, read, output, reasoning if reasoning < output else output)
    if written:
        _read_lifetimes(of_input, usage)
    if of_input.get("audio_tokens") or of_input.get("image_tokens") or of_input.get("video_tokens"):
        _read_input_media(
            of_input, fields(of_input.get("cached_tokens_details") or get("cached_tokens_details")), usage
        )
    if of_output.get("audio_tokens") or of_output.get("image_tokens"):
        usage.add_detail("output_audio", count(of_output.get("audio_tokens")))
        usage.add_detail("output_image", count(of_output.get("image_tokens")))
    if tools := get("server_tool_use_details") or get("server_tool_use"):
        usage.add_detail("web_searches", count(fields(tools).get("web_search_requests")))
    return usage


def _read_lifetimes(of_input: Fields, usage: Usage) -> None:
    lifetimes = fields(of_input.get("cache_write_tokens_details") or of_input.get("cache_creation_token_details"))
    usage.add_detail("cache_write_12h", count(lifetimes.get("ttl_12h_tokens")))
    usage.add_detail("cache_write_1h", count(lifetimes.get("ephemeral_1h_input_tokens")))


def _read_input_media(of_input: Fields, of_cache: Fields, usage: Usage) -> None:
    for medium in ("audio", "image"):
        cached = count(of_cache.get(f"{medium}_tokens") or of_cache.get(f"cached_{medium}_tokens"))
        usage.add_detail(f"input_{medium}", max(0, count(of_input.get(f"{medium}_tokens")) - cached))
        usage.add_detail(f"cache_read_{medium}", cached)
    usage.add_detail("input_video", count(of_input.get("video_tokens")))


def read_reported_nanos(given: Fields) -> int | None:
    """What OpenRouter, xAI, Perplexity or a gateway says that it billed."""
    if ticks := given.get("cost_in_usd_ticks"):
        return _nanos(count(ticks) / _TICKS_PER_NANO / NANOS_PER_USD)
    if (cost := given.get("cost")) is None:
        return None
    own = _nanos(fields(cost).get("total_cost", cost))
    if own is None or not given.get("is_byok"):
        return own
    # With the user's own key, `cost` is only OpenRouter's fee.
    upstream = _nanos(fields(given.get("cost_details")).get("upstream_inference_cost"))
    return None if upstream is None else own + upstream


def _nanos(usd: Any) -> int | None:
    return round(usd * NANOS_PER_USD) if type(usd) in (int, float) and 0 <= usd <= MAX_USD else None


def provider_by_shape(body: Fields, usage: Fields) -> str | None:
    if "is_byok" in usage or "cost_details" in usage:
        return "openrouter"
    if "x_groq" in body:
        return "groq"
    if "time_info" in body:
        return "cerebras"
    if "prompt_cache_hit_tokens" in usage:
        return "deepseek"
    if "cost_in_usd_ticks" in usage:
        return "x_ai"
    if "kv_transfer_params" in body:
        return "vllm"
    if not isinstance(fingerprint := body.get("system_fingerprint"), str):
        return None
    return "ollama" if fingerprint == "fp_ollama" else "vllm" if fingerprint.startswith("vllm") else None
