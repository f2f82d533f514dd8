"""Spans from other instrumentors: priced, joined to their task, and counted once."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.books import Books
from support.needs import shared
from support.orders import each_order
from support.otlp import HOUR, NOW, SECOND, request, span

START = NOW - HOUR
SONNET = {"model": "claude-sonnet-4-6", "provider": "anthropic"}


def peer_requests(name):
    """Each library's spans from a recording, moved to an hour ago and given a task."""
    recording = json.loads(shared(f"data/peer-spans/{name}.json").read_text())
    scopes = [scope for resource in recording["resourceSpans"] for scope in resource["scopeSpans"]]
    shift = START - int(scopes[0]["spans"][0]["startTimeUnixNano"])
    for scope in scopes:
        spans = []
        for one in scope["spans"]:
            values = {entry["key"]: next(iter(entry["value"].items())) for entry in one["attributes"]}
            start, end = int(one["startTimeUnixNano"]), int(one["endTimeUnixNano"])
            spans.append(
                span(
                    {
                        key: int(value) if kind == "intValue" else value
                        for key, (kind, value) in values.items()
                        if kind != "arrayValue"
                    },
                    task="T",
                    trace=int(one["traceId"], 16),
                    id=int(one["spanId"], 16),
                    parent=int(one.get("parentSpanId") or "0", 16),
                    start=start + shift,
                    seconds=(end - start) / SECOND,
                )
            )
        yield request(spans, scope["scope"]["name"])


@pytest.mark.parametrize(
    ("name", "calls", "usd"),
    [
        # Without the split by lifetime, every cache write is priced as a five-minute one.
        ("official", 2, 0.005675),
        ("openllmetry", 2, 0.005675),
        ("openinference", 2, 0.005675),
        ("openlit", 2, 0.005675),
        ("logfire", 2, 0.005975),
        ("anthropic-native", 1, 0.002475),
        ("official-plus-native", 1, 0.002475),
    ],
)
def test_recorded_spans_of_each_library(books, name, calls, usd):
    for body in peer_requests(name):
        assert books.send_request(body).spans == 0
        books.total()
    total, with_openai = books.total(), calls - 1
    assert (total["calls"], total["usd"], total["unpriced_calls"]) == (calls, usd, 0)
    kinds = [total["tokens"][kind] for kind in ("input", "cache_write", "cache_read", "output")]
    assert kinds == [100 + 200 * with_openai, 700, 2000 + 800 * with_openai, 200 * calls]
    assert (sum(total["usd_by_kind"].values()), total["usd_by_kind"]["fees"]) == (pytest.approx(usd, abs=1e-12), 0)


def test_whether_input_includes_the_cache_is_read_from_the_total(books):
    books.send(
        span(task="inclusive", input=130_213, cache_read=128_955, cache_write=1253, **SONNET),
        span({"gen_ai.usage.total_tokens": 6100}, task="exclusive", input=5000, cache_read=1000, output=100, **SONNET),
    )
    assert (books.task("inclusive")["tokens"]["input"], books.task("inclusive")["usd"]) == (5, 0.04340025)
    assert books.task("exclusive")["tokens"]["input"] == 5000


def test_a_call_takes_its_task_from_an_ancestor_whenever_that_arrives(new_store):
    total = each_order(
        new_store,
        ("app", span({"session.id": "S-1"}, trace=1, id=1, role="evaluator", failed=True)),
        ("http", span(trace=1, id=2, parent=1)),
        ("llm", span(trace=1, id=3, parent=2, input=10_000, **SONNET)),
    )
    assert (total["tasks"], total["runs"], total["usd"], total["unattributed_usd"]) == (1, 1, 0.03, 0)
    assert total["usd_by_work"]["evaluators"] == 0.03


def test_the_inner_of_two_reports_counts(new_store):
    total = each_order(
        new_store,
        ("framework", span(task="T", trace=1, id=1, input=10_000, seconds=3, response="run-7", **SONNET)),
        ("http", span(trace=1, id=2, parent=1)),
        ("sdk", span(trace=1, id=3, parent=2, input=10_000, cache_read=8000, response="msg_1", **SONNET)),
    )
    assert (total["calls"], total["usd"], total["unattributed_usd"]) == (1, 0.0084, 0)


def test_a_parent_that_sums_its_children_is_not_counted_again(books):
    books.send(span(task="T", trace=1, id=1, input=29_899, **SONNET), library="agent")
    assert books.total()["tokens"]["input"] == 29_899
    for tokens in (3031, 4421, 10_709, 11_738):
        books.send(span(trace=1, parent=1, input=tokens, **SONNET), library="agent")
        books.total()
    assert (books.total()["tokens"]["input"], books.total()["calls"]) == (29_899, 4)


