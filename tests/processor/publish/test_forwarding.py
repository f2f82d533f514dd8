"""What reaches the trace backend, and what happens while it does not answer."""

import os
import subprocess
import sys
import time

import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.backend import Backend, attributes, spans_of
from support.needs import eventually
from support.otlp import request, span
from support.wire import Scrape, export
from taskcost_processor.publish.selection import REQUEST_BYTES, select

MARK = {"taskcost.forward": True}
PROMPT = "my card number is 4111"

APPLICATION = """
import os, taskcost
if os.environ.get("TRACED"):
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider, export
    trace.set_tracer_provider(provider := TracerProvider())
    exporter = OTLPSpanExporter(os.environ["TASKCOST_ENDPOINT"] + "/v1/traces")
    provider.add_span_processor(export.SimpleSpanProcessor(exporter))
taskcost.instrument()
with taskcost.task(os.environ["TASK"]), taskcost.tool("lookup", usd=0.25):
    pass
assert taskcost.flush()
"""


@pytest.fixture
def backend():
    with Backend() as started:
        yield started


def with_prompt(further=(), **short):
    made = span({"gen_ai.input.messages": PROMPT, **dict(further)}, usd=0.25, input=1, **short)
    made.events.add(name="gen_ai.user.message", attributes=[{"key": "content", "value": {"string_value": PROMPT}}])
    made.status.message = PROMPT
    return made


def tasks_in(spans):
    return sorted(attributes(each)["taskcost.task.id"] for each in spans)


def drained(serving):
    scraped = Scrape.of(serving)
    return not scraped.sum("forward_queue_requests") and not scraped.sum("processor_forward_spool_bytes")


def test_only_marked_spans_go_on_and_nothing_in_them_that_could_be_a_prompt():
    sent = ExportTraceServiceRequest.FromString(
        request([with_prompt(MARK, task="marked"), with_prompt({"taskcost.forward": False}), with_prompt()])
    )
    for key, text in (("service.name", "agent"), ("process.command_line", PROMPT)):
        sent.resource_spans[0].resource.attributes.add(key=key, value={"string_value": text})
    (kept,), whole = select([sent.SerializeToString()], "here", everything=False)
    (forwarded,) = spans_of([kept])
    assert attributes(forwarded) == {
        "taskcost.task.id": "marked",
        "taskcost.cost.usd": 0.25,
        "gen_ai.usage.input_tokens": 1,
    }
    assert (whole, PROMPT.encode() in kept, b"agent" in kept) == ([], False, True)


def test_a_loop_ends_but_a_chain_does_not_and_large_requests_are_split():
    spans = [span({"text": "x" * 10_000}) for _ in range(300)]
    first = select([request(spans)], "first", everything=True).whole
    assert len(first) == 3 and max(map(len, first)) < REQUEST_BYTES + 1000
    second = select(first, "second", everything=True).whole
    assert spans_of(second) == spans
    assert select(second, "first", everything=True) == ([], [])


def test_a_large_resource_is_not_copied_for_each_scope():
    resource = {"attributes": [{"key": "service.name", "value": {"string_value": "x" * 100_000}}]}
    scopes = [{"spans": [span(MARK), span()]} for _ in range(500)]
    body = ExportTraceServiceRequest(resource_spans=[{"resource": resource, "scope_spans": scopes}]).SerializeToString()
    for requests in select([body], "here", everything=True):
        assert len(spans_of(requests)) == 500 and sum(map(len, requests)) < len(body)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_its_own_headers_and_tls_and_no_one_elses_keys(serve, tmp_path, protocol):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    keys = {
        "TASKCOST_TOKEN": "our-token",
        "TASKCOST_FORWARD_HEADERS": "X-Api-Key=Vendor key,x-scope-orgid=7",
        "OTEL_EXPORTER_OTLP_HEADERS": "other=our-token",
    }
    with Backend(authority.issue_cert("127.0.0.1")) as backend:
        backend.answer = lambda body: 503 if len(backend.headers) == 1 else 200
        serving = serve("--forward", backend.urls[protocol], "--forward-ca", tmp_path / "ca.pem", env=keys)
        export(serving, request([span(MARK, task="T-1")]), Authorization="Bearer our-token")
        assert tasks_in(eventually(backend.spans)) == ["T-1"]
    assert backend.headers[-1].items() >= {"x-api-key": "Vendor key", "x-scope-orgid": "7"}.items()
    assert "our-token" not in f"{backend.headers} {backend.traces} {serving.log}"
    assert "Vendor key" not in serving.log


def test_in_line_the_backend_gets_each_record_once_and_none_that_was_sampled_away(serve, backend):
    serving = serve("--forward", backend.url, "--forward-all")
    for task, env in {
        "untraced": {},
        "traced": {"TRACED": "1"},
        "sampled away": {"TRACED": "1", "OTEL_TRACES_SAMPLER": "always_off"},
    }.items():
        env |= {"TASKCOST_ENDPOINT": serving.url, "TASK": task}
        subprocess.run([sys.executable, "-c", APPLICATION], env=os.environ | env, check=True)
        assert serving.task(task)["usd"] == 0.25
    eventually(lambda: drained(serving))
    assert tasks_in(backend.spans()) == ["traced"] * 3 + ["untraced"] * 3


