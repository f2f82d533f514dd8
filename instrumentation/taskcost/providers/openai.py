"""The `openai` package. Its input counts include the cache, and its output counts include reasoning."""

from __future__ import annotations

from typing import Any

from taskcost.metering.exchange import Api, Fields, Reply, Request, count, fields
from taskcost.providers.stainless import StainlessSdk
from taskcost_semconv.usage import Usage

_STANDARD_TIERS = (None, "auto", "default")


def _read_totals(body: Fields, reply: Reply, input_key: str, output_key: str) -> None:
    reply.model, reply.id = body.get("model") or reply.model, body.get("id") or reply.id
    if not (given := fields(body.get("usage"))):
        return
    input_details, output_details = (
        fields(given.get(f"{input_key}_details")),
        fields(given.get(f"{output_key}_details")),
    )
    read, written = count(input_details.get("cached_tokens")), count(input_details.get("cache_write_tokens"))
    tier = body.get("service_tier")
    reply.final = True
    reply.usage = Usage(
        max(0, count(given.get(input_key)) - read - written),
        written,
        read,
        count(given.get(output_key)),
        count(output_details.get("reasoning_tokens")),
        tier=None if tier in _STANDARD_TIERS else tier,
    )


class Chat(Api):
    output_limit_keys: tuple[str, ...] = ("max_completion_tokens", "max_tokens")

    def read(self, body: Any, reply: Reply) -> None:
        _read_totals(fields(body), reply, "prompt_tokens", "completion_tokens")

    def read_event(self, event: Any, reply: Reply) -> bool:
        chunk = fields(event)
        if chunk.get("usage") or not reply.id:
            self.read(chunk, reply)
        for choice in chunk.get("choices") or ():
            reply.output_characters += len(fields(fields(choice).get("delta")).get("content") or "")
        return bool(chunk.get("usage")) and not chunk.get("choices")

    def usage_request(self, request: Request) -> Fields | None:
        options = request.body.get("stream_options") or {}
        return None if options.get("include_usage") else {"stream_options": {**options, "include_usage": True}}


class Responses(Api):
    output_limit_keys = ("max_output_tokens",)

    def read(self, body: Any, reply: Reply) -> None:
        _read_totals(fields(body), reply, "input_tokens", "output_tokens")

    def read_event(self, event: Any, reply: Reply) -> bool:
        given = fields(event)
        if isinstance(delta := given.get("delta"), str):
            reply.output_characters += len(delta)
        elif response := given.get("response"):
            self.read(response, reply)
        return False


class Embeddings(Chat):
    operation = "embeddings"
    output_limit_keys = ()


PATCHES = StainlessSdk(
    "openai", {"/chat/completions": Chat(), "/responses": Responses(), "/embeddings": Embeddings()}, lambda _: "openai"
).patches
