"""Wraps functions of other packages when those are imported, and never imports one itself."""

import sys
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

import wrapt

from taskcost import faults


class Patch(NamedTuple):
    module: str
    name: str  # "function" or "Class.method"
    wrapper: Callable[..., Any]  # (wrapped, instance, args, kwargs)
    since: tuple[int, ...] = ()  # older versions of the package lack the feature, so nothing is missed there


_wanted: dict[str, list[Patch]] = {}
_hooked: set[str] = set()
_applied: dict[Patch, tuple[Any, str, Any]] = {}


def is_active() -> bool:
    return bool(_wanted)


def activate(patches: Iterable[Patch]) -> None:
    for patch in patches:
        _wanted.setdefault(patch.module, []).append(patch)
    for name in {*_wanted, *(name.rpartition(".")[0] for name in _wanted if _is_private(name))}:
        # wrapt calls a hook at once for a module that is loaded, and cannot withdraw one for a module that is not.
        if name in sys.modules or name not in _hooked:
            _hooked.add(name)
            wrapt.register_post_import_hook(_apply, name)


def deactivate() -> None:
    _wanted.clear()
    for patch, (owner, attribute, wrapper) in reversed(list(_applied.items())):
        # Under another library's wrapper ours has to stay, switched off.
        if vars(owner).get(attribute) is wrapper:
            setattr(owner, attribute, wrapper.__wrapped__)
            del _applied[patch]


def _apply(module: ModuleType) -> None:
    """Runs inside the application's import statement, so it must not raise."""
    try:
        for patch in _wanted.get(module.__name__, ()):
            if patch not in _applied:
                _wrap(module, patch)
        # A private module may be renamed, and then no hook would ever fire for it.
        for name in list(_wanted):
            is_ours = _is_private(name) and name.rpartition(".")[0] == module.__name__
            if is_ours and name not in sys.modules and not find_spec(name):
                for patch in _wanted[name]:
                    _warn_of_moved(patch, f"the module {name}")
    except Exception:
        faults.note(f"patching {module.__name__}")


def _wrap(module: ModuleType, patch: Patch) -> None:
    try:
        owner, attribute, original = wrapt.resolve_path(module, patch.name)
    except AttributeError, LookupError:
        _warn_of_moved(patch, f"{patch.module}.{patch.name}")
        return
    wrapper = wrapt.FunctionWrapper(original, patch.wrapper, enabled=is_active)
    setattr(owner, attribute, wrapper)
    _applied[patch] = owner, attribute, wrapper


def _is_private(module_name: str) -> bool:
    return "._" in module_name and module_name.rpartition(".")[2].startswith("_")


def _warn_of_moved(patch: Patch, missing: str) -> None:
    from importlib.metadata import version

    package = patch.module.replace("google.", "google-").partition(".")[0]
    if patch.since and tuple(map(int, version(package).split(".")[:2])) < patch.since:
        return
    faults.warn_once(
        f"patch {package}",
        f"this version of {package} lacks {missing}, so some of its calls may not be metered. "
        "Upgrade taskcost, or use a version of that package that it supports.",
    )
