"""Applications in processes of their own, and a gate that stands between them and the processor."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import threading
import urllib.error
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.needs import eventually
from support.serving import Serving

PRELUDE = """
import os, sys, time, taskcost
TASK = os.environ["TASK"]
def spend(usd=0.01):
    with taskcost.tool("step", usd=usd):
        pass
"""


class Applications:
    """They share one spool and one task id, `TASK`."""

    def __init__(self, folder, processor):
        self.folder, self.spool, self.processor = folder, folder / "spool", processor
        self.task_id, self._started = f"T-{uuid.uuid4().hex[:8]}", []
        self.env = {"TASKCOST_ENDPOINT": processor.url, "TASKCOST_SPOOL": str(self.spool), "TASK": self.task_id}

    def write(self, name, source):
        path = self.folder / f"{name}.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        return path

    def command(self, *command, **env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = os.environ | self.env | env
        process = subprocess.Popen(command, env=environment, cwd=self.folder, text=True, process_group=0, **pipes)
        self._started.append(process)
        return process

    def start(self, source, *arguments, **env):
        return self.command(sys.executable, self.write(f"application_{len(self._started)}", source), *arguments, **env)

    def finish(self, process):
        """What it printed, and what it logged."""
        printed, logged = process.communicate(timeout=300)
        assert process.returncode == 0, logged
        assert "Traceback" not in logged, logged
        return printed.strip(), logged

    def run(self, source, *arguments, **env):
        return self.finish(self.start(source, *arguments, **env))

    def sweep(self, **env):
        """A process that records nothing."""
        return self.run("taskcost.instrument(); print(taskcost.flush(120))", **env)

    def task(self, suffix=""):
        return self.processor.task(self.task_id + suffix)

    def task_once(self, holds, suffix=""):
        return eventually(lambda: holds(task := self.task(suffix)) and task, 120)

    def files(self):
        return sorted(path for path in self.spool.glob("*/*") if path.suffix in (".open", ".ready"))

    def stop(self):
        for process in self._started:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.communicate()


class Gate(ThreadingHTTPServer):
    """Passes requests on to the processor, but for those that `answer(request)` gives (status, headers, body)."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _GateHandler)
        self.url, self.target = f"http://127.0.0.1:{self.server_port}", target
        self.answer, self.seen, self.closing = lambda request: None, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # a sender that has given up

    def spans(self):
        return [pair for request in self.seen for pair in spans_in(request.body)]


class _GateHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length") or 0))
        self.server.seen.append(self)
        status, headers, body = self.server.answer(self) or self._passed_on()
        self.send_response(status)
        for name, value in {"Content-Type": "application/x-protobuf", "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def _passed_on(self):
        request = urllib.request.Request(
            self.server.target + "/v1/traces", self.body, {"Content-Type": "application/x-protobuf"}
        )
        try:
            with urllib.request.urlopen(request, timeout=120) as reply:
                return reply.status, {}, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, {}, error.read()

    def log_message(self, *arguments):
        pass


def plain(attributes):
    def value(held):
        found = getattr(held, held.WhichOneof("value"))
        return [value(item) for item in found.values] if hasattr(found, "values") else found

    return {pair.key: value(pair.value) for pair in attributes}


def spans_in(body):
    """Each span's resource attributes and own attributes."""
    return [
        (plain(of_resource.resource.attributes), plain(span.attributes))
        for of_resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for of_scope in of_resource.scope_spans
        for span in of_scope.spans
    ]


def reasons(task):
    return [(run["attempt"], run["ended_reason"]) for run in task["runs"]]


@pytest.fixture(scope="session")
def processor(tmp_path_factory):
    serving = Serving(tmp_path_factory.mktemp("processor") / "ledger.duckdb")
    yield serving
    serving.kill()


@pytest.fixture
def applications(tmp_path, processor):
    started = Applications(Path(tmp_path), processor)
    yield started
    started.stop()


@pytest.fixture
def gate(applications):
    with Gate(applications.processor.url) as server:
        applications.env["TASKCOST_ENDPOINT"] = server.url
        yield server
        server.closing.set()
        server.shutdown()


def start_celery(applications, module, processes=2):
    """A preforked worker. Its logs go to a file, as a pipe that nobody reads would fill."""
    options = [
        f"--concurrency={processes}",
        "--without-gossip",
        "--without-mingle",
        "--without-heartbeat",
        "--logfile=celery.log",
    ]
    return applications.command(sys.executable, "-m", "celery", "-q", "-A", module, "worker", *options)
