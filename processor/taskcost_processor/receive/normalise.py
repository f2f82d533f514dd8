"""Turns any sender's spans into observations and outcomes. Nothing but the attributes named here reaches the ledger."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from taskcost_processor.ledger.counting import ONLY_ANCESTOR
from taskcost_processor.ledger.inbox import Batch
from taskcost_processor.ledger.packed import pack
from taskcost_processor.ledger.schema import NAMED, OBSERVATION, TOKENS
from taskcost_processor.receive import vocabulary
from taskcost_processor.receive.decode import Spans
from taskcost_processor.receive.outcomes import outcomes_on_spans
from taskcost_processor.receive.parts import split_into_parts, split_off_totals
from taskcost_processor.receive.refusals import Refusals, Refused
from taskcost_processor.receive.spend import Mask, one_of, read_costs, read_tokens
from taskcost_semconv import attributes as names
from taskcost_semconv.pricing import PriceBook
from taskcost_semconv.times import LATEST, to_ns

# A `link` is any other span, kept to find ancestors. A `verdict` is one that has an outcome and says nothing of a
# run: it is work on the task only if calls turn out to lie within it.
_KINDS = pa.array([*names.KINDS, "link", "verdict"])
_TASK, _RUN, _CALL, _TOOL, _OUTCOME, _ROLLUP, _LABELS, _LINK, _VERDICT = range(len(_KINDS))
_NO_TEXT = pa.scalar(None, pa.string())
_RANDOM_ID_LENGTH = 32
_MAX_COUNT = 2**31 - 1
_EARLIEST = to_ns("2000-01-01")  # a time in a coarser unit falls in 1970, and would date its whole task


class Normalised(NamedTuple):
    batch: Batch
    refused: list[Refused]  # one for each request


class Normaliser:
    """`task_attributes` names further attributes that give a span's task id."""

    def __init__(self, book: PriceBook, task_attributes: Sequence[str] = ()) -> None:
        self._book, self._task_attributes = book, (names.TASK_ID, *task_attributes)

    def __call__(self, requests: Sequence[bytes]) -> Normalised:
        """Many requests at once cost little more than one. Raises UserError if any of them is not OTLP."""
        spans = Spans(requests)
        if not spans.size:
            return Normalised(Batch(), [Refused()] * len(requests))
        refusals = Refusals(spans.size)
        columns = _identity(spans, refusals) | self._task(spans, refusals) | _run(spans, refusals) | _call(spans)
        columns |= read_tokens(spans, columns["provider"], refusals)
        has_usage = np.logical_or.reduce([columns[name] > 0 for name in TOKENS]) | _present(columns["details"])
        used = has_usage | (spans.number(*vocabulary.TOTAL) > 0)  # a total alone cannot be priced
        kind = _kinds(spans, used)
        # A tool with usage and no price made a call. Like another library's report, it may repeat those beneath it.
        calling_tool = (kind == _TOOL) & used & ~spans.has(names.COST)
        kind = np.where(calling_tool, _CALL, kind)
        is_call, is_scope = kind == _CALL, (kind == _TASK) | (kind == _RUN)
        columns |= read_costs(spans, columns, has_usage, is_call | is_scope, self._book, refusals)
        has_total = is_scope & (used | (columns["cost"] > 0))
        is_call |= has_total
        _keep_spend_of(columns, is_call, is_call | (kind == _TOOL))
        foreign = ~spans.has(names.RECORD_ID) | calling_tool | has_total
        answered = used | (columns["cost"] > 0) | spans.has(names.COST_SOURCE) | foreign & spans.has(names.RESPONSE_ID)
        columns["calls"] = (is_call & (answered | ~spans.failed)).astype(np.int16)
        columns["library"] = _where(foreign, spans.library)
        columns["dropped"] = np.where(kind == _OUTCOME, ONLY_ANCESTOR, 0).astype(np.int16)
        columns["kind"] = _KINDS.take(kind)
        columns["ended_reason"] = _ended_reasons(spans, kind, columns["task_id"])

        # Nothing runs beneath an outcome of our SDK's.
        childless = (kind == _OUTCOME) & np.asarray(pc.equal(spans.library, vocabulary.OUR_LIBRARY))
        kept = ~refusals.mask & ~childless & (kind != _ROLLUP)
        observations = pa.table([_column(columns[field.name], field.type) for field in OBSERVATION], OBSERVATION)
        outcomes = outcomes_on_spans(spans, observations, ~refusals.mask & (kind != _ROLLUP), refusals)
        # Only our own records are split, as another library's may yet be dropped as a whole.
        parts = _where(is_call & ~foreign, spans.text(names.PARTS))
        if not kept.all():
            observations, parts = observations.filter(kept), parts.filter(kept)
        observations = split_into_parts(observations, parts)
        if has_total.any():
            observations = split_off_totals(observations)
        return Normalised(Batch(observations, outcomes), refusals.by_request(spans.request, len(requests)))

    def _task(self, spans: Spans, refusals: Refusals) -> dict[str, Any]:
        value = spans.number(names.TASK_VALUE)
        return {
            "task_id": _id_text(spans, self._task_attributes, refusals),
            "type": spans.label(names.TASK_TYPE),
            "variant": spans.label(names.TASK_VARIANT),
            "value": pa.array(value, mask=~np.isfinite(value)),
            "tags": spans.packed(names.TAG),
            "control": spans.packed(names.CONTROL),
        }


