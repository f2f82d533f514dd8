"""Who bills a call, judged by the client's class and base URL. Providers have the GenAI conventions' names."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

_BY_CLIENT = {
    "AzureOpenAI": "azure.ai.openai",
    "BedrockOpenAI": "aws.bedrock",
    "AnthropicBedrock": "aws.bedrock",
    "AnthropicBedrockMantle": "aws.bedrock",
    "AnthropicVertex": "gcp.vertex_ai",
    "AnthropicFoundry": "azure.ai.inference",
}
# Each matches a whole host name, or its end after a dot. The first that matches wins.
_BY_HOST = {
    r"(?:(?P<region>[a-z]{2})\.)?api\.openai\.com": "openai",
    r"api\.anthropic\.com|claude\.googleapis\.com": "anthropic",
    r"(?:openai|cognitiveservices)\.azure\.(?:com|us)|azure-api\.net": "azure.ai.openai",
    r"ai\.azure\.com": "azure.ai.inference",
    r"bedrock-[\w-]+\.[\w.-]+\.(?:amazonaws\.com|api\.aws)": "aws.bedrock",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"(?:(?P<region>[\w-]+)-)?aiplatform\.googleapis\.com": "gcp.vertex_ai",
    r"aiplatform\.(?P<region>\w+)\.rep\.googleapis\.com": "gcp.vertex_ai",
    r"openrouter\.ai": "openrouter",
    r"deepseek\.com": "deepseek",
    r"groq\.com": "groq",
    r"x\.ai": "x_ai",
    r"mistral\.ai": "mistral_ai",
    r"perplexity\.ai": "perplexity",
    r"cohere\.(?:ai|com)": "cohere",
    r"cerebras\.ai": "cerebras",
    r"together\.(?:ai|xyz)": "together",
    r"fireworks\.ai": "fireworks",
    r"baseten\.co": "baseten",
    r"moonshot\.(?:ai|cn)": "moonshotai",
    r"minimaxi?\.(?:com|io)": "minimax",
    r"novita\.ai": "novita",
    r"z\.ai": "zai",
    r"bigmodel\.cn": "zhipuai",
    r"huggingface\.co": "huggingface",
    r"crusoecloud\.com": "crusoe",
    r"voyageai\.com": "voyageai",
    r"(?:[\w-]+-)?ollama\b.*": "ollama",
    r"(?:[\w-]+-)?vllm\b.*": "vllm",
}
_OLLAMA_PORT = 11434
_MAX_REMEMBERED = 256


@dataclass(slots=True)
class Host:
    provider: str | None  # None for a gateway, a proxy or a server of the user's own
    region: str | None = None
    models_refusing_usage: set[str | None] = field(default_factory=set)  # which rejected our request for it


_by_identity: dict[int, tuple[Any, type, Host]] = {}


def host_of(client: Any) -> Host:
    # This is on every call's path, where OpenAI's `base_url` property and a URL's hash are both too slow.
    known = _by_identity.get(id(getattr(client, "_configured_base_url", None) or client.base_url))
    if known and known[1] is type(client):
        return known[2]
    url, kind = client.base_url, type(client)
    names = [base.__name__.removeprefix("Async") for base in kind.__mro__]
    host = host_at(str(url), next((_BY_CLIENT[name] for name in names if name in _BY_CLIENT), None))
    if "_ModuleClient" not in names:  # which follows `openai.base_url`
        if len(_by_identity) >= _MAX_REMEMBERED:
            _by_identity.clear()
        _by_identity[id(url)] = url, kind, host
    return host


@lru_cache(_MAX_REMEMBERED)
def host_at(url: str, by_client: str | None) -> Host:
    address = urlsplit(url)
    for pattern, provider in _BY_HOST.items():
        if found := re.search(rf"(?:^|\.)(?:{pattern})$", address.hostname or ""):
            return Host(by_client or provider, found.groupdict().get("region"))
    return Host(by_client or ("ollama" if address.port == _OLLAMA_PORT else None))
