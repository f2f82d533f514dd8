"""One ceiling for each task, and what happens when it is reached."""

import asyncio
import contextlib
import gc
import pickle
import threading
import time

import pytest

import taskcost
from support.billing import in_threads
from taskcost import Budget, BudgetExceeded, faults
from taskcost.control.budget import books, estimate

on_both_stores = pytest.mark.usefixtures("either_store")


def steps_allowed(most=50):
    for taken in range(most):
        try:
            with taskcost.tool("step"):
                pass
        except BudgetExceeded:
            return taken
    return most


def reasons(recorded):
    return [run["taskcost.run.ended_reason"] for run in recorded.runs]


@on_both_stores
def test_a_trip_carries_what_is_needed_to_escalate(till, ask, recorded):
    seen = []
    with pytest.raises(BudgetExceeded) as caught, taskcost.task(budget=Budget(steps=3, on_trip=seen.append)):
        for turn in range(9):
            ask()
            taskcost.current().save({"turn": turn})
    trip = caught.value
    assert (trip.dimension, trip.spent, trip.held) == ("steps", (till.usd, 3, till.tokens), (0, 0, 0))
    assert (trip.partial, seen, reasons(recorded)) == ({"turn": 2}, [trip], ["budget_exhausted"])
    assert str(trip) == "the budget of 3 steps has tripped, with 3 used: the call was not sent"


def test_a_trip_pickles_even_if_its_partial_work_does_not(recorded):
    for partial, arrives in (["draft"], ["draft"]), (threading.Lock(), None):
        with pytest.raises(BudgetExceeded) as caught, taskcost.task(budget=Budget(usd=0.01)) as task:
            task.save(partial)
            with taskcost.tool("cheap", usd=0.004), taskcost.tool("dear", usd=1):
                pass
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (str(copy), copy.dimension, copy.spent, copy.partial) == (
            str(caught.value),
            "usd",
            (0.004, 1, 0),
            arrives,
        )


@on_both_stores
def test_a_swallowed_trip_still_refuses_everything_and_ends_the_run(till, ask, recorded, noted):
    with taskcost.task(budget=Budget(usd=0.05)) as task:
        with contextlib.suppress(BudgetExceeded), taskcost.branch("greedy"), taskcost.tool("dear", usd=1):
            pass
        task.end("completed")
        assert [trip.dimension for trip in in_threads(3, lambda _: ask(16))] == ["usd"] * 3
    assert (till.calls, recorded.calls, noted("tripped")) == (0, [], ["usd"])
    assert reasons(recorded) == ["budget_exhausted"] * 2


@on_both_stores
def test_a_branch_that_trips_the_tasks_ceiling_ends_the_latest_attempt(recorded):
    with taskcost.task(budget=Budget(steps=2)):
        with taskcost.attempt():
            steps_allowed(1)
        with taskcost.attempt(), taskcost.branch("child", budget=Budget(steps=99)):
            steps_allowed()
    assert reasons(recorded) == ["completed", "budget_exhausted", "budget_exhausted"]


@on_both_stores
def test_a_child_can_narrow_the_ceiling_without_tripping_the_task(recorded):
    task_trips, branch_trips = [], []
    with taskcost.task(budget=Budget(steps=10, on_trip=task_trips.append)) as task:
        with taskcost.branch("narrow", budget=Budget(steps=2, on_trip=branch_trips.append)):
            assert steps_allowed() == 2
        assert steps_allowed(5) == 5
    assert (task.spent.steps, len(task_trips), len(branch_trips)) == (7, 0, 1)
    assert reasons(recorded) == ["budget_exhausted", "completed"]


@on_both_stores
@pytest.mark.parametrize("budget", [None, Budget(steps=99), Budget(steps=99, enforce=False)])
@pytest.mark.parametrize(
    "scope",
    [
        lambda same, budget: taskcost.branch("child", budget=budget),
        lambda same, budget: taskcost.task(same, budget=budget),
        lambda same, budget: taskcost.task(budget=budget),
        lambda same, budget: taskcost.attempt(),
        lambda same, budget: taskcost.resume(taskcost.inject()),
    ],
)
def test_no_scope_gets_a_fresh_ceiling(recorded, task_id, scope, budget):
    with taskcost.task(task_id, budget=Budget(steps=5)) as task:
        steps_allowed(2)
        with scope(task_id, budget):
            assert steps_allowed() == 3
    assert task.spent.steps == 5


@on_both_stores
@pytest.mark.parametrize(("again", "allowed"), [(None, 3), (Budget(steps=99), 3), (Budget(steps=3), 1)])
def test_entering_an_id_again_continues_its_account(recorded, task_id, again, allowed):
    with taskcost.task(task_id, budget=Budget(steps=5)):
        steps_allowed(2)
    with taskcost.task(task_id, budget=again) as task:
        assert steps_allowed() == allowed
    assert task.spent.steps == 2 + allowed


