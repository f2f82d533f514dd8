"""The `anthropic` package, against Anthropic, Bedrock, Vertex or Foundry. Its input count leaves out the cache."""

from collections.abc import Iterator, Sequence
from typing import Any

from taskcost.metering.exchange import NO_FIELDS, Api, Fields, Reply, Request, Unmetered, count, fields, items, text
from taskcost.patching import Patch
from taskcost.providers.flight import Attempt
from taskcost.providers.stainless import StainlessSdk
from taskcost_semconv.usage import Usage

_ANYWHERE = ("global", "not_available")
# A refusal that comes before any output reports its tokens, but in these categories they are not billed.
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")
_LEAST_THINKING_BUDGET = 1024
_STREAMED_TEXTS = ("text", "partial_json", "thinking", "content")
_HIDING_KEYS = ("mcp_servers", "container", "fallbacks", "compaction", "context_management")


def _update(usage: Usage, given: Fields) -> Usage:
    """A stream's later usage is cumulative, and replaces only the fields that it has."""
    get = given.get
    if type(value := get("input_tokens")) is int and value >= 0:
        usage.input = value
    if type(value := get("cache_creation_input_tokens")) is int and value >= 0:
        usage.cache_write = value
    if type(value := get("cache_read_input_tokens")) is int and value >= 0:
        usage.cache_read = value
    if type(value := get("output_tokens")) is int and value >= 0:
        usage.output = value
    if value := get("output_tokens_details"):
        usage.reasoning = count(fields(value).get("thinking_tokens"))
    if usage.cache_write and (value := count(fields(get("cache_creation")).get("ephemeral_1h_input_tokens"))):
        usage.details = {**(usage.details or {}), "cache_write_1h": value}
    if (value := get("server_tool_use")) and (value := count(fields(value).get("web_search_requests"))):
        usage.details = {**(usage.details or {}), "web_searches": value}
    if get("speed") == "fast":
        usage.tier = "fast"
    elif (value := get("service_tier")) and value != "standard":
        usage.tier = text(value)
    if (value := get("inference_geo")) and value not in _ANYWHERE:
        usage.region = text(value)
    return usage


class Messages(Api):
    hiding_keys = frozenset({"file_id", "source"})
    output_limit_keys = ("max_tokens",)

    def read_request(self, request: Request) -> None:
        body = request.body
        if body.get("speed") == "fast":
            request.tier = "fast"
        if isinstance(region := body.get("inference_geo"), str) and region not in _ANYWHERE:
            request.region = region

    def read(self, body: Any, reply: Reply) -> None:
        message = fields(body)
        reply.model, reply.id = text(message.get("model")), text(message.get("id"))
        given = fields(message.get("usage"))
        if given.get("iterations") or message.get("stop_details") or not given:
            for block in map(fields, items(message.get("content"))):
                _read_block(block, reply)
                reply.output_characters += _characters(block)
        if given:
            _read_ending(message, given, Usage(), reply)

    def plain_text_length(self, event: Any) -> int:
        try:
            delta = event.delta
            return len(delta.text) if delta.type == "text_delta" else 0
        except AttributeError, TypeError:
            return 0

    def read_event(self, event: Any, reply: Reply) -> bool:
        given = fields(event)
        kind = given.get("type")
        if kind == "content_block_delta":
            reply.output_characters += _characters(fields(given.get("delta")))
        elif kind == "content_block_start":
            _read_block(fields(given.get("content_block")), reply)
        elif kind == "message_start":
            self.read(given.get("message"), reply)
            reply.final = False
        elif kind == "message_delta" and (usage := fields(given.get("usage"))):
            _read_ending(fields(given.get("delta")), usage, reply.usage or Usage(), reply)
            reply.stopped_at = reply.output_characters
        elif kind == "message_stop":
            reply.last_events += 1
        return False

    def limited_to(self, body: Fields, tokens: int) -> Fields:
        """A thinking budget must stay under the limit, so it keeps its share; where that is too small, it goes."""
        changes: dict[str, Any] = {"max_tokens": tokens}
        thinking = fields(body.get("thinking") or None)
        if budget := count(thinking.get("budget_tokens")):
            share = budget * tokens // max(self.output_limit(body) or 0, budget + 1)
            changes["thinking"] = (
                {**thinking, "budget_tokens": max(min(share, budget), _LEAST_THINKING_BUDGET)}
                if tokens > _LEAST_THINKING_BUDGET
                else {"type": "disabled"}
            )
        return changes

    def hides_input(self, body: Fields) -> bool:
        messages = body.get("messages")
        return (
            any(body.get(key) for key in _HIDING_KEYS)
            or fields(body.get("thread") or None).get("type") == "continue"
            # Anthropic's own tools run on its servers, or bring a definition that the body does not hold.
            or any(fields(tool).get("type") not in (None, "custom") for tool in items(body.get("tools")))
            or isinstance(messages, Iterator)
            or any(_hides_content(fields(message).get("content")) for message in items(messages))
        )