def test_a_dead_backend_stalls_nothing_and_the_queues_outlive_a_kill_with_no_prompt_in_the_ledger(serve, backend):
    backend.answer = lambda body: 503
    serving = serve("--forward", backend.url, "--forward-all")
    theirs = with_prompt(task="T-1", outcome="accepted")
    serving.send(with_prompt(MARK, task="T-1"), theirs)
    assert serving.task("T-1")["usd"] == 0.5
    eventually(lambda: Scrape.of(serving).sum("forward_queue_requests") == 2)
    serving.kill()
    files = [path for path in serving.store.parent.rglob("*") if path.is_file()]
    (spooled,) = (path for path in files if PROMPT.encode() in path.read_bytes())
    assert (spooled.parents[1].suffix, spooled.stat().st_mode & 0o777) == (".forward", 0o600)
    backend.answer = lambda body: 200
    serving.start()
    eventually(lambda: drained(serving))
    assert theirs in backend.spans()
    assert (len(backend.spans()), len(backend.spans(rollups=True)), spooled.exists()) == (2, 1, False)


def test_a_full_queue_drops_its_oldest_traces_and_no_rollup(serve, backend):
    backend.answer = lambda body: 503
    serving = serve("--forward", backend.url, "--forward-all", "--forward-queue-mb=0.05")
    serving.send(span(task="judged", usd=0.25, input=1, outcome="accepted"))
    eventually(lambda: Scrape.of(serving).sum("processor_rollups_total"))
    for number in range(10):
        serving.send(*(span(further, task=f"T-{number}", usd=0.25, input=1) for further in [MARK, {}] * 80))

    def within_bounds():
        scraped = Scrape.of(serving)
        return max(scraped.sum("forward_queue_bytes"), scraped.sum("processor_forward_spool_bytes")) <= 0.05 * 2**20

    eventually(within_bounds)
    assert serving.report()["total"]["usd"] == 400.25
    backend.answer = lambda body: 200
    eventually(lambda: drained(serving), 60)
    arrived = tasks_in(backend.spans())
    assert (arrived.count("T-0"), arrived.count("T-9"), tasks_in(backend.spans(rollups=True))) == (0, 160, ["judged"])
    assert Scrape.of(serving).sum("processor_forwarded_requests_total", result="overflowed") >= 10
    assert "the queue is full" in serving.log


def test_it_waits_as_told_follows_no_redirect_and_drops_only_what_is_refused(serve, backend):
    with Backend() as elsewhere:
        answers = [(429, {"Retry-After": "3"}), (307, {"Location": f"{elsewhere.url}/v1/traces"})]
        backend.answer = lambda body: answers.pop(0) if answers else 400 if b"poison" in body else 200
        serving = serve("--forward", backend.url)
        for task in ("before", "poison", "after"):
            serving.send(span(MARK, task=task))
        eventually(lambda: drained(serving), 60)
    assert backend.tried_at[1] - backend.tried_at[0] >= 3
    assert (tasks_in(backend.spans()), elsewhere.headers) == (["after", "before"], [])
    assert Scrape.of(serving).sum("processor_forwarded_requests_total", result="refused") == 1


def test_a_backend_that_sends_everything_back(serve, backend):
    serving = serve("--forward", backend.url, "--forward-all")
    backend.answer = lambda body: export(serving, body).status
    serving.send(span(MARK, task="T-1", usd=0.25, input=1), span(task="T-1", usd=0.5, input=1, outcome="accepted"))
    eventually(lambda: backend.spans(rollups=True) and drained(serving))
    assert (len(backend.spans()), len(backend.spans(rollups=True)), serving.task("T-1")["usd"]) == (2, 1, 0.75)


def test_two_replicas_publish_each_rollup_once(serve, backend, postgres):
    store = postgres.new_store()
    replicas = [serve("--forward", backend.urls["grpc"], "--window=3s", store=store) for _ in range(2)]
    names = sorted(f"T-{number}" for number in range(20))
    for number, task in enumerate(names):
        outcome = "accepted" if number % 4 else None
        replicas[number % 2].send(span(MARK, task=task, usd=0.25, input=1, outcome=outcome, start=time.time_ns()))
    eventually(lambda: len(backend.spans(rollups=True)) >= 20 and drained(replicas[0]), 60)
    assert tasks_in(backend.spans(rollups=True)) == tasks_in(backend.spans()) == names
    statuses = [attributes(rollup)["taskcost.rollup.status"] for rollup in backend.spans(rollups=True)]
    assert (statuses.count("accepted"), statuses.count("unresolved")) == (15, 5)
