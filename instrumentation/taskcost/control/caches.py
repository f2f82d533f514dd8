"""Caches for the results of tools and of whole sub-tasks."""

import contextlib
import functools
import inspect
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, cast

from taskcost import faults
from taskcost.context.scopes import tool
from taskcost.context.state import current_frame
from taskcost.control import flights, similarity, values
from taskcost.control.events import Event, Measured
from taskcost.control.modes import ASYNC, BLOCKING, Mode, run_blocking
from taskcost.control.similarity import Question, Similar
from taskcost.control.stores import MemoryStore, Store

type ScopeName = str | Callable[[], object] | None

_LONGEST_TTL = 10 * 365 * 86400
_MOST_FLIGHTS_AWAITED = 2  # or callers of a failing service would queue up to fail one by one
_MISS: Any = object()


def cached_tool[Function: Callable[..., Any]](
    name: str,
    *,
    ttl: float | timedelta,
    usd: float | Decimal = 0,
    scope: ScopeName = None,
    store: Store | None = None,
    ignore: Iterable[str] = (),
    wait: float = 120.0,
) -> Callable[[Function], Function]:
    """Use in place of `taskcost.tool` on a function that only reads. A hit costs $0 and takes no step.

    Results are kept for `ttl` seconds, by the arguments not named in `ignore`, for the current task alone. To share
    them between tasks, give `scope` a name, or a function that returns one, such as the tenant's. A caller waits up to
    `wait` seconds for another that is already working on the same arguments.
    """
    return _Policy("tool", name, _seconds(ttl), scope, store, ignore, wait, around=tool(name, usd=usd)).decorate


def cached_subtask[Function: Callable[..., Any]](
    name: str,
    *,
    ttl: float | timedelta,
    fresh: Callable[[Any], object],
    similar: Similar | None = None,
    scope: ScopeName = None,
    store: Store | None = None,
    ignore: Iterable[str] = (),
    wait: float = 120.0,
) -> Callable[[Function], Function]:
    """As `cached_tool`, for a function that calls models. A result is reused only if `fresh(result)` is true."""
    if not callable(fresh):
        raise TypeError("fresh must be a function that takes a cached result and says whether it still holds")
    return _Policy("subtask", name, _seconds(ttl), scope, store, ignore, wait, fresh, similar).decorate


def _seconds(ttl: float | timedelta) -> float:
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= _LONGEST_TTL:
        raise ValueError(f"ttl must be a timedelta or a number of seconds, above 0 and up to 10 years, not {ttl!r:.40}")
    return seconds


def _out_of_budget() -> bool:
    frame = current_frame.get()
    seats = frame.account.seats if frame.account else ()
    refused = frame.run is not None and frame.run.ended_reason == "budget_exhausted"
    return refused or any(book.state.is_tripped(path) for book, path in seats)


@dataclass
class _Policy:
    kind: str
    name: str
    ttl: float
    scope: ScopeName
    store: Store | None
    ignore: Iterable[str]
    wait: float
    fresh: Callable[[Any], object] | None = None
    similar: Similar | None = None
    around: Callable[[Any], Any] = lambda function: function

    def decorate[Function: Callable[..., Any]](self, function: Function) -> Function:
        cache = _Cache(self, function)
        if inspect.iscoroutinefunction(function):

            async def cached_async(*args: Any, **kwargs: Any) -> Any:
                return await _Lookup(cache, ASYNC, args, kwargs).answer()

            return cast(Function, functools.wraps(function)(cached_async))

        def cached(*args: Any, **kwargs: Any) -> Any:
            return run_blocking(_Lookup(cache, BLOCKING, args, kwargs).answer())

        return cast(Function, functools.wraps(function)(cached))


class _Cache:
    """One function's cache."""

    def __init__(self, policy: _Policy, function: Callable[..., Any]) -> None:
        if not isinstance(policy.name, str) or not policy.name:
            raise ValueError(f"a cache needs a name, not {policy.name!r:.40}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{policy.name} is a generator, which cannot be cached: return a list")
        if not isinstance(policy.store, Store | None):
            raise TypeError("store must be a MemoryStore or a RedisStore, as in store=RedisStore('redis://host')")
        self.policy, self.function, self.store = policy, policy.around(function), policy.store or MemoryStore()
        self.signature = inspect.signature(function)
        self.identity = [policy.kind, policy.name, getattr(function, "__qualname__", "")]
        self.ignored = {policy.ignore} if isinstance(policy.ignore, str) else set(policy.ignore)
        keyed = [name for name in self.signature.parameters if name not in self.ignored]
        self.question = None
        if policy.similar:
            self.question = policy.similar.on or next((name for name in keyed if name not in ("self", "cls")), "")
        unknown = self.ignored - set(self.signature.parameters) | {self.question} - {None, *keyed}
        if unknown:
            raise ValueError(f"{policy.name} has no argument {unknown.pop()!r:.40} to ignore or to compare")

    def audience(self) -> list[Any] | None:
        """Who may see an entry. With no scope and no task, nobody may."""
        scope = self.policy.scope
        named = scope() if callable(scope) else scope
        if named is not None and named != "":
            return ["scope", named]
        task = current_frame.get().task
        return ["task", task.id] if task else None

    def key(self, *parts: object) -> str:
        return values.digest([self.identity, *parts]).hex()


