import asyncio
import contextvars
import itertools
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

import taskcost
from support.levers import ask, cache_results, events
from support.needs import eventually, free_port
from support.provider import GPT_USD
from taskcost.control import MemoryStore, RedisStore, cached_subtask, cached_tool


@pytest.fixture(params=["memory", "redis"])
def kept(request):
    if request.param == "memory":
        return MemoryStore()
    return RedisStore(request.getfixturevalue("redis_url"), prefix=uuid.uuid4().hex, timeout=30)


def counter(**options):
    """A cached tool that returns how many times it has really run."""
    runs = itertools.count(1)

    @cached_tool("count", **{"ttl": 600} | options)
    def count(query="", limit=10, **filters):
        return next(runs)

    return count


def in_threads(function, callers):
    with ThreadPoolExecutor(callers) as pool:
        return [pool.submit(contextvars.copy_context().run, function) for _ in range(callers)]


def test_a_hit_costs_nothing_takes_no_step_and_shows_what_it_avoided(recorded, kept):
    count = counter(usd=0.01, store=kept)
    with taskcost.task(budget=taskcost.Budget(steps=1)) as task:
        assert [count(), count(), count()] == [1, 1, 1]
        assert (task.spent.usd, task.spent.steps) == (0.01, 1)
    assert [tool["taskcost.cost.usd"] for tool in recorded.of("tool")] == [0.01]
    assert [event.get("avoided_usd") for event in events(recorded, "cache")] == [None, 0.01, 0.01]


def test_arguments_are_canonical(kept):
    count = counter(store=kept)
    with taskcost.task():
        same = [count("a", x=1, y={"p": 1, "q": 2}), count(limit=10, query="a", y={"q": 2, "p": 1}, x=1)]
        assert [*same, count(1), count(True), count("1")] == [1, 1, 2, 3, 4]


def test_a_task_s_retries_and_branches_share_entries_and_nobody_else_does(kept):
    count = counter(store=kept)
    with taskcost.task("A"):
        with taskcost.attempt():
            first = count()
        with taskcost.attempt(), taskcost.branch("b"):
            assert count() == first == 1
    with taskcost.task("B"):
        assert count() == 2
    with taskcost.task("A", attempt=3):
        assert count() == 1
    assert [count(), count()] == [3, 4]


def test_a_named_scope_is_shared_between_tasks_and_a_missing_name_is_not(kept):
    tenant = contextvars.ContextVar("tenant")
    count = counter(store=kept, scope=tenant.get)

    def as_tenant(name, task_id=None):
        tenant.set(name)
        with taskcost.task(task_id):
            return count()

    assert list(map(as_tenant, ["acme", "acme", "other", None, None, "", ""])) == [1, 1, 2, 3, 4, 5, 6]
    assert as_tenant(None, task_id="acme") == 7


def test_an_entry_expires(kept):
    count = counter(store=kept, ttl=0.05)
    with taskcost.task():
        count()
        time.sleep(0.06)
        assert count() == 2


def test_no_caller_can_change_what_another_gets(kept, provider):
    @cached_subtask("answer", ttl=600, fresh=bool, store=kept)
    def answer():
        return {"reply": ask(provider.openai()), "pair": (1, [2])}

    with taskcost.task():
        first = answer()
        reply = first["reply"].model_copy(deep=True)
        for taken in (first, answer()):
            taken["reply"].choices.clear()
            taken["pair"][1].append(3)
        assert answer() == {"reply": reply, "pair": (1, [2])}
    assert len(provider.seen) == 1


def test_errors_are_not_cached_and_none_is(kept):
    results = iter([OSError(), StopIteration(), None])

    @cached_tool("flaky", ttl=600, store=kept)
    def flaky():
        if result := next(results):
            raise result

    with taskcost.task():
        for error in (OSError, StopIteration):
            with pytest.raises(error):
                flaky()
        assert [flaky(), flaky()] == [None, None]


def test_a_stale_result_is_worked_out_again(recorded, kept):
    source = {"revision": 1}
    summary = cached_subtask("summary", ttl=600, store=kept, fresh=lambda result: result == source)(
        lambda: dict(source)
    )
    with taskcost.task():
        summary()
        source["revision"] = 2
        assert [summary(), summary()] == [source, source]
    assert cache_results(recorded) == ["miss", "stale", "hit"]


