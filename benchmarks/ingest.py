"""Spans for each second of the server's CPU, from socket to durable, deduplicated and rolled up, beside MLflow.

Both get the same protobuf requests of 512 spans over loopback. MLflow keeps whole spans for a trace viewer and
taskcost keeps only what the measure needs, so they do different work. The first run installs MLflow in .venv/mlflow.
"""

import argparse
import gzip
import os
import sqlite3
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import psutil
from processor.harness import (
    PROTOBUF,
    ROOT,
    Spent,
    as_otlp_json,
    call_all,
    post_all,
    print_head,
    print_row,
    processor,
    spent_on,
)
from processor.workload import Shape, requests

from support.needs import eventually, free_port


class Case(NamedTuple):
    name: str
    shape: Shape
    senders: int = 10  # as many as a Collector's exporter has by default
    size: int = 512
    wire: str = "protobuf"
    engine: str = "DuckDB"


USUAL = Shape(tasks=40_000)
CASES = (
    Case("Ten senders", USUAL),
    Case("One sender", USUAL, senders=1),
    Case("gzip", Shape(20_000), wire="gzip"),
    Case("gRPC", Shape(20_000), wire="gRPC"),
    Case("JSON", Shape(5000), wire="JSON"),
    Case("Another library's spans, priced and joined by ancestry", Shape(20_000, foreign=True)),
    Case("One task of 100,000 calls", Shape(1, calls=100_000)),
    Case("One task of 10,000 branches", Shape(1, calls=100_000, branches=10_000)),
    Case("A million tasks of one call", Shape(1_000_000, calls=1)),
    Case("50,000 tag values", Shape(50_000, calls=3, tag_values=50_000)),
    Case("Requests of one span from 200 senders", Shape(2000), senders=200, size=1),
    Case("Spans with 50 kB prompts", Shape(2000, prompt_bytes=50_000), size=128),
    Case("PostgreSQL, its CPU included", Shape(20_000), engine="PostgreSQL"),
)
_ENCODINGS: dict[str, tuple[Callable[[bytes], bytes], dict[str, str]]] = {
    "protobuf": (bytes, PROTOBUF),
    "gRPC": (bytes, {}),
    "gzip": (lambda body: gzip.compress(body, 1), PROTOBUF | {"Content-Encoding": "gzip"}),
    "JSON": (as_otlp_json, {"Content-Type": "application/json"}),
}


def taskcost_spends(case: Case) -> tuple[Spent, float]:
    encode, headers = _ENCODINGS[case.wire]
    bodies = [encode(body) for body in requests(case.shape, case.size)]
    with processor(case.engine) as running:

        def send(bodies: list[bytes]) -> None:
            if case.wire == "gRPC":
                call_all(running.grpc, bodies, case.senders)
            else:
                post_all(f"{running.url}/v1/traces", bodies, headers, case.senders)
            running.rolled_up()

        send(bodies[:1])  # loads what is loaded on first use; this request is then a repeat
        spent = spent_on(lambda: send(bodies), running.pids)
        total = running.report()["total"]
        assert (total["tasks"], total["calls"]) == (case.shape.tasks, case.shape.tasks * case.shape.calls), total
        return spent, running.peak_megabytes()


def mlflow_spends(shape: Shape) -> tuple[Spent, str]:
    environment = ROOT / ".venv" / "mlflow"
    if not (environment / "bin" / "mlflow").exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, environment], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", environment, "mlflow"], check=True)
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    quiet["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"  # its idle job workers would count against it
    port, headers = free_port(), PROTOBUF | {"x-mlflow-experiment-id": "0"}
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder:
        command = [environment / "bin" / "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
        command.append(f"--backend-store-uri=sqlite:///{folder}/mlflow.db")
        silenced = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        server = psutil.Popen(command, cwd=folder, env=os.environ | quiet, **silenced)
        try:
            version = eventually(lambda: urllib.request.urlopen(f"{url}/version").read().decode(), 180)
            warming = replace(shape, tasks=10, first_task=shape.tasks, tasks_in_all=shape.tasks + 10)
            post_all(f"{url}/v1/traces", requests(warming), headers, 1)
            bodies = list(requests(shape))
            spent = spent_on(lambda: post_all(f"{url}/v1/traces", bodies, headers, 1), [server.pid])
            (stored,) = sqlite3.connect(f"{folder}/mlflow.db").execute("SELECT count(*) FROM spans").fetchone()
            assert stored == shape.spans + warming.spans, stored
            return spent, version
        finally:
            for process in (*server.children(recursive=True), server):
                process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name has this in it")
    options = parser.parse_args()
    print_head("Ingest", "Traffic", "Spans", "A CPU-second", "A second", "Times MLflow", "Peak MB")
    shape = Shape(tasks=850)
    theirs, version = mlflow_spends(shape)
    their_rate = shape.spans / theirs.cpu
    print_row(f"MLflow {version}", f"{shape.spans:,}", f"{their_rate:,.0f}", f"{shape.spans / theirs.wall:,.0f}", 1, "")
    for case in CASES:
        if options.only in case.name:
            (cpu, wall), megabytes = taskcost_spends(case)
            spans = case.shape.spans
            rates = (spans, spans / cpu, spans / wall, spans / cpu / their_rate, megabytes)
            print_row(case.name, *(f"{rate:,.0f}" for rate in rates))


if __name__ == "__main__":
    main()
