"""The `openai` package, against OpenAI, Azure or any compatible host."""

from collections.abc import Mapping
from typing import Any

from taskcost.metering.exchange import NO_FIELDS, Api, Fields, Reply, Request, Unmetered, count, fields, items, text
from taskcost.patching import Patch
from taskcost.providers import openai_sockets
from taskcost.providers.flight import close_stream
from taskcost.providers.openai_media import Images, Speech, Transcription, read_image_usage
from taskcost.providers.openai_usage import provider_by_shape, read_reported_nanos, read_tier, read_usage
from taskcost.providers.stainless import StainlessSdk
from taskcost_semconv.times import SECOND
from taskcost_semconv.usage import Usage

# These report a stream's usage unasked, and some reject the option that asks for it.
_ALWAYS_REPORT_USAGE = frozenset({"groq", "mistral_ai", "openrouter", "perplexity"})
_CLIENT_TOOLS = frozenset({"function", "custom", "namespace", "local_shell", "apply_patch"})
_STREAMED_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_LEAST_OUTPUT_LIMIT = 16  # that the Responses API accepts


class _TextApi(Api):
    def read_request(self, request: Request) -> None:
        if tier := request.body.get("service_tier"):
            request.tier = read_tier(tier)

    def _read_totals(self, body: Fields, reply: Reply) -> Usage | None:
        model, id = body.get("model"), body.get("id")
        if type(model) is str and model:
            reply.model = model
        if type(id) is str and id:
            reply.id = id
        given = fields(body.get("usage") or fields(body.get("x_groq")).get("usage"))
        reply.provider = provider_by_shape(body, given) or reply.provider
        if not given:
            return None
        usage = read_usage(given)
        if tier := body.get("service_tier"):
            usage.tier = read_tier(tier)
        if "cost" in given or "cost_in_usd_ticks" in given:
            reply.reported_nanos = read_reported_nanos(given)
        # No call is free of input: a host that cannot count sends zeros.
        if not (usage.input or usage.cache_read or usage.cache_write or usage.output):
            return None
        reply.usage, reply.final = usage, True
        return usage


class Chat(_TextApi):
    output_limit_keys: tuple[str, ...] = ("max_completion_tokens", "max_tokens")
    hiding_keys = frozenset({"audio", "image_url", "file_url", "file_id"})

    def read(self, body: Any, reply: Reply) -> None:
        completion = fields(body)
        usage = self._read_totals(completion, reply)
        for choice in items(completion.get("choices")):
            given = fields(choice)
            if given.get("finish_reason") == "length":
                reply.truncated = True
            if usage is None:
                reply.output_characters += _characters(given, fields(given.get("message")))
        if usage and ("usage_breakdown" in completion or "-search-" in (reply.model or "")):
            _read_compound(completion, usage, reply)

    def plain_text_length(self, event: Any) -> int:
        try:
            (choice,) = event.choices
            return len(choice.delta.content) if event.usage is None and choice.finish_reason is None else 0
        except AttributeError, TypeError, ValueError:
            return 0

    def read_event(self, event: Any, reply: Reply) -> bool:
        chunk = fields(event)
        choices, characters, stopped = items(chunk.get("choices")), 0, False
        for choice in map(fields, choices):
            characters += _characters(choice, fields(choice.get("delta")))
            stopped |= bool(choice.get("finish_reason"))
            reply.truncated |= choice.get("finish_reason") == "length"
        reply.output_characters += characters
        if (chunk.get("usage") or chunk.get("x_groq") or not reply.id) and (usage := self._read_totals(chunk, reply)):
            _read_compound(chunk, usage, reply)
        if characters and not stopped:  # some hosts put a running total on every chunk
            reply.final = False
        only_usage = self.holds_only_usage(chunk)
        if stopped or only_usage:  # hosts differ in which chunk is the last
            reply.stopped_at = reply.output_characters
        return only_usage

    def holds_only_usage(self, event: Any) -> bool:
        chunk = fields(event)
        return bool(chunk.get("usage")) and not chunk.get("choices")

    def usage_request(self, request: Request) -> Fields | None:
        options = fields(request.body.get("stream_options") or None)
        # Azure rejects the option beside `data_sources`.
        if options.get("include_usage") or request.provider in _ALWAYS_REPORT_USAGE or "data_sources" in request.body:
            return None
        return {"stream_options": {**options, "include_usage": True}}

    def answers(self, body: Fields) -> int:
        return count(body.get("n")) or 1

    def hides_input(self, body: Fields) -> bool:
        model = text(body.get("model")) or ""
        return (
            isinstance(body.get("web_search_options"), Mapping)
            or any(word in model for word in ("-search-", ":online", "compound", "sonar"))
            or any(body.get(key) for key in ("data_sources", "plugins", "search_parameters"))
            or _has_server_tools(body)
            or any(
                message.get("audio") or _hides_content(message.get("content"))
                for message in map(fields, items(body.get("messages")))
            )
        )


