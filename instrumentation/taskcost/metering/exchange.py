"""What a provider adapter translates into: a request, and the reply to it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from taskcost_semconv.usage import Usage

type Fields = Mapping[str, Any]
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
    searches_seen: int = 0  # streamed so far
    stopped_at: int | None = None  # `output_characters` when an answer last stopped: more usage may follow, or not
    last_events: int = 0  # how many have come of the events that end a stream for certain
    provider: str | None = None  # where the reply's shape gives its sender away
    summed: bool = False  # the input is a sum over the provider's own turns, so the length of each is unknown
    background_since_ns: int | None = None  # set where the work goes on at the provider, and is fetched later by `id`
    notes: list[Any] | None = None  # the adapter's own, from one event of a stream for a later one

    @property
    def may_be_ending(self) -> bool:
        """Whether any event of the stream could now be its last."""
        return self.last_events > 0 or self.stopped_at is not None


class Api:
    """One billable endpoint's shapes. Adapters only read: spans, streams, budgets and prices are not their concern."""

    operation = "chat"
    # The body's keys that can limit output tokens; the first is used where the caller gave none.
    output_limit_keys: tuple[str, ...] = ()
    # Whether the text of a request says what it is billed for. If not, a call that reports no usage is unpriced.
    estimable = True
    # Where given, turns that have none of these keys at any depth hide no input, and need not be searched.
    hiding_keys: frozenset[str] | None = None

    def read(self, body: Any, reply: Reply) -> None:
        raise NotImplementedError

    def read_event(self, event: Any, reply: Reply) -> bool:
        """Returns whether the event holds nothing but usage."""
        raise NotImplementedError

    def plain_text_length(self, event: Any) -> int:
        """The length of an event that is only one more piece of text, as nearly all are, and else 0. Never raises."""
        return 0

    def holds_only_usage(self, event: Any) -> bool:
        """The same answer without the reading, for when that has failed."""
        return False

    def last_events(self, body: Fields) -> int:
        """How many of `Reply.last_events` a stream for this request has."""
        return 1

    def read_request(self, request: Request) -> None:
        """Fill in what the body says of the price: the tier, the region, or the whole usage."""

    def usage_request(self, request: Request) -> Fields | None:
        """What to add to a streamed request's body for it to report usage, where the caller did not ask for that."""
        return None

    def output_limit(self, body: Fields) -> int | None:
        """The most output tokens that one answer to this request can have."""
        for key in self.output_limit_keys:
            if isinstance(limit := body.get(key), int):
                return limit
        return None

    def limited_to(self, body: Fields, tokens: int) -> Fields:
        """What to put in the body to lower its output limit."""
        given = [key for key in self.output_limit_keys if isinstance(body.get(key), int)]
        return dict.fromkeys(given or self.output_limit_keys[:1], tokens)

    def answers(self, body: Fields) -> int:
        """How many answers the request asks for, each with its own output limit."""
        return 1

    def modalities(self, body: Fields) -> Any:
        """The kinds of output that the request asks for, such as text and audio, where it says."""
        return body.get("modalities")

    def hides_input(self, body: Fields) -> bool:
        """Whether the provider will add input that the body does not show: server tools, stored turns, files."""
        return False


class Unmetered(Api):
    """An endpoint that is billed, but whose reply does not say for how much."""

    estimable = False

    def __init__(self, operation: str) -> None:
        self.operation = operation

    def read(self, body: Any, reply: Reply) -> None:
        reply.id = text(fields(body).get("id"))

    def read_event(self, event: Any, reply: Reply) -> bool:
        return False

    def read_request(self, request: Request) -> None:
        # With a model, a dollar ceiling would take the call for one that it can price.
        request.model = None


@dataclass(slots=True)
class Request:
    api: Api
    provider: str
    model: str | None
    body: Fields
    stream: bool = False
    tier: str | None = None
    region: str | None = None
    provider_assumed: bool = False  # the host is unknown, so the reply may name another provider
    usage: Usage | None = None  # where the request alone decides it, as for speech
    characters: int | None = None  # of its input, once that has been measured


def fields(value: Any) -> Fields:
    """The fields of a JSON object or of an SDK's model of one. Asking a model for a field it lacks is slow."""
    if value is None:
        return NO_FIELDS
    if type(value) is dict:
        return value
    try:
        extra = value.__pydantic_extra__
    except AttributeError:
        return value if isinstance(value, Mapping) else getattr(value, "__dict__", NO_FIELDS)
    own: Fields = value.__dict__
    return {**own, **extra} if extra else own


def items(value: Any) -> Sequence[Any]:
    """A JSON array's items. An iterable that is no collection is left alone, as reading it could use it up."""
    if value is None:
        return ()
    if isinstance(value, (list, tuple)):
        return value
    return list(value) if is_array(value) else ()


def is_array(value: Any) -> bool:
    """The SDKs send any collection as one, such as a deque or a dict's values."""
    return not isinstance(value, (str, bytes, bytearray, memoryview, Mapping)) and isinstance(value, Collection)


def count(value: Any) -> int:
    if type(value) is int:
        return value if value > 0 else 0
    return int(value) if type(value) is float and 0 < value < 1e15 else 0


def text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None
