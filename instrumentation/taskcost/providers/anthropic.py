"""The `anthropic` package. Its input count leaves out the cache."""

from __future__ import annotations

from typing import Any

from taskcost.metering.exchange import Api, Fields, Reply, count, fields
from taskcost.providers.stainless import StainlessSdk
from taskcost_semconv.usage import Usage

_COUNTS = {
    "input_tokens": "input",
    "cache_creation_input_tokens": "cache_write",
    "cache_read_input_tokens": "cache_read",
    "output_tokens": "output",
}


def _update(usage: Usage, given: Fields) -> Usage:
    """A stream's later usage is cumulative, and replaces only the fields that it has."""
    for key, kind in _COUNTS.items():
        if given.get(key) is not None:
            setattr(usage, kind, count(given[key]))
    if long_lived := count(fields(given.get("cache_creation")).get("ephemeral_1h_input_tokens")):
        usage.details = {"cache_write_1h": long_lived}
    return usage


class Messages(Api):
    output_limit_keys = ("max_tokens",)

    def read(self, body: Any, reply: Reply) -> None:
        message = fields(body)
        reply.model, reply.id = message.get("model"), message.get("id")
        if given := fields(message.get("usage")):
            reply.usage, reply.final = _update(Usage(), given), True

    def read_event(self, event: Any, reply: Reply) -> bool:
        given = fields(event)
        kind = given.get("type")
        if kind == "content_block_delta":
            reply.output_characters += len(fields(given.get("delta")).get("text") or "")
        elif kind == "message_start":
            self.read(given.get("message"), reply)
            reply.final = False
        elif kind == "message_delta":
            reply.usage, reply.final = _update(reply.usage or Usage(), fields(given.get("usage"))), True
        return False


PATCHES = StainlessSdk("anthropic", {"/v1/messages": Messages()}, lambda _: "anthropic").patches