class Completions(Chat):
    operation = "text_completion"
    output_limit_keys = ("max_tokens",)

    def answers(self, body: Fields) -> int:
        prompts = sum(not isinstance(prompt, int) for prompt in items(body.get("prompt")))
        return max(count(body.get("n")), count(body.get("best_of")), 1) * max(prompts, 1)


class Embeddings(Chat):
    operation = "embeddings"
    output_limit_keys = ()

    def output_limit(self, body: Fields) -> int:
        return 0

    def hides_input(self, body: Fields) -> bool:
        return False


class Responses(_TextApi):
    output_limit_keys: tuple[str, ...] = ("max_output_tokens",)

    def read(self, body: Any, reply: Reply) -> None:
        response = fields(body)
        usage = self._read_totals(response, reply)
        if response.get("background"):
            reply.background_since_ns = count(response.get("created_at")) * SECOND
            reply.final &= response.get("status") not in ("queued", "in_progress")
        if incomplete := response.get("incomplete_details"):
            reply.truncated = fields(incomplete).get("reason") == "max_output_tokens"
        if usage:
            _read_tools(response, usage, reply)

    def read_event(self, event: Any, reply: Reply) -> bool:
        given = event if type(event) is dict else getattr(event, "__dict__", NO_FIELDS)
        if isinstance(delta := given.get("delta"), str):
            if given.get("type") != "response.audio.delta":
                reply.output_characters += len(delta)
            return False
        given = fields(event)
        if response := given.get("response"):
            self.read(response, reply)
            reply.last_events += given.get("type") in _LAST_EVENTS
        elif given.get("type") == "response.output_item.done":
            reply.searches_seen += _is_search(fields(given.get("item")))
        return False

    def limited_to(self, body: Fields, tokens: int) -> Fields:
        return super().limited_to(body, max(tokens, _LEAST_OUTPUT_LIMIT))

    def hides_input(self, body: Fields) -> bool:
        if any(body.get(key) for key in ("previous_response_id", "conversation", "prompt")) or _has_server_tools(body):
            return True
        return any(
            item.get("type") == "item_reference"
            or (item.get("type") == "reasoning" and not item.get("encrypted_content"))
            or item.keys() == {"id"}
            or _hides_content(item.get("content") or item.get("output"))
            for item in map(fields, items(body.get("input")))
        )


class _Compaction(Responses):
    output_limit_keys = ()


class _Decisions(Responses):
    operation = "decision"
    output_limit_keys = ()

    def read_request(self, request: Request) -> None:
        request.tier = "decisions"  # a model has other rates here than in a chat

    def read(self, body: Any, reply: Reply) -> None:
        if usage := self._read_totals(fields(body), reply):
            usage.tier = "decisions"


def _read_compound(body: Fields, usage: Usage, reply: Reply) -> None:
    """For a model that uses searches or other models of its own accord."""
    if "-search-" in (reply.model or "") and reply.reported_nanos is None:
        usage.add_detail("unreported_searches", 1)  # which has no rate, so the cost is marked estimated
    if entries := [fields(entry) for entry in items(fields(body.get("usage_breakdown")).get("models"))]:  # Groq's
        reply.parts = [(text(entry.get("model")), read_usage(fields(entry.get("usage")))) for entry in entries]
        reply.usage = sum((part for _, part in reply.parts), Usage())


def _characters(choice: Fields, message: Fields) -> int:
    texts = [choice.get("text"), *map(message.get, _STREAMED_TEXTS)]
    for call in (*items(message.get("tool_calls")), {"function": message.get("function_call")}):
        function = fields(fields(call).get("function"))
        texts += function.get("name"), function.get("arguments")
    return sum(len(piece) for piece in texts if isinstance(piece, str))


