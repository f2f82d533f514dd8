"""Wraps functions of other packages when those are imported, and never imports one itself."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple

import wrapt

from taskcost import faults


class Patch(NamedTuple):
    module: str
    name: str  # "function" or "Class.method"
    wrapper: Callable[..., Any]  # (wrapped, instance, args, kwargs)


_wanted: dict[str, list[Patch]] = {}
_hooked: set[str] = set()
_applied: dict[Patch, tuple[Any, str, Any]] = {}


def is_active() -> bool:
    return bool(_wanted)


def activate(patches: Iterable[Patch]) -> None:
    for patch in patches:
        _wanted.setdefault(patch.module, []).append(patch)
    for name in list(_wanted):
        # wrapt calls a hook at once for a module that is loaded, and cannot withdraw one for a module that is not.
        if name in sys.modules or name not in _hooked:
            _hooked.add(name)
            wrapt.register_post_import_hook(_apply, name)


def deactivate() -> None:
    _wanted.clear()
    for patch, (owner, attribute, wrapper) in list(_applied.items()):
        # Under another library's wrapper ours has to stay, switched off.
        if vars(owner).get(attribute) is wrapper:
            setattr(owner, attribute, wrapper.__wrapped__)
            del _applied[patch]


def _apply(module: ModuleType) -> None:
    for patch in _wanted.get(module.__name__, ()):
        if patch in _applied:
            continue
        try:
            owner, attribute, original = wrapt.resolve_path(module, patch.name)
        except (AttributeError, LookupError):
            faults.warn_once(
                f"patch {module.__name__}",
                f"{module.__name__} has no {patch.name}, so some of its calls are not metered. "
                "Upgrade taskcost, or use a version of that package that it supports.",
            )
            continue
        wrapper = wrapt.FunctionWrapper(original, patch.wrapper, enabled=is_active)
        setattr(owner, attribute, wrapper)
        _applied[patch] = owner, attribute, wrapper
