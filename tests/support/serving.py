"""The real `taskcost` command, in a process of its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote, urlencode

from support.needs import ROOT, eventually, free_port
from support.otlp import request

# An environment that holds only the SDK borrows the processor from the main one.
BIN = Path(sys.executable).parent if find_spec("duckdb") else ROOT / ".venv" / "bin"


def taskcost(*arguments, env=(), timeout=180, **options):
    command = [BIN / "taskcost", *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | dict(env), capture_output=True, text=True, timeout=timeout, **options
    )


class Serving:
    """`taskcost serve` on a free loopback port, which it keeps across restarts."""

    def __init__(self, store, *options, port=None, env=()):
        self.store, self._options, self.port = store, options, free_port() if port is None else port
        self._env = os.environ | {"TASKCOST_GRPC": "127.0.0.1:0"} | dict(env)
        self.start()

    def start(self):
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        command = [BIN / "taskcost", "serve", f"--store={self.store}", f"--http=127.0.0.1:{self.port}", *self._options]
        with open(self._log.name, "a") as log:
            self.process = subprocess.Popen(command, env=self._env, stderr=log)

        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (https?://127\.0\.0\.1:\d+)", self.log)

        self.url = eventually(listening, 120)[1]

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get(self, path, **parameters):
        with urllib.request.urlopen(f"{self.url}{path}?{urlencode(parameters)}", timeout=60) as reply:
            return json.load(reply)

    def post(self, path, body, content_type):
        sent = urllib.request.Request(self.url + path, body, {"Content-Type": content_type})
        with urllib.request.urlopen(sent, timeout=60) as reply:
            return reply.read()

    def send(self, *spans):
        return self.post("/v1/traces", request(spans), "application/x-protobuf")

    def outcomes(self, *outcomes):
        return self.post("/api/outcomes", json.dumps(outcomes).encode(), "application/json")

    def report(self, **parameters):
        return self.get("/api/report", **parameters)

    def task(self, task_id):
        return self.get(f"/api/tasks/{quote(str(task_id), safe='')}")
