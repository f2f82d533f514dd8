"""The shapes of Google's APIs. Input includes the cache but not tool results, and output leaves out thinking."""

import re
from collections import OrderedDict
from datetime import datetime
from time import time_ns
from typing import Any

from taskcost.metering.exchange import Api, Fields, Reply, Request, count, fields, items
from taskcost_semconv.times import SECOND
from taskcost_semconv.usage import Usage

_STANDARD_TIERS = ("", "standard", "unspecified", "on_demand", "traffic_type_unspecified")
# These charge for a grounded prompt, however many searches it made. Later models charge for each search.
_CHARGED_BY_PROMPT = re.compile(r"gemini-[12]\.")
# Vertex AI charges more for these away from its global endpoint: the stable general models from 3.1 on.
_DEARER_IN_A_REGION = re.compile(r"gemini-(3\.\d|[4-9])(?!.*(preview|live|tts|transcribe))")
_CALLER_RUN_TOOLS = frozenset({"functionDeclarations", "function_declarations", "computerUse", "computer_use"})
_MEDIA_PARTS = ("fileData", "file_data", "inlineData", "inline_data", "thoughtSignature", "thought_signature")
_SHOWN_STEPS = (None, "text", "user_input", "model_output", "function_call", "function_result")
_MODALITIES = ("text", "audio", "image", "video")
_MAPS = object()  # noted beside a reply's search queries
_MAX_REMEMBERED = 10_000

# Fetching an interaction brings a bill only if it was seen unfinished: nothing else tells it from one that is paid for.
_unfinished: OrderedDict[str, None] = OrderedDict()


def priced_region(location: str | None, model: str | None) -> str | None:
    return location if location != "global" and _DEARER_IN_A_REGION.search(model or "") else None


def _tier(name: Any) -> str | None:
    tier = str(name or "").lower()
    return None if tier in _STANDARD_TIERS else tier.removeprefix("on_demand_")


def _usage(prompt: Any, cached: Any, tool_results: Any, answer: Any, thoughts: Any, tier: Any) -> Usage:
    uncached = max(0, count(prompt) - count(cached)) + count(tool_results)
    return Usage(uncached, 0, count(cached), count(answer) + count(thoughts), count(thoughts), tier=_tier(tier))


def _add_modalities(usage: Usage, key: str, prompt: Any, cached: Any, answer: Any) -> None:
    if all(fields(entry).get("modality") == "TEXT" for entry in (*items(prompt), *items(answer))):
        return  # as for nearly every chunk of every stream
    given, read, made = (
        {str(entry.get("modality")).lower(): count(entry.get(key)) for entry in map(fields, items(entries))}
        for entries in (prompt, cached, answer)
    )
    for modality in ("audio", "image", "video"):
        usage.add_detail(f"input_{modality}", max(0, given.get(modality, 0) - read.get(modality, 0)))
        usage.add_detail(f"output_{modality}", made.get(modality))
    usage.add_detail("cache_read_audio", read.get("audio"))
    usage.add_detail("cache_read_image", read.get("image"))


def billed_searches(model: str | None, searches: int) -> int:
    return min(searches, 1) if searches > 1 and _CHARGED_BY_PROMPT.search(model or "") else searches


def _set_groundings(usage: Usage, reply: Reply, used_maps: bool) -> None:
    """Maps has a fee that no price list holds, so its count marks the cost as estimated."""
    counts = {"web_searches": billed_searches(reply.model, reply.searches_seen), "maps_groundings": int(used_maps)}
    if any(counts.values()):
        usage.details = {**(usage.details or {}), **{name: made for name, made in counts.items() if made}}


def _read_grounding(grounding: Fields, reply: Reply) -> None:
    """A query is billed once, however many chunks repeat it, and an empty one is not billed."""
    seen = {
        *(reply.notes or ()),
        *items(grounding.get("webSearchQueries")),
        *items(grounding.get("imageSearchQueries")),
    }
    if any("maps" in fields(source) for source in items(grounding.get("groundingChunks"))):
        seen.add(_MAPS)
    reply.notes, reply.searches_seen = list(seen), len(seen - {"", _MAPS})


