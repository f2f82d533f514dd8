"""Reads each span's tokens and cost, and prices the calls that come without a cost."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from taskcost_processor.ledger.pricing import PRICED_FROM, RECKONED, price
from taskcost_processor.ledger.schema import TOKEN_COSTS, TOKENS
from taskcost_processor.receive import vocabulary
from taskcost_processor.receive.decode import Spans
from taskcost_processor.receive.refusals import Refusals
from taskcost_semconv import attributes as names
from taskcost_semconv.cost import UNPRICED, Cost
from taskcost_semconv.money import MAX_USD, NANOS_PER_USD
from taskcost_semconv.pricing import PriceBook

Mask = NDArray[np.bool_]

MAX_TOKENS = 10**10
TOKEN_COST_NAMES = (names.COST_INPUT, names.COST_CACHE_WRITE, names.COST_CACHE_READ, names.COST_OUTPUT)
_SOURCES = pa.array(names.COST_SOURCES)
_REPORTED, _ESTIMATED, _UNPRICED = (names.COST_SOURCES.index(name) for name in ("reported", "estimated", "unpriced"))


def one_of(texts: pa.Array, values: tuple[str, ...]) -> Mask:
    return np.asarray(pc.is_in(texts, pa.array(values)))


def read_tokens(spans: Spans, provider: pa.Array, refusals: Refusals) -> dict[str, NDArray[np.int64]]:
    def count(aliases: tuple[str, ...]) -> NDArray[np.int64]:
        return refusals.in_range(spans, aliases, MAX_TOKENS).astype(np.int64)

    given_input, output, total = count(vocabulary.INPUT), count(vocabulary.OUTPUT), count(vocabulary.TOTAL)
    written, read, reasoning = count(vocabulary.CACHE_WRITE), count(vocabulary.CACHE_READ), count(vocabulary.REASONING)
    cached = written + read
    # The conventions count the cache inside the input and reasoning inside the output, but not every library does.
    cache_apart = (cached > given_input) | (total == given_input + cached + output)
    openlit = np.asarray(pc.starts_with(spans.library, "openlit."))
    if openlit.any():
        cache_apart |= openlit & one_of(provider, ("anthropic",))
    reasoning_apart = (reasoning > output) | (total == given_input + output + reasoning)
    counts = (given_input - cached * ~cache_apart, written, read, output + reasoning * reasoning_apart, reasoning)
    return dict(zip(TOKENS, counts, strict=True))


def read_costs(
    spans: Spans, columns: dict[str, pa.Array], has_usage: Mask, is_call: Mask, book: PriceBook, refusals: Refusals
) -> dict[str, pa.Array]:
    """A cost that the sender gives is kept. Prices fill in what is missing: all of it, or its split by token kind."""

    def nanos(*aliases: str) -> NDArray[np.int64]:
        return np.rint(refusals.in_range(spans, aliases, MAX_USD) * NANOS_PER_USD).astype(np.int64)

    parts = np.array([nanos(name) for name in TOKEN_COST_NAMES])
    split = parts.sum(axis=0) + nanos(names.COST_FEES)
    given_whole = spans.has(names.COST)
    given = given_whole | (split > 0)
    total = np.where(given_whole, nanos(names.COST), split)
    reckoned = nanos(*vocabulary.LIBRARY_COST)
    stated = pc.index_in(spans.text(names.COST_SOURCE), _SOURCES).fill_null(-1).to_numpy()
    given &= (stated != _UNPRICED) | (total > 0)
    source = np.where(given, np.where(stated >= 0, stated, _REPORTED), _UNPRICED)

    # Parts that were rounded one by one may miss their whole by a few billionths.
    rounded = (
        (split > 0) & (np.abs(split - total) <= len(TOKEN_COST_NAMES)) & (parts.max(axis=0) >= len(TOKEN_COST_NAMES))
    )
    if (split != total).any():
        parts[parts.argmax(axis=0), np.arange(spans.size)] += (total - split) * rounded
        split = np.where(rounded, total, split)

    rows = np.flatnonzero((is_call & (has_usage | (reckoned > 0)) & ~(given & (split == total))) | (split > total))
    if len(rows):
        arguments = zip(*(pa.array(columns[name]).take(rows).to_pylist() for name in PRICED_FROM), strict=True)
        facts = zip(*(array[rows].tolist() for array in (has_usage, given, total, reckoned, stated)), strict=True)
        costs = [
            _decided(price(book, *row) if metered else UNPRICED, *rest)
            for row, (metered, *rest) in zip(arguments, facts, strict=True)
        ]
        amounts = np.array([cost[:5] for cost in costs], float).T
        too_dear = amounts.sum(axis=0) > MAX_USD * NANOS_PER_USD
        refusals.add(np.isin(np.arange(spans.size), rows[too_dear]), f"a call cannot cost over ${MAX_USD:,}")
        amounts[:, too_dear] = 0
        parts[:, rows], total[rows] = amounts[:4], amounts.sum(axis=0)
        source[rows] = [names.COST_SOURCES.index(cost.source) for cost in costs]
    details = columns["details"]
    if (theirs := has_usage & ~given & (source == _REPORTED)).any():
        details = pc.if_else(theirs, pc.binary_join_element_wise(details.fill_null(""), RECKONED, ""), details)
    costs_by_kind = dict(zip(TOKEN_COSTS, parts, strict=True))
    return {"cost": total, **costs_by_kind, "source": _SOURCES.take(source), "details": details}


def _decided(priced: Cost, given: bool, total: int, reckoned: int, stated: int) -> Cost:
    if given:
        return priced.as_reported(total)._replace(source=names.COST_SOURCES[_REPORTED if stated < 0 else stated])
    if reckoned and priced.source != "custom":  # the user's own prices beat another library's list
        return priced.as_reported(reckoned)
    return priced.estimated() if stated == _ESTIMATED else priced
