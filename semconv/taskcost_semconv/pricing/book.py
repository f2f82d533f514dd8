"""Chooses the rates for a call: the user's price file first, then the list."""

import os
from decimal import Decimal
from pathlib import Path

from taskcost_semconv.cost import UNPRICED, Cost
from taskcost_semconv.pricing import listed, overrides
from taskcost_semconv.pricing.rates import Price, Rates
from taskcost_semconv.times import SECOND, to_datetime
from taskcost_semconv.usage import Usage

# List prices change only on the half hour: at midnight, or at the edge of an off-peak window.
_SLOT = 1800 * SECOND
_MAX_REMEMBERED = 8192
# The list has no regional rates. Anthropic and OpenAI add a tenth on recent models, so that is the estimate.
_REGIONAL_UPLIFT = Decimal("1.1")

type _Key = tuple[str | None, str | None, str | None, str | None, str | None, int]


class PriceBook:
    """Prices calls, resolving the rates once for each model, tier and half hour. Safe to share between threads."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = path
        self._overrides = overrides.read(path) if path else overrides.Overrides()
        self._resolved: dict[_Key, Rates | None] = {}

    @classmethod
    def from_environment(cls) -> PriceBook:
        return cls(os.environ.get("TASKCOST_PRICES"))

    def cost(
        self, usage: Usage, provider: str | None, request_model: str | None, response_model: str | None, at_ns: int
    ) -> Cost:
        rates = self.rates(provider, request_model, response_model, usage.tier, usage.region, at_ns)
        return UNPRICED if rates is None else rates.cost(usage)

    def rates(
        self,
        provider: str | None,
        request_model: str | None,
        response_model: str | None,
        tier: str | None,
        region: str | None,
        at_ns: int,
    ) -> Rates | None:
        key = (provider, request_model, response_model, tier, region, at_ns // _SLOT)
        try:
            return self._resolved[key]
        except KeyError:
            if len(self._resolved) >= _MAX_REMEMBERED:
                self._resolved.clear()
            rates = self._resolved[key] = self._resolve(*key)
            return rates

    def _resolve(
        self,
        provider: str | None,
        request_model: str | None,
        response_model: str | None,
        tier: str | None,
        region: str | None,
        slot: int,
    ) -> Rates | None:
        at = to_datetime(slot * _SLOT)
        tier, region = (None if name in overrides.STANDARD else name for name in (tier, region))
        provider = seller = provider.lower() if provider else None
        # The user's word on a deployment beats the name in the reply, which beats the name in the request.
        named = [name for name in (request_model, response_model) if name]
        # On Bedrock, though, only the request has the prefix that sets the price.
        models = named if provider == "aws.bedrock" else named[::-1]
        if alias := next(filter(None, (self._overrides.aliases.get(name.lower()) for name in named)), None):
            models, seller = [alias.model], alias.provider or provider
        listing = next(filter(None, (listed.look_up(seller, model, tier, at) for model in models)), None)
        if listing is None and alias and not alias.provider:
            listing = listed.look_up(None, alias.model, tier, at)
        custom_names = named + models + ([listing.model_id] if listing else [])
        facts = {("provider", provider), ("tier", tier and tier.lower()), ("region", region and region.lower())}
        if listing and listing.right_provider:  # as "azure" for "azure.ai.openai"
            facts.add(("provider", listing.provider_id))
        custom = self._overrides.price_for(custom_names, at.date(), facts)
        if listing is None and custom is None:
            return None

        prices: dict[str, Price] = {}
        source, right_tier, right_region = "listed", not tier, not region
        if listing:
            discounts = self._overrides.discounts
            discount = discounts.get(provider or "", discounts.get(listing.provider_id, discounts.get("*", Decimal(0))))
            prices = _scaled(listing.prices, 1 - discount)
            source = "custom" if discount else source
            source = source if listing.right_provider or alias else "estimated"
            right_tier = listing.right_tier
        if custom:
            prices |= custom.prices
            source = "custom"
            right_tier = not tier or "tier" in custom.conditions
            right_region = not region or "region" in custom.conditions
        if not right_region:
            prices = _scaled(prices, _REGIONAL_UPLIFT)
        source = source if right_tier and right_region else "estimated"
        return Rates(prices, source, listing.doubtful if listing else frozenset({"output"}))


def _scaled(prices: dict[str, Price], factor: Decimal) -> dict[str, Price]:
    return {name: tuple((start, dollars * factor) for start, dollars in price) for name, price in prices.items()}