def test_ours_wins_over_reports_beside_it_and_in_other_traces(new_store):
    call = {"response": "msg_1", "input": 100, "output": 20, **SONNET}
    total = each_order(
        new_store,
        ("taskcost", span(task="T", record="r", trace=1, seconds=5, usd=0.5, **call)),
        ("native", span(trace=2, start=START + SECOND, **call)),
        ("no-ids", span(trace=1, seconds=6, **call | {"response": None})),
    )
    assert (total["calls"], total["usd"], total["unattributed_usd"]) == (1, 0.5, 0)


def test_real_calls_that_share_a_response_id_each_count(books):
    call = {"task": "T", "response": "chatcmpl-1", "input": 10_000, **SONNET}
    books.send(span(seconds=10, **call), span(start=START + SECOND, seconds=3, **call), library="outer")
    assert books.total()["calls"] == 2
    inside = START + 1000
    books.send(span(start=inside, seconds=9, **call), span(start=inside + SECOND, seconds=2, **call), library="inner")
    books.send(span(start=START + 60 * SECOND, **call), library="third")
    assert (books.total()["calls"], books.total()["usd"]) == (3, 0.09)


def test_a_call_made_inside_another_real_call_counts(books):
    books.send(
        span(task="T", trace=1, id=1, response="a", input=10_000, output=5, **SONNET),
        span(trace=1, id=2, parent=1, response="b", input=20_000, output=50, **SONNET),
    )
    assert books.total()["calls"] == 2


def test_a_call_without_usage_is_unpriced_unless_another_library_has_the_usage(books):
    chat = {"gen_ai.operation.name": "chat"}
    books.send(span(chat, task="T", trace=1, id=2, parent=1, **SONNET), library="cut-stream")
    assert (books.total()["calls"], books.total()["unpriced_calls"]) == (1, 1)
    books.send(span(task="T", trace=1, id=1, input=10_000, **SONNET), library="framework")
    assert (books.total()["calls"], books.total()["unpriced_calls"], books.total()["usd"]) == (1, 0, 0.03)


def test_the_finished_version_of_a_record_replaces_its_estimate(new_store):
    same = {"record": "background-1", "kind": "call", **SONNET}
    total = each_order(
        new_store,
        ("taskcost", span({"taskcost.usage.estimated": True}, task="T", input=50, **same)),
        ("taskcost", span(input=10_000, seconds=300, **same)),
        ("taskcost", span(task="poller", input=10_000, seconds=400, **same)),
    )
    assert (total["calls"], total["usd"], total["estimated_calls"], total["unattributed_usd"]) == (1, 0.03, 0, 0)


def test_a_call_billed_in_parts_is_one_call_and_each_model_has_its_own_spend(books):
    parts = [
        {"gen_ai.response.model": model, "gen_ai.usage.input_tokens": tokens, "taskcost.cost.usd": usd}
        for model, tokens, usd in (("small", 100, 0.25), ("advisor", 300, 0.5))
    ]
    whole = {"task": "T", "model": "small", "input": 400, "usd": 0.75}
    books.send(span({"taskcost.call.parts": json.dumps(parts)}, record="a", **whole))
    report = books.report(by="model")
    assert {group["key"]["model"]: group["usd"] for group in report["groups"]} == {"advisor": 0.5, "small": 0.25}
    books.send(span({"taskcost.call.parts": json.dumps(parts[:1])}, record="b", **whole))
    assert (books.total()["calls"], books.total()["usd"]) == (2, 1.5)


def test_no_prompt_text_enters_the_ledger(books):
    secret = dict.fromkeys(("gen_ai.input.messages", "input.value", "gen_ai.prompt.0.content"), "my card is 4111")
    one = span(secret, task="T", input=10, **SONNET)
    one.name = "my card is 4111"
    books.send(one)
    assert "4111" not in str(books.sql("SELECT * FROM observation")[0] | {"id": 0, "start_ns": 0, "end_ns": 0})


NODES = st.lists(
    st.fixed_dictionaries(
        {
            "parent": st.integers(0, 6),
            "library": st.sampled_from(["taskcost", "a", "b"]),
            "input": st.sampled_from([None, 1000, 1000, 3000]),
            "response": st.sampled_from([None, "x", "y"]),
            "seconds": st.integers(1, 5),
            "kind": st.sampled_from([None, None, None, "task", "run", "tool"]),
            "model": st.sampled_from(["gpt-4o", "gpt-4o", "gpt-4o-mini"]),
        }
    ),
    min_size=2,
    max_size=6,
)


