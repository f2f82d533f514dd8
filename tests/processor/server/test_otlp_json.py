"""OTLP/JSON is read as the stock protobuf classes would read the same request."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.backend import attributes, spans_of
from support.otlp import request, span
from support.wire import as_json
from taskcost_processor.errors import UserError
from taskcost_processor.receive.limits import check_protobuf
from taskcost_processor.receive.normalise import Normaliser
from taskcost_processor.receive.otlp_json import to_protobuf
from taskcost_semconv.pricing import PriceBook

texts, u32, u64 = st.text(max_size=5), st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1)


def having(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def one(name, values):
    return st.fixed_dictionaries({name: values})


def few(entries):
    return st.lists(entries, max_size=2)


def pairs_of(values):
    return few(having(key=texts, value=values))


pairs = pairs_of(
    st.recursive(
        one("string_value", texts | st.just("long " * 40))
        | one("bool_value", st.booleans())
        | one("int_value", st.integers(-(2**63), 2**63 - 1))
        | one("double_value", st.floats(allow_nan=False))
        | one("bytes_value", st.binary(max_size=5)),
        lambda inner: (
            one("array_value", one("values", few(inner))) | one("kvlist_value", one("values", pairs_of(inner)))
        ),
        max_leaves=3,
    )
)
ids = {"trace_id": st.binary(min_size=16, max_size=16), "span_id": st.binary(min_size=8, max_size=8)}
spans = having(
    **ids,
    parent_span_id=ids["span_id"],
    name=texts,
    kind=st.integers(0, 5),
    flags=u32,
    start_time_unix_nano=u64,
    attributes=pairs,
    dropped_attributes_count=u32,
    events=few(having(time_unix_nano=u64, name=texts, attributes=pairs)),
    links=few(having(**ids, attributes=pairs)),
    status=having(code=st.integers(0, 2), message=texts),
)
scopes = st.fixed_dictionaries(
    {"scope": having(name=texts, attributes=pairs), "schema_url": texts, "spans": few(spans)}
)
requests = few(st.fixed_dictionaries({"resource": having(attributes=pairs), "scope_spans": few(scopes)}))
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | texts
    | st.sampled_from(["-1", "1e3", "\ud83d", "ab" * 8]),
    lambda inner: few(inner) | st.dictionaries(st.sampled_from(["key", "value", "intValue", "values", "x"]), inner),
    max_leaves=4,
)


def converted(*given_spans):
    return to_protobuf(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": given_spans}]}]}).encode())


def json_span(**short):
    return as_json(request([span(**short)]))["resourceSpans"][0]["scopeSpans"][0]["spans"][0]


@pytest.fixture(scope="module")
def normalise():
    return Normaliser(PriceBook(None))


@given(requests)
def test_any_request_comes_through_whole(resource_spans):
    original = ExportTraceServiceRequest(resource_spans=resource_spans)
    body, refused = to_protobuf(json.dumps(as_json(original.SerializeToString())).encode())
    assert (ExportTraceServiceRequest.FromString(body), refused.spans) == (original, 0)


@settings(max_examples=200)
@given(st.data(), anything)
def test_whatever_is_put_anywhere_in_one_span_its_neighbours_are_stored(normalise, data, junk):
    spoilt = holder = json_span(task="spoilt", input=3, usd=0.5, failed=True) | {"links": [{"spanId": "ab" * 8}]}
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not isinstance(holder[key], dict | list) or data.draw(st.booleans()):
            break
        holder = holder[key]
    holder[key] = junk
    body, _ = converted(json_span(task="before", input=1), spoilt, junk, json_span(task="after", input=1))
    check_protobuf(body)
    assert {"before", "after"} <= set(normalise([body]).batch.observations["task_id"].to_pylist())


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.binary(max_size=3), st.integers(0, 3)), min_size=1, max_size=3))
def test_damaged_bodies_are_stored_or_refused_and_nothing_else(normalise, damage):
    whole = request([span(task="T-1", input=3, usd=0.5, model="gpt-4o", trace=1, id=1, start=10**18)])
    for body, read in ((whole, bytes), (json.dumps(as_json(whole)).encode(), lambda body: to_protobuf(body).request)):
        for position, put, cut in damage:
            body = body[: position % len(body)] + put + body[position % len(body) + cut :]
        try:
            most_spans = check_protobuf(read(body))
            assert len(normalise([read(body)]).batch.observations) <= most_spans
        except UserError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize("trace_id", ["5b8efff798038103d269b633813fc60c", "5B8EFFF798038103D269B633813FC60C"])
@pytest.mark.parametrize("count", ["25", 25, 25.0])
def test_ids_are_hex_of_either_case_and_integers_may_be_strings(trace_id, count):
    given_span = {
        "traceId": trace_id,
        "links": [{"traceId": trace_id}],
        "somethingNew": [1],
        "kind": "SPAN_KIND_CLIENT",
    }
    (read,) = spans_of([converted(given_span | {"attributes": [{"key": "n", "value": {"intValue": count}}]}).request])
    assert read.trace_id == read.links[0].trace_id == bytes.fromhex(trace_id)
    assert (attributes(read), read.kind) == ({"n": 25}, 3)


def test_each_refusal_names_its_field_and_quotes_no_value():
    deep = {"stringValue": "secret"}
    for _ in range(40):
        deep = {"arrayValue": {"values": [deep]}}
    values = (deep, {"intValue": "secret"}, {"intValue": 2.5})
    bad = [{"attributes": [{"key": "k", "value": value}]} for value in values]
    body, refused = converted({"traceId": "W47/95gDgQPSabYzgT/GDA=="}, *bad, json_span(task="kept"))
    assert (len(spans_of([body])), refused.spans) == (1, 4)
    assert refused.message.split("; ") == [
        "traceId is not valid hex of the right length",
        "an attribute is nested deeper than the limit of 32 levels",
        "intValue is not valid",
    ]


def test_half_of_a_character_does_not_cost_the_span():
    cut = json_span(task="T-1") | {"name": "cut by JavaScript \ud83d"}
    assert attributes(spans_of([converted(cut).request])[0]) == {"taskcost.task.id": "T-1"}
