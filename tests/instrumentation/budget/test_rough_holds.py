"""A call that fits is held at a token for each byte, unread. No other call, and no charge, is the worse for it."""

import asyncio
import contextlib
import gc
import threading
import weakref

import openai
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import taskcost
from support.billing import PROSE, asker, in_threads
from support.provider import GPT, chat
from taskcost import Budget, BudgetExceeded
from taskcost.context.state import current_frame
from taskcost.control.budget import estimate
from taskcost.control.budget.admission import Admission
from taskcost.metering.exchange import Request
from taskcost.providers.openai import Chat
from taskcost_semconv import attributes as names

on_both_stores = pytest.mark.usefixtures("either_store")


def document(number=0, sentences=380):
    """By default $0.10 at a token for each byte, $0.055 counted closely, and $0.025 as billed."""
    return [{"role": "user", "content": f"{number} {PROSE * sentences}"}]


@pytest.fixture
def read(monkeypatch):
    """The requests that were counted closely."""
    contents, count = [], estimate.cautious_input_tokens
    monkeypatch.setattr(estimate, "cautious_input_tokens", lambda *given: contents.append(given[0]) or count(*given))
    return contents


def test_only_calls_at_the_ceiling_are_read(till, ask, read):
    till.wants = 10
    with taskcost.task(budget=Budget(usd=0.50)):
        for number in range(16):
            ask(10, document(number))
            with taskcost.tool("look-up"):
                pass
        assert not read
        with pytest.raises(BudgetExceeded):
            for number in range(16, 30):
                ask(10, document(number))
    assert (till.calls, len(read)) == (18, 3)


@on_both_stores
def test_threads_that_fit_only_when_counted_closely_stay_parallel(till, ask, noted):
    till.wants, all_at_once = 10, threading.Barrier(8, timeout=30)
    till.meanwhile = lambda _: all_at_once.wait()
    with taskcost.task(budget=Budget(usd=0.50)):
        in_threads(8, lambda number: ask(10, document(number)))
    assert (till.most_open, noted("tripped"), noted("lowered_to")) == (8, [], [])


@on_both_stores
def test_coroutines_that_fit_only_when_counted_closely_stay_parallel(till, provider):
    till.wants, all_at_once = 10, threading.Barrier(8, timeout=30)
    till.meanwhile = lambda _: all_at_once.wait()

    async def handle():
        async with provider.openai(True) as client, taskcost.task(budget=Budget(usd=0.50)):
            await asyncio.gather(*(asker(client)(10, document(number)) for number in range(8)))

    asyncio.run(handle())
    assert till.most_open == 8


@on_both_stores
def test_a_waiting_call_is_not_kept_waiting_by_a_later_rough_hold(till, provider):
    till.wants, arrived, let_go = 10, threading.Event(), threading.Event()
    till.meanwhile = lambda _: arrived.set() or let_go.wait(30)

    async def handle():
        async with provider.openai(True) as client, taskcost.task(budget=Budget(usd=0.30)):
            ask = asker(client)
            first = asyncio.ensure_future(ask(18_000))
            await asyncio.to_thread(arrived.wait, 30)
            waiting = asyncio.ensure_future(ask(22_000))
            await asyncio.sleep(0.1)
            async with await ask(10, document(), stream=True):
                assert len(provider.seen) == 2
                let_go.set()
                await asyncio.wait_for(asyncio.gather(first, waiting), 10)

    asyncio.run(handle())
    assert provider.seen[-1]["body"]["max_tokens"] == 22_000


@on_both_stores
@pytest.mark.parametrize("need", ["call", "tool", "longer stream"])
def test_an_open_stream_gives_up_what_it_holds_too_much(till, ask, noted, need):
    with taskcost.task(budget=Budget(usd=0.15)), ask(10, document(), stream=True):
        till.wants = 8000
        if need == "tool":
            with taskcost.tool("dear", usd=0.08):
                pass
        else:
            list(ask(8000 if need == "call" else None, stream=True))
    assert (noted("tripped"), noted("lowered_to")) == ([], [])