def test_the_avoided_cost_is_that_sub_task_s_own_whatever_ran_beside_it(recorded, provider):
    async def main():
        client = provider.openai(asynchronous=True)

        @cached_subtask("research", ttl=600, fresh=bool)
        async def research(calls):
            return len([await ask(client) for _ in range(calls)])

        async with taskcost.task() as task:
            await asyncio.gather(research(1), research(2), research(1), ask(client))
            await research(2)
            assert task.spent.steps == 4

    asyncio.run(main())
    avoided = [event["avoided_usd"] for event in events(recorded, "cache") if event["result"] == "hit"]
    assert avoided == [GPT_USD, 2 * GPT_USD]


def test_the_avoided_cost_of_an_unpriced_model_is_unknown(recorded, provider):
    answer = cached_subtask("answer", ttl=600, fresh=bool)(lambda: ask(provider.openai(), "home-grown").id)
    with taskcost.task():
        answer(), answer()
    assert events(recorded, "cache")[1] == {"name": "answer", "kind": "subtask", "result": "hit"}


def test_concurrent_threads_share_one_flight_even_if_its_first_leader_fails(kept):
    runs, arrived = [], threading.Barrier(8)

    @cached_tool("slow", ttl=600, store=kept)
    def slow():
        runs.append(1)
        time.sleep(0.1)
        if len(runs) == 1:
            raise OSError
        return ["answer"]

    with taskcost.task():
        futures = in_threads(lambda: (arrived.wait(), slow())[1], 8)
    answers = [future.result() for future in futures if not future.exception()]
    assert (len(runs), answers, len(set(map(id, answers)))) == (2, [["answer"]] * 7, 7)


@pytest.mark.parametrize(("cancelled", "runs_needed"), [("leader", 2), ("follower", 1)])
def test_cancelling_one_caller_leaves_the_others_their_answer(kept, cancelled, runs_needed):
    async def main():
        runs, started, finish = [], asyncio.Event(), asyncio.Event()

        @cached_tool("slow", ttl=600, store=kept)
        async def slow():
            runs.append(1)
            started.set()
            await finish.wait()
            return "answer"

        async with taskcost.task():
            callers = [asyncio.create_task(slow())]
            await started.wait()
            callers += [asyncio.create_task(slow()) for _ in range(5)]
            await asyncio.sleep(0.05)
            callers.pop(0 if cancelled == "leader" else 1).cancel()
            await asyncio.sleep(0.05)
            finish.set()
            assert await asyncio.wait_for(asyncio.gather(*callers), 60) == ["answer"] * 5
        assert len(runs) == runs_needed

    asyncio.run(main())


def test_a_function_that_calls_itself_does_not_wait_for_itself(kept):
    tries = itertools.count()

    @cached_tool("retrying", ttl=600, store=kept, wait=600)
    def retrying():
        return retrying() if next(tries) < 2 else "answer"

    with taskcost.task():
        assert retrying() == "answer"


def test_a_caller_gives_up_waiting_for_a_flight_that_hangs(kept):
    started, finish = threading.Event(), threading.Event()

    @cached_tool("hanging", ttl=600, store=kept, scope="all", wait=0.05)
    def hanging():
        if not started.is_set():
            started.set()
            finish.wait(60)
        return finish.is_set()

    leader = threading.Thread(target=hanging)
    leader.start()
    started.wait()
    assert hanging() is False
    finish.set()
    leader.join()


def test_what_cannot_be_kept_runs_uncached_with_a_remedy(recorded, caplog):
    class Shop:
        @cached_tool("keyless", ttl=600)
        def keyless(self):
            return 1

        @cached_tool("price", ttl=600, ignore=["self"])
        def price(self, item):
            return item or self

    shop = Shop()
    with taskcost.task():
        assert [shop.keyless(), shop.price("tea"), shop.price("tea"), shop.price(None)] == [1, "tea", "tea", shop]
    assert cache_results(recorded) == ["uncacheable", "miss", "hit", "uncacheable"]
    assert "ignore=" in caplog.text


