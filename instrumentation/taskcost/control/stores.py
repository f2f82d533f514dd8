"""Where cached results are kept. A store that fails behaves as an empty one."""

import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from taskcost import faults
from taskcost.forks import in_forked_child

type Release = Callable[[], object]

_LONGEST_LIST = 256


class Store:
    blocks = False  # whether its methods must be kept off an event loop

    def get(self, key: str) -> bytes | None:
        raise NotImplementedError

    def set(self, key: str, value: bytes, ttl: float) -> None:
        raise NotImplementedError

    def recent(self, key: str) -> list[bytes]:
        """What was last pushed under `key`, newest first."""
        raise NotImplementedError

    def push(self, key: str, value: bytes, ttl: float) -> None:
        raise NotImplementedError

    def claim(self, key: str) -> Callable[[], Release] | None:
        """None while another process works on `key`. Else, call the result to keep the claim until it is released."""
        return _nothing_to_keep


def _nothing_to_keep() -> Release:
    return lambda: None


class MemoryStore(Store):
    """In this process. Past `max_bytes`, the entries that were used least recently go."""

    _OVERHEAD = 400  # bytes that Python spends on an entry's key and bookkeeping

    def __init__(self, max_bytes: int = 32 * 2**20) -> None:
        if not max_bytes > 0:
            raise ValueError(f"max_bytes must be above 0, not {max_bytes!r:.40}")
        self._max_bytes, self._bytes = max_bytes, 0
        self._entries: OrderedDict[str, tuple[float, int, list[bytes]]] = OrderedDict()
        self._lock = threading.RLock()
        _memory_stores.add(self)

    def get(self, key: str) -> bytes | None:
        return next(iter(self.recent(key)), None)

    def set(self, key: str, value: bytes, ttl: float) -> None:
        self._keep(key, [value], ttl)

    def recent(self, key: str) -> list[bytes]:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return []
            if entry[0] <= time.monotonic():
                self._drop(key)
                return []
            self._entries.move_to_end(key)
            return entry[2]

    def push(self, key: str, value: bytes, ttl: float) -> None:
        with self._lock:
            self._keep(key, [value, *self.recent(key)[: _LONGEST_LIST - 1]], ttl)

    def _keep(self, key: str, values: list[bytes], ttl: float) -> None:
        size, now = sum(map(len, values)) + self._OVERHEAD, time.monotonic()
        with self._lock:
            if key in self._entries:
                self._drop(key)
            if size > self._max_bytes:
                return
            self._entries[key] = (now + ttl, size, values)
            self._bytes += size
            while self._entries:
                oldest = next(iter(self._entries))
                if self._bytes <= self._max_bytes and self._entries[oldest][0] > now:
                    break
                self._drop(oldest)

    def _drop(self, key: str) -> None:
        self._bytes -= self._entries.pop(key)[1]


_memory_stores: weakref.WeakSet[MemoryStore] = weakref.WeakSet()


def _unlock_in_child() -> None:
    for store in _memory_stores:
        store._lock = threading.RLock()


in_forked_child(_unlock_in_child)


class RedisStore(Store):
    """Shared by every process with the same `url` and `prefix`. A command that takes over `timeout` seconds fails."""

    blocks = True
    _REST_SECONDS = 5.0  # after a failure, so that an outage does not add a timeout to every call
    _CLAIM_SECONDS = 3.0  # renewed while its holder lives
    _MAX_BYTES = 32 * 2**20

    def __init__(self, url: str, *, prefix: str = "taskcost:cache:", timeout: float = 1.0) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise ImportError("RedisStore needs the redis package: pip install 'taskcost[redis]'") from None
        # One retry, for a pooled connection that the server has closed.
        retry = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
        self._redis: Any = redis.Redis.from_url(
            url, socket_timeout=timeout, socket_connect_timeout=timeout, retry=retry
        )
        self._prefix, self._resting_until = prefix, 0.0

    def get(self, key: str) -> bytes | None:
        return self._tried(lambda: self._redis.get(self._prefix + key), None)

    def set(self, key: str, value: bytes, ttl: float) -> None:
        if len(value) <= self._MAX_BYTES:
            self._tried(lambda: self._redis.set(self._prefix + key, value, px=_milliseconds(ttl)), None)

    def recent(self, key: str) -> list[bytes]:
        return self._tried(lambda: self._redis.lrange(self._prefix + key, 0, -1), [])

    def push(self, key: str, value: bytes, ttl: float) -> None:
        key = self._prefix + key
        commands = self._redis.pipeline().lpush(key, value).ltrim(key, 0, _LONGEST_LIST - 1)
        self._tried(commands.pexpire(key, _milliseconds(ttl)).execute, None)

    def claim(self, key: str) -> Callable[[], Release] | None:
        lock = self._redis.lock(f"{self._prefix}{key}:claim", self._CLAIM_SECONDS, blocking=False, thread_local=False)
        acquired = self._tried(lock.acquire, None)
        if not acquired:
            return _nothing_to_keep if acquired is None else None
        released = threading.Event()

        def renew() -> None:
            while not released.wait(self._CLAIM_SECONDS / 3):
                self._tried(lock.reacquire, None)
            self._tried(lock.release, None)

        def keep() -> Release:
            self._tried(threading.Thread(target=renew, name="taskcost-cache-claim", daemon=True).start, None)
            return released.set

        return keep

    def _tried[T](self, command: Callable[[], T], otherwise: T) -> T:
        from redis.exceptions import LockError

        if time.monotonic() < self._resting_until:
            return otherwise
        try:
            return command()
        except LockError:  # the claim ran out, and another process may do the work too
            return otherwise
        except Exception as error:
            self._resting_until = time.monotonic() + self._REST_SECONDS
            faults.warn_once("cache store", f"the cache's Redis failed ({type(error).__name__}). Calls run uncached.")
            return otherwise


def _milliseconds(seconds: float) -> int:
    return max(1, int(seconds * 1000))
