"""Spools records, and sends the spool to the processor from a background thread."""

from __future__ import annotations

import atexit
import hashlib
import os
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from taskcost import faults
from taskcost.context.state import Place
from taskcost.delivery.encoding import encode_request, encode_resource, encode_span
from taskcost.delivery.spool import Parcel, Spool

DEFAULT_ENDPOINT = "http://localhost:4418"
_INTERVAL = 1.0
_EXIT_DELAY = 1.5
_SPANS_PER_REQUEST = 2000


class Sender:
    def __init__(self, endpoint: str, token: str | None, spool_root: Path) -> None:
        self._url = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self._headers = {"Content-Type": "application/x-protobuf"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        folder = spool_root / hashlib.sha256(self._url.encode()).hexdigest()[:16]
        service = os.environ.get("OTEL_SERVICE_NAME", "unknown_service")
        self._spool = Spool(folder, encode_resource({"service.name": service}))
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self.close)

    @classmethod
    def from_environment(cls) -> Sender | None:
        endpoint = os.environ.get("TASKCOST_ENDPOINT") or DEFAULT_ENDPOINT
        if endpoint.lower() == "none":
            return None
        if not endpoint.startswith(("http://", "https://")):
            raise ValueError(f"TASKCOST_ENDPOINT must be a URL such as {DEFAULT_ENDPOINT}, or none, not {endpoint!r}.")
        state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
        spool_root = Path(os.environ.get("TASKCOST_SPOOL") or state / "taskcost" / "spool")
        return cls(endpoint, os.environ.get("TASKCOST_TOKEN"), spool_root.absolute())

    def insure(self, record_id: bytes, name: str, place: Place, start_ns: int, attributes: Mapping[str, Any]) -> None:
        self._spool.start(record_id, encode_span(name, place, start_ns, start_ns, attributes))

    def deliver(
        self, record_id: bytes, name: str, place: Place, start_ns: int, end_ns: int, attributes: Mapping[str, Any]
    ) -> None:
        self._spool.end(record_id, encode_span(name, place, start_ns, end_ns, attributes))
        if self._thread is None:
            self._thread = threading.Thread(target=self._keep_sending, name="taskcost-sender", daemon=True)
            self._thread.start()

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        self._spool.seal()
        remaining = self._spool.waiting()
        while True:
            reached = self._send_all(remaining, deadline)
            remaining = [path for path in remaining if path.suffix == ".ready" and path.exists()]
            if not reached or not remaining or time.monotonic() > deadline:
                return reached and not remaining
            time.sleep(0.01)

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self.flush(_EXIT_DELAY)

    def _after_fork(self) -> None:
        self._spool.disown()
        self._thread = None

    def _keep_sending(self) -> None:
        while not self._closed.wait(_INTERVAL):
            try:
                self.flush(30)
            except Exception:
                faults.note("sending the spool")

    def _send_all(self, paths: list[Path], deadline: float) -> bool:
        for path in paths:
            with self._spool.claim(path) as parcel:
                if parcel:
                    if not self._send(parcel, deadline):
                        return False
                    path.unlink()
        return True

    def _send(self, parcel: Parcel, deadline: float) -> bool:
        for first in range(0, len(parcel.spans), _SPANS_PER_REQUEST):
            body = encode_request(parcel.resource, parcel.spans[first : first + _SPANS_PER_REQUEST])
            request = urllib.request.Request(self._url, body, self._headers)
            try:
                urllib.request.urlopen(request, timeout=max(0.01, deadline - time.monotonic())).close()
            except OSError as error:
                faults.warn_once("unreachable", f"cannot deliver to {self._url} ({error}). Records wait in the spool.")
                return False
        return True
