"""A call asks each task around it in turn. What an outer task gives, and then gets back, trips no other call."""

import contextlib
import contextvars
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import redis

import taskcost
from taskcost import Budget, BudgetExceeded
from taskcost.context.state import current_frame
from taskcost.control.budget.books import Book

pytestmark = pytest.mark.usefixtures("either_store")


def use_a_tool():
    with taskcost.tool("search", usd=0.01):
        pass


@contextlib.contextmanager
def rival_of_inner_task(outer_budget, inner_budget, rival):
    """Inside both tasks. The rival starts in the outer one when it has answered, before the inner one is asked."""
    jobs, ask = [], Book.ask
    with ThreadPoolExecutor(1) as pool, taskcost.task(budget=outer_budget) as outer:
        in_outer = contextvars.copy_context()
        with taskcost.task(budget=inner_budget), pytest.MonkeyPatch.context() as patch:
            inner_book = current_frame.get().account.seats[-1].book

            def ask_after_the_rival(book, move):
                if book is inner_book and not jobs:
                    jobs.append(pool.submit(in_outer.run, rival))
                    wait(jobs, timeout=0.3)
                return ask(book, move)

            patch.setattr(Book, "ask", ask_after_the_rival)
            yield outer, jobs


@pytest.mark.parametrize("is_tool", [False, True])
def test_the_last_step_goes_to_another_call_if_the_inner_task_refuses(till, ask, is_tool):
    with rival_of_inner_task(Budget(steps=1), Budget(usd=0.00001), ask) as (outer, jobs):
        with pytest.raises(BudgetExceeded) as refused:
            use_a_tool() if is_tool else ask()
        assert jobs[0].result().choices
    assert refused.value.dimension == "usd"
    assert outer.spent == (till.usd, 1, till.tokens)


def test_the_last_cent_goes_to_another_tool_if_the_inner_task_refuses(recorded):
    with rival_of_inner_task(Budget(usd=0.01), Budget(usd=0.001), use_a_tool) as (outer, jobs):
        with pytest.raises(BudgetExceeded):
            use_a_tool()
        jobs[0].result()
    assert outer.spent == (0.01, 1, 0)


@pytest.mark.parametrize("is_tool", [False, True])
def test_the_other_call_trips_once_the_inner_task_agrees_though_the_first_has_not_ended(till, ask, is_tool):
    with (
        rival_of_inner_task(Budget(steps=1), Budget(usd=1), ask) as (outer, jobs),
        taskcost.tool("search", usd=0.01) if is_tool else ask(stream=True),
    ):
        assert jobs[0].exception(timeout=60).dimension == "steps"
    assert outer.spent.steps == 1


def test_a_paid_tool_is_charged_once_to_each_task(recorded):
    with taskcost.task(budget=Budget(usd=1)) as outer, taskcost.task(budget=Budget(usd=1)) as inner:
        with taskcost.tool("search", usd=0.01):
            assert outer.spent == inner.spent == (0.01, 1, 0)
        assert outer.spent == inner.spent == (0.01, 1, 0)


def test_a_loop_that_ignores_the_inner_trip_leaves_the_outer_task_alone(till, ask, redis_url, task_id):
    def traces():
        book = current_frame.get().account.seats[0].book
        return book.state.ended, store.llen(f"taskcost:budget:2:task:{task_id}")

    store = redis.Redis.from_url(redis_url)
    with store, taskcost.task(task_id, budget=Budget(steps=9)), taskcost.task(budget=Budget(usd=0.00001)):
        seen = set()
        for _ in range(3):
            with pytest.raises(BudgetExceeded):
                ask()
            seen.add(traces())
    assert len(seen) == 1