class _Configured(Api):
    """An API whose output limit is inside an object of the body."""

    operation = "generate_content"
    config_key = ""

    def read_request(self, request: Request) -> None:
        request.tier = _tier(request.body.get("serviceTier") or request.body.get("service_tier"))

    def output_limit(self, body: Fields) -> int | None:
        return super().output_limit(fields(body.get(self.config_key)))

    def limited_to(self, body: Fields, tokens: int) -> Fields:
        config = fields(body.get(self.config_key))
        return {self.config_key: {**config, **super().limited_to(config, tokens)}}

    def modalities(self, body: Fields) -> Any:
        config = fields(body.get(self.config_key))
        return config.get("responseModalities") or config.get("response_modalities")


class GenerateContent(_Configured):
    hiding_keys = frozenset(_MEDIA_PARTS)
    config_key = "generationConfig"
    output_limit_keys = ("maxOutputTokens", "max_output_tokens")

    def read(self, body: Any, reply: Reply) -> None:
        self.read_event(body, reply)
        reply.final = reply.usage is not None

    def read_event(self, event: Any, reply: Reply) -> bool:
        """Each chunk's usage is the total so far, and the input count can fall."""
        chunk = fields(event)
        reply.model, reply.id = chunk.get("modelVersion") or reply.model, chunk.get("responseId") or reply.id
        stopped = "blockReason" in fields(chunk.get("promptFeedback"))
        for candidate in map(fields, items(chunk.get("candidates"))):
            for part in map(fields, items(fields(candidate.get("content")).get("parts"))):
                reply.output_characters += len(part.get("text") or str(part.get("functionCall", "")))
            if reason := candidate.get("finishReason"):
                stopped, reply.truncated = True, reply.truncated or reason == "MAX_TOKENS"
            if grounding := candidate.get("groundingMetadata"):
                _read_grounding(fields(grounding), reply)
        if "promptTokenCount" in (given := fields(chunk.get("usageMetadata"))):
            reply.usage = _usage(
                given["promptTokenCount"],
                given.get("cachedContentTokenCount"),
                given.get("toolUsePromptTokenCount"),
                given.get("candidatesTokenCount"),
                given.get("thoughtsTokenCount"),
                given.get("trafficType") or given.get("serviceTier"),
            )
            details = map(given.get, ("promptTokensDetails", "cacheTokensDetails", "candidatesTokensDetails"))
            _add_modalities(reply.usage, "tokenCount", *details)
            reply.final = reply.final or stopped or "candidates" not in chunk
        if stopped:
            reply.stopped_at = reply.output_characters
        if reply.usage:
            _set_groundings(reply.usage, reply, _MAPS in (reply.notes or ()))
        return False

    def answers(self, body: Fields) -> int:
        return count(fields(body.get(self.config_key)).get("candidateCount")) or 1

    def hides_input(self, body: Fields) -> bool:
        contents = body.get("contents")
        return (
            bool(body.get("cachedContent") or body.get("continuationToken"))
            or any(fields(tool).keys() - _CALLER_RUN_TOOLS for tool in body.get("tools") or ())
            or any(
                not fields(part).keys().isdisjoint(_MEDIA_PARTS)
                for content in (contents if isinstance(contents, list) else [contents])
                for part in fields(content).get("parts") or ()
            )
        )


