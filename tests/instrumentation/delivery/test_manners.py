"""What is sent, to whom, and what is not."""

import re
import sys

import pytest

import taskcost
from support.applications import Gate

ONE_STEP = "spend(); print(taskcost.flush(float(sys.argv[1])))"
SDK = "from opentelemetry import trace; from opentelemetry.sdk.trace import TracerProvider, sampling\n"


@pytest.fixture
def elsewhere(processor):
    with Gate(processor.url) as server:
        yield server
        server.shutdown()


def test_the_token_is_sent_and_the_applications_otlp_headers_and_proxy_are_not_used(applications, gate, elsewhere):
    env = dict.fromkeys(("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"), "api-key=vendor")
    env |= {"http_proxy": elsewhere.url, "HTTP_PROXY": elsewhere.url, "no_proxy": "", "NO_PROXY": ""}
    assert applications.run(ONE_STEP, "120", TASKCOST_TOKEN="ours\n", **env) == ("True", "")
    (request,) = gate.seen
    assert (request.headers["Authorization"], elsewhere.seen) == ("Bearer ours", [])
    assert "vendor" not in f"{request.headers}{request.body}"


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(applications, gate, elsewhere, status):
    gate.answer = lambda request: (status, {"Location": f"{elsewhere.url}/v1/traces"}, b"")
    printed, logged = applications.run(ONE_STEP, "1", TASKCOST_TOKEN="secret")
    assert (printed, elsewhere.seen, "secret" in logged) == ("False", [], False)
    assert gate.seen
    assert applications.files()


def test_sending_is_outside_any_task_and_hidden_from_http_instrumentors(applications):
    printed, _ = applications.run("""
    import http.client, wrapt
    from opentelemetry.instrumentation.utils import is_http_instrumentation_enabled
    seen = set()
    @wrapt.patch_function_wrapper(http.client, "HTTPConnection.request")
    def request(wrapped, instance, args, kwargs):
        seen.add((is_http_instrumentation_enabled(), taskcost.current().id))
        return wrapped(*args, **kwargs)
    with taskcost.task(TASK):
        spend()
        print(taskcost.flush(120), seen)
    """)
    assert printed == "True {(False, None)}"


@pytest.mark.parametrize(
    ("set_up", "env", "forward"),
    [
        ("", {}, True),
        (SDK + "trace.set_tracer_provider(trace.NoOpTracerProvider())", {}, True),
        (SDK + "trace.set_tracer_provider(TracerProvider())", {"OTEL_SDK_DISABLED": "true"}, True),
        (SDK + "trace.set_tracer_provider(TracerProvider())", {}, None),
        (SDK + "trace.set_tracer_provider(TracerProvider(sampling.ALWAYS_OFF))", {}, None),
    ],
    ids=["none", "no-op", "disabled", "traced", "sampled away"],
)
def test_records_keep_the_resource_and_are_forwarded_only_without_tracing(applications, gate, set_up, env, forward):
    source = f"""{set_up}
from taskcost.records import Record
from taskcost.context.state import OUTSIDE
with taskcost.task(TASK):
    spend()
Record("call", "cut short outside any task", OUTSIDE).insure({{}})
os._exit(0)
"""
    applications.run(source, OTEL_SERVICE_NAME="desk", OTEL_RESOURCE_ATTRIBUTES="region=eu", **env)
    applications.sweep(OTEL_SERVICE_NAME="another")
    sent = {(of["service.name"], of["region"], span.get("taskcost.forward")) for of, span in gate.spans()}
    assert (sent, len(gate.spans())) == ({("desk", "eu", forward)}, 4)


def test_without_posix_locks_or_fork_it_imports_and_delivers_from_memory(applications):
    script = applications.write("windows", "")
    script.write_text(
        "import sys, os, opentelemetry.sdk.trace, wrapt, urllib.request, uuid\n"
        "sys.platform, sys.modules['fcntl'] = 'win32', None\n"
        "del os.register_at_fork, os.geteuid\n"
        f"{script.read_text()}\ntaskcost.instrument()\nwith taskcost.task(TASK): spend()\nprint(taskcost.flush(120))"
    )
    assert applications.finish(applications.command(sys.executable, script))[0] == "True"
    assert applications.task()["usd"] == 0.01


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("TASKCOST_ENDPOINT", "localhost:4418", "must be a URL such as"),
        ("TASKCOST_ENDPOINT", "http://localhost:port", "must be a URL such as"),
        ("TASKCOST_ENDPOINT", "http://me:secret@localhost", "put the secret in TASKCOST_TOKEN"),
        ("TASKCOST_TOKEN", "secret\nHost: x", "one line"),
        ("TASKCOST_SPOOL_MB", "1G", "a whole number"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_remedy(monkeypatch, applications, name, value, remedy):
    monkeypatch.setenv("TASKCOST_ENDPOINT", applications.processor.url)
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=re.escape(remedy)) as refusal:
        taskcost.instrument()
    assert not re.search("secret[@\n]", str(refusal.value))


def test_with_delivery_off_flush_is_false_and_nothing_is_written(applications):
    assert applications.run(ONE_STEP, "120", TASKCOST_ENDPOINT="none") == ("False", "")
    assert not applications.spool.exists()
