"""How each library is installed and switched on: no content capture, no telemetry of its own, no price download."""

import json
import tempfile

from support.provider import CLAUDE, GPT

PEER_PACKAGES = {
    "OpenTelemetry GenAI": (
        "opentelemetry-instrumentation-genai-openai",
        "opentelemetry-instrumentation-genai-anthropic",
    ),
    "OpenLLMetry": ("opentelemetry-instrumentation-openai", "opentelemetry-instrumentation-anthropic"),
    "OpenInference": ("openinference-instrumentation-openai", "openinference-instrumentation-anthropic"),
    "openlit": ("openlit",),
}
ENVIRONMENT = {
    "ANTHROPIC_OPEN_TELEMETRY": "false",  # the Anthropic SDK's own spans would be charged to everyone
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "NO_CONTENT",
    "OTEL_LOGS_EXPORTER": "none",
    "OTEL_METRICS_EXPORTER": "none",
    "TRACELOOP_TRACE_CONTENT": "false",
    "TRACELOOP_TELEMETRY": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_TELEMETRY": "False",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
}


def _taskcost(tracer_provider):
    import taskcost

    taskcost.instrument(tracer_provider=tracer_provider)


def _official(tracer_provider):
    from opentelemetry.instrumentation.genai import anthropic, openai

    for instrumentor in (openai.OpenAIInstrumentor, anthropic.AnthropicInstrumentor):
        instrumentor().instrument(tracer_provider=tracer_provider)


def _openllmetry(tracer_provider):
    from opentelemetry.instrumentation import anthropic, openai

    for instrumentor in (openai.OpenAIInstrumentor, anthropic.AnthropicInstrumentor):
        instrumentor().instrument(tracer_provider=tracer_provider)


def _openinference(tracer_provider):
    from openinference.instrumentation import TraceConfig, anthropic, openai

    hidden = ("inputs", "outputs", "input_messages", "output_messages", "llm_tools")
    config = TraceConfig(**{f"hide_{name}": True for name in hidden})
    for instrumentor in (openai.OpenAIInstrumentor, anthropic.AnthropicInstrumentor):
        instrumentor().instrument(tracer_provider=tracer_provider, config=config)


def _openlit(tracer_provider):
    """It takes the global tracer provider, and downloads its prices unless it is given a file."""
    import openlit
    from openlit._instrumentors import MODULE_NAME_MAP

    with tempfile.NamedTemporaryFile("w", suffix=".json") as prices:
        json.dump(
            {"chat": {model: {"promptPrice": 0.001, "completionPrice": 0.005} for model in (GPT, CLAUDE)}}, prices
        )
        prices.flush()
        openlit.init(
            pricing_json=prices.name,
            capture_message_content=False,
            disable_metrics=True,
            disable_events=True,
            disabled_instrumentors=sorted(MODULE_NAME_MAP.keys() - {"openai", "anthropic"}),
        )


INSTRUMENT = {
    "taskcost": _taskcost,
    "OpenTelemetry GenAI": _official,
    "OpenLLMetry": _openllmetry,
    "OpenInference": _openinference,
    "openlit": _openlit,
}