@on_both_stores
def test_an_id_entered_inside_itself_lowers_the_ceiling_of_the_same_account(recorded, task_id):
    with taskcost.task(task_id, budget=Budget(steps=10)) as task:
        steps_allowed(2)
        with taskcost.task(task_id, budget=Budget(steps=3)):
            assert steps_allowed() == 1
        assert (steps_allowed(), task.spent.steps) == (0, 3)


@on_both_stores
@pytest.mark.parametrize("outer", [None, Budget(steps=99, enforce=False)])
def test_an_id_entered_twice_inside_itself_gets_no_fresh_ceiling(recorded, task_id, outer):
    with taskcost.task(task_id, budget=outer) as task:
        for allowed in (3, 0):
            with taskcost.task(task_id, budget=Budget(steps=3)):
                assert steps_allowed() == allowed
    assert task.spent.steps == 3


@on_both_stores
def test_with_no_budget_spent_includes_what_is_resumed_in_this_process(till, ask):
    with taskcost.task() as batch, taskcost.task() as task:
        ask()
        carrier = taskcost.inject()
        for _ in range(2):
            with taskcost.resume(carrier) as resumed:
                ask()
                with taskcost.resume(taskcost.inject()):
                    ask()
    assert batch.spent == task.spent == resumed.spent == (till.usd, 5, till.tokens)


@on_both_stores
def test_a_task_inside_another_keeps_its_own_account_and_draws_on_both(till, ask, task_id):
    with taskcost.task(budget=Budget(usd=0.03)) as batch:
        with taskcost.task(task_id, budget=Budget(steps=1)):
            ask()
            with pytest.raises(BudgetExceeded):
                ask()
        assert batch.spent == (till.usd, 1, till.tokens)
        with taskcost.task(budget=Budget(usd=9)):
            ask(16_000)
            assert steps_allowed(1) == 1
    with taskcost.task(task_id, budget=Budget(steps=1)):
        assert steps_allowed() == 0


@on_both_stores
def test_the_hook_runs_once_across_entries_and_its_failure_is_only_logged(recorded, task_id, caplog, noted):
    calls = []
    for _ in range(2):
        with taskcost.task(task_id, budget=Budget(steps=0, on_trip=lambda trip: calls.append(1) or 1 / 0)):
            assert steps_allowed() == 0
    assert (calls, noted("tripped")) == ([1], ["steps"])
    assert "on_trip hook failed" in caplog.text


@on_both_stores
def test_a_refusal_that_is_no_trip_leaves_the_hook_for_the_trip(till, ask):
    seen = []
    with taskcost.task(budget=Budget(usd=0.05, steps=3, on_trip=lambda trip: seen.append(trip.dimension))):
        with pytest.raises(BudgetExceeded, match="no price"):
            ask(model="house-model")
        with ask(16_000, stream=True), pytest.raises(BudgetExceeded, match="open streams"):
            ask()
        steps_allowed()
    assert seen == ["steps"]


def test_an_async_hook_runs_for_a_sync_caller(recorded):
    seen = []

    async def escalate(trip):
        seen.append(trip.dimension)

    with taskcost.task(budget=Budget(steps=0, on_trip=escalate)):
        steps_allowed()
    assert seen == ["steps"]


@pytest.mark.parametrize("decorated", [False, True])
def test_an_async_hook_that_sync_code_starts_is_awaited_by_its_scope(recorded, decorated):
    done = []

    async def escalate(trip):
        await asyncio.sleep(0.01)
        done.append(trip.dimension)

    async def work():
        with taskcost.tool("t"):
            pass

    async def within():
        async with scope:
            await work()

    scope = taskcost.task(budget=Budget(steps=0, on_trip=escalate))
    with pytest.raises(BudgetExceeded):
        asyncio.run(scope(work)() if decorated else within())
    assert done == ["steps"]


def test_an_account_is_forgotten_after_the_window(recorded, monkeypatch):
    monkeypatch.setenv("TASKCOST_WINDOW", "1s")
    allowed = []
    for pause in (0, 1.1):
        time.sleep(pause)
        with taskcost.task("T", budget=Budget(steps=2)):
            allowed.append(steps_allowed())
    assert allowed == [2, 2]


def test_only_the_latest_tasks_and_those_in_progress_are_remembered(recorded, monkeypatch):
    monkeypatch.setattr(books, "REMEMBERED_TASKS", 3)

    def enter(number):
        with taskcost.task(number, budget=Budget(steps=1)):
            return steps_allowed()

    with taskcost.task("long", budget=Budget(steps=99)):
        in_progress = taskcost.current()
    assert [enter(number) for number in range(1, 6)] == [1] * 5
    gc.collect()
    assert (enter(5), enter(1), enter("long"), in_progress.spent.steps) == (0, 1, 1, 1)