@on_both_stores
def test_a_stream_grows_into_what_it_held_too_much_and_no_further(till, ask):
    till.wants, chunks = 20_000, []
    with taskcost.task(budget=Budget(usd=0.15)) as task, pytest.raises(BudgetExceeded):
        chunks.extend(ask(None, document(), stream=True))
    assert 9000 < 10 * len(chunks) < 10_000
    assert task.spent.usd == pytest.approx(0.15, abs=0.001)


@on_both_stores
@pytest.mark.parametrize("end", ["timeout", "closed stream", "no usage"])
def test_a_call_that_nobody_counted_is_charged_at_the_close_count(till, ask, provider, end):
    let_go = threading.Event()
    with taskcost.task(budget=Budget(usd=0.50)) as task:
        if end == "timeout":
            till.meanwhile = lambda _: let_go.wait(30)
            with pytest.raises(openai.APITimeoutError):
                asker(provider.openai(timeout=0.3, max_retries=0))(10, document())
        elif end == "closed stream":
            ask(10, document(), stream=True).close()
        else:
            provider.answer = lambda _, body: chat(body, None)
            ask(10, document())
    let_go.set()
    assert 0.05 < task.spent.usd < 0.06


@on_both_stores
@pytest.mark.parametrize("billed", [(36_000, 10), (10_000, 6500)], ids=["input", "output"])  # $0.09
def test_a_surprise_that_the_rough_hold_covers_is_still_learnt(till, ask, billed):
    till.fixed, till.seconds = billed, 0.2
    with taskcost.task(budget=Budget(usd=0.50)):
        ask(10, document())
        in_threads(8, lambda number: ask(10, document(number + 1)))
    assert (till.calls, till.usd <= 0.50) == (5, True)


@on_both_stores
def test_a_surprise_beside_text_that_was_counted_before_is_still_learnt(till, ask):
    till.wants, plain = 10, till.count_input
    with taskcost.task(budget=Budget(usd=0.20)):
        ask(10, [{"role": "system", "content": "It is 9:00"}, *document()])
        till.count_input = lambda body: plain(body) + 5000
        ask(10, [{"role": "system", "content": "It is 9:01"}, *document()])
        till.seconds = 0.2
        in_threads(20, lambda _: ask(10))
    assert 0.18 < till.usd <= 0.20


def test_a_call_that_ends_while_another_is_counted_leaves_its_room(recorded, monkeypatch):
    count = estimate.cautious_input_tokens
    with taskcost.task(budget=Budget(usd=0.26)):
        frame = current_frame.get()
        stream, first, second = (
            frame.account.admit(Request(Chat(), "openai", GPT, body), frame)
            for body in ({"messages": []}, *({"messages": document(n), "max_tokens": 10} for n in range(2)))
        )
        monkeypatch.setattr(estimate, "cautious_input_tokens", lambda *given: second.release() or count(*given))
        stream.extend(15_000)
        first.release()
    assert stream.stream_allowance > 20_000


def test_a_kind_of_call_whose_reply_had_no_price_is_not_held_roughly(recorded):
    with taskcost.task(budget=Budget(usd=0.50)), pytest.raises(BudgetExceeded, match="no price"):
        frame = current_frame.get()
        for number in range(2):
            hold = frame.account.admit(Request(Chat(), "openai", GPT, {"messages": document(number)}), frame)
            hold.settle(0, 0, {names.COST_SOURCE: "unpriced"})


def test_dearer_tokens_than_were_quoted_are_still_learnt(recorded):
    def settle_at(nanos):
        frame = current_frame.get()
        hold = frame.account.admit(Request(Chat(), "openai", GPT, {"messages": document(), "max_tokens": 1}), frame)
        hold.settle(nanos, 10_001, {names.OUTPUT_TOKENS: 1, names.COST_SOURCE: "reported"})

    with taskcost.task(budget=Budget(usd=0.125)):
        settle_at(90_000_000)
        with pytest.raises(BudgetExceeded):
            settle_at(90_000_000)


