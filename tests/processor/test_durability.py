"""Nothing that was acknowledged is lost or doubled."""

import contextlib
import http.client
import itertools
import os
import random
import subprocess
import threading
import time
import urllib.error

import pytest

from support.needs import eventually, missing
from support.otlp import span
from support.servers import PostgresServer


class Load:
    """Senders that repeat each batch until it is acknowledged, as an OTLP exporter does."""

    def __init__(self, processor, senders=2):
        self._processor, self._numbers, self._stopping = processor, itertools.count(), threading.Event()
        self.acknowledged, self.statuses = [], set()
        self._threads = [threading.Thread(target=self._send, daemon=True) for _ in range(senders)]
        for thread in self._threads:
            thread.start()

    def _send(self):
        while not self._stopping.is_set():
            number = next(self._numbers)
            spans = [span(task=f"T-{number}", record=os.urandom(16).hex(), usd=0.01) for _ in range(50)]
            self._until_acknowledged(self._processor.send, *spans)
            self._until_acknowledged(self._processor.outcomes, {"task_id": f"T-{number}", "outcome": "accepted"})
            self.acknowledged.append(number)
            if number % 5 == 0:  # a read folds, so that kills land in folds too
                self._until_acknowledged(self._processor.task, f"T-{number}")

    def _until_acknowledged(self, send, *arguments):
        while True:
            try:
                return send(*arguments)
            except (OSError, http.client.HTTPException) as error:
                if isinstance(error, urllib.error.HTTPError):
                    self.statuses.add(error.code)
                time.sleep(0.05)

    def advances(self):
        before = len(self.acknowledged)
        eventually(lambda: len(self.acknowledged) > before, 120)

    def check(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join(120)
        tasks, total = len(self.acknowledged), self._processor.report()["total"]
        assert (total["tasks"], total["successes"], total["calls"], total["usd"]) == (
            tasks,
            tasks,
            50 * tasks,
            tasks / 2,
        )
        assert all(len(self._processor.task(f"T-{number}")["outcomes"]) == 1 for number in self.acknowledged[::10])
        assert self.statuses <= {503}


def kill_under_load(processor, kills):
    load, chance = Load(processor), random.Random(1)
    for _ in range(kills):
        load.advances()
        time.sleep(chance.uniform(0, 0.15))
        processor.kill()
        processor.start()
    load.check()


def test_fifty_kills_under_load(serve):
    kill_under_load(serve(), 50)


def test_kills_under_load_on_postgresql(serve, postgres):
    kill_under_load(serve(store=postgres.new_store()), 10)


def test_a_postgresql_crash_and_restart(serve):
    server = PostgresServer()
    try:
        load = Load(serve(store=server.url))
        load.advances()
        server.stop()
        eventually(lambda: load.statuses, 120)
        server.start()
        load.advances()
        load.check()
    finally:
        server.stop()


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", folder], capture_output=True).returncode:
        missing("mounting a small file system needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with contextlib.suppress(OSError), open(folder / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def test_a_full_disk(serve, small_disk):
    processor = serve(store=small_disk / "ledger.duckdb")
    load = Load(processor)
    for restart in (False, True):
        load.advances()
        load.statuses.clear()
        eventually(lambda: fill(small_disk) or load.statuses, 120)
        if restart:  # stopping cleanly writes a checkpoint, for which there is no room
            processor.stop()
        (small_disk / "filler").unlink()
        if restart:
            processor.start()
    load.advances()
    load.check()