class _Lookup:
    """One call of a cached function."""

    def __init__(self, cache: _Cache, mode: Mode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._cache, self._policy, self._store, self._mode = cache, cache.policy, cache.store, mode
        self._args, self._kwargs = args, kwargs
        self._result, self._avoided_usd = "miss", None
        self._refused: bytes | None = None
        self._shelf: str | None = None
        self._question: Question | None = None

    async def answer(self) -> Any:
        if (audience := self._cache.audience()) is None:
            return await self._call()
        bound = self._cache.signature.bind(*self._args, **self._kwargs)
        bound.apply_defaults()
        event = Event("cache", self._policy.name)
        try:
            if not self._make_keys(audience, bound.arguments):
                return await self._call()
            value = await self._usable(await self._stored(self._store.get, self._key))
            return await self._share_the_work() if value is _MISS else value
        finally:
            policy = self._policy
            event.end(name=policy.name, kind=policy.kind, result=self._result, avoided_usd=self._avoided_usd)

    def _make_keys(self, audience: list[Any], arguments: dict[str, Any]) -> bool:
        cache, similar = self._cache, self._policy.similar
        keyed = {name: value for name, value in arguments.items() if name not in cache.ignored}
        try:
            self._key = cache.key(audience, keyed)
        except values.Unsupported as error:
            self._uncacheable(f"its arguments hold {error}. Pass plain data, or name the argument in ignore=")
            return False
        if similar:
            self._text = keyed.pop(cache.question or "")
            if (shared := similarity.shelf(similar, self._text)) is not None:
                self._shelf = cache.key(audience, keyed, shared)
        return True

    async def _share_the_work(self) -> Any:
        self._deadline = time.monotonic() + self._policy.wait
        for _ in range(_MOST_FLIGHTS_AWAITED):
            with flights.join(self._cache, self._key) as (flight, leading):
                if leading:
                    value = await self._lead(flight)
                    flight.failed = False
                    return value
            if flights.inside(flight):
                break
            await self._mode.wait(flight.landed, max(0, self._deadline - time.monotonic()))
            if (value := await self._usable(flight.entry, flight.result)) is not _MISS:
                return value
            if not flight.failed and not flight.entry:  # what it returns cannot be shared
                break
        return await self._compute(flights.Flight())

    async def _lead(self, flight: flights.Flight) -> Any:
        """Alone in this process, wait for any other process that has the work in hand."""
        pause = 0.005
        while True:
            keep = await self._stored(self._store.claim, self._key)
            with contextlib.ExitStack() as claim:
                if keep:
                    claim.callback(keep())
                entry = await self._stored(self._store.get, self._key)
                if (value := await self._usable(entry)) is not _MISS:
                    flight.entry = entry
                    return value
                if keep or time.monotonic() >= self._deadline:
                    value = await self._similar(flight)
                    return await self._compute(flight) if value is _MISS else value
            await self._mode.sleep(pause)
            pause = min(2 * pause, 0.2)

    async def _similar(self, flight: flights.Flight) -> Any:
        similar, mode = self._policy.similar, self._mode
        if not (similar and self._shelf):
            return _MISS
        question = self._question = await similarity.embedded(mode, similar, self._key, self._text)
        if question is None:
            return _MISS
        for earlier in similarity.nearest(similar, question, await self._stored(self._store.recent, self._shelf)):
            entry = await self._stored(self._store.get, earlier.key)
            if not (entry and await similarity.confirmed(mode, similar, question, earlier)):
                continue
            # It is not stored again under this question: that would outlive the TTL, and let matches drift.
            if (value := await self._usable(entry, "similar")) is not _MISS:
                flight.entry, flight.result = entry, "similar"
                return value
        return _MISS

    async def _compute(self, flight: flights.Flight) -> Any:
        with (measured := Measured({})):
            value = await self._call()
        if _out_of_budget():  # it may have swallowed a refusal, and made do with an answer that suits nobody else
            return value
        try:
            flight.entry = values.dumps({"usd": measured.usd, "value": value})
        except values.Unsupported as error:
            self._uncacheable(f"its result holds {error}. Return plain data, a dataclass or a pydantic model")
            return value
        await self._stored(self._store.set, self._key, flight.entry, self._policy.ttl)
        if self._shelf and self._question:
            await self._stored(self._store.push, self._shelf, self._question.packed(), self._policy.ttl)
        return value

    async def _usable(self, entry: bytes | None, result: str = "hit") -> Any:
        """The caller's own copy of the entry's value, if that can be read and is fresh."""
        if entry is None or entry == self._refused:
            return _MISS
        try:
            kept = values.loads(entry)
            usd, value = kept["usd"], kept["value"]
        except values.Unsupported, TypeError, KeyError:
            return _MISS
        if self._policy.fresh and not await self._mode.call(self._policy.fresh, value):
            self._result, self._refused = "stale", entry
            return _MISS
        self._result, self._avoided_usd = result, usd
        return value

    async def _call(self) -> Any:
        return await self._mode.call(self._cache.function, *self._args, **self._kwargs)

    async def _stored(self, method: Callable[..., Any], *args: Any) -> Any:
        return await self._mode.offload(method, *args) if self._store.blocks else method(*args)

    def _uncacheable(self, why: str) -> None:
        self._result = "uncacheable"
        faults.warn_once(f"cache {self._policy.name}", f"{self._policy.name} ran uncached, because {why}.")