def _has_server_tools(body: Fields) -> bool:
    return any(fields(tool).get("type", "function") not in _CLIENT_TOOLS for tool in items(body.get("tools")))


def _hides_content(content: Any) -> bool:
    """Whether any part is a file that the provider holds, or a link that it will follow."""
    if content is None or isinstance(content, str):
        return False
    for part in map(fields, items(content) or [content]):
        image = part.get("image_url")
        link = text(image) or text(fields(image).get("url")) or text(part.get("file_url"))
        if (link and not link.startswith("data:")) or part.get("file_id") or fields(part.get("file")).get("file_id"):
            return True
    return False


def _is_search(item: Fields) -> bool:
    """Opening a page, or looking in one, is free."""
    return item.get("type") == "web_search_call" and fields(item.get("action")).get("type") in (None, "search")


def _read_tools(response: Fields, usage: Usage, reply: Reply) -> None:
    output = [fields(item) for item in items(response.get("output"))]
    kinds, counted = [item.get("type") for item in output], fields(response.get("tool_usage"))
    if "web_searches" not in (usage.details or ()):
        searches = fields(counted.get("web_search")).get("num_requests")
        usage.add_detail("web_searches", sum(map(_is_search, output)) if searches is None else count(searches))
    usage.add_detail("file_searches", kinds.count("file_search_call"))
    # A container is billed by its size and its time, which no reply gives, so this marks the cost as estimated.
    usage.add_detail("code_sessions", int("code_interpreter_call" in kinds))
    reply.summed = "web_search_call" in kinds or "file_search_call" in kinds
    drawing = fields(counted.get("image_gen"))
    if drawing.get("total_tokens"):
        tools = (fields(tool) for tool in items(response.get("tools")))
        model = next((text(tool.get("model")) for tool in tools if tool.get("type") == "image_generation"), None)
        drawn = read_image_usage(drawing)
        reply.usage, reply.parts = usage + drawn, [(None, usage), (model or "gpt-image-1", drawn)]
    else:
        usage.add_detail("images", kinds.count("image_generation_call"))


_UNMETERED = {
    "batch": ("/batches",),
    "video_generation": ("/videos", "/videos/edits", "/videos/extensions", "/videos/*/remix"),
    "invoke_agent": (
        "/threads/runs",
        "/threads/*/runs",
        "/agents/sessions",
        "/agents/sessions/*/events",
        "/agents/automations/*/invocations",
        "/chatkit/sessions",
    ),
    "evaluation": ("/evals/*/runs", "/fine_tuning/alpha/graders/run"),
    "fine_tuning": ("/fine_tuning/jobs",),
    "container": ("/containers",),
    "realtime": (
        "/realtime/calls",
        "/realtime/calls/*/accept",
        "/live/sessions",
        "/live/sessions/*/accept",
        "/live/sessions/*/fork",
    ),
}
_SDK = StainlessSdk(
    "openai",
    {
        "/chat/completions": Chat(),
        "/completions": Completions(),
        "/embeddings": Embeddings(),
        "/responses": Responses(),
        "/responses/compact": _Compaction(),
        "/decisions": _Decisions(),
        "/audio/speech": Speech(),
        **dict.fromkeys(("/audio/transcriptions", "/audio/translations"), Transcription()),
        **dict.fromkeys(("/images/generations", "/images/edits", "/images/variations"), Images()),
        **{path: Unmetered(operation) for operation, paths in _UNMETERED.items() for path in paths},
    },
    polls=dict.fromkeys((("get", "/responses/*"), ("post", "/responses/*/cancel")), Responses()),
)
PATCHES = (
    *_SDK.patches,
    *openai_sockets.PATCHES,
    # These helpers close the HTTP response without closing the stream that they read.
    Patch("openai.lib.streaming.chat._completions", "ChatCompletionStream.close", close_stream),
    Patch("openai.lib.streaming.chat._completions", "AsyncChatCompletionStream.close", close_stream),
    Patch("openai.lib.streaming.responses._responses", "ResponseStream.close", close_stream),
    Patch("openai.lib.streaming.responses._responses", "AsyncResponseStream.close", close_stream),
)
