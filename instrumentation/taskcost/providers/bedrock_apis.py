"""The shapes of Bedrock's runtime API. Its input count leaves out the cache, and it has no count of reasoning."""

import re
from typing import Any

from taskcost.metering.exchange import Api, Fields, Reply, Request, Unmetered, count, fields, items, text
from taskcost.providers.anthropic import Messages
from taskcost.providers.openai import Chat
from taskcost_semconv.usage import Usage

# These ARNs end in a model's id. An application's own profile, a prompt or a provisioned model names none.
_ARN_OF_MODEL = re.compile(r"^arn:.*:(?:foundation-model|inference-profile)/")
_SHOWN_BLOCKS = frozenset({"text", "toolUse", "toolResult", "json", "cachePoint", "guardContent"})
_MESSAGES, _CHAT = Messages(), Chat()


def model_id(given: Any) -> str | None:
    return _ARN_OF_MODEL.sub("", text(given) or "") or None


def read_tier(service_tier: Any, latency: Any) -> str | None:
    return "optimized" if latency == "optimized" else None if service_tier == "default" else text(service_tier)


def converse_tier(given: Fields) -> str | None:
    return read_tier(
        fields(given.get("serviceTier")).get("type"), fields(given.get("performanceConfig")).get("latency")
    )


class Converse(Api):
    output_limit_keys = ("maxTokens",)

    def read_request(self, request: Request) -> None:
        request.tier = converse_tier(request.body)

    def read(self, body: Any, reply: Reply) -> None:
        answer = fields(body)
        reply.truncated |= answer.get("stopReason") == "max_tokens"
        routed = fields(fields(answer.get("trace")).get("promptRouter"))
        reply.model = model_id(routed.get("invokedModelId")) or reply.model
        if not (given := fields(answer.get("usage"))):
            return
        reply.final = True
        reply.usage = Usage(
            count(given.get("inputTokens")),
            count(given.get("cacheWriteInputTokens")),
            count(given.get("cacheReadInputTokens")),
            count(given.get("outputTokens")),
            tier=converse_tier(answer),
        )
        # botocore up to 1.37 drops the cache counts, which then show only in the total.
        if (unexplained := count(given.get("totalTokens")) - reply.usage.tokens) > 0:
            reply.usage.cache_read += unexplained
            reply.final = False
        for written in map(fields, items(given.get("cacheDetails"))):
            if written.get("ttl") == "1h":
                reply.usage.add_detail("cache_write_1h", count(written.get("inputTokens")))

    def read_event(self, event: Any, reply: Reply) -> bool:
        given = fields(event)
        if delta := fields(fields(given.get("contentBlockDelta")).get("delta")):
            reply.output_characters += len(
                delta.get("text")
                or fields(delta.get("toolUse")).get("input")
                or fields(delta.get("reasoningContent")).get("text")
                or ""
            )
        elif ending := given.get("messageStop") or given.get("metadata"):
            self.read(ending, reply)
            reply.stopped_at = reply.output_characters
            reply.last_events += "metadata" in given
        return False

    def output_limit(self, body: Fields) -> int | None:
        return super().output_limit(fields(body.get("inferenceConfig")))

    def limited_to(self, body: Fields, tokens: int) -> Fields:
        changes = {"inferenceConfig": {**fields(body.get("inferenceConfig")), "maxTokens": tokens}}
        own = fields(body.get("additionalModelRequestFields"))
        for key in own.keys() & {"thinking", "reasoning_config"}:  # Claude's budget must stay under the limit
            as_messages = {"max_tokens": self.output_limit(body), "thinking": own[key]}
            thinking = _MESSAGES.limited_to(as_messages, tokens).get("thinking", own[key])
            changes["additionalModelRequestFields"] = {**own, key: thinking}
        return changes

    def hides_input(self, body: Fields) -> bool:
        return (
            "messages" not in body
            or "promptVariables" in body
            or any("systemTool" in fields(tool) for tool in items(fields(body.get("toolConfig")).get("tools")))
            or any(_hides_content(fields(message).get("content")) for message in items(body.get("messages")))
        )


def _hides_content(content: Any) -> bool:
    return any(
        block.keys() - _SHOWN_BLOCKS or _hides_content(fields(block.get("toolResult")).get("content"))
        for block in map(fields, items(content))
    )