@on_both_stores
def test_a_watched_ceiling_goes_by_the_close_count(till, ask, noted):
    for usd, would_trip in ((0.07, []), (0.05, ["usd"])):
        with taskcost.task(budget=Budget(usd=usd, enforce=False)):
            ask(10, document())
        assert noted("would_trip") == would_trip


def test_a_call_that_fits_the_inner_task_only_when_counted_closely_counts_once_in_each(till, ask):
    with taskcost.task(budget=Budget(usd=5)) as outer, taskcost.task(budget=Budget(usd=0.07)) as inner:
        ask(10, document())
    assert outer.spent == inner.spent == (till.usd, 1, till.tokens)


@pytest.mark.parametrize("usd", [0.01, 0.07, 0.5, 5])
def test_a_remembered_account_keeps_no_prompt(till, ask, usd):
    class Prompt(str):
        pass

    prompt = Prompt(PROSE * 380)
    alive = weakref.ref(prompt)
    with taskcost.task(budget=Budget(usd=usd)), contextlib.suppress(BudgetExceeded):
        ask(10, [{"role": "user", "content": prompt}])
    del prompt
    gc.collect()
    assert alive() is None


# The longest is in the dearer tier of gpt-5.4 at a token for each byte, and in the cheaper one counted closely.
sends = st.tuples(
    st.sampled_from(["send", "repeat", "search"]),
    st.sampled_from([1, 100, 400, 3000]),
    st.sampled_from([None, 100, 20_000]),
)
bills = st.tuples(st.sampled_from([26, 26, 32, 80]), st.sampled_from([10, 10, 3000]))  # a sentence's tokens; output
uses = st.tuples(st.just("tool"), st.integers(0, 500_000_000), st.none())
ends = st.tuples(st.sampled_from(["answer", "time out", "fail", "grow"]), st.integers(0, 7), bills)


def play(usd, moves):
    """What each move led to. The caller has the open holds, so it never waits."""
    seen, calls = [], []
    with taskcost.task(budget=Budget(usd=usd, wait=0)) as task:
        frame = current_frame.get()
        for number, (move, size, detail) in enumerate(moves):
            try:
                if move in ("send", "repeat", "search"):
                    body = body_of(move, number, size) | ({"max_tokens": detail} if detail else {})
                    calls.append((hold := frame.account.admit(Request(Chat(), "openai", "gpt-5.4", body), frame), size))
                    seen.append((hold.output_limit, hold.stream_allowance))
                elif move == "tool":
                    frame.account.admit_tool(size, frame)
                elif calls:
                    end(move, calls, size % len(calls), detail, seen)
            except BudgetExceeded as trip:
                seen.append(trip.dimension)
            seen.append(task.spent)
        for hold, _ in calls:
            hold.release()
    return seen


def body_of(move, number, sentences):
    if move == "repeat":
        return {"messages": [{"role": "system", "content": f"It is {number}"}, *document(0, sentences)]}
    return {"messages": document(number, sentences)} | ({"web_search_options": {}} if move == "search" else {})


def end(move, calls, index, billed, seen):
    hold, sentences = calls[index]
    if move == "grow":
        if hold.stream_allowance:
            hold.extend(hold.stream_allowance + 1)
            seen.append(hold.stream_allowance)
        return
    del calls[index]
    if move == "fail":
        hold.release()
    elif move == "answer":
        asked, made = billed[0] * sentences, billed[1]
        hold.settle(asked * 2500 + made * 15_000, asked + made, {names.OUTPUT_TOKENS: made})
    else:
        hold.settle(0, 0, {names.USAGE_ESTIMATED: True})


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(usd=st.sampled_from([0.05, 0.2, 0.5, 1, 2.5]), moves=st.lists(sends | uses | ends, min_size=4, max_size=16))
@example(usd=2.5, moves=[("search", 3000, 100), ("time out", 0, None)])
def test_every_answer_is_what_counting_each_call_at_once_would_give(recorded, usd, moves):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gc, "collect", lambda: 0)  # slow, and no stream is dropped here
        patch.setattr(estimate.Estimate, "is_slight", lambda *_: False)
        put_off = play(usd, moves)
        patch.setattr(Admission, "_offer", lambda *_: False)
        assert put_off == play(usd, moves)
