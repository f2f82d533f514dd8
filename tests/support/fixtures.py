import itertools

import pytest


@pytest.fixture(params=["duckdb", "postgres"])
def new_store(request, tmp_path):
    """Makes empty stores. A test that uses it, or `store` or `books`, runs on both engines."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_store
    numbers = itertools.count()
    return lambda: str(tmp_path / f"ledger-{next(numbers)}.duckdb")


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture
def books(store):
    from support.books import Books

    opened = Books(store)
    yield opened
    opened.processor.close()


@pytest.fixture
def serve(tmp_path):
    """Starts `taskcost serve` with the given options, by default on a new DuckDB file."""
    from support.serving import Serving

    started = []

    def start(*options, store=None, **settings):
        started.append(Serving(store or tmp_path / f"served-{len(started)}.duckdb", *options, **settings))
        return started[-1]

    yield start
    for serving in started:
        serving.kill()


@pytest.fixture
def provider():
    from support.provider import Provider

    with Provider() as server:
        yield server
        server.shutdown()


class Recorded:
    """The spans that the SDK has ended on the application's tracer."""

    def __init__(self, exporter, tracer_provider):
        self.exporter, self.tracer_provider = exporter, tracer_provider

    def spans(self, kind):
        return [span for span in self.exporter.get_finished_spans() if span.attributes.get("taskcost.kind") == kind]

    def of(self, kind):
        return [dict(span.attributes) for span in self.spans(kind)]

    @property
    def calls(self):
        return self.of("call")

    @property
    def runs(self):
        return self.of("run")


@pytest.fixture
def recorded():
    """Instruments this process, with delivery off."""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    import taskcost

    exporter, tracer_provider = InMemorySpanExporter(), TracerProvider()
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    taskcost.instrument(tracer_provider=tracer_provider)
    yield Recorded(exporter, tracer_provider)
    taskcost.uninstrument()
