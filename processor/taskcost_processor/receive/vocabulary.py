"""The names under which instrumentors report the same facts. Ours, or the GenAI conventions', come first."""

from taskcost_semconv import attributes as names

OUR_LIBRARY = "taskcost"

PROVIDER = (names.PROVIDER, "gen_ai.system", "llm.provider", "llm.system")
REQUEST_MODEL = (names.REQUEST_MODEL, "llm.request.model_name")
MODEL = (names.RESPONSE_MODEL, "llm.response.model_name", "llm.model_name", "embedding.model_name", *REQUEST_MODEL)

INPUT = (names.INPUT_TOKENS, "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
OUTPUT = (names.OUTPUT_TOKENS, "gen_ai.usage.completion_tokens", "llm.token_count.completion")
TOTAL = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total")
CACHE_READ = (
    names.CACHE_READ_TOKENS,
    "gen_ai.usage.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
)
CACHE_WRITE = (
    names.CACHE_WRITE_TOKENS,
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
REASONING = (names.REASONING_TOKENS, "gen_ai.usage.reasoning_tokens", "llm.token_count.completion_details.reasoning")

# A library's own reckoning of the cost. Some write 0 for a model that they do not know.
LIBRARY_COST = ("operation.cost", "gen_ai.usage.cost", "llm.cost.total")

# Attributes that are one of our `taskcost.usage.*` details.
DETAILS = {
    "anthropic.usage.cache_creation.ephemeral_1h_input_tokens": "cache_write_1h",
    "anthropic.usage.server_tool_use.web_search_requests": "web_searches",
}

# logfire keeps the provider's own usage object, as JSON, and only that tells the lifetimes of cache writes apart.
RAW_USAGE = "gen_ai.usage.raw"
RAW_LONG_CACHE_WRITES = r'"ephemeral_1h_input_tokens": ?(?P<tokens>[1-9]\d{0,9})'

# A span that names one of these is a model call even where it has no usage, as for a stream that was cut.
CALL_OPERATION = (names.OPERATION, "openinference.span.kind")
CALL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings", "LLM", "EMBEDDING")
