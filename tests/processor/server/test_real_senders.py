"""Other people's OTLP code, in both directions. Python's exporters are in test_back_pressure."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.backend import Backend, attributes
from support.needs import eventually, free_port, missing, program
from support.otlp import request, span
from support.programs import listening
from support.wire import export, grpc_address

JAVASCRIPT = """
const { TracerProvider, BatchSpanProcessor } = require("@opentelemetry/sdk-trace");

async function send(name, url, compression) {
  const { OTLPTraceExporter } = require(`@opentelemetry/exporter-trace-otlp-${name}`);
  const exporter = new OTLPTraceExporter({ url, compression, timeoutMillis: 60000 });
  const provider = new TracerProvider({ spanProcessors: [new BatchSpanProcessor({ exporter })] });
  const attributes = {
    "taskcost.task.id": `javascript ${name}`,
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-4o-2024-08-06",
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.output_tokens": 200,
    "gen_ai.response.finish_reasons": ["stop"],
    "cut": "\\u{1F600}".slice(0, 1),
    "not a number": NaN,
  };
  provider.getTracer("agent").startSpan("chat", { attributes }).addEvent("first token").end();
  await provider.shutdown();
}

const [http, grpc] = process.argv.slice(1);
for (const compression of ["none", "gzip"]) {
  send("http", http, compression), send("proto", http, compression), send("grpc", grpc, compression);
}
"""


def rotel(http_port, grpc_port, protocol, endpoint):
    return listening(
        http_port,
        program("rotel-agent"),
        "start",
        f"--otlp-http-endpoint=127.0.0.1:{http_port}",
        f"--otlp-grpc-endpoint=127.0.0.1:{grpc_port}",
        f"--otlp-exporter-protocol={protocol}",
        f"--otlp-exporter-endpoint={endpoint}",
    )


def test_the_three_javascript_exporters(running):
    modules = Path(os.environ.get("NODE_PATH") or f"{sys.prefix}/javascript/node_modules")
    if not (modules / "@opentelemetry").exists():
        missing(f"OpenTelemetry's JavaScript exporters are not installed in {modules}")
    command = [program("node"), "-e", JAVASCRIPT, f"{running.url}/v1/traces", f"http://{grpc_address(running)}"]
    subprocess.run(command, env=os.environ | {"NODE_PATH": str(modules)}, check=True, timeout=180)
    assert [running.task(f"javascript {name}")["usd"] for name in ("http", "proto", "grpc")] == [0.009] * 3


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_rotel_as_a_sender(running, protocol):
    port, endpoint = free_port(), running.url if protocol == "http" else f"http://{grpc_address(running)}"
    with rotel(port, free_port(), protocol, endpoint):
        body = request([span(task=f"rotel {protocol}", usd=0.25, input=1) for _ in range(600)])
        assert export(SimpleNamespace(port=port), body).status == 200
        eventually(lambda: running.task(f"rotel {protocol}")["usd"] == 150)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_rotel_as_a_receiver_of_traces_rollups_and_metrics(serve, protocol):
    ports = {"http": free_port(), "grpc": free_port()}
    with Backend() as beyond, rotel(ports["http"], ports["grpc"], "http", beyond.url):
        url = f"{protocol}://127.0.0.1:{ports[protocol]}"
        serving = serve("--forward", url, "--forward-all", "--metrics-push", url, "--metrics-interval=1s")
        sent = span(task="T-1", usd=0.25, input=1, outcome="accepted")
        serving.send(sent)
        (rollup,) = eventually(lambda: beyond.spans(rollups=True))
        assert (beyond.spans(), attributes(rollup)["taskcost.rollup.delta_usd"]) == ([sent], 0.25)
        assert eventually(lambda: beyond.points("taskcost_spend_usd_total"))[0][1].as_double == 0.25
