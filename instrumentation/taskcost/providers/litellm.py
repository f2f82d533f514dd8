"""The `litellm` package. `litellm_apis.ENTRY_POINTS` lists what is metered.

Each entry point is a function inside a decorator that caches and retries. The function is wrapped, not the decorator,
so every attempt counts, a cache hit does not, and it does not matter how early the application imported the name.
"""

import dataclasses
import inspect
import sys
from typing import Any

import wrapt

from taskcost import faults, patching
from taskcost.metering.call import begin, begin_async
from taskcost.metering.exchange import Fields
from taskcost.patching import Patch
from taskcost.providers.litellm_apis import ENTRY_POINTS, NATIVE_ROUTES, POLLS
from taskcost.providers.litellm_attempt import Attempt, Entry, run_hooks
from taskcost.providers.litellm_trips import carry, carry_async, carrying
from taskcost.providers.passage import Passage, under_way

_seen: set[Any] = set()


def _meter_entry_point(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The decorator shows its function to this before every call, and the first time it is swapped for a wrapper."""
    try:
        if args[0] not in _seen and not isinstance(args[0], wrapt.FunctionWrapper):
            # Async entry points reach `completion` by a way through its decorator that does not come here.
            for function in {args[0], inspect.unwrap(sys.modules["litellm.main"].completion)} - _seen:
                _wrap_inside_decorator(function)
                _seen.add(function)
    except Exception:
        faults.note("patching litellm")
    return wrapped(*args, **kwargs)


def _wrap_inside_decorator(function: Any) -> None:
    module, name = sys.modules[function.__module__], function.__name__
    apis, is_async = ENTRY_POINTS.get(function.__module__, {}), inspect.iscoroutinefunction(function)
    plain_name = name if name in apis or not is_async else name.removeprefix("a")
    if plain_name not in apis:
        return
    # Some async twins take only `*args`.
    signature = inspect.signature(function if function.__code__.co_argcount else getattr(module, plain_name))
    entry = Entry(apis[plain_name], tuple(signature.parameters), plain_name in POLLS, name.endswith("_stream"))
    send = Attempt.send_async if is_async else Attempt.send
    wrapper = wrapt.FunctionWrapper(
        function, lambda wrapped, _, args, kwargs: send(wrapped, entry, args, kwargs), enabled=patching.is_active
    )
    decorated = inspect.unwrap(
        getattr(module, name), stop=lambda layer: getattr(layer, "__wrapped__", None) is function
    )
    cells = dict(zip(decorated.__code__.co_freevars, decorated.__closure__ or (), strict=True))
    if "original_function" in cells:
        cells["original_function"].cell_contents = wrapper
    else:
        faults.warn_once(
            "patch litellm", f"this version of litellm has a new decorator, so {name} is not metered. Upgrade taskcost."
        )


def _dispatch(send: Any, dispatch: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """litellm's dispatcher chooses between Python and Rust. Returns its arguments, with the way to Rust metered."""
    api, native = NATIVE_ROUTES.get(dispatch.route), kwargs.get("native")
    if api is None or native is None:
        return kwargs

    def metered(hook: Any, request: Any, args: tuple[Any, ...], keywords: Fields) -> Any:
        resolved = dict(request.resolved)

        def go(**given: Any) -> Any:
            changes = {key: value for key, value in given.items() if resolved.get(key) is not value}
            amended = dataclasses.replace(request, kwargs={**request.kwargs, **changes}) if changes else request
            return native(hook, amended, args, keywords)

        return send(go, Entry(api), (), resolved)

    return {**kwargs, "native": metered}


def _run(wrapped: Any, dispatch: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return carry(wrapped, dispatch, args, _dispatch(Attempt.send, dispatch, kwargs))


def _run_async(wrapped: Any, dispatch: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return carry_async(wrapped, dispatch, args, _dispatch(Attempt.send_async, dispatch, kwargs))


def _note_cache_hit(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (kwargs.get("cache_hit") or args[5:] == (True,)) and isinstance(attempt := under_way.get(), Attempt):
        attempt.hit_cache = True
    return wrapped(*args, **kwargs)


def _lost_try() -> tuple[Passage, BaseException] | None:
    """The OpenAI SDK, under litellm, tries again after a timeout, and the model may well have answered."""
    attempt, error = under_way.get(), sys.exception()
    if isinstance(attempt, Attempt) and not attempt.over and error and attempt.ends_before_retry(error):
        return attempt, error
    return None


def _retry(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    if lost := _lost_try():
        with carrying():
            lost[0].resume(begin(lost[0].call.request), lost[1])


async def _retry_async(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    await wrapped(*args, **kwargs)
    if lost := _lost_try():
        with carrying():
            lost[0].resume(await begin_async(lost[0].call.request), lost[1])


PATCHES = (
    Patch("litellm.utils", "print_args_passed_to_litellm", _meter_entry_point),
    Patch("litellm.litellm_core_utils.litellm_logging", "Logging.pre_call", run_hooks),
    Patch("litellm.litellm_core_utils.litellm_logging", "Logging.post_call", run_hooks),
    Patch("litellm.rust_bridge.dispatch", "PublicDispatch.run", _run),
    Patch("litellm.rust_bridge.dispatch", "PublicDispatch.arun", _run_async),
    Patch("litellm.rust_bridge.host.callbacks_legacy_python", "finalize", _note_cache_hit),
    Patch("litellm.router_rust.core", "RustCore._run_sync", carry),
    Patch("litellm.router_rust.core", "RustCore._run", carry_async),
    Patch("openai._base_client", "SyncAPIClient._sleep_for_retry", _retry),
    Patch("openai._base_client", "AsyncAPIClient._sleep_for_retry", _retry_async),
)
