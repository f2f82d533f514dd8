"""What litellm's entry points take and give: other APIs' shapes, under its own names for providers and models."""

import re
from functools import lru_cache
from typing import Any

from taskcost import faults
from taskcost.metering.exchange import Api, Fields, Reply, Request, Unmetered, count, fields, items, text
from taskcost.providers import anthropic, google_apis, openai, openai_media
from taskcost.providers.bedrock_apis import converse_tier, model_id
from taskcost.providers.hosts import host_at
from taskcost_semconv.usage import Usage

# The GenAI conventions' names, or else the price list's, where litellm's differ.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_text": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "gemini": "gcp.gemini",
    "vertex_ai": "gcp.vertex_ai",
    "vertex_ai_beta": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "bedrock_mantle": "aws.bedrock",
    "text-completion-openai": "openai",
    "custom_openai": "openai",
    "openai_like": "openai",
    "mistral": "mistral_ai",
    "codestral": "mistral_ai",
    "xai": "x_ai",
    "cohere_chat": "cohere",
    "ollama_chat": "ollama",
    "hosted_vllm": "vllm",
    "together_ai": "together",
    "fireworks_ai": "fireworks",
    "moonshot": "moonshotai",
    "voyage": "voyageai",
}
# These say what they billed. Any other cost in a reply is litellm's own sum.
_REPORT_COST = frozenset({"openrouter", "x_ai", "perplexity"})
# These report a stream's usage only if asked, and litellm asks only OpenAI's own hosts.
_REPORT_USAGE_IF_ASKED = frozenset({"openai", "azure.ai.openai", "deepseek", "x_ai", "vllm", "litellm_proxy"})
_ANTHROPIC_TERMS = ("iterations", "server_tool_use", "service_tier", "speed", "inference_geo")
# Parts of a model's name that tell litellm how to reach it.
_ROUTES = re.compile(r"^(?:(?:converse|converse_like|invoke|responses|chat_completions|[a-z]{2}-[a-z-]+-\d)/)+")
# The arguments that reach a provider. The rest are credentials and litellm's own objects.
_SENT = (
    *("model", "messages", "input", "prompt", "contents", "system", "instructions", "systemInstruction", "agent"),
    *("tools", "functions", "tool_choice", "response_format", "web_search_options", "mcp_servers", "container"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "n", "best_of", "thinking", "config"),
    *("service_tier", "speed", "inference_geo", "previous_response_id", "conversation", "data_sources", "background"),
    *("generation_config", "previous_interaction_id", "stream_options", "modalities", "response_modalities"),
    *("serviceTier", "performanceConfig", "guardrailConfig", "text", "text_format", "output_config", "output_format"),
    *("cache_control", "prompt_cache_options", "plugins", "search_parameters", "cached_content", "context_management"),
)
# Other providers' ways to add input, which litellm takes beside OpenAI's arguments.
_HIDING_ARGUMENTS = ("cached_content", "context_management", "mcp_servers", "container")


def describe(api: Api, given: Fields) -> Request:
    import litellm

    model, base = text(given.get("model")), text(given.get("api_base") or given.get("base_url") or litellm.api_base)
    seller = text(given.get("custom_llm_provider") or given.get("search_provider"))
    if model:
        try:
            model, seller = _resolved(litellm.model_alias_map.get(model, model), seller, base)
        except litellm.exceptions.BadRequestError:  # it knows no such provider, and will most likely refuse the call
            seller = seller or "litellm"
    # The user's word on what is behind a deployment's name or a profile's ARN.
    if behind := text(given.get("base_model") or fields(given.get("model_info")).get("base_model")):
        model = behind.removeprefix(f"{seller}/")
    provider, region, assumed = _PROVIDERS.get(seller or "", seller or "openai"), None, False
    if provider in ("openai", "anthropic") and base:
        host = host_at(base, None)
        provider, region, assumed = host.provider or provider, host.region, host.provider is None
    elif provider == "gcp.vertex_ai":
        location = text(given.get("vertex_location") or litellm.vertex_location)
        is_claude = "claude" in (model or "") and location != "global"
        region = location if is_claude else google_apis.priced_region(location, model)
    body = _body(given)
    tier = converse_tier(body) if provider == "aws.bedrock" else None
    return Request(api, provider, model, body, bool(given.get("stream")), tier, region, assumed)


