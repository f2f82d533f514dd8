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
            ended = process.poll()
            process.kill()
            assert ended is None, f"{command} ended by itself with code {ended}; its errors are in the captured stderr"


def fetch(url, **parameters):
    with urllib.request.urlopen(f"{url}?{urlencode(parameters)}", timeout=60) as reply:
        return json.load(reply)
