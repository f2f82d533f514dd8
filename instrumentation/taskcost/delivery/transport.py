"""Posts records to the processor, and tells a refusal of the records from trouble that will pass."""

import encodings.idna  # noqa: F401  A fork while the sending thread imports this would hang the child's import of it.
import http.client
import ipaddress
import urllib.error
import urllib.request
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from taskcost.delivery.encoding import Encoded, encode_request

_PROTOBUF = "application/x-protobuf"
_TIMEOUT_SECONDS = 30
_MAX_REPLY_BYTES = 2**20
_BAD_DATA, _TOO_LARGE = 400, 413
_REMEDIES = {401: ": check TASKCOST_TOKEN", 403: ": check TASKCOST_TOKEN"}


class Undelivered(Exception):
    """Nothing is wrong with the records, so they are kept."""


class Refused(NamedTuple):
    records: int = 0
    why: str = ""


class Transport:
    def __init__(self, url: str, token: str) -> None:
        self._url = url
        self._opener: urllib.request.OpenerDirector | None = None  # made on first use, as loading certificates is slow
        self._headers = {"Content-Type": _PROTOBUF, "User-Agent": "taskcost"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def send(self, records: Sequence[Encoded]) -> Refused:
        """Raises Undelivered."""
        status, reply = self._post(records)
        if status < 300:
            return _partly_refused(reply)
        if self._post([])[0] >= 300:  # as from a proxy that expects TLS
            raise Undelivered(f"HTTP {status}, even for an empty request")
        return self._send_in_halves(records, status)

    def _send_in_halves(self, records: Sequence[Encoded], status: int) -> Refused:
        if len(records) == 1:
            return Refused(1, f"HTTP {status}")
        count, why, middle = 0, "", len(records) // 2
        for half in (records[:middle], records[middle:]):
            status, reply = self._post(half)
            refused = _partly_refused(reply) if status < 300 else self._send_in_halves(half, status)
            count, why = count + refused.records, why or refused.why
        return Refused(count, why)

    def _post(self, records: Sequence[Encoded]) -> tuple[int, bytes]:
        self._opener = self._opener or self._new_opener()
        request = urllib.request.Request(self._url, encode_request(records), self._headers, method="POST")
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                status, reply = response.status, response.read(_MAX_REPLY_BYTES)
                is_otlp = not reply or response.headers.get_content_type() == _PROTOBUF
        except (OSError, http.client.HTTPException) as error:
            raise Undelivered(ascii(str(getattr(error, "reason", error)))[1:-1][:200]) from None
        if status in (_BAD_DATA, _TOO_LARGE) or (200 <= status < 300 and is_otlp):
            return status, reply
        raise Undelivered(f"HTTP {status}{_REMEDIES.get(status, '') if status >= 300 else ', but not from OTLP'}")

    def _new_opener(self) -> urllib.request.OpenerDirector:
        """It has no handler for redirects, which would take the token to another host."""
        parts, opener = urlsplit(self._url), urllib.request.OpenerDirector()
        handlers: list[Any] = [urllib.request.HTTPHandler()]
        if parts.scheme == "https":
            handlers.append(urllib.request.HTTPSHandler())
        if not _is_loopback(parts.hostname or ""):
            handlers.append(urllib.request.ProxyHandler(urllib.request.getproxies_environment()))
        for handler in handlers:
            opener.add_handler(handler)
        opener.add_handler(urllib.request.UnknownHandler())
        return opener


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _partly_refused(reply: bytes) -> Refused:
    if not reply:
        return Refused()
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    try:
        partial = ExportTraceServiceResponse.FromString(reply).partial_success
    except DecodeError:
        raise Undelivered("its reply is not OTLP") from None
    return Refused(max(0, partial.rejected_spans), ascii(partial.error_message)[1:-1][:200])
