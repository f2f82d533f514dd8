"""List prices, from the data that genai-prices bundles. It takes 0.2 s and 32 MB, so it is imported on first use."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from taskcost_semconv.pricing.rates import Price
from taskcost_semconv.pricing.units import UNITS

# The GenAI conventions' provider names, where the library does not know them.
_LIBRARY_IDS = {"azure.ai.openai": "azure", "azure.ai.inference": "azure", "az.ai.openai": "azure", "x_ai": "x-ai"}
_OTHER_NAMES = (*_LIBRARY_IDS, "aws.bedrock", "gcp.gemini", "gcp.vertex_ai", "mistral_ai", "huggingface", "crusoe")
_SELF_HOSTED = frozenset({"ollama", "vllm"})
# Google charges audio input as text unless it lists a rate; the others charge more, and the library has gaps there.
_DOUBTFUL_ON_GOOGLE = frozenset({"cache_write_1h", "output_audio"})
_DOUBTFUL = _DOUBTFUL_ON_GOOGLE | {"input_audio", "cache_read_audio"}


class Listing(NamedTuple):
    provider_id: str
    model_id: str
    prices: dict[str, Price]
    right_provider: bool  # else another provider's price for a model of this name
    right_tier: bool  # else the standard tier's price
    doubtful: frozenset[str]


def look_up(provider: str | None, model: str, tier: str | None, at: datetime) -> Listing | None:
    if provider in _SELF_HOSTED:
        return None
    provider_id = _LIBRARY_IDS.get(provider or "", provider)
    if tier == "decisions" and (listing := look_up("openai-decisions", model, None, at)):
        return listing
    found = _find(provider_id or _seller_by_name(model), model)
    # OpenAI's client reaches any server, and OpenAI does not serve its open-weight models.
    right_provider = found is not None and not (provider_id == "openai" and "gpt-oss" in model.lower())
    if found is None and provider and not _sells_its_own_models(provider_id):
        found = _find(None, model)
        if found and found[0].id == "zhipuai":  # its list for China, converted; the same maker has one in dollars
            found = _find("zai", model) or found
    if found is None:
        return None
    seller, info = found
    context = {"service_tier": tier, "speed": tier, "processing": tier} if tier else {}
    right_tier = not tier or any(
        variant.when.items() <= context.items() and (variant.constraint is None or variant.constraint.active(at))
        for variant in info.price_variants or ()
    )
    # The library applies a tier's price only for the provider that lists the model, not for a reseller.
    if tier and not any(info is own for own in seller.models):
        context, right_tier = {}, False
    listed = vars(info.get_prices(at, context))
    prices = {
        name: _steps(listed[key])
        for name, unit in UNITS.items()
        for key in reversed(unit.library_keys)
        if listed.get(key) is not None
    }
    if not prices and any(price is not None for price in listed.values()):
        return None  # billed only by a unit that is not metered here
    doubtful = _DOUBTFUL_ON_GOOGLE if seller.id == "google" else _DOUBTFUL
    return Listing(seller.id, info.id, prices, right_provider, right_tier, doubtful)


def sellers() -> list[str]:
    """Every name for a provider whose calls can have a list price."""
    from genai_prices.data_snapshot import get_snapshot

    return [*(seller.id for seller in get_snapshot().providers), *_OTHER_NAMES]


def _seller_by_name(model: str) -> str | None:
    """For the forms of name that the library cannot place by itself."""
    if re.match(r"arn:aws|(\w+(-gov)?\.)?(anthropic|amazon|meta|mistral|cohere|deepseek|qwen)\.", model):
        return "aws"
    if model.startswith(("text-embedding-3", "text-embedding-ada")):
        return "openai"
    return "litellm" if "/" in model else None  # the library's name for `provider/model`


def _find(provider_id: str | None, model: str) -> tuple[Any, Any] | None:
    from genai_prices.data_snapshot import DataSnapshot, get_snapshot

    # A snapshot remembers every name it is asked for, so a throwaway one keeps odd names from growing memory.
    snapshot = DataSnapshot(get_snapshot().providers, from_auto_update=False)
    try:
        return snapshot.find_provider_model(model, None, provider_id, None)
    except LookupError:
        return None


def _sells_its_own_models(provider_id: str | None) -> bool:
    """The OpenAI and Anthropic clients also reach gateways, so their names do not rule out another maker's model."""
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

    if provider_id in (None, "openai", "anthropic"):
        return False
    return find_provider_by_id(get_snapshot().providers, str(provider_id)) is not None


def _steps(price: Any) -> Price:
    if isinstance(price, Decimal):
        return ((-1, price),)
    return ((-1, price.base), *((tier.start, tier.price) for tier in price.tiers))
