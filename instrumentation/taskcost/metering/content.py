"""The size of a request. A loop sends its last request again with more turns, and comparing is quicker than walking."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from itertools import compress, count
from operator import ne
from typing import TYPE_CHECKING, Any

from taskcost.metering.exchange import Fields, Request, fields
from taskcost.metering.images import ImageRule, image_rule
from taskcost.metering.parts import Part, walk

if TYPE_CHECKING:
    from taskcost.context.state import Run

# What a provider wraps around a request, and adds as instructions on tools or a schema.
_PER_REQUEST, _PER_TOOLBOX = 64, 800
_TOOLBOX_KEYS = frozenset({"tools", "functions", "toolConfig", "response_format", "output_config", "output_format"})
_TURNS_KEYS = ("messages", "input", "contents")


@dataclass(slots=True, eq=False)
class Settings:
    """All of a body but its turns, which the requests of a loop share."""

    copy: dict[str, Any]  # with None for the turns
    turns_key: str  # empty where it has no array of turns
    tools: Part | None
    overhead: int
    images: ImageRule


@dataclass(slots=True, eq=False)
class Content:
    settings: Settings
    turns: list[Any]  # a copy
    traits: int
    characters: int
    most_tokens: int
    walked: Part  # all but the tools, or where it grew from an earlier request, the turns that are new
    # Where it grew: the most tokens in the turns that are new, and in those that have gone.
    added_tokens: int = 0
    dropped_tokens: int = 0
    # What a budget had noted on that request.
    earlier_count: int = 0
    earlier_tariff: Any = None
    # A budget's notes.
    counted: int = 0  # tokens, by the provider
    tariff: Any = None

    @property
    def is_whole(self) -> bool:
        """Whether it was walked whole, and did not grow from another."""
        return type(self.walked.copy) is not list


# Most of a request's parts are its tools' schemas, which many runs share.
REMEMBERED_TOOLBOXES = 8
_toolboxes: deque[Part] = deque(maxlen=REMEMBERED_TOOLBOXES)


def content_of(request: Request, run: Run | None, elsewhere: Content | None = None) -> Content:
    """It is compared with the run's earlier request, or if there is none, with one made `elsewhere`."""
    asked = run.asked if run else None
    own = asked.get(request.model) if asked else None
    earlier = own or elsewhere
    content = (earlier and _grown(request.body, earlier)) or _whole(request)
    request.characters = content.characters
    if asked is not None and not (own and own.counted):
        asked[request.model] = content
    return content


def _grown(body: Fields, earlier: Content) -> Content | None:
    """None unless the body has the earlier one's settings, and begins with most of its turns."""
    settings, old = earlier.settings, earlier.turns
    key, kept = settings.turns_key, len(old)
    if not key or type(turns := body.get(key)) is not list:
        return None
    try:
        # The last turn goes first, as it is the likeliest to change: a cache marker moves on from it.
        if turns[kept - 1 : kept] != old[-1:] or turns[:kept] != old:
            kept = next(compress(count(), map(ne, turns, old, strict=False)), min(kept, len(turns)))
            if kept < len(turns) and hasattr(turns[kept], "__pydantic_fields__"):  # it never equals its copy
                return _grown({**body, key: walk(turns).copy}, earlier)
            if 2 * kept <= len(old):
                return None
        if {**body, key: None} != settings.copy:
            return None
    except Exception:  # a value of the caller's that cannot be compared
        return None
    new = walk(turns[kept:])
    if new.copy is None:
        return None
    characters, dropped = earlier.characters + new.characters, 0
    if kept < len(old):
        gone, old = walk(old[kept:]), old[:kept]
        if gone.traits & ~new.traits:  # the turns that are left may or may not have them
            return None
        characters, dropped = (
            characters - gone.characters,
            gone.most_tokens + settings.images.most_tokens * len(gone.images),
        )
    added = new.most_tokens + settings.images.most_tokens * len(new.images)
    most, traits = earlier.most_tokens + added - dropped, earlier.traits | new.traits
    known = earlier.counted and earlier.counted + loaded_tokens(settings, new.texts)
    return Content(settings, old + new.copy, traits, characters, most, new, added, dropped, known, earlier.tariff)


def loaded_tokens(settings: Settings, new_texts: list[str]) -> int:
    """The most in the tools that new turns refer to. A deferred tool is not in its provider's count until then."""
    if "tool_reference" not in new_texts or not settings.tools:
        return 0
    tools = map(fields, settings.tools.copy or ())
    return walk([tool for tool in tools if fields(tool.get("function") or tool).get("name") in new_texts]).most_tokens


def _whole(request: Request) -> Content:
    body = {**request.body}
    tools = _toolbox(body["tools"]) if type(body.get("tools")) is list else None
    if tools:
        body["tools"] = None
    part = walk(body)
    copy, key, turns = part.copy or {}, "", []
    for name in _TURNS_KEYS:
        if type(copy.get(name)) is list:
            key, turns, copy[name] = name, copy[name], None
            break
    overhead = _PER_REQUEST if _TOOLBOX_KEYS.isdisjoint(body) else _PER_REQUEST + _PER_TOOLBOX
    images = image_rule(request.model)
    most = overhead + part.most_tokens + images.most_tokens * len(part.images)
    content = Content(Settings(copy, key, tools, overhead, images), turns, part.traits, part.characters, most, part)
    if tools:
        copy["tools"] = tools.copy
        content.traits |= tools.traits
        content.characters += tools.characters
        content.most_tokens += tools.most_tokens + images.most_tokens * len(tools.images)
    return content


def _toolbox(tools: list[Any]) -> Part:
    try:
        for known in tuple(_toolboxes):
            if known.copy == tools:
                return known
    except Exception:  # a value of the caller's that cannot be compared
        pass
    _toolboxes.appendleft(part := walk(tools))
    return part
