"""Accounts in Redis. Each is a list of moves, which every process replays through the same rules.

Redis puts the moves in one order, so a move takes one round trip however many processes contend, and none is retried.
"""

import asyncio
import atexit
import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from taskcost import faults
from taskcost.control.budget.books import Book, Shelf, process, shelf
from taskcost.control.budget.rules import Move, State
from taskcost.control.budget.terms import Unavailable

# The number is the version of the rules: processes that replay one log must agree on them.
_TASK_KEY, _WORKER_KEY = "taskcost:budget:2:task:", "taskcost:budget:2:worker:"
LEASE_SECONDS = 10.0  # a process that has been silent for this long is taken for dead
_TIMEOUT_SECONDS = 2.0
_PAUSE_SECONDS = 1.0  # after a failure, calls are refused at once instead of each waiting for its own timeout

# ARGV: the first move as the caller knows it, how many moves it knows, two lifetimes, and the moves to add.
_EXCHANGE = """
if ARGV[1] ~= '' and redis.call('LINDEX', KEYS[1], 0) ~= ARGV[1] then return false end
for i = 5, #ARGV do redis.call('RPUSH', KEYS[1], ARGV[i]) end
if #ARGV > 4 then
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
  redis.call('SET', KEYS[2], '', 'PX', ARGV[4])
end
return redis.call('LRANGE', KEYS[1], ARGV[2], -1)
"""
_encode = json.JSONEncoder(separators=(",", ":")).encode


class SharedShelf(Shelf):
    remote = True

    def __init__(self, url: str, window: float) -> None:
        super().__init__(window)
        self.client = redis.Redis.from_url(
            url, socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=_TIMEOUT_SECONDS, retry=Retry(NoBackoff(), 0)
        )
        self.threads = ThreadPoolExecutor(8, "taskcost-budget")
        self.tended: set[SharedBook] = set()  # those with holds or unsent moves of ours
        self._process_id = process.id
        self._keeper_due = threading.Lock()  # never released
        self._failed_at, self._failure = -_PAUSE_SECONDS, ""

    def here(self) -> Shelf:
        return self if self._process_id == process.id else shelf()

    def _new(self, task_id: str) -> Book:
        return SharedBook(task_id, self)

    def command(self, *arguments: Any) -> Any:
        self.check()
        try:
            return self.client.execute_command(*arguments)  # type: ignore[no-untyped-call]
        except redis.RedisError as error:
            self._failed_at = time.monotonic()
            self._failure = (
                f"the budget store at TASKCOST_BUDGET_URL failed ({type(error).__name__}: {error!s:.200}): "
                "bring it back, or unset the variable to keep budgets in each process"
            )
        raise Unavailable("store", self._failure)

    def check(self) -> None:
        if time.monotonic() - self._failed_at < _PAUSE_SECONDS:
            raise Unavailable("store", self._failure)

    def keep_lease(self) -> None:
        if self._keeper_due.acquire(blocking=False):
            threading.Thread(target=self._keep, name="taskcost-budget-lease", daemon=True).start()
            atexit.register(self._flush)

    def _keep(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / 4)
            if self.tended:
                process.inside.book = True  # a finaliser must not come back into the client's own locks
                with contextlib.suppress(Unavailable):
                    self.command("SET", _WORKER_KEY + process.id, "", "PX", round(LEASE_SECONDS * 1000))
                del process.inside.book
                self._flush()

    def _flush(self) -> None:
        if self._process_id == process.id:
            for book in self.tended.copy():
                book.flush(tidy=True)


