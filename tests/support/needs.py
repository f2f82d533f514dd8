"""What a test needs from the machine: skipped with the reason on a user's machine, and failed in CI."""

import contextlib
import os
import random
import shutil
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name, *folders):
    search = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    return shutil.which(name, path=search) or missing(f"{name} is not installed")


def shared(path):
    found = ROOT.parent / "shared" / path
    return found if found.exists() else missing(f"the outside test data ../shared/{path} is absent")


def _ports_of_this_worker():
    """Below the range that the system hands out, so that no other socket takes one before its server starts."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(20_000 + worker, 32_768, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return iter(random.Random().sample(ports, len(ports)))  # shuffled, for two runs on one machine


_UNUSED_PORTS = _ports_of_this_worker()


def free_port():
    """A port that nothing listens on, and that no other test of this run is given."""
    for port in _UNUSED_PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("this worker has used all of its ports")


def eventually(check, seconds=30):
    """Polls until `check` returns something true without raising OSError, and returns that."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := check():
                return result
        except OSError:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