def _hides_content(content: Any) -> bool:
    """Whether any block is a file that the provider holds, or a link that it will follow."""
    return not isinstance(content, str) and any(
        block.get("file_id")
        or fields(block.get("source")).get("type") in ("url", "file")
        or _hides_content(block.get("content"))
        for block in map(fields, items(content))
    )


def _characters(block: Fields) -> int:
    return sum(len(piece) for piece in map(block.get, _STREAMED_TEXTS) if isinstance(piece, str))


def _read_block(block: Fields, reply: Reply) -> None:
    kind = block.get("type")
    if kind == "server_tool_use":
        reply.searches_seen += block.get("name") == "web_search"
    elif kind == "fallback":
        reply.notes = [*(reply.notes or ()), fields(block.get("trigger")).get("category")]
        reply.model = text(fields(block.get("to")).get("model")) or reply.model


def _read_ending(ending: Fields, given: Fields, so_far: Usage, reply: Reply) -> None:
    usage = reply.usage = _update(so_far, given)
    reply.final = True
    stop_reason = ending.get("stop_reason")
    reply.truncated = stop_reason == "max_tokens"
    stop_details = fields(ending.get("stop_details")) if stop_reason == "refusal" else NO_FIELDS
    if iterations := items(given.get("iterations")):
        refusals = [*(reply.notes or ()), *([stop_details.get("category")] if stop_details else [])]
        _read_iterations([fields(entry) for entry in iterations], refusals, usage, reply)
    elif stop_details and stop_details.get("category") in _FREE_REFUSALS:
        if usage.output <= 1 and not reply.output_characters:
            reply.usage = Usage()
    elif usage.details:
        reply.summed = "web_searches" in usage.details


def _read_iterations(entries: Sequence[Fields], refusals: list[Any], totals: Usage, reply: Reply) -> None:
    """The totals leave out compaction, advisors and declined attempts, so the entries are what is billed.

    `refusals` has the category in which each model in turn declined.
    """
    parts: list[tuple[str | None, Usage]] = []
    turns, reasoning, previous = -1, totals.reasoning, object()
    for entry in entries:
        model, kind = text(entry.get("model")), entry.get("type")
        usage = _update(Usage(region=totals.region), entry)
        if kind != "advisor_message" or totals.tier != "fast":
            usage.tier = usage.tier or totals.tier
        if kind in ("message", "fallback_message"):
            is_first = model != previous
            turns, previous = turns + is_first, model
            if is_first and not usage.output and turns < len(refusals) and refusals[turns] in _FREE_REFUSALS:
                continue
            if turns >= len(reply.notes or ()):  # the totals are those of the model that answered
                usage.reasoning = usage.reasoning or min(reasoning, usage.output)
                reasoning = max(0, reasoning - usage.reasoning)
        parts.append((model, usage))
    if parts:
        parts[-1][1].add_detail("web_searches", (totals.details or {}).get("web_searches"))
    reply.usage = sum((usage for _, usage in parts), Usage())
    reply.parts = parts if len(parts) > 1 or (parts and parts[0][0] not in (None, reply.model)) else None


_SDK = StainlessSdk(
    "anthropic",
    {
        "/v1/messages": Messages(),
        "/v1/messages/batches": Unmetered("batch"),
        **dict.fromkeys(
            ("/v1/sessions", "/v1/sessions/*/events", "/v1/deployments/*/run", "/v1/dreams"), Unmetered("invoke_agent")
        ),
    },
)
_attempt, _attempt_async = _SDK.wrappers(Attempt)
PATCHES = (
    *_SDK.patches,
    Patch("anthropic._base_client", "SyncAPIClient._attempt_request", _attempt, since=(0, 110)),
    Patch("anthropic._base_client", "AsyncAPIClient._attempt_request", _attempt_async, since=(0, 110)),
)
