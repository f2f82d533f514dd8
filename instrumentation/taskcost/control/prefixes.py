"""Names the part of a request that changed since an earlier call, and so broke the provider's prompt cache.

Only hashes are kept, in this process, and only the part's name is recorded.
"""

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from taskcost.context.state import Frame
from taskcost.metering import call
from taskcost.metering.exchange import Request, fields
from taskcost_semconv import attributes as names

_BROKEN_BY = f"{names.CONTROL}prefix.broken_by"
_MARKERS = frozenset(["cache_control", "prompt_cache_breakpoint", "cachePoint"])
_TOOLS = ("tools", "toolConfig", "functions")
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_MESSAGES = ("messages", "input", "contents")
_HISTORIES, _CALLS_EACH = 1024, 8
_SCALARS = (str, bytes, int, float, type(None))


class _Print(NamedTuple):
    tools: int
    system: int
    messages: tuple[int, ...]
    first_number: int  # of `messages[0]` in the request, where system messages come before it


_histories: OrderedDict[Hashable, tuple[_Print, ...]] = OrderedDict()


def watch_prefixes() -> None:
    """From now on, compare every request in a task with earlier ones. It costs one pass over each request."""
    if _observe not in call.observers:
        call.observers.append(_observe)


def _observe(request: Request, frame: Frame, attributes: dict[str, Any]) -> None:
    if frame.task is None or frame.run is None or request.api.operation == "embeddings":
        return
    new, model, labels = _print(request.body), (request.provider, request.model), frame.task.labels
    if not new.messages:
        return
    # Tools and a system prompt can be shared with other runs of this kind, and are all that a first call can share.
    kind = (labels.get(names.TASK_TYPE), labels.get(names.TASK_VARIANT), frame.run.attributes.get(names.RUN_BRANCH))
    part = _broken_head(new, _remember((kind, model), new._replace(messages=(), first_number=0)))
    if earlier := _remember((frame.run.id, model), new):
        part = _broken_part(new, earlier, head_is_new=part is not None)
    if part:
        attributes[_BROKEN_BY] = part


def _remember(key: Hashable, new: _Print) -> tuple[_Print, ...]:
    """Returns what was remembered before. Without a lock, a race can only lose one comparison."""
    earlier = _histories.pop(key, ())
    _histories[key] = (new, *(old for old in earlier if old != new))[:_CALLS_EACH]
    if len(_histories) > _HISTORIES:
        _histories.popitem(last=False)
    return earlier


def _broken_head(new: _Print, earlier: tuple[_Print, ...]) -> str | None:
    if not earlier or any(old[:2] == new[:2] for old in earlier):
        return None
    return "system" if any(old.tools == new.tools for old in earlier) else "tools"


def _broken_part(new: _Print, earlier: tuple[_Print, ...], head_is_new: bool) -> str | None:
    """A run may hold several conversations. This request goes on with the one that has most messages in common."""
    messages = set(new.messages)
    old = max(earlier, key=lambda old: (len(messages.intersection(old.messages)), old[:2] == new[:2]))
    if messages.isdisjoint(old.messages):
        return None
    if head := _broken_head(new, (old,)):
        # One message under a prompt that is in use elsewhere is another step, not this conversation gone on.
        return head if head_is_new or len(old.messages) > 1 else None
    # A last message is often replaced, by the next question or a fresh note, at no loss to what came before it.
    for number, (was, now) in enumerate(zip(old.messages[:-1], new.messages, strict=False), new.first_number):
        if was != now:
            return f"message {number}"
    return None


def _print(body: Mapping[str, Any]) -> _Print:
    body = {**fields(body.get("config")), **body}
    given: Any = next((body[name] for name in _MESSAGES if name in body), ())
    messages = given if isinstance(given, list | tuple) else [given]
    leading = 0
    while leading < len(messages) and fields(messages[leading]).get("role") in ("system", "developer"):
        leading += 1
    system = [*map(body.get, _SYSTEM), *messages[:leading]]
    return _Print(_hash(list(map(body.get, _TOOLS))), _hash(system), tuple(map(_hash, messages[leading:])), leading + 1)


def _hash(value: Any) -> int:
    """Order counts, as it does to the provider. Cache markers do not, nor whether a text is wrapped in a block."""
    if isinstance(value, _SCALARS):
        return hash(value)
    if isinstance(value, list | tuple):
        hashes = [hashed for item in value if (hashed := _hash(item)) != _EMPTY]
        return hashes[0] if len(hashes) == 1 else hash(tuple(hashes))
    given = fields(value)
    if given.get("type") in ("text", "input_text"):
        return _hash(given.get("text"))
    return hash(
        tuple([(name, _hash(item)) for name, item in given.items() if item is not None and name not in _MARKERS])
    )


_EMPTY = hash(())
