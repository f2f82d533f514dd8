"""Values as JSON that keeps their exact types, for cache keys and cached results.

Reading one imports nothing and calls no constructor of the application's: it only fills in the fields of a dataclass,
named tuple or pydantic model that this process has already loaded.
"""

import base64
import dataclasses
import hashlib
import json
import os
import sys
import weakref
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

_TAG = "$"
_PLAIN = frozenset([type(None), bool, int, float, str])


class Unsupported(Exception):
    """Its text names what could not be written, and never quotes a value."""


def dumps(value: object) -> bytes:
    return _dumps(value, canonical=False)


def digest(value: object) -> bytes:
    """Alike for values that are equal and of the same types, whatever the order of their dicts and sets."""
    return hashlib.sha256(_dumps(value, canonical=True)).digest()


def loads(text: bytes) -> Any:
    """Raises Unsupported for what `dumps` did not write, or wrote of a class that has since changed."""
    try:
        return json.loads(text, object_hook=_rebuilt)
    except Exception as error:
        raise Unsupported("an entry that cannot be read") from error


def _dumps(value: object, canonical: bool) -> bytes:
    try:
        return json.dumps(_tree(value, canonical), separators=(",", ":"), sort_keys=canonical).encode()
    except (RecursionError, ValueError, AttributeError, RuntimeError) as error:
        raise Unsupported("a value that is circular, too deep, incomplete or changing") from error


def _zoned(moment: datetime | time) -> list[Any]:
    return [moment.isoformat(), moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None, moment.fold]


def _unzoned(kind: Any, text: str, zone: str | None, fold: int) -> Any:
    moment = kind.fromisoformat(text).replace(fold=fold)
    return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment


_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bytes: (lambda value: base64.b64encode(value).decode(), base64.b64decode),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    type(Path()): (str, Path),
    date: (date.isoformat, date.fromisoformat),
    datetime: (_zoned, lambda parts: _unzoned(datetime, *parts)),
    time: (_zoned, lambda parts: _unzoned(time, *parts)),
    timedelta: (lambda value: [value.days, value.seconds, value.microseconds], lambda parts: timedelta(*parts)),
}
_READERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: read for kind, (_, read) in _SCALARS.items()},
    **{kind.__name__: kind for kind in (tuple, set, frozenset, dict)},
}


def _tree(value: Any, canonical: bool) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is dict and _TAG not in value and all(type(key) is str for key in value):
        return {key: item if type(item) in _PLAIN else _tree(item, canonical) for key, item in value.items()}
    if kind is list:
        return [item if type(item) in _PLAIN else _tree(item, canonical) for item in value]
    if kind in _SCALARS:
        return {_TAG: [kind.__name__, _SCALARS[kind][0](value)]}
    if kind in (tuple, set, frozenset, dict):
        items = _tree([list(pair) for pair in value.items()] if kind is dict else list(value), canonical)
        if canonical and kind is not tuple:
            items.sort(key=lambda item: json.dumps(item, sort_keys=True))
        return {_TAG: [kind.__name__, items]}
    return {_TAG: [_name_of(kind), _tree(_state(value), canonical)]}


def _fields(kind: Any) -> list[str]:
    if issubclass(kind, Enum):
        return []
    if not issubclass(kind, dict | list | set) and dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return list(kind._fields)
    if hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_fields"):
        return list(kind.model_fields)
    raise Unsupported(f"a value of type {kind.__qualname__}")


def _state(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {name: getattr(value, name) for name in _fields(type(value))} | getattr(value, "__dict__", {})
    return list(value) if isinstance(value, tuple) else value.__getstate__()


def _rebuilt(tree: dict[str, Any]) -> Any:
    if _TAG not in tree:
        return tree
    name, state = tree[_TAG]
    if name in _READERS:
        return _READERS[name](state)
    kind = _unimportable.get(name) or _loaded(name)
    if _name_of(kind) != name:
        raise LookupError(name)
    if issubclass(kind, Enum):
        return kind(state)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, state)
    made = object.__new__(kind)
    if dataclasses.is_dataclass(kind):
        for field, item in state.items():
            object.__setattr__(made, field, item)
    else:
        made.__setstate__(state)
    return made


_names: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_unimportable: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def _name_of(kind: type) -> str:
    """It covers the fields, so that an entry from before a class was changed is a miss."""
    if (name := _names.get(kind)) is None:
        shape = hashlib.sha256(" ".join(_fields(kind)).encode()).hexdigest()[:8]
        name = f"{kind.__module__}:{kind.__qualname__}:{shape}"
        if _loaded(name) is not kind:  # defined in a function, where each call makes another class of the same name
            name += os.urandom(8).hex()
            _unimportable[name] = kind
        _names[kind] = name
    return name


def _loaded(name: str) -> Any:
    module, path, _ = name.split(":")
    return reduce(
        lambda owner, part: getattr(owner, "__dict__", {}).get(part), path.split("."), sys.modules.get(module)
    )