class Interactions(_Configured):
    config_key = "generation_config"
    output_limit_keys: tuple[str, ...] = ("max_output_tokens",)

    def read(self, body: Any, reply: Reply) -> None:
        interaction = fields(body)
        reply.model, reply.id = interaction.get("model") or reply.model, interaction.get("id") or reply.id
        running = interaction.get("status") in ("queued", "in_progress")
        if running and reply.id:
            _unfinished[reply.id] = None
            if len(_unfinished) > _MAX_REMEMBERED:
                _unfinished.popitem(last=False)
        if reply.id in _unfinished:
            created = interaction.get("created")
            reply.background_since_ns = (
                int(datetime.fromisoformat(created).timestamp()) * SECOND if created else time_ns()
            )
        if not (given := fields(interaction.get("usage"))):
            return
        reply.usage = usage = _usage(
            given.get("total_input_tokens"),
            given.get("total_cached_tokens"),
            given.get("total_tool_use_tokens"),
            given.get("total_output_tokens"),
            given.get("total_thought_tokens"),
            interaction.get("service_tier"),
        )
        details = (given.get(f"{kind}_tokens_by_modality") for kind in ("input", "cached", "output"))
        _add_modalities(usage, "tokens", *details)
        tools = {tool.get("type"): tool.get("count") for tool in map(fields, items(given.get("grounding_tool_count")))}
        reply.searches_seen = count(tools.get("google_search"))
        _set_groundings(usage, reply, bool(tools.get("google_maps")))
        reply.final, reply.truncated = not running, interaction.get("status") == "incomplete"

    def read_event(self, event: Any, reply: Reply) -> bool:
        given = fields(event)
        if delta := fields(given.get("delta")):
            reply.output_characters += len(str(delta.get("text") or delta.get("arguments") or ""))
        elif interaction := given.get("interaction"):
            self.read(interaction, reply)
            reply.last_events += given.get("event_type") == "interaction.completed"
        return False

    def modalities(self, body: Fields) -> Any:
        formats = body.get("response_format")
        stated = (fields(each).get("type") for each in items(formats) or [formats])
        return [*items(body.get("response_modalities")), *(kind for kind in stated if kind in _MODALITIES)]

    def hides_input(self, body: Fields) -> bool:
        return (
            any(map(body.get, ("agent", "previous_interaction_id", "cached_content", "continuation_token")))
            or any(fields(tool).get("type") != "function" for tool in items(body.get("tools")))
            or _hides_steps(body.get("input"))
        )


def _hides_steps(steps: Any) -> bool:
    """Media and earlier thinking are billed by what the provider makes of them."""
    return any(
        step.get("type") not in _SHOWN_STEPS or _hides_steps(step.get("content"))
        for step in map(fields, [steps] if isinstance(steps, dict) else items(steps))
    )


class Decisions(Interactions):
    operation = "decision"
    output_limit_keys = ()


class Embeddings(Api):
    """The Gemini API's older models report nothing, so their input is estimated."""

    operation = "embeddings"

    def read(self, body: Any, reply: Reply) -> None:
        answer = fields(body)
        given = fields(answer.get("usageMetadata"))
        embeddings = [fields(prediction.get("embeddings")) for prediction in answer.get("predictions") or ()]
        tokens = sum(count(fields(embedding.get("statistics")).get("token_count")) for embedding in embeddings)
        if tokens := tokens or count(given.get("promptTokenCount")):
            reply.usage, reply.final = Usage(tokens), True
            details = given.get("promptTokenDetails") or given.get("promptTokensDetails")
            _add_modalities(reply.usage, "tokenCount", details, None, None)


class Images(Api):
    """Imagen is billed by the image. One that a filter withheld is not billed."""

    operation = "image_generation"
    estimable = False

    def read(self, body: Any, reply: Reply) -> None:
        reply.usage, reply.final = Usage(), True
        predictions = fields(body).get("predictions") or ()
        reply.usage.add_detail("images", sum("bytesBase64Encoded" in each or "gcsUri" in each for each in predictions))


class CacheCreation(Api):
    """Never final: the tokens are billed now, and their storage by the hour, which no reply reports."""

    operation = "create_cache"

    def read(self, body: Any, reply: Reply) -> None:
        if tokens := count(fields(fields(body).get("usageMetadata")).get("totalTokenCount")):
            reply.usage = Usage(cache_write=tokens)

    def hides_input(self, body: Fields) -> bool:
        return GenerateContent().hides_input(body)