def _body(given: Fields) -> Fields:
    """What litellm will send, as far as it bears on the bill."""
    import litellm

    body = {key: given[key] for key in _SENT if given.get(key) is not None}
    for key in ("response_format", "text_format"):
        if isinstance(model := body.get(key), type) and hasattr(model, "model_json_schema"):
            body[key] = _schema_of(model)
    if points := given.get("cache_control_injection_points"):
        body["cache_control"] = [body.get("cache_control"), points]
    elif given.get("enable_prompt_caching") or vars(litellm).get("enable_anthropic_prompt_caching"):
        body["cache_control"] = [body.get("cache_control"), {"ttl": vars(litellm).get("anthropic_prompt_caching_ttl")}]
    return {**body, **fields(given["extra_body"])} if given.get("extra_body") else body


@lru_cache(256)
def _schema_of(model: Any) -> Any:
    return model.model_json_schema()


def uses_fallbacks(given: Fields) -> bool:
    import litellm
    from litellm.litellm_core_utils import fallback_utils

    if hasattr(fallback_utils, "uses_fallbacks"):  # which older versions lack
        return fallback_utils.uses_fallbacks(given)
    return bool(given.get("fallbacks") or litellm.model_fallbacks)


@lru_cache(1024)
def _resolved(model: str, seller: str | None, base: str | None) -> tuple[str | None, str]:
    from importlib.metadata import version

    from litellm.litellm_core_utils import get_llm_provider_logic as logic

    release = tuple(map(int, version("litellm").split(".")[:2]))
    if release < (1, 100):
        faults.warn_once("old litellm", "before 1.100, litellm's usage is misread, so costs may be wrong. Upgrade it.")
    # The first does not sign in to a provider just to name it.
    resolve: Any = logic.resolve_model_and_provider_for_metadata if release >= (1, 113) else logic.get_llm_provider
    model, seller = resolve(model, seller, base)[:2]
    return model_id(_ROUTES.sub("", model)), seller


def amend_reply(request: Request, reply: Reply) -> None:
    """Takes out what litellm has put into a reply that the provider did not, and puts back what it has dropped."""
    if request.provider == "aws.bedrock" and (usage := reply.usage):
        usage.tier = usage.tier or request.tier
        if "guardrailConfig" in request.body:  # which has no rate, so the cost is marked estimated
            usage.details = {**(usage.details or {}), "guardrails": 1}
    if (reply.provider or request.provider) not in _REPORT_COST:
        reply.reported_nanos = None
    if reply.model and request.model and reply.model.endswith(f"/{request.model}"):
        reply.model = request.model


class Chat(openai.Chat):
    output_limit_keys: tuple[str, ...] = ("max_tokens", "max_completion_tokens")  # litellm translates the first for all

    def read(self, body: Any, reply: Reply) -> None:
        """litellm's usage has OpenAI's form, with what Google and Anthropic add tucked into it."""
        answer = fields(body)
        given = dict(fields(answer.get("usage")))
        counted = count(given.get("prompt_tokens")) + count(given.get("completion_tokens"))
        left_out = count(given.pop("total_tokens", 0)) - counted
        super().read({**answer, "usage": given}, reply)
        if not (usage := reply.usage):
            return
        of_input = fields(given.get("prompt_tokens_details"))
        if left_out > 0 and of_input.get("tool_use_tokens"):
            usage.input += left_out
        elif left_out > 0:  # thinking, from a host that shows it only in the total
            usage.output, usage.reasoning = usage.output + left_out, max(usage.reasoning, left_out)
        if "web_searches" not in (usage.details or ()):
            searches = count(of_input.get("web_search_requests"))
            usage.add_detail("web_searches", google_apis.billed_searches(reply.model, searches))
        terms = {key: given[key] for key in _ANTHROPIC_TERMS if given.get(key)}
        if terms.keys() - {"server_tool_use"}:
            as_anthropic = Reply()
            terms["output_tokens_details"] = {"thinking_tokens": usage.reasoning}
            _MESSAGES.read({"model": reply.model, "usage": terms}, as_anthropic)
            read = as_anthropic.usage or usage
            if "iterations" in terms:  # which litellm's totals do not all count
                reply.usage, reply.parts = read, as_anthropic.parts
            else:
                usage.tier, usage.region = read.tier or usage.tier, read.region

    def read_event(self, event: Any, reply: Reply) -> bool:
        """The usage on a chunk that the caller sees may be litellm's own count, so `read_kept_chunks` reads it."""
        chunk = fields(event)
        shown = {"id": chunk.get("id"), "model": chunk.get("model"), "choices": chunk.get("choices")}
        return super().read_event(shown, reply)

    def read_kept_chunks(self, chunks: list[Any], exhausted: bool, reply: Reply) -> None:
        """From the chunks that litellm keeps, which have the provider's usage, some of it in each."""
        whole: dict[str, Any] = {}
        stopped = exhausted
        for chunk in map(fields, chunks):
            stopped = stopped or any(fields(choice).get("finish_reason") for choice in items(chunk.get("choices")))
            _overlay(whole, {key: chunk.get(key) for key in ("model", "id", "service_tier", "usage")})
        if usage := whole.get("usage"):
            if not fields(usage.get("prompt_tokens_details")).get("tool_use_tokens"):
                usage.pop("total_tokens", None)  # which may be of one chunk's counts only
            self.read(whole, reply)
            reply.final &= stopped

    def hides_input(self, body: Fields) -> bool:
        return any(map(body.get, _HIDING_ARGUMENTS)) or super().hides_input(body)

    def usage_request(self, request: Request) -> Fields | None:
        return super().usage_request(request) if request.provider in _REPORT_USAGE_IF_ASKED else None

    def limited_to(self, body: Fields, tokens: int) -> Fields:
        changes = super().limited_to(body, tokens)
        thinking = _MESSAGES.limited_to({**body, "max_tokens": self.output_limit(body)}, tokens).get("thinking")
        return {**changes, "thinking": thinking} if thinking else changes