@settings(max_examples=20)
@given(nodes=NODES, chance=st.randoms())
def test_any_tree_gives_the_same_total_span_by_span_as_at_once(tmp_path_factory, nodes, chance):
    spans = [("app", span(task="T", trace=1, id=100))]
    for number, node in enumerate(nodes, 1):
        parent = node["parent"] if 0 < node["parent"] < number else 100
        record = f"record-{number}" if node["library"] == "taskcost" else None
        facts = {key: node[key] for key in ("input", "response", "seconds", "kind", "model")}
        spans.append((node["library"], span(trace=1, id=number, parent=parent, record=record, **facts)))
    totals = []
    for one_by_one in (False, True):
        books = Books(str(tmp_path_factory.mktemp("tree") / "ledger.duckdb"))
        for library, one in chance.sample(spans, len(spans)):
            books.send(one, library=library)
            if one_by_one:
                books.processor.ledger.catch_up()
        totals.append(books.total())
        books.processor.close()
    assert totals[0] == totals[1]
    assert totals[0]["unattributed_usd"] == 0
    assert (totals[0]["calls"] > 0) == any(node["input"] or (node["response"] and not node["kind"]) for node in nodes)


def test_a_sum_with_a_response_id_of_its_own_is_still_a_sum(books):
    books.send(
        span(task="T", trace=1, id=1, response="run-1", input=3000, output=300, model="gpt-4o"),
        span(trace=1, parent=1, response="r1", input=1000, output=100, model="gpt-4o"),
        span(trace=1, parent=1, response="r2", input=2000, output=200, model="gpt-4o"),
    )
    assert (books.total()["calls"], books.total()["usd"]) == (2, 0.0105)


def test_a_call_keeps_its_cost_over_a_small_call_to_another_model(books):
    books.send(
        span(task="T", trace=1, id=1, input=3000, output=300, model="gpt-4o"),
        span(trace=1, parent=1, input=10, model="text-embedding-3-small"),
    )
    assert (books.total()["calls"], books.total()["usd"]) == (2, 0.0105002)


def test_a_record_takes_its_task_from_another_record(new_store):
    total = each_order(
        new_store,
        ("sender", span(task="T", kind="task", record="a", trace=1, id=1)),
        ("sender", span(usd=1.0, record="b", trace=1, parent=1)),
    )
    assert (total["usd"], total["unattributed_usd"]) == (1, 0)


@pytest.mark.parametrize("own_id", [None, "run-1"])
@pytest.mark.parametrize(
    ("asked", "answered"),
    [("claude-haiku-4-5", "claude-haiku-4-5-20251001"), ("openai/gpt-4o", "gpt-4o-2024-08-06"), ("prod", "gpt-4o")],
)
def test_a_sum_is_known_despite_the_cache_an_alias_and_other_calls_beneath_it(books, asked, answered, own_id):
    others = [None, {"model": "text-embedding-3-small"}, {"model": "gpt-4o-mini", "output": 7}]
    for trace, (cached, other) in enumerate(itertools.product((0, 8000), others), 1):
        place = {"trace": trace, "parent": 1}
        call = {"model": asked, "input": 10_000, "cache_read": cached, **place}
        calls = [span({"gen_ai.response.model": answered}, output=n, response=f"r{n}", **call) for n in (200, 300)]
        calls += [span(input=12, response="other", **place, **other)] if other else []
        books.send(span(task=trace, trace=trace, id=1, model=asked, input=20_000, output=500, response=own_id), *calls)
        assert books.task(trace)["calls"] == len(calls)
        assert books.task(trace)["tokens"]["input"] == 20_000 - 2 * cached + 12 * bool(other)


@pytest.mark.parametrize(
    ("outer", "inner", "calls"),
    [
        ("gpt-4o", "gpt-4o-mini", 2),
        ("gpt-4o-mini", "gpt-4o", 2),
        ("gpt-4", "gpt-4.1", 2),
        ("claude-sonnet-4", "claude-sonnet-4-5", 2),
        ("openai:gpt-4o", "gpt-4o-2024-08-06", 1),
        ("claude-3-5-haiku-latest", "us.anthropic.claude-3-5-haiku-20241022-v1:0", 1),
        ("anthropic/claude-3.5-haiku", "claude-3-5-haiku@20241022", 1),
        ("models/gemini-2.5-flash", "gemini-2.5-flash-preview-05-20", 1),
        ("mistral", "mistral:latest", 1),
    ],
)
def test_names_are_one_model_only_if_they_differ_in_provider_or_version(books, outer, inner, calls):
    for trace, source in enumerate((None, "estimated"), 1):
        books.send(
            span(task=trace, trace=trace, id=1, model=outer, input=10_000, output=500),
            span({"gen_ai.tool.name": "summarise"}, trace=trace, id=2, parent=1),
            span(trace=trace, parent=2, model=inner, input=100, output=10, source=source),
        )
        assert books.task(trace)["calls"] == calls


