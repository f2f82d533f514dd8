"""An application with no tracing of its own shows up in a real Jaeger, with its costs.

Jaeger 1.31 has no OTLP, so the test bridges to its Zipkin port. Set JAEGER_PICTURE to a path to keep a screenshot.
"""

import json
import os
import subprocess
import sys
import urllib.request

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.backend import Backend, attributes
from support.needs import eventually, free_port, program
from support.programs import fetch, listening

APPLICATION = """
import openai, taskcost, time
taskcost.instrument()
client = openai.OpenAI()

def ask(model="gpt-4o"):
    client.chat.completions.create(model=model, messages=[{"role": "user", "content": "Where is my parcel?"}])

ask()  # outside the task, so that the client's slow first call does not fill the picture
with taskcost.task("T-1042", type="address", variant="cap-20"):
    with taskcost.attempt():
        ask()
        taskcost.current().end("tool_failure")
    with taskcost.attempt():
        ask()
        with taskcost.branch("by-tracking"), taskcost.tool("carrier-api", usd=0.002):
            time.sleep(0.02)
        with taskcost.evaluator():
            ask("gpt-4o-mini")
taskcost.outcome("T-1042", "accepted")
assert taskcost.flush(60)
"""
PORTS = (
    "admin.http",
    "collector.grpc-server",
    "collector.http-server",
    "collector.zipkin",
    "http-server",
    "query.grpc-server",
    "query.http-server",
    *(f"processor.{format}.server" for format in ("jaeger-binary", "jaeger-compact", "zipkin-compact")),
)


def as_zipkin(body):
    return [
        {
            "traceId": span.trace_id.hex(),
            "id": span.span_id.hex(),
            **({"parentId": span.parent_span_id.hex()} if span.parent_span_id else {}),
            "name": span.name,
            "timestamp": span.start_time_unix_nano // 1000,
            "duration": max(1, (span.end_time_unix_nano - span.start_time_unix_nano) // 1000),
            "localEndpoint": {"serviceName": attributes(resource.resource)["service.name"]},
            "tags": {name: str(value) for name, value in attributes(span).items()},
        }
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def test_a_tasks_trace_with_its_costs(serve, provider):
    from playwright.sync_api import sync_playwright

    ports = {name: free_port() for name in PORTS}
    flags = [f"--{name}{'-' if 'processor' in name else '.'}host-port=127.0.0.1:{port}" for name, port in ports.items()]
    # Jaeger traces itself, and would send that to the usual port of an agent.
    command = ["env", "JAEGER_DISABLED=true", program("jaeger-all-in-one"), "--log-level=error", *flags]

    def bridge(body):
        zipkin = f"http://127.0.0.1:{ports['collector.zipkin']}/api/v2/spans"
        spans = json.dumps(as_zipkin(body)).encode()
        urllib.request.urlopen(urllib.request.Request(zipkin, spans, {"Content-Type": "application/json"})).close()
        return 200

    def tags_in(trace):
        return [{tag["key"]: tag["value"] for tag in span["tags"]} for span in trace["spans"]]

    with listening(ports["query.http-server"], *command) as jaeger, Backend() as backend:
        backend.answer = bridge
        serving = serve("--forward", backend.url)
        env = {"TASKCOST_ENDPOINT": serving.url, "OTEL_SERVICE_NAME": "support-agent", "OPENAI_API_KEY": "fake"}
        env["OPENAI_BASE_URL"] = str(provider.openai().base_url)
        subprocess.run([sys.executable, "-c", APPLICATION], env=os.environ | env, check=True)
        task, wanted = serving.task("T-1042"), json.dumps({"taskcost.task.id": "T-1042"})
        (rollup,) = eventually(lambda: fetch(f"{jaeger}/api/traces", service="taskcost", tags=wanted)["data"])
        assert float(tags_in(rollup)[0]["taskcost.cost.usd"]) == task["usd"] > 0.002
        (trace,) = fetch(f"{jaeger}/api/traces/{task['trace_id']}")["data"]
        spent = [
            float(tags["taskcost.cost.usd"]) for tags in tags_in(trace) if tags["taskcost.kind"] in ("call", "tool")
        ]
        assert (len(spent), sum(spent)) == (4, pytest.approx(task["usd"], abs=1e-9))
        linked = {link.span_id.hex() for link in backend.spans(rollups=True)[0].links}
        assert len(linked) == 3 and linked <= {span["spanID"] for span in trace["spans"]}

        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=program("chromium"), args=["--disable-gpu"])
            page = browser.new_page(viewport={"width": 1280, "height": 1090})
            page.set_default_timeout(120_000)
            page.goto(f"{jaeger}/trace/{task['trace_id']}")
            page.locator(".span-name", has_text="gpt-4o-mini").click()
            page.locator(".AccordianKeyValues--header", has_text="Tags").click()
            assert "taskcost.cost.usd" in page.locator(".KeyValueTable").inner_text()
            if picture := os.environ.get("JAEGER_PICTURE"):
                page.locator(".KeyValueTable").evaluate("table => table.scrollTop = table.scrollHeight")
                page.screenshot(path=picture)