class SharedBook(Book):
    shelf: SharedShelf

    def __init__(self, task_id: str, on: SharedShelf) -> None:
        super().__init__(task_id)
        self.shelf = on
        self._key = (_TASK_KEY + task_id).encode(errors="backslashreplace")
        self._first, self._length = b"", 0
        self._read_at = self._buried_at = -LEASE_SECONDS

    def here(self) -> Book:
        return self if self.process_id == process.id else self.shelf.here().open(self.task_id)

    def ask(self, move: Move) -> Any:
        self.shelf.keep_lease()
        return super().ask(move)

    def post(self, move: Move) -> None:
        if self.process_id != process.id:
            return
        self._outbox.append(move)
        self.shelf.tended.add(self)
        if loop := asyncio._get_running_loop():
            # Not `submit` at once: a finaliser could be running inside the executor's own lock.
            loop.call_soon(self._flush_aside)
        else:
            self.flush()

    def _flush_aside(self) -> None:
        with contextlib.suppress(RuntimeError):  # the interpreter is exiting, which flushes too
            self.shelf.threads.submit(self.flush)

    def flush(self, tidy: bool = False) -> None:
        """What cannot be sent now stays in the outbox, and is tried again on every renewal of the lease."""
        # A finaliser may be holding a lock that the book's holder needs, so it must not wait for ever.
        if process.inside.__dict__ or not self._lock.acquire(timeout=2 * _TIMEOUT_SECONDS):
            return
        try:
            process.inside.book = True
            self._flush(tidy)
        except Unavailable:
            pass
        except Exception:
            faults.note("settling a budget")
        finally:
            process.inside.__dict__.clear()
            self._lock.release()

    def _flush(self, tidy: bool) -> None:
        if self._outbox:
            self._exchange(None)
        if tidy and not any(hold_id.startswith(process.id) for hold_id in self.state.holds):
            self.shelf.tended.discard(self)
            if self._outbox:
                self.shelf.tended.add(self)

    def _refresh(self, stale: float) -> None:
        now = time.monotonic()
        if self._outbox or now - self._read_at >= stale:
            self._exchange(None)
        if now - self._buried_at >= 10 * stale:
            self._buried_at = now
            self._charge_the_dead()

    def _charge_the_dead(self) -> None:
        workers = {hold_id: hold_id.partition(":")[0] for hold_id, held in self.state.holds.items() if not held.lapsed}
        if others := list(set(workers.values()) - {process.id}):
            leases = self.shelf.command("MGET", *(_WORKER_KEY + worker for worker in others))
            if dead := {worker for worker, lease in zip(others, leases, strict=True) if lease is None}:
                self._outbox.extend(("lapse", hold_id) for hold_id, worker in workers.items() if worker in dead)
                self._exchange(None)

    def _exchange(self, move: Move | None) -> Any:
        self.shelf.check()
        if move:
            self.shelf.tended.add(self)
        posted = [self._outbox.popleft() for _ in range(len(self._outbox))]
        try:
            while (new := self._send([*posted, move] if move else posted)) is None:
                posted[:0] = self._start_again()
        except BaseException:
            self._outbox.extendleft(reversed(posted))  # settling a hold twice does no harm
            if move and move[0] == "ask":
                self._outbox.append(("withdraw", move[1]))  # the store may have got it, though no answer came
            raise
        self._read_at = time.monotonic()
        if move or posted:
            self.used = self._read_at
        answer = None
        for entry in new:  # ours is the last
            answer = self.state.apply(json.loads(entry))
            self._first = self._first or entry
            self._length += 1
        return answer

    def _send(self, moves: list[Move]) -> Any:
        lifetimes = round(self.shelf.window * 1000), round(LEASE_SECONDS * 1000)
        keys = self._key, _WORKER_KEY + process.id
        return self.shelf.command(
            "EVAL", _EXCHANGE, 2, *keys, self._first, self._length, *lifetimes, *map(_encode, moves)
        )

    def _start_again(self) -> list[Move]:
        """The log is gone. Unless it expired, the store has lost it, and the task must not get a fresh budget."""
        lost, self.state, self._first, self._length = self.state, State(), b"", 0
        if time.monotonic() - self.used > self.shelf.window:
            return []
        return [
            ("recall", key, was.nanos + was.held_nanos, was.steps, was.tokens + was.held_tokens, was.tripped)
            for key, was in lost.balances.items()
        ]
