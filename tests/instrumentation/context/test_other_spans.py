import json

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import taskcost


def test_another_librarys_span_carries_the_task_the_run_and_the_role(recorded):
    tracer = recorded.tracer_provider.get_tracer("another")
    with taskcost.task("T"):
        tracer.start_span("agent").end()
        with taskcost.evaluator():
            tracer.start_span("judge").end()
        tracer.start_span("labelled", attributes={"taskcost.task.id": "its own"}).end()
    tracer.start_span("outside").end()
    ours = {"taskcost.task.id": "T", "taskcost.run.id": recorded.runs[0]["taskcost.run.id"]}
    assert [dict(span.attributes) for span in recorded.spans(None)] == [
        ours | {"taskcost.call.role": "agent"},
        ours | {"taskcost.call.role": "evaluator"},
        {"taskcost.task.id": "its own"},
        {},
    ]


def test_a_provider_that_swaps_its_default_exporter_for_any_added_processor_keeps_it(recorded):
    class Swapping(TracerProvider):
        def add_span_processor(self, span_processor):
            raise AssertionError

    provider = Swapping()
    TracerProvider.add_span_processor(provider, SimpleSpanProcessor(recorded.exporter))
    taskcost.instrument(tracer_provider=provider)
    with taskcost.task("T"):
        provider.get_tracer("another").start_span("s").end()
    assert recorded.of(None)[0]["taskcost.task.id"] == "T"


def test_a_global_provider_that_is_set_after_instrument_is_joined_and_not_replaced(applications, gate):
    printed, logged = applications.run("""
    import json
    taskcost.instrument()
    spend()
    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    provider, exporter = TracerProvider(resource=Resource({"service.name": "late"})), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    with taskcost.task("T"):
        trace.get_tracer("another").start_span("theirs").end()
    assert trace.get_tracer_provider() is provider and taskcost.flush(120)
    print(json.dumps({span.name: span.attributes["taskcost.task.id"] for span in exporter.get_finished_spans()}))
    """)
    assert (json.loads(printed), logged) == ({"theirs": "T", "attempt 1": "T", "task": "T"}, "")
    sent = [(resource["service.name"], span.get("taskcost.forward")) for resource, span in gate.spans()]
    assert sent == [("unknown_service", True), ("late", None), ("late", None)]


def test_what_matters_survives_a_spans_attribute_limit(recorded):
    from opentelemetry import trace

    with taskcost.task("T", tags=dict.fromkeys(range(200), "tag")), taskcost.tool("t", usd=0.5):
        trace.get_current_span().set_attributes(dict.fromkeys(map(str, range(200)), "more"))
    (tool,), (run,) = recorded.of("tool"), recorded.runs
    assert (tool["taskcost.task.id"], tool["taskcost.cost.usd"]) == ("T", 0.5)
    assert (run["taskcost.task.id"], run["taskcost.run.ended_reason"]) == ("T", "completed")


def test_a_task_says_once_that_nothing_meters_its_calls(applications):
    source = """
    import openai
    for _ in range(2):
        with taskcost.task(budget=taskcost.Budget(steps=1)):
            pass
    """
    assert applications.run(source)[1].count("Call taskcost.instrument()") == 1
