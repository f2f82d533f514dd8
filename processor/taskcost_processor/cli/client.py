"""Puts a request to the API: over HTTP to a running processor, or directly to a store."""

import contextlib
import json
import os
import time
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from taskcost_processor.cli.app import DEFAULT_STORE
from taskcost_processor.errors import StoreUnavailable, UserError

LOCAL_ENDPOINT = "http://localhost:4418"
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_ANSWER_SECONDS = 900
_BUSY_PAUSES = (1, 2, 4, 8, 15)


class Client:
    def __init__(self, store: str | None, endpoint: str | None) -> None:
        endpoint = None if (endpoint or "").lower() == "none" else endpoint
        self.store = store or (None if endpoint else os.environ.get("TASKCOST_STORE"))
        self._endpoint = (endpoint or LOCAL_ENDPOINT).rstrip("/").removesuffix("/v1/traces")

    def get(self, path: str, **parameters: object) -> Any:
        return self.request("GET", path, b"", parameters)

    def post(self, path: str, body: Any, **parameters: object) -> Any:
        return self.request("POST", path, body if isinstance(body, bytes) else json.dumps(body).encode(), parameters)

    def request(self, method: str, path: str, body: bytes, parameters: dict[str, object]) -> Any:
        """`path` is as in the table of routes. Returns JSON values, or the bytes of any other document."""
        given = {name: str(value) for name, value in parameters.items() if value is not None}
        if self.store:
            return _from_store(self.store, method, path, body, given)
        if "{id}" in path:
            path = path.replace("{id}", quote(given.pop("id"), safe="", errors="backslashreplace"))
        query = urlencode(given, errors="backslashreplace")
        content_type, content = _exchange(self._endpoint, method, f"{path}?{query}", body, _JSON)
        return json.loads(content) if content_type == _JSON else content

    def export(self, request: bytes) -> bytes:
        """Sends a trace request to the running processor, waiting while that is busy, and returns its reply."""
        for pause in _BUSY_PAUSES:
            with contextlib.suppress(StoreUnavailable):
                return self._export(request)
            time.sleep(pause)
        return self._export(request)

    def _export(self, request: bytes) -> bytes:
        content_type, reply = _exchange(self._endpoint, "POST", "/v1/traces", request, _PROTOBUF)
        if content_type != _PROTOBUF:
            raise UserError(f"{self._endpoint} did not answer in OTLP. Check that it is a taskcost processor.")
        return reply


def print_json(answer: Any) -> None:
    print(json.dumps(answer, indent=2))


def _from_store(store: str, method: str, path: str, body: bytes, parameters: dict[str, str]) -> Any:
    from taskcost_processor.server.processor import Document, Processor
    from taskcost_processor.server.routes import ROUTES

    (route,) = (route for route in ROUTES if (route.method, route.path) == (method, path))
    writes = method == "POST" and parameters.get("dry_run") != str(True)
    processor = Processor(store, create=writes, prices=os.environ.get("TASKCOST_PRICES"))
    with contextlib.closing(processor):
        answer = route.answer(processor, parameters, body)
    return answer.content if isinstance(answer, Document) else answer


def _exchange(endpoint: str, method: str, target: str, body: bytes, content_type: str) -> tuple[str, bytes]:
    import http.client
    import urllib.error
    import urllib.request

    if not endpoint.startswith(("http://", "https://")) or "@" in endpoint:
        raise UserError(f"--endpoint must be a URL such as {LOCAL_ENDPOINT}. A token goes in TASKCOST_TOKEN.")
    headers = {"Content-Type": content_type}
    if token := os.environ.get("TASKCOST_TOKEN", "").strip():
        if not (token.isascii() and token.isprintable()):
            raise UserError("TASKCOST_TOKEN must be ASCII on one line. Check how it was copied.")
        headers["Authorization"] = f"Bearer {token}"
    try:
        request = urllib.request.Request(endpoint + target, body or None, headers, method=method)
        with _opener(endpoint).open(request, timeout=_ANSWER_SECONDS) as reply:
            return reply.headers.get_content_type(), reply.read()
    except urllib.error.HTTPError as error:
        unknown = f"{endpoint} answered {error.code}. Check that it is a taskcost processor."
        message = _message(error.headers.get_content_type(), error.read()) or unknown
        raise (StoreUnavailable if error.code == 503 else UserError)(message) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        why = getattr(error, "reason", error)
        if untrusted := getattr(why, "verify_message", None):
            raise UserError(f"cannot trust {endpoint} ({untrusted}). Name its authority in SSL_CERT_FILE.") from None
        if isinstance(why, ConnectionResetError) and endpoint.startswith("http://"):
            raise UserError(f"{endpoint} hung up. If the processor has --tls-cert, ask for https://.") from None
        raise UserError(
            f"no processor answers at {endpoint} ({why!s:.80}). Start one with `taskcost serve`, "
            f"or open a ledger with --store {DEFAULT_STORE}."
        ) from None


def _opener(endpoint: str) -> Any:
    """It follows no redirect, and takes no proxy to this machine: either would hand the token to someone else."""
    import urllib.request

    from taskcost_processor.addresses import is_loopback

    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler({} if is_loopback(urlsplit(endpoint).hostname) else None))
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    opener.add_handler(urllib.request.HTTPErrorProcessor())
    opener.add_handler(urllib.request.HTTPDefaultErrorHandler())
    return opener


def _message(content_type: str, content: bytes) -> str | None:
    from google.protobuf.message import DecodeError
    from google.rpc.status_pb2 import Status

    with contextlib.suppress(ValueError, TypeError, KeyError, DecodeError):
        return str(Status.FromString(content).message if content_type == _PROTOBUF else json.loads(content)["error"])
    return None