_CONVERSE = Converse()


class InvokeModel(Api):
    """The bodies are in each maker's own format, and Bedrock adds its counts: as headers, or to the last chunk."""

    output_limit_keys: tuple[str, ...] = (
        "max_tokens",  # Anthropic, Mistral, Cohere, AI21, DeepSeek, OpenAI
        "max_completion_tokens",
        "max_tokens_to_sample",
        "max_gen_len",  # Meta
        "maxTokens",  # Nova, AI21's older models
        "max_new_tokens",
        "maxTokenCount",  # Titan
    )

    def read(self, body: Any, reply: Reply) -> None:
        """Takes the reply's headers."""
        kinds = ("input", "cache-write-input", "cache-read-input", "output")
        given = [body.get(f"x-amzn-bedrock-{kind}-token-count") for kind in kinds]
        if given[0] is not None:
            self._set_counts([int(tokens or 0) for tokens in given], reply)

    def read_event(self, event: Any, reply: Reply) -> bool:
        chunk = fields(event)
        if "type" in chunk:
            _MESSAGES.read_event(chunk, reply)
        elif "choices" in chunk:
            _CHAT.read_event(chunk, reply)
        elif pieces := items(chunk.get("outputs") or chunk.get("generations")):
            reply.output_characters += sum(len(fields(piece).get("text") or "") for piece in pieces)
        elif piece := next(filter(None, map(chunk.get, ("outputText", "generation", "completion", "text"))), None):
            reply.output_characters += len(piece)
        else:
            _CONVERSE.read_event(chunk, reply)  # Nova
        reply.model = None  # the maker's own name for it lacks the prefix that sets Bedrock's price
        if metrics := fields(chunk.get("amazon-bedrock-invocationMetrics")):
            kinds = ("input", "cacheWriteInput", "cacheReadInput", "output")
            self._set_counts([metrics.get(f"{kind}TokenCount") for kind in kinds], reply)
        reply.last_events = int(bool(metrics))  # whichever event the maker's own format ends with
        return False

    def _set_counts(self, counts: list[Any], reply: Reply) -> None:
        """Keeps whatever more the maker's own events have said."""
        reply.usage, reply.final = reply.usage or Usage(), True
        for kind, tokens in zip(("input", "cache_write", "cache_read", "output"), counts, strict=True):
            if tokens is not None:
                setattr(reply.usage, kind, count(tokens))

    def output_limit(self, body: Fields) -> int | None:
        inside = _config_key(body)
        return super().output_limit(fields(body[inside]) if inside else body)

    def limited_to(self, body: Fields, tokens: int) -> Fields:
        if inside := _config_key(body):
            return {inside: {**body[inside], **super().limited_to(body[inside], tokens)}}
        return _MESSAGES.limited_to(body, tokens) if "thinking" in body else super().limited_to(body, tokens)

    def answers(self, body: Fields) -> int:
        return count(body.get("n") or body.get("num_generations")) or 1

    def hides_input(self, body: Fields) -> bool:
        if "anthropic_version" in body:
            return _MESSAGES.hides_input(body)
        if "messages" in body:
            return (_CONVERSE if "schemaVersion" in body or _config_key(body) else _CHAT).hides_input(body)
        return not body or any(key in body for key in ("images", "inputImage"))


class _InvokeEmbeddings(InvokeModel):
    operation = "embeddings"


def _config_key(body: Fields) -> str | None:
    return next((key for key in ("inferenceConfig", "textGenerationConfig") if key in body), None)


def invoke_api(model: str) -> Api:
    if any(word in model for word in ("stability", "canvas", "image-generator", "rerank")):
        return Unmetered("invoke_model")  # billed by the picture or the query
    return _InvokeEmbeddings() if "embed" in model else InvokeModel()


def cache_lifetimes(value: Any) -> set[Any]:
    """Those that a request's cache marks ask for."""
    if isinstance(value, dict):
        mark = value.get("cache_control") or value.get("cachePoint")
        own = {fields(mark).get("ttl", "5m")} if mark else set()
        return own.union(*map(cache_lifetimes, value.values()))
    return set().union(*map(cache_lifetimes, items(value)))
