"""What a budget adds to a model call, as Markdown: in bare spans in one process, and in round trips with Redis.

A call's dealings with its account are timed in a task with a budget and in one without, in alternate blocks, and a
figure is the median difference. With delivery on, as it is by default, every call measures its request for the spool,
and the budget shares that work. The Redis server is started here, on loopback.
"""

import argparse
import os
import platform
import statistics
import sys
import time
from pathlib import Path

os.environ["TASKCOST_ENDPOINT"] = "none"
os.environ.pop("TASKCOST_BUDGET_URL", None)
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import redis
from sdk import timing

import taskcost
from support.servers import redis_server
from taskcost.context.state import current_frame
from taskcost.metering.estimate import likely_input_tokens
from taskcost.metering.exchange import Request
from taskcost.providers.openai import Chat
from taskcost_semconv import attributes as names

MODEL, API = "gpt-4o-2024-08-06", Chat()
SCHEMA = {
    "type": "object",
    "properties": {f"field_{n}": {"type": "string", "description": "What goes here."} for n in range(5)},
}
TOOL = {"description": "Looks up one record by its key. " * 3, "parameters": SCHEMA}


def body(messages, words, tools):
    turns = [{"role": "user", "content": f"Turn {n}." + " parcel" * words} for n in range(messages)]
    functions = [{"type": "function", "function": {"name": f"look_up_{n}", **TOOL}} for n in range(tools)]
    return {"model": MODEL, "max_tokens": 1024, "messages": turns} | ({"tools": functions} if tools else {})


SMALL, LARGE = body(2, 3, 0), body(60, 56, 20)
# Each call is settled at a billionth of a dollar, so that a budget stays as roomy or as tight as it began.
CASES = {
    "2 messages, $0.50": (SMALL, taskcost.Budget(usd=0.50, steps=10**6)),
    "60 messages and 20 tools, $5": (LARGE, taskcost.Budget(usd=5, steps=10**6)),
    "60 messages and 20 tools, $0.50": (LARGE, taskcost.Budget(usd=0.50, steps=10**6)),
}


def seconds_each(work, times, clock):
    work()
    start = clock()
    for _ in range(times):
        work()
    return (clock() - start) / times


def call_time(request_body, budget, delivery, times, clock):
    def call():
        request = Request(API, "openai", MODEL, request_body)
        hold = frame.account.admit(request, frame)
        if delivery:
            likely_input_tokens(request)
        hold.settle(1, 30, {names.OUTPUT_TOKENS: 10, names.COST_SOURCE: "listed"})

    with taskcost.task(budget=budget) as task:
        frame = current_frame.get()
        seconds = seconds_each(call, times, clock)
    assert task.spent.steps == times + 1
    return seconds


def compare(unit, request_body, budget, delivery, rounds, times, clock):
    """The median time that the budget adds, and its median ratio to `unit` in the same round."""
    added, ratios = [], []
    for _ in range(rounds):
        with_budget, without = (call_time(request_body, given, delivery, times, clock) for given in (budget, None))
        added.append(with_budget - without)
        ratios.append(added[-1] / seconds_each(unit, times, clock))
    return statistics.median(added) * 1e6, statistics.median(ratios)


def requests_served(client):
    return client.info("stats")["total_reads_processed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    rounds, times = (5, 100) if parser.parse_args().quick else (21, 500)
    bare_span = timing.bare_span()
    span = statistics.median(seconds_each(bare_span, times, time.process_time) for _ in range(rounds))
    print(
        f"Python {platform.python_version()}, {os.cpu_count()} cores. A bare span takes {span * 1e6:.0f} µs of CPU.\n"
    )
    print("| In one process: request and ceiling | Added CPU, µs | Bare spans | Bare spans with delivery off |")
    print("|---|--:|--:|--:|")
    for name, case in CASES.items():
        (micros, spans), (_, undelivered) = (
            compare(bare_span, *case, delivery, rounds, times, time.process_time) for delivery in (True, False)
        )
        print(f"| {name} | {micros:.0f} | {spans:.2f} | {undelivered:.2f} |")

    with redis_server() as url:
        os.environ["TASKCOST_BUDGET_URL"], client = url, redis.Redis.from_url(url)
        print("\n| With Redis on loopback: request and ceiling | Round trips | Added time, µs | In PINGs |")
        print("|---|--:|--:|--:|")
        for name, case in CASES.items():
            micros, pings = compare(client.ping, *case, True, rounds, times // 5, time.perf_counter)
            before = requests_served(client)
            call_time(*case, True, 1000, time.perf_counter)
            print(f"| {name} | {(requests_served(client) - before) / 1001:.2f} | {micros:.0f} | {pings:.1f} |")


if __name__ == "__main__":
    main()
