"""One account across processes, with a real Redis, and refusals where there is none."""

import asyncio
import contextlib
import gc
import json
import multiprocessing
import socket
import subprocess
import sys
import threading
import time

import pytest
import redis

import taskcost
from support.billing import asker, in_threads, run_away
from support.needs import eventually, free_port, program
from support.provider import HELLO
from taskcost import Budget, BudgetExceeded
from taskcost.control.budget import shared as shared_store

FORK = multiprocessing.get_context("fork")
TRY_A_TOOL = """
import json, sys, taskcost
with taskcost.resume(json.loads(sys.argv[1])):
    try:
        with taskcost.tool("step"):
            print("ran")
    except taskcost.BudgetExceeded as trip:
        print(trip.dimension, trip)
"""


@pytest.fixture(scope="module", autouse=True)
def no_garbage_to_inherit():
    """A forked worker would run the finalisers of earlier tests' temporary files."""
    gc.collect()


def in_new_process(carrier):
    command = [sys.executable, "-c", TRY_A_TOOL, json.dumps(carrier)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout.strip()


def in_fork(work):
    receiver, sender = FORK.Pipe(False)
    child = FORK.Process(target=lambda: sender.send(work()))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    return receiver.recv()


def try_a_tool():
    try:
        with taskcost.tool("step"):
            return "ran"
    except BudgetExceeded as trip:
        return trip.dimension


def test_a_runaway_tree_in_four_processes_stops_at_the_ceiling_though_one_is_killed(
    shared, provider, till, monkeypatch
):
    monkeypatch.setattr(shared_store, "LEASE_SECONDS", 3)
    doomed, let_go, trips = threading.Event(), threading.Event(), []
    till.seconds = 0.02
    till.meanwhile = lambda body: body.get("user") == "doomed" and (doomed.set() or let_go.wait(60))

    def work(carrier, user):
        ask = asker(provider.openai())
        with taskcost.resume(carrier):
            in_threads(2, lambda _: (ask(user=user), run_away(lambda: ask(user=user), depth=2)))

    with taskcost.task(budget=Budget(usd=0.50, on_trip=trips.append)) as task:
        workers = [FORK.Process(target=work, args=(taskcost.inject(), user)) for user in ("doomed", "a", "b", "c")]
        workers[0].start()
        assert doomed.wait(60)
        for worker in workers[1:]:
            worker.start()
        eventually(lambda: till.calls > 8, 60)
        workers[0].kill()
        for worker in workers:
            worker.join(120)
        let_go.set()
        assert [worker.exitcode for worker in workers] == [-9, 0, 0, 0]
        with pytest.raises(BudgetExceeded) as caught:
            asker(provider.openai())()
    assert 0.45 < till.usd <= task.spent.usd <= 0.50
    assert (caught.value.held, task.spent.steps) == ((0, 0, 0), till.calls)


def test_a_slow_call_keeps_its_hold_past_the_lease(shared, till, ask, provider, monkeypatch):
    monkeypatch.setattr(shared_store, "LEASE_SECONDS", 2)
    till.seconds = 3
    with taskcost.task(budget=Budget(usd=0.05)):
        worker = FORK.Process(target=lambda: asker(provider.openai())(16_000))
        worker.start()
        eventually(lambda: till.open, 60)
        till.seconds = 0
        ask()
        worker.join(60)
    assert (till.calls, till.most_open) == (2, 1)


def test_a_process_that_ends_with_its_event_loop_has_settled(shared, till, provider):
    async def handle():
        async with provider.openai(True) as client:
            await asker(client)(16_000)

    with taskcost.task(budget=Budget(usd=1)) as task:
        in_fork(lambda: asyncio.run(handle()))
    assert task.spent == (till.usd, 1, till.tokens)


def test_a_trip_in_a_worker_runs_the_hook_of_the_process_that_has_it(shared, recorded):
    trips = []
    with taskcost.task(budget=Budget(steps=1, on_trip=trips.append)):
        assert try_a_tool() == "ran"
        assert in_new_process(taskcost.inject()).startswith("steps")
    assert [trip.dimension for trip in trips] == ["steps"]


def test_another_process_that_enters_the_id_continues_the_account(shared, recorded, task_id):
    def enter():
        with taskcost.task(task_id):
            return try_a_tool(), try_a_tool()

    with taskcost.task(task_id, budget=Budget(steps=2)):
        try_a_tool()
    assert in_fork(enter) == ("ran", "steps")


def test_without_redis_an_inherited_budget_is_refused(recorded, task_id):
    def enter_again():
        with taskcost.task(task_id, budget=Budget(steps=9)):
            return try_a_tool()

    with taskcost.task(task_id, budget=Budget(steps=9)):
        carrier = taskcost.inject()
        assert (in_fork(try_a_tool), try_a_tool()) == ("inherited", "ran")
    assert in_fork(enter_again) == "inherited"
    assert in_new_process(carrier).startswith("inherited") and "TASKCOST_BUDGET_URL" in in_new_process(carrier)


@pytest.mark.parametrize("budget", [None, Budget(steps=0, enforce=False)])
def test_a_task_with_no_enforced_budget_is_never_refused_elsewhere(recorded, budget):
    with taskcost.task(budget=budget):
        assert (in_fork(try_a_tool), in_new_process(taskcost.inject())) == ("ran", "ran")


@pytest.mark.parametrize("url", ["redis://:secret@127.0.0.1:{port}", "secret@127.0.0.1:{port}"])
def test_a_store_that_cannot_be_used_refuses_only_budgeted_calls(till, ask, monkeypatch, noted, url):
    monkeypatch.setenv("TASKCOST_BUDGET_URL", url.format(port=free_port()))
    with taskcost.task(budget=Budget(usd=1)), pytest.raises(BudgetExceeded, match="TASKCOST_BUDGET_URL") as caught:
        ask()
    assert (till.calls, caught.value.dimension, "secret" in str(caught.value)) == (0, "store", False)
    for budget in (None, Budget(usd=1, enforce=False)):
        with taskcost.task(budget=budget):
            ask()
    assert (till.calls, noted("tripped"), noted("would_trip")) == (2, ["store"], ["store"])


def test_a_silent_store_does_not_block_the_event_loop(till, provider, monkeypatch):
    async def handle():
        async with provider.openai(True) as client, taskcost.task(budget=Budget(usd=1)):
            call, turns = asyncio.ensure_future(asker(client)()), 0
            while not call.done():
                turns += await asyncio.sleep(0.01, 1)
            return call.exception().dimension, turns > 10

    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("TASKCOST_BUDGET_URL", f"redis://127.0.0.1:{silent.getsockname()[1]}")
        assert asyncio.run(handle()) == ("store", True)


def test_a_store_that_restarts_empty_gives_no_fresh_budget(till, ask, monkeypatch, tmp_path):
    port = free_port()
    monkeypatch.setenv("TASKCOST_BUDGET_URL", f"redis://127.0.0.1:{port}")

    def start():
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        server = servers.enter_context(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL))
        servers.callback(server.kill)
        eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
        return server

    with contextlib.ExitStack() as servers, taskcost.task(budget=Budget(steps=3)) as task:
        server = start()
        ask()
        till.meanwhile = lambda _: server.kill() or server.wait()
        assert ask().choices
        assert try_a_tool() == "store"
        start()
        eventually(lambda: try_a_tool() == "ran")
        assert try_a_tool() == "steps"
        assert till.usd <= task.spent.usd < till.usd + 0.001


