"""Whatever a sender puts in a span, the processor stores or refuses that span, and can still report."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from support.otlp import HOUR, NOW, request, span
from taskcost_processor.errors import UserError
from taskcost_processor.receive import vocabulary
from taskcost_processor.receive.normalise import Normaliser
from taskcost_semconv import attributes as names
from taskcost_semconv.pricing import PriceBook

KEYS = st.sampled_from(
    [
        *names.MEANINGS,
        *(f"{names.USAGE}{detail}" for detail in ("web_searches", "cache_write_1h", "input", "\x1e\x1f", "\0")),
        *(*vocabulary.TOTAL, *vocabulary.LIBRARY_COST, vocabulary.RAW_USAGE, f"{names.TAG}a", ""),
    ]
)
WORDS = (
    "",
    "call",
    "tool",
    "run",
    "accepted",
    "estimated",
    "unpriced",
    "gpt-4o",
    "25",
    "nan",
    "1e400",
    "\0",
    "\x1e",
    "[{}]",
)
VALUES = st.one_of(
    st.fixed_dictionaries({"string_value": st.sampled_from(WORDS) | st.text(max_size=5)}),
    st.fixed_dictionaries({"int_value": st.integers(0, 1000) | st.integers(-(2**63), 2**63 - 1)}),
    st.fixed_dictionaries({"double_value": st.floats()}),
    st.sampled_from([{}, {"bool_value": True}, {"bytes_value": b"\xff"}, {"array_value": {"values": [{}]}}, None]),
)
TIMES = st.sampled_from([NOW, NOW, NOW, NOW - 1, 0, 1, 2**62 - 1, 2**63, 2**64 - 1])
SPANS = st.builds(
    Span,
    trace_id=st.sampled_from([b"t" * 16] * 4 + [b"", b"short"]),
    span_id=st.sampled_from([b"a" * 8, b"b" * 8, b"\xff" * 8, b"c" * 8, b""]),
    parent_span_id=st.sampled_from([b"a" * 8, b"b" * 8, b""]),
    start_time_unix_nano=TIMES,
    end_time_unix_nano=TIMES,
    attributes=st.lists(st.fixed_dictionaries({"key": KEYS, "value": VALUES}), max_size=6),
)


@settings(max_examples=25)
@given(spans=st.lists(SPANS, min_size=10, max_size=30))
def test_odd_spans_never_cost_a_good_one(books, spans):
    for odd in spans[::2]:
        odd.attributes.extend(span(task="odd", model="gpt-4o", input=5).attributes)
        odd.attributes.reverse()
    before = sum(group["calls"] for group in books.report(by="type")["groups"] if group["key"]["type"] == "plain")
    assert books.send(*spans, span(task="good", type="plain", usd=1.0)).spans <= len(spans)
    assert books.task("good")["usd"] == before + 1
    total = books.total(since="1970-01-01", by="model,tag:a")
    assert min(*total["tokens"].values(), *total["usd_by_kind"].values()) >= 0


GOOD = request([span({f"{names.TAG}a": "b"}, task="T", model="gpt-4o", input=5, outcome="accepted")] * 2)


@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(0, len(GOOD) - 1), st.integers(0, 255)), max_size=4), st.integers(0, 3))
def test_damaged_bytes_are_read_or_refused(changes, cut):
    body = bytearray(GOOD)
    for position, byte in changes:
        body[position] = byte
    try:
        batch, _ = Normaliser(PriceBook())([bytes(body[: len(body) - cut])])
    except UserError as error:
        assert "not an OTLP trace request" in str(error)
    else:
        batch.observations.validate(full=True)
        assert len(batch.observations) <= 2


@pytest.mark.parametrize("body", [b"", b"\x0a\x00", b"\x0a\x02\x12\x00", b"\x0a\x04\x12\x02\x12\x00"])
def test_empty_messages(body):
    assert Normaliser(PriceBook())([body]).batch.size == 0


def test_text_that_is_not_utf8_and_counts_sent_as_text(books):
    body = request([span(task="T-??", model="gpt-4o", input="1000")]).replace(b"??", b"\xff\x00")
    assert books.send_request(body).spans == 0
    assert books.task("T-\\xff\0")["usd"] == 0.0025


@pytest.mark.parametrize("unit", [10**3, 10**6, 10**9], ids=["microseconds", "milliseconds", "seconds"])
def test_a_time_in_another_unit_is_refused_and_leaves_its_task_in_the_report(books, unit):
    refused = books.send(span(task="T", usd=1.0), span(task="T", usd=2.0, start=(NOW - HOUR) // unit, seconds=0))
    assert refused.spans == 1 and "nanoseconds" in refused.message
    assert (books.total()["tasks"], books.total()["usd"]) == (1, 1)


@pytest.mark.parametrize(
    ("sent", "task_id"), [(7.0, 7), (12345678901.0, 12345678901), (-1e15, -(10**15)), (1.5, "1.5"), (1e30, "1e+30")]
)
def test_an_id_sent_as_a_double_joins_its_verdict(books, sent, task_id):
    books.send(span(task=sent, usd=1.0))
    books.judge(task_id, "accepted")
    assert books.total()["usd_per_success"] == 1
