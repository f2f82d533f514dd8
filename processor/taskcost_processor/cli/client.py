"""Puts a request to the API: over HTTP to a running processor, or directly to a store."""

from __future__ import annotations

import json
import os
from typing import Any
from urllib.parse import quote, urlencode

from taskcost_processor.cli.app import DEFAULT_STORE
from taskcost_processor.errors import UserError

LOCAL_ENDPOINT = "http://localhost:4418"


class Client:
    def __init__(self, store: str | None, endpoint: str | None) -> None:
        # Where both are set, the one that was typed beats the one from the environment.
        store_was_typed = store != os.environ.get("TASKCOST_STORE")
        self._endpoint = None if (endpoint or "").lower() == "none" else endpoint
        self._store = store if store_was_typed or not self._endpoint else None

    def get(self, path: str, **parameters: object) -> Any:
        return self.request("GET", path, b"", parameters)

    def post(self, path: str, body: Any, **parameters: object) -> Any:
        return self.request("POST", path, body if isinstance(body, bytes) else json.dumps(body).encode(), parameters)

    def request(self, method: str, path: str, body: bytes, parameters: dict[str, object]) -> Any:
        """`path` is as in the table of routes. Returns JSON values, or the bytes of any other document."""
        given = {name: str(value) for name, value in parameters.items() if value is not None}
        if self._store:
            return _from_store(self._store, method, path, body, given)
        return _from_processor(self._endpoint or LOCAL_ENDPOINT, method, path, body, given)


def print_json(answer: Any) -> None:
    print(json.dumps(answer, indent=2))


def _from_store(store: str, method: str, path: str, body: bytes, parameters: dict[str, str]) -> Any:
    from contextlib import closing

    from taskcost_processor.server.processor import Document, Processor
    from taskcost_processor.server.routes import ROUTES

    (route,) = (route for route in ROUTES if (route.method, route.path) == (method, path))
    with closing(Processor(store, create=method == "POST", prices=os.environ.get("TASKCOST_PRICES"))) as processor:
        answer = route.answer(processor, parameters, body)
    return answer.content if isinstance(answer, Document) else answer


def _from_processor(endpoint: str, method: str, path: str, body: bytes, parameters: dict[str, str]) -> Any:
    import urllib.error
    import urllib.request

    if "{id}" in path:
        path = path.replace("{id}", quote(parameters.pop("id"), safe=""))
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("TASKCOST_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    url = f"{endpoint.rstrip('/')}{path}?{urlencode(parameters)}"
    try:
        with urllib.request.urlopen(urllib.request.Request(url, body or None, headers, method=method)) as reply:
            return json.load(reply) if reply.headers.get_content_type() == "application/json" else reply.read()
    except urllib.error.HTTPError as error:
        if error.headers.get_content_type() == "application/json":
            raise UserError(json.load(error).get("error", error.reason)) from None
        raise UserError(
            f"{endpoint} answered {error.code} {error.reason}. Check that it is a taskcost processor."
        ) from None
    except (OSError, ValueError) as error:
        raise UserError(
            f"no processor answers at {endpoint} ({getattr(error, 'reason', error)}). Start one with `taskcost serve`, "
            f"or open a ledger with --store {DEFAULT_STORE}."
        ) from None
