"""What a budget adds to a model call, as Markdown: in bare spans in one process, and in round trips with Redis.

The dealings of a task's calls with its account are timed with a budget and without one, in alternate blocks, and a
figure is the median difference. No request is sent twice in a task. With delivery on, as it is by default, every call
measures its request for the spool, and the budget shares that work. The Redis server is started here, on loopback.
"""

import argparse
import json
import os
import platform
import random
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
from taskcost.providers.anthropic import Messages
from taskcost.providers.openai import Chat
from taskcost_semconv import attributes as names

GPT, CLAUDE = "gpt-4o-2024-08-06", "claude-haiku-4-5-20251001"
APIS = {GPT: (Chat(), "openai"), CLAUDE: (Messages(), "anthropic")}
CALLS = 60  # in a task


def tool(number, schema_key):
    fields = {f"field_{n}": {"type": "string", "description": "What goes here."} for n in range(5)}
    schema = {"type": "object", "properties": fields}
    return {"name": f"look_up_{number}", "description": "Looks up one record by its key. " * 3, schema_key: schema}


FUNCTIONS = [{"type": "function", "function": tool(n, "parameters")} for n in range(20)]
TOOLS = [tool(n, "input_schema") for n in range(20)]


def turns(count, words, topic=0):
    return [{"role": "user", "content": f"Turn {n} of {topic}." + " parcel" * words} for n in range(count)]


def chat(messages, **more):
    return {"model": GPT, "max_tokens": 1024, "messages": messages, **more}


def claude_loop():
    """Each turn is a tool's use or its result, and the cache marker moves to the last."""
    messages = []
    for n in range(CALLS):
        use = {"type": "tool_use", "id": f"use_{n}", "name": "look_up_1", "input": {"field_0": f"order {n}"}}
        result = {"type": "tool_result", "tool_use_id": f"use_{n}", "content": f"Order {n}." + " parcel" * 100}
        marked = {"role": "user", "content": [{**result, "cache_control": {"type": "ephemeral"}}]}
        messages.append({"role": "assistant", "content": [use]})
        yield {"model": CLAUDE, "max_tokens": 1024, "tools": TOOLS, "messages": [*messages, marked]}
        messages.append({"role": "user", "content": [result]})


def task_of(bodies, usd, spread=0):
    """Each body with the input that its provider counts. Unrelated texts of one length differ in that by `spread`."""
    chance = random.Random(0)
    calls = [(body, round(len(json.dumps(body)) / 4 * chance.uniform(1 - spread, 1 + spread))) for body in bodies]
    return calls, taskcost.Budget(usd=usd, steps=10**6)


HISTORY = turns(2 * CALLS, 56)
LOOP = [chat(HISTORY[: 2 * n + 2], tools=FUNCTIONS) for n in range(CALLS)]
SHORT = [chat(turns(2, 3, n)) for n in range(CALLS)]
UNRELATED = [chat(turns(60, 56, n), tools=FUNCTIONS) for n in range(CALLS)]
CASES = {
    "2 new messages, $0.50": task_of(SHORT, 0.50),
    "A loop, $5": task_of(LOOP, 5),
    "A loop, $0.50": task_of(LOOP, 0.50),
    "A loop of Claude's tool calls, $0.50": task_of(claude_loop(), 0.50),
    "60 new messages and 20 tools, $5": task_of(UNRELATED, 5, 0.05),
    "60 new messages and 20 tools, $0.50": task_of(UNRELATED, 0.50, 0.05),
    # What is left does not cover a token for each byte and the whole output limit.
    "At the ceiling: 2 new messages, $0.01": task_of(SHORT, 0.01),
    "At the ceiling: 60 new messages and 20 tools, $0.08": task_of(UNRELATED, 0.08, 0.05),
}


def seconds_each(work, times, clock):
    work()
    start = clock()
    for _ in range(times):
        work()
    return (clock() - start) / times


def call_time(calls, budget, delivery, tasks, clock):
    """A call is settled at a billionth of a dollar, so that a budget stays as roomy or as tight as it began."""
    seconds = 0
    for _ in range(tasks):
        with taskcost.task(budget=budget) as task:
            frame, start = current_frame.get(), clock()
            for body, tokens in calls:
                request = Request(*APIS[body["model"]], body["model"], body)
                hold = frame.account.admit(request, frame)
                if delivery:
                    likely_input_tokens(request, frame.run)
                hold.settle(1, tokens + 10, {names.OUTPUT_TOKENS: 10, names.COST_SOURCE: "listed"})
            seconds += clock() - start
        assert task.spent.steps == len(calls)
    return seconds / tasks / len(calls)


def compare(unit, calls, budget, delivery, rounds, tasks, clock):
    """The median time that the budget adds, and its median ratio to `unit` in the same round."""
    added, ratios = [], []
    for _ in range(rounds):
        with_budget, without = (call_time(calls, given, delivery, tasks, clock) for given in (budget, None))
        added.append(with_budget - without)
        ratios.append(added[-1] / seconds_each(unit, tasks * CALLS, clock))
    return statistics.median(added) * 1e6, statistics.median(ratios)


def round_trips(client, calls, budget):
    """For each call, by the server's count. What a task of one call takes is set aside, with the counting itself."""

    def served(some):
        before = client.info("stats")["total_reads_processed"]
        call_time(some, budget, True, 1, time.perf_counter)
        return client.info("stats")["total_reads_processed"] - before

    return (served(calls) - served(calls[:1])) / (len(calls) - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    rounds, tasks = (5, 2) if parser.parse_args().quick else (21, 8)
    bare_span = timing.bare_span()
    span = statistics.median(seconds_each(bare_span, tasks * CALLS, time.process_time) for _ in range(rounds))
    print(
        f"Python {platform.python_version()}, {os.cpu_count()} cores. A bare span takes {span * 1e6:.0f} µs of CPU.\n"
    )
    print("| In one process: requests and ceiling | Added CPU, µs | Bare spans | Bare spans with delivery off |")
    print("|---|--:|--:|--:|")
    for name, case in CASES.items():
        (micros, spans), (_, undelivered) = (
            compare(bare_span, *case, delivery, rounds, tasks, time.process_time) for delivery in (True, False)
        )
        print(f"| {name} | {micros:.0f} | {spans:.2f} | {undelivered:.2f} |")

    with redis_server() as url:
        os.environ["TASKCOST_BUDGET_URL"], client = url, redis.Redis.from_url(url)
        print("\n| With Redis on loopback: requests and ceiling | Round trips | Added time, µs | In PINGs |")
        print("|---|--:|--:|--:|")
        for name, case in CASES.items():
            micros, pings = compare(client.ping, *case, True, rounds, tasks // 2, time.perf_counter)
            print(f"| {name} | {round_trips(client, *case):.2f} | {micros:.0f} | {pings:.1f} |")


if __name__ == "__main__":
    main()