@pytest.mark.parametrize(("unmetered_in", "metered_in"), [(0, 0), (0, 1), (2, 0)], ids=["beside", "around", "inside"])
def test_a_call_without_usage_is_not_taken_for_a_call_to_another_model(new_store, unmetered_in, metered_in):
    chat = {"gen_ai.operation.name": "chat"}
    total = each_order(
        new_store,
        ("one", span(chat, task="T", trace=1, id=1, parent=unmetered_in, model="gpt-4o", seconds=10)),
        ("two", span(task="T", trace=1, id=2, parent=metered_in, input=10_000, **SONNET)),
    )
    assert (total["calls"], total["unpriced_calls"], total["usd"]) == (2, 1, 0.03)


def test_reports_side_by_side_are_one_call_though_only_one_sees_the_cache(books):
    call = {"task": "T", "trace": 1, "input": 10_000, "output": 10, **SONNET}
    books.send(span(seconds=2, **call), library="framework")
    books.send(span(cache_read=8000, **call), library="sdk")
    assert (books.total()["calls"], books.total()["usd"]) == (1, 0.00855)


def test_a_sum_in_dollars_alone_is_a_sum(books):
    calls = [span(trace=1, parent=1, model="gpt-4o", usd=usd) for usd in (0.25, 0.5)]
    books.send(span(task="T", trace=1, id=1, model="router", usd=0.75), *calls)
    assert (books.total()["calls"], books.total()["usd"]) == (2, 0.75)


@pytest.mark.parametrize("record", [None, "verdict-1"])
def test_a_judge_beneath_an_outcome_takes_its_task(new_store, record):
    total = each_order(
        new_store,
        ("app", span(task="T", usd=1.0)),
        ("app", span(task="T", kind="outcome", outcome="accepted", role="evaluator", record=record, trace=1, id=1)),
        ("llm", span(trace=1, parent=1, usd=0.5)),
    )
    assert (total["usd_per_success"], total["usd_by_work"]["evaluators"], total["unattributed_usd"]) == (1.5, 0.5, 0)


def test_a_bare_outcome_adds_no_time_run_or_task(books):
    told = {"kind": "outcome", "outcome": "accepted", "trace": 1}
    books.send(span(task="T", run="review", start=START - HOUR, seconds=7200, **told), span(task="never ran", **told))
    books.total()
    books.send(span(task="T", trace=1, usd=1.0))
    assert (books.total()["tasks"], books.total()["runs"], books.task("T")["seconds"]) == (1, 1, 1)


ONLY_A_TOTAL = {"gen_ai.usage.total_tokens": 5000}


@pytest.mark.parametrize(
    ("facts", "calls"),
    [
        ({"attributes": ONLY_A_TOTAL}, 1),
        ({"attributes": ONLY_A_TOTAL, "kind": "tool"}, 1),
        ({"response": "r1"}, 1),
        ({"response": "r1", "failed": True}, 1),
        ({"attributes": {"gen_ai.operation.name": "create_agent"}, "response": "r1"}, 0),
        ({}, 0),
    ],
)
def test_a_reply_that_cannot_be_priced_is_an_unpriced_call_until_its_usage_arrives(books, facts, calls):
    books.send(span(task="T", trace=1, id=1, **facts, **SONNET))
    assert (books.total()["calls"], books.total()["unpriced_calls"]) == (calls, calls)
    books.send(span(trace=1, parent=1, response="r1", input=10_000, **SONNET), library="sdk")
    assert (books.total()["calls"], books.total()["unpriced_calls"], books.total()["usd"]) == (1, 0, 0.03)


@pytest.mark.parametrize("records", [(None, None), ("tool", "call")])
def test_usage_on_a_tool_is_a_call_unless_it_repeats_one(books, records):
    call = {"task": "T", "trace": 1, "input": 10_000, **SONNET}
    books.send(span(kind="tool", id=1, record=records[0], **call))
    assert (books.total()["calls"], books.total()["usd"]) == (1, 0.03)
    books.send(span(parent=1, record=records[1], **call))
    assert (books.total()["calls"], books.total()["usd"]) == (1, 0.03)