@on_both_stores
def test_an_unpriced_model_is_refused_only_under_a_dollar_ceiling(till, ask, noted, recorded):
    with taskcost.task(budget=Budget(usd=1)):
        ask()
        with pytest.raises(BudgetExceeded, match=r"'house-model' has no price.*TASKCOST_PRICES") as caught:
            ask(model="house-model")
    with taskcost.task(budget=Budget(steps=5, tokens=9000)):
        ask(model="house-model")
    assert (caught.value.dimension, till.calls, noted("tripped")) == ("unpriced", 2, ["unpriced"])
    assert reasons(recorded) == ["budget_exhausted", "completed"]


def test_a_call_whose_reply_cannot_be_priced_is_not_repeated_under_a_dollar_ceiling(provider, recorded):
    provider.answer = lambda *_: {"text": "Hello"}
    transcribe = provider.openai().audio.transcriptions.create
    with taskcost.task(budget=Budget(usd=1)), pytest.raises(BudgetExceeded, match="has no price"):
        for _ in range(3):
            transcribe(model="whisper-1", file=b"RIFF")
    assert [call["taskcost.cost.source"] for call in recorded.calls] == ["unpriced"]


@pytest.mark.parametrize("enforce", [True, False])
def test_a_fault_of_ours_fails_closed(till, ask, monkeypatch, enforce):
    monkeypatch.setattr(estimate, "tariff_of", lambda *_: 1 / 0)
    with taskcost.task(budget=Budget(usd=1, enforce=enforce)), contextlib.suppress(BudgetExceeded):
        ask()
    assert (till.calls, faults.counts.pop("checking a budget")) == (0 if enforce else 1, 1)


@on_both_stores
def test_a_budget_that_is_not_enforced_only_records_where_it_would_trip(till, ask, provider, noted, recorded):
    trips = []
    with taskcost.task(budget=Budget(usd=0.025, enforce=False, on_trip=trips.append)) as task:
        for _ in range(2):
            ask(16_000)
        assert noted("would_trip") == []
        in_threads(4, lambda _: ask(16_000))
    assert {seen["body"]["max_tokens"] for seen in provider.seen} == {16_000}
    assert (noted("would_trip"), noted("tripped"), trips, reasons(recorded)) == (["usd"], [], [], ["completed"])
    assert task.spent == (till.usd, 6, till.tokens)


@on_both_stores
def test_an_extension_is_recorded_and_covers_only_its_own_block(till, ask, noted, recorded):
    with taskcost.task(budget=Budget(steps=1)) as task:
        steps_allowed()
        with task.extend(Budget(usd=0.02, steps=2), reason="hand-off"):
            ask()
            assert steps_allowed() == 1
        assert steps_allowed() == 0
    assert (task.spent, noted("extended")) == ((till.usd, 3, till.tokens), ["hand-off"])
    assert reasons(recorded) == ["budget_exhausted"]


def test_the_hook_can_write_the_hand_off(till, ask):
    def hand_off(trip):
        with taskcost.current().extend(Budget(steps=1), reason="hand-off"):
            ask()

    with taskcost.task(budget=Budget(steps=0, on_trip=hand_off)):
        steps_allowed()
    assert till.calls == 1


@on_both_stores
def test_a_finaliser_can_settle_while_its_thread_is_inside_the_book(till, ask):
    with taskcost.task(budget=Budget(usd=1)) as task:
        stream = ask(stream=True)
        next(stream)
        ((book, _),) = task._frame.account.seats
        gc.disable()
        try:
            stream.cycle = stream
            del stream
            assert book.read(lambda state: gc.collect() and len(state.holds)) == 1
        finally:
            gc.enable()
        assert book.read(lambda state: len(state.holds)) == 0
        assert 0 < task.spent.usd < 0.001


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: Budget(usd="1"), "number of dollars"),
        (lambda: Budget(tokens=1.5), "whole number"),
        (lambda: Budget(enforce="no"), "True or False"),
        (lambda: Budget(on_trip="page"), "a function"),
        (lambda: Budget(wait=float("nan")), "seconds"),
        (lambda: taskcost.current().extend(Budget(), reason="why").__enter__(), "ceiling of its own"),
        (lambda: taskcost.current().extend(Budget(steps=1), reason=" ").__enter__(), "needs a reason"),
    ],
)
def test_misuse_fails_at_once(misuse, cause):
    with taskcost.task(), pytest.raises(ValueError, match=cause):
        misuse()