def _identity(spans: Spans, refusals: Refusals) -> dict[str, Any]:
    record_id = spans.text(names.RECORD_ID)
    ours = spans.has(names.RECORD_ID)
    high, low = spans.trace_id.T
    refusals.add(~ours & ((spans.span_id == 0) | ((high | low) == 0)), "a span needs a trace id and a span id")
    start_ns = np.where(spans.start_ns == 0, spans.end_ns, spans.start_ns)
    end_ns = np.maximum(spans.end_ns, start_ns)
    untimely = (start_ns < _EARLIEST) | (end_ns >= LATEST)
    refusals.add(untimely, "a span needs a start and an end time in Unix nanoseconds, from 2000 to 2115")
    ids = _mixed(_mixed(_mixed(_mixed(high) ^ low) ^ spans.span_id) ^ end_ns)
    ids[ours] = _hashed(record_id.drop_null())
    ids = ids & ~NAMED | ours & (np.asarray(pc.binary_length(record_id).fill_null(0)) != _RANDOM_ID_LENGTH)
    response_id, response_ids = spans.text(names.RESPONSE_ID), np.zeros(spans.size, np.int32)
    response_ids[spans.has(names.RESPONSE_ID)] = _hashed(response_id.drop_null()).astype(np.int32)
    trace_hex = pa.py_buffer(spans.trace_id.astype(">i8").tobytes().hex().encode())
    offsets = pa.py_buffer(np.arange(spans.size + 1, dtype=np.int32) * 32)
    return {
        "id": ids,
        "trace_id": pa.StringArray.from_buffers(spans.size, offsets, trace_hex),
        "span_id": spans.span_id,
        "parent_id": pa.array(spans.parent_id, mask=spans.parent_id == 0).cast(pa.string()),
        "response_id": pa.array(response_ids, mask=response_ids == 0),
        "start_ns": start_ns,
        "end_ns": end_ns,
    }


def _run(spans: Spans, refusals: Refusals) -> dict[str, Any]:
    def whole_number(name: str) -> pa.Array:
        return pa.array(refusals.in_range(spans, (name,), _MAX_COUNT).astype(np.int32), mask=~spans.has(name))

    return {
        "run_id": _id_text(spans, (names.RUN_ID,), refusals),
        "parent_run_id": _id_text(spans, (names.RUN_PARENT_ID,), refusals),
        "branch": spans.label(names.RUN_BRANCH),
        "attempt": whole_number(names.RUN_ATTEMPT),
        "expected_calls": whole_number(names.RUN_CALLS),
        "evaluator": pc.equal(spans.text(names.CALL_ROLE), "evaluator"),
    }


