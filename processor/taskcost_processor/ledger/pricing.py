"""Prices a call from the columns that the ledger keeps, on arrival or again later."""

import contextlib

from taskcost_processor.ledger.packed import BEFORE_NAME, BEFORE_VALUE, unpack
from taskcost_semconv.cost import Cost
from taskcost_semconv.pricing import PriceBook
from taskcost_semconv.usage import Usage

# The arguments of `price`, as columns of an observation.
PRICED_FROM = (
    "provider",
    "request_model",
    "model",
    "start_ns",
    "details",
    "input_tokens",
    "cache_write_tokens",
    "cache_read_tokens",
    "output_tokens",
    "reasoning_tokens",
)
# Ends the `details` of a call whose cost is another library's reckoning, which the user's own prices beat.
RECKONED = f"{BEFORE_NAME}reckoned{BEFORE_VALUE}true"
_MAX_DETAIL = 1e12


def price(
    book: PriceBook,
    provider: str | None,
    request_model: str | None,
    model: str | None,
    start_ns: int,
    details: str | None,
    *tokens: int,
) -> Cost:
    uncached, cache_write, cache_read, output, reasoning = tokens
    usage = Usage(uncached, cache_write, cache_read, output, reasoning)
    if not details:
        return book.cost(usage, provider, request_model, model, start_ns)
    further = unpack(details)
    usage.tier, usage.region = further.pop("tier", None), further.pop("region", None)
    estimated = further.pop("estimated", "false") != "false"
    for name, text in further.items():
        with contextlib.suppress(ValueError):
            if 0 <= float(text) <= _MAX_DETAIL:
                usage.add_detail(name, float(text))
    cost = book.cost(usage, provider, request_model, model, start_ns)
    return cost.estimated() if estimated else cost
