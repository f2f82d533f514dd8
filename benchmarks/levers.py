"""The CPU that each scope and lever adds to one operation, on a small and a large input, as Markdown.

Spans are made and discarded, and delivery is off. Redis is a real server on loopback, whose rows are wall time.
"""

import itertools
import os
import platform
import random
import shutil
import statistics
import sys
import time
from pathlib import Path

os.environ["TASKCOST_ENDPOINT"] = "none"
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from opentelemetry.sdk.trace import TracerProvider
from sdk.timing import bare_span

import taskcost
from support.servers import redis_server
from taskcost import control, faults
from taskcost.context.state import current_frame
from taskcost.metering import call
from taskcost.metering.exchange import Api, Request

ROUNDS, SECONDS_PER_ROUND = 5, 0.06
SIZES = {"small": 1, "large": 200}  # rows of a result, turns of a conversation, or earlier questions


def microseconds(operation, clock):
    rounds = []
    for _ in range(ROUNDS):
        count, start, deadline = 0, clock(), time.perf_counter() + SECONDS_PER_ROUND
        while not count or time.perf_counter() < deadline:
            operation()
            count += 1
        rounds.append((clock() - start) / count * 1e6)
    return statistics.median(rounds)


def rows(size):
    return [{"id": number, "status": "in transit", "note": "x" * 450} for number in range(size)]


def turns(size):
    return [{"role": "user", "content": f"{number} " + "word " * 100} for number in range(size)]


def entering(size, scope):
    """A large input is a task that has already been through 10,000 of them."""

    def enter():
        with scope():
            pass

    for _ in range(10_000 if size > 1 else 0):
        enter()
    return enter


def resuming(size):
    carrier = taskcost.inject()
    return entering(size, lambda: taskcost.resume(carrier))


def cascade(size, passes):
    routed, answer = control.Cascade({"step": ["small", "large"]}), rows(size)
    return lambda: routed.run("step", lambda model: answer, validate=lambda _: passes)


def tool(size, store, hit):
    result, keys = rows(size), itertools.repeat(0) if hit else itertools.count()
    cached = control.cached_tool(f"tool-{size}-{hit}", ttl=600, store=store)(lambda key: result)
    return lambda: cached(next(keys))


def similar_hit(size, store):
    """Every earlier question is compared, as happens with `confirm`. The embedding itself is not timed."""
    numbers = random.Random(0)
    vectors = {"ask " + "a" * number: [numbers.gauss() for _ in range(384)] for number in range(size)}
    similar = control.Similar(lambda text: vectors[text.rstrip("?")], 0.9, confirm=lambda *texts: True)
    cached = control.cached_subtask(f"faq-{size}", ttl=600, fresh=bool, similar=similar, store=store)(lambda text: text)
    for question in vectors:
        cached(question)
    assert cached("ask ?") == "ask "
    return lambda: cached("ask ?")


def layout(size):
    messages = turns(size)
    return lambda: control.stable_first("anthropic", "model", system="Rules", messages=messages)


def watching(size):
    control.watch_prefixes()
    request, (observe,) = Request(Api(), "anthropic", "model", {"messages": turns(size)}), call.observers
    return lambda: observe(request, current_frame.get(), {})


def no_progress(size):
    stuck, result, calls = control.NoProgress(), rows(size), itertools.count()
    return lambda: stuck(next(calls), result)


def diminishing(size):
    plateau, scores = control.DiminishingReturns(0.5), itertools.count()
    return lambda: plateau(next(scores))


def of_store(name, store):
    return {
        f"`cached_tool`, hit, {name}": lambda size: tool(size, store, True),
        f"`cached_tool`, miss, {name}": lambda size: tool(size, store, False),
        f"`cached_subtask`, similar hit, {name}": lambda size: similar_hit(size, store),
    }


def print_rows(operations, clock, span):
    for name, make in operations.items():
        with taskcost.task():
            times = [microseconds(make(size), clock) for size in SIZES.values()]
        assert not faults.counts, faults.counts
        print(f"| {name} |", *(f"{spent:,.1f} | {spent / span:,.2f} |" for spent in times), flush=True)


def main():
    taskcost.instrument(tracer_provider=TracerProvider())
    span = microseconds(bare_span(), time.process_time)
    print(f"Python {platform.python_version()} on {platform.machine()}. A bare span takes {span:.1f} µs.", end=" ")
    print("A small input is 500 bytes or 1 earlier question, and a large one 100 kB or 200 of them.\n")
    print("| Operation | Small, µs | In bare spans | Large, µs | In bare spans |\n| --- | --: | --: | --: | --: |")
    in_process = {
        "`task`": lambda size: entering(size, taskcost.task),
        "`attempt`": lambda size: entering(size, taskcost.attempt),
        "`branch`": lambda size: entering(size, lambda: taskcost.branch("search")),
        "`tool`": lambda size: entering(size, lambda: taskcost.tool("search", usd=0.01)),
        "`evaluator`": lambda size: entering(size, taskcost.evaluator),
        "`resume`": resuming,
        "`Cascade`, first answer taken": lambda size: cascade(size, True),
        "`Cascade`, escalated": lambda size: cascade(size, False),
        "`stable_first`": layout,
        "`watch_prefixes`, each call": watching,
        "`NoProgress`": no_progress,
        "`DiminishingReturns`": diminishing,
    }
    print_rows(in_process | of_store("memory", control.MemoryStore()), time.process_time, span)
    if shutil.which("redis-server"):
        with redis_server() as url:
            print_rows(of_store("Redis", control.RedisStore(url, timeout=30)), time.perf_counter, span)
    else:
        print("\nredis-server is not installed, so its rows are left out.")


if __name__ == "__main__":
    main()
