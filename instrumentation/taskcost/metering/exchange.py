"""What a provider adapter translates into: a request, and the reply to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from taskcost_semconv.usage import Usage

Fields = Mapping[str, Any]
NO_FIELDS: Fields = {}


@dataclass(slots=True)
class Reply:
    """Filled in as a reply is read. `usage` is only a lower bound until it is `final`."""

    model: str | None = None
    id: str | None = None
    usage: Usage | None = None
    final: bool = False
    parts: list[tuple[str | None, Usage]] | None = None  # by model, where one call is billed as several
    reported_nanos: int | None = None
    truncated: bool = False  # stopped by the request's output limit
    output_characters: int = 0  # streamed so far


class Api:
    """One billable endpoint's shapes. Adapters only read: spans, streams, budgets and prices are not their concern."""

    operation = "chat"
    # The body's keys that can limit output tokens; the first is used where the caller gave none.
    output_limit_keys: tuple[str, ...] = ()

    def read(self, body: Any, reply: Reply) -> None:
        raise NotImplementedError

    def read_event(self, event: Any, reply: Reply) -> bool:
        """Returns whether the event holds nothing but usage."""
        raise NotImplementedError

    def usage_request(self, request: Request) -> Fields | None:
        """What to add to a streamed request's body for it to report usage, where the caller did not ask for that."""
        return None

    def output_limit(self, body: Fields) -> int | None:
        """The most output tokens that one answer to this request can have."""
        return next((body[key] for key in self.output_limit_keys if isinstance(body.get(key), int)), None)

    def limited_to(self, body: Fields, tokens: int) -> Fields:
        """What to put in the body to lower its output limit."""
        return {key: tokens for key in self.output_limit_keys if isinstance(body.get(key), int)}

    def answers(self, body: Fields) -> int:
        """How many answers the request asks for, each with its own output limit."""
        return 1

    def hides_input(self, body: Fields) -> bool:
        """Whether the provider will add input that the body does not show: server tools, stored turns, files."""
        return False


@dataclass(slots=True)
class Request:
    api: Api
    provider: str
    model: str | None
    body: Fields
    stream: bool = False
    tier: str | None = None
    region: str | None = None


def fields(value: Any) -> Fields:
    """The fields of a JSON object or of an SDK's model of one. Asking a model for a field it lacks is slow."""
    if type(value) is dict:
        return value
    own: Fields = getattr(value, "__dict__", NO_FIELDS)
    extra = getattr(value, "__pydantic_extra__", None)
    return {**own, **extra} if extra else own


def count(value: Any) -> int:
    return value if type(value) is int and value > 0 else 0