def _call(spans: Spans) -> dict[str, Any]:
    return {
        "provider": spans.label(*vocabulary.PROVIDER),
        "request_model": spans.label(*vocabulary.REQUEST_MODEL),
        "model": spans.label(*vocabulary.MODEL),
        "tool": spans.label(names.TOOL_NAME),
        "details": _details(spans),
    }


def _details(spans: Spans) -> pa.Array:
    details = spans.packed(names.USAGE, vocabulary.DETAILS)
    if not spans.has(vocabulary.RAW_USAGE).any():
        return details
    written = pc.extract_regex(spans.text(vocabulary.RAW_USAGE), vocabulary.RAW_LONG_CACHE_WRITES)
    return pc.coalesce(details, pc.binary_join_element_wise(pack({"cache_write_1h": ""}), written.flatten()[0], ""))


def _kinds(spans: Spans, used: Mask) -> NDArray[np.int64]:
    stated = pc.index_in(spans.text(names.KIND), _KINDS).fill_null(_LINK).to_numpy()
    if (stated != _LINK).all():
        return np.asarray(stated)
    unmetered = one_of(spans.text(*vocabulary.CALL_OPERATION), vocabulary.CALL_OPERATIONS)
    unmetered |= spans.has(*vocabulary.MODEL) & spans.has(names.RESPONSE_ID) & ~spans.has(*vocabulary.CALL_OPERATION)
    # logfire reports a stream as two spans, and only the second has the usage.
    unmetered &= ~np.asarray(pc.starts_with(spans.library, "logfire."))
    has_cost = spans.has(names.COST)
    tool = has_cost & ~used & spans.has(names.TOOL_NAME)
    verdict = spans.has(names.OUTCOME) & ~spans.has(names.RUN_ID, names.RUN_ATTEMPT, names.RUN_ENDED_REASON)
    cases = [stated != _LINK, tool, used | has_cost | unmetered, verdict]
    return np.select(cases, [stated, _TOOL, _CALL, _VERDICT], _LINK)


def _keep_spend_of(columns: dict[str, Any], is_call: Mask, spends: Mask) -> None:
    for name, values in columns.items():
        if name.endswith(("_tokens", "_cost")):
            columns[name] = values * is_call
    columns["cost"] = columns["cost"] * spends
    for name in ("source", "model"):
        columns[name] = _where(is_call, columns[name])


def _ended_reasons(spans: Spans, kind: NDArray[np.int64], task_id: pa.Array) -> pa.Array:
    stated = spans.label(names.RUN_ENDED_REASON)
    stands_for_run = (kind == _RUN) | ((kind >= _LINK) & (spans.parent_id == 0) & ~spans.has(names.RUN_ID))
    implied = pa.array(["completed", "error"]).take(pa.array(spans.failed.astype(np.int8), mask=~stands_for_run))
    return pc.coalesce(stated, _where(_present(task_id), implied))


def _id_text(spans: Spans, aliases: Sequence[str], refusals: Refusals) -> pa.Array:
    too_long = spans.longer_than(names.MAX_ID_LENGTH, *aliases)
    refusals.add(too_long, f"{aliases[0]} is over the limit of {names.MAX_ID_LENGTH} characters")
    return spans.text(*aliases)


def _where(mask: Mask, texts: pa.Array) -> pa.Array:
    return texts if texts.null_count == len(texts) else pc.if_else(pa.array(mask), texts, _NO_TEXT)


def _present(values: pa.Array) -> Mask:
    return np.asarray(values.is_valid())


def _hashed(texts: pa.Array) -> NDArray[np.int64]:
    encoded = texts.view(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(texts)).view(np.int64)


def _mixed(words: NDArray[np.int64]) -> NDArray[np.int64]:
    """A one-to-one scramble, so that ids which count up side by side do not cancel out."""
    scaled = words.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(scaled ^ (scaled >> np.uint64(29))).view(np.int64)


def _column(values: Any, arrow_type: pa.DataType) -> pa.Array:
    return values if isinstance(values, pa.Array) else pa.array(values, arrow_type)