def _overlay(whole: dict[str, Any], later: Fields) -> None:
    for key, value in later.items():
        if inner := fields(value):
            _overlay(whole.setdefault(key, {}), inner)
        elif value:
            whole[key] = value


class _GenerateContent(google_apis.GenerateContent):
    config_key = "config"


class _Ocr(Api):
    operation = "ocr"
    estimable = False

    def read(self, body: Any, reply: Reply) -> None:
        if pages := count(fields(fields(body).get("usage_info")).get("pages_processed")):
            reply.usage, reply.final = Usage(details={"pages": pages}), True


_MESSAGES, _RESPONSES, _IMAGES = anthropic.Messages(), openai.Responses(), openai_media.Images()
CHAT, _INTERACTIONS = Chat(), google_apis.Interactions()
# By module and name. Each stands for its async twin too, whose name starts with "a".
ENTRY_POINTS: dict[str, dict[str, Api]] = {
    "litellm.main": {
        "completion": CHAT,
        "text_completion": openai.Completions(),
        "embedding": openai.Embeddings(),
        "transcription": openai_media.Transcription(),
        "speech": openai_media.Speech(),
    },
    "litellm.responses.main": {
        **dict.fromkeys(("responses", "compact_responses", "get_responses", "cancel_responses"), _RESPONSES),
        "_aresponses_websocket": Unmetered("realtime"),
    },
    "litellm.llms.anthropic.messages.native.handler": {"anthropic_messages": _MESSAGES},
    "litellm.google_genai.main": dict.fromkeys(("generate_content", "generate_content_stream"), _GenerateContent()),
    "litellm.interactions.main": dict.fromkeys(("create", "get", "cancel"), _INTERACTIONS),
    "litellm.images.main": dict.fromkeys(("image_generation", "image_edit", "image_variation"), _IMAGES),
    "litellm.rerank_api.main": {"rerank": Unmetered("rerank")},
    "litellm.search.main": {"search": Unmetered("search")},
    "litellm.vector_stores.main": {"search": Unmetered("retrieval")},
    "litellm.decisions.main": {"decisions": Unmetered("decision")},
    "litellm.systemone.main": {"systemone": Unmetered("decision")},
    "litellm.extraction.main": {"extraction": Unmetered("extraction")},
    "litellm.batches.main": {"create_batch": Unmetered("batch")},
    "litellm.fine_tuning.main": {"create_fine_tuning_job": Unmetered("fine_tuning")},
    "litellm.evals.main": {"create_run": Unmetered("evaluation")},
    "litellm.containers.main": {"create_container": Unmetered("container")},
    "litellm.videos.main": dict.fromkeys(
        ("video_generation", "video_remix", "video_edit", "video_extension"), Unmetered("video_generation")
    ),
    "litellm.realtime_api.main": {"_arealtime": Unmetered("realtime")},
    "litellm.passthrough.main": {"llm_passthrough_route": Unmetered("passthrough")},
}
# These only look at background work, and are recorded when they bring its bill.
POLLS = frozenset({"get_responses", "cancel_responses", "get", "cancel"})
# By route, what litellm's Rust extension may serve without passing any of the above.
NATIVE_ROUTES: dict[str, Api] = {
    "chat_completions": CHAT,
    "embeddings": ENTRY_POINTS["litellm.main"]["embedding"],
    "responses": _RESPONSES,
    "messages": _MESSAGES,
    "ocr": _Ocr(),
}
