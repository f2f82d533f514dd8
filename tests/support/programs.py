"""Other people's servers, run on loopback for the length of a block."""

import contextlib
import json
import socket
import subprocess
import urllib.request
from urllib.parse import urlencode

from support.needs import eventually


@contextlib.contextmanager
def listening(port, *command):
    with subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() is None, 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def fetch(url, **parameters):
    with urllib.request.urlopen(f"{url}?{urlencode(parameters)}", timeout=60) as reply:
        return json.load(reply)