def test_a_call_takes_two_round_trips_however_many_contend(shared, till, ask, monkeypatch):
    commands, send = [], redis.Redis.execute_command
    monkeypatch.setattr(redis.Redis, "execute_command", lambda *given: commands.append(given[1]) or send(*given))
    with taskcost.task(budget=Budget(usd=9)), taskcost.branch("narrow", budget=Budget(usd=8)):
        in_threads(8, lambda _: [ask(messages=HELLO) for _ in range(3)])
    assert 24 < len([name for name in commands if name != "SET"]) <= 48  # SET renews the process's lease


def test_a_loop_that_ignores_a_trip_adds_nothing_to_the_store_and_the_key_expires(shared, task_id, monkeypatch):
    monkeypatch.setenv("TASKCOST_WINDOW", "2h")
    client, key = redis.Redis.from_url(shared), f"taskcost:budget:2:task:{task_id}"
    with taskcost.task(task_id, budget=Budget(steps=0)):
        try_a_tool()
        length = client.llen(key)
        assert {try_a_tool() for _ in range(50)} == {"steps"}
    assert client.llen(key) == length
    assert 7000 < client.ttl(key) <= 7200


def test_an_account_in_redis_ends_with_the_window(shared, task_id, monkeypatch):
    monkeypatch.setenv("TASKCOST_WINDOW", "1s")
    for pause in (0, 1.2):
        time.sleep(pause)
        with taskcost.task(task_id, budget=Budget(steps=1)):
            assert try_a_tool() == "ran"