def test_memory_is_bounded_and_the_least_recently_used_goes_first():
    store = MemoryStore(max_bytes=10_000)
    for number in range(1000):
        store.set(str(number), b"x" * 600, 600)
        assert store.get("0")
    store.set("huge", b"x" * 10_000, 600)
    assert [key for key in [*map(str, range(1000)), "huge"] if store.get(key)] == ["0", *map(str, range(991, 1000))]


def test_redis_holds_no_argument_and_a_damaged_entry_is_a_miss(redis_url):
    prefix, client = uuid.uuid4().hex, redis.Redis.from_url(redis_url)
    count = counter(store=RedisStore(redis_url, prefix=prefix, timeout=30))
    with taskcost.task("T-secret"):
        count("secret")
        (key,) = (key for key in client.keys(f"{prefix}*") if not key.endswith(b"claim"))
        assert b"secret" not in key + client.get(key)
        assert 0 < client.ttl(key) <= 600
        for runs, damage in enumerate((b"\x80\x04K\x01.", b"7", b"[]", b'"ab"'), 2):
            client.set(key, damage)
            assert [count("secret"), count("secret")] == [runs, runs]


@pytest.mark.parametrize("trouble", ["refuses", "hangs"])
def test_a_redis_outage_only_turns_the_cache_off(trouble, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if trouble == "hangs" else free_port()
        count = counter(store=RedisStore(f"redis://:hunter2@127.0.0.1:{port}", timeout=0.2))
        with taskcost.task():
            assert [count() for _ in range(200)] == list(range(1, 201))
    assert "Calls run uncached" in caplog.text
    assert "hunter2" not in caplog.text


WORKER = """
import dataclasses, sys, redis
from taskcost.control import RedisStore, cached_tool
url, name = sys.argv[1:]
client = redis.Redis.from_url(url)

@dataclasses.dataclass
class Answer:
    run: int

@cached_tool(name, ttl=600, scope="all", store=RedisStore(url, timeout=30))
def slow():
    run = client.incr(f"{name}-runs")
    while run == 1:
        client.blpop("never", 1)
    return Answer(run)

client.incr(f"{name}-ready")
print(slow())
"""


def test_processes_share_one_flight_and_take_over_from_a_killed_leader(redis_url):
    name, client = uuid.uuid4().hex, redis.Redis.from_url(redis_url)

    def worker():
        command = [sys.executable, "-c", WORKER, redis_url, name]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ)

    with worker() as leader:
        try:
            eventually(lambda: client.get(f"{name}-runs"), 120)
            followers = [worker(), worker()]
            eventually(lambda: client.get(f"{name}-ready") == b"3", 120)
            time.sleep(0.3)
            assert client.get(f"{name}-runs") == b"1"
        finally:
            leader.kill()
    assert [follower.communicate(timeout=120)[0] for follower in followers] == ["Answer(run=2)\n"] * 2


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: cached_tool("a"), "ttl"),
        (lambda: cached_tool("a", ttl=None), "ttl must be"),
        (lambda: cached_tool("a", ttl=float("inf")), "ttl must be"),
        (lambda: cached_subtask("a", ttl=1), "fresh"),
        (lambda: cached_subtask("a", ttl=1, fresh=True), "fresh must be a function"),
        (lambda: cached_tool("a", ttl=1, store="redis://127.0.0.1")(len), "RedisStore"),
        (lambda: cached_tool("a", ttl=1, ignore=["clint"])(lambda client: 1), "no argument 'clint'"),
        (lambda: cached_tool("a", ttl=1)(lambda: (yield)), "generator"),
    ],
)
def test_misuse_is_refused_when_the_function_is_decorated(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()


def test_an_answer_made_do_with_after_a_trip_is_not_kept(recorded):
    @cached_subtask("answer", ttl=600, fresh=bool, scope="everyone")
    def answer():
        try:
            with taskcost.branch("inner"), taskcost.tool("look-up"):
                return "found"
        except taskcost.BudgetExceeded:
            return "sorry"

    with taskcost.task(budget=taskcost.Budget(steps=0)), taskcost.branch("outer"):
        assert answer() == "sorry"
    with taskcost.task():
        assert answer() == "found"
