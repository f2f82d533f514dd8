"""The provider's bill stays at or under the ceiling, and calls that fit are not refused."""

import asyncio
import contextlib
import threading

import openai
import pytest

import taskcost
from support.billing import PROSE, asker, in_threads, run_away, run_away_async
from support.needs import free_port
from support.provider import CLAUDE, HELLO, chat, messages
from taskcost import Budget, BudgetExceeded

pytestmark = pytest.mark.usefixtures("either_store")


def said(text):
    return [{"role": "user", "content": text}]


def refused(results):
    return [result for result in results if isinstance(result, BudgetExceeded)]


def until_refused(call):
    with pytest.raises(BudgetExceeded) as caught:
        for _ in range(200):
            call()
    return caught.value


def test_a_runaway_tree_of_threads_stops_at_the_ceiling(till, ask, noted, recorded):
    till.seconds, trips = 0.02, []
    with taskcost.task(budget=Budget(usd=0.50, on_trip=trips.append)) as task:
        run_away(ask)
    assert 0.48 < till.usd <= 0.50
    assert till.most_open > 1
    assert task.spent == (till.usd, till.calls, till.tokens)
    assert (len(trips), noted("tripped"), len(recorded.calls)) == (1, ["usd"], till.calls)
    assert recorded.runs[-1]["taskcost.run.ended_reason"] == "budget_exhausted"


def test_a_runaway_tree_of_coroutines_stops_at_the_ceiling(till, provider, noted):
    till.seconds, trips = 0.02, []

    async def escalate(trip):
        await asyncio.sleep(0)
        trips.append(trip)

    async def handle():
        async with provider.openai(True) as client, taskcost.task(budget=Budget(usd=0.5, on_trip=escalate)) as task:
            await run_away_async(asker(client))
        return task.spent

    assert asyncio.run(handle()) == (till.usd, till.calls, till.tokens)
    assert 0.48 < till.usd <= 0.50
    assert till.most_open > 1
    assert (len(trips), noted("tripped")) == (1, ["usd"])


def test_steps_are_exact_under_fan_out(till, ask):
    with taskcost.task(budget=Budget(steps=21)) as task:
        with taskcost.tool("look-up"):
            pass
        run_away(ask)
    assert (till.calls, task.spent.steps) == (20, 21)


def test_tokens_hold_under_fan_out(till, ask, noted):
    with taskcost.task(budget=Budget(tokens=20_000)):
        run_away(ask)
    assert 18_000 < till.tokens <= 20_000
    assert noted("tripped") == ["tokens"]


def test_simultaneous_calls_cannot_all_pass_the_check(till, ask):
    till.wants, till.seconds = 30_000, 0.1
    with taskcost.task(budget=Budget(usd=1)):
        results = in_threads(20, lambda _: ask(30_000))
    assert (till.calls, round(till.usd, 2), len(refused(results))) == (3, 0.90, 17)


def test_calls_blocked_only_by_holds_wait_and_then_run(till, ask, noted):
    till.wants, five_at_once = 10_000, threading.Barrier(5, timeout=30)
    till.meanwhile = lambda _: till.calls <= 5 and five_at_once.wait()
    with taskcost.task(budget=Budget(usd=25)):
        results = in_threads(10, lambda _: ask(499_000))
    assert (refused(results), till.most_open, round(till.usd, 2), noted("lowered_to")) == ([], 5, 1.00, [])


def test_holds_allow_for_the_long_context_tier(provider, recorded):
    """Above 272,000 tokens, input costs $5 a million instead of $2.50."""
    usage = {"prompt_tokens": 300_000, "completion_tokens": 1, "total_tokens": 300_001}
    provider.answer = lambda _, body: chat(body, usage)
    ask = asker(provider.openai())
    with taskcost.task(budget=Budget(usd=4.49)) as task:
        in_threads(5, lambda _: ask(1, said("7" * 300_000), "gpt-5.4"))
    assert (len(provider.seen), round(task.spent.usd, 2)) == (2, 3.00)


@pytest.mark.parametrize(("marker", "admitted"), [(None, 5), ({"type": "ephemeral"}, 4), ({"ttl": "1h"}, 2)])
def test_holds_allow_for_the_dearest_cache_write_asked_for(provider, recorded, marker, admitted):
    kind = {5: "input_tokens"}.get(admitted, "cache_creation_input_tokens")
    usage = {"input_tokens": 0, kind: 100_000, "output_tokens": 1}
    usage |= {"cache_creation": {"ephemeral_1h_input_tokens": 100_000}} if admitted == 2 else {}
    provider.answer = lambda _, body: messages(body, usage)
    block = {"type": "text", "text": "7" * 100_000} | ({"cache_control": marker} if marker else {})
    client = provider.anthropic()
    with taskcost.task(budget=Budget(usd=0.55)) as task:
        in_threads(6, lambda _: client.messages.create(model=CLAUDE, max_tokens=1, messages=said([block])))
    assert len(provider.seen) == admitted
    assert task.spent.usd <= 0.55


@pytest.mark.parametrize("text", ["1234567890", "荷物は月曜日に", "🧬🪼", "Zq9+/xK"])
def test_text_that_takes_a_token_for_each_byte_cannot_pass_the_ceiling(till, ask, text):
    till.wants, till.count_input = 10, lambda body: len(body["messages"][0]["content"].encode()) + 7
    with taskcost.task(budget=Budget(usd=0.20)):
        in_threads(8, lambda _: ask(10, said(text * (15_000 // len(text.encode())))))
    assert (till.calls, till.usd <= 0.20) == (5, True)


def test_every_answer_of_a_request_is_held_for(till, ask):
    with taskcost.task(budget=Budget(usd=0.10)):
        in_threads(4, lambda _: ask(n=4))
    assert 0.08 < till.usd <= 0.10


def test_a_long_document_goes_through_a_small_budget(till, ask):
    with taskcost.task(budget=Budget(usd=0.50)):
        ask(messages=said(PROSE * 3000))
    assert 0.20 < till.usd < 0.25


def test_a_long_conversation_uses_nearly_all_of_its_budget(till, ask):
    till.wants, turns = 100, said(PROSE * 1000)

    def turn():
        turns.extend(said(PROSE * 5))
        ask(100, turns)

    with taskcost.task(budget=Budget(usd=0.50)):
        until_refused(turn)
    assert till.calls == 7  # each costs $0.069
    assert till.usd <= 0.50


def test_inline_images_are_not_taken_for_text(till, ask):
    till.count_input = lambda _: 1100
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "iVBO" * 500_000}}
    with taskcost.task(budget=Budget(usd=0.05)):
        ask(messages=said([image]))
    assert till.calls == 1


@pytest.mark.parametrize("limit", [None, 50, 1000])
def test_a_provider_that_bills_more_than_it_is_asked_for_is_learnt_from(till, ask, limit):
    till.fixed = 2000, 500  # $0.01
    with taskcost.task(budget=Budget(usd=0.105)):
        ask(limit)
        in_threads(16, lambda _: ask(limit))
    assert till.calls == 10


@pytest.mark.parametrize("limit", [None, 500])
def test_calls_of_one_price_use_the_budget_to_the_cent(till, ask, limit):
    till.fixed = 2000, 500
    with taskcost.task(budget=Budget(usd=0.10)):
        until_refused(lambda: ask(limit))
    assert till.usd == 0.10


def test_hidden_input_is_held_for_from_the_first_call(till, ask):
    till.fixed, till.seconds = (20_000, 100), 0.1
    with taskcost.task(budget=Budget(usd=0.20)):
        in_threads(8, lambda _: ask(100, web_search_options={}))
    assert (till.calls, till.usd <= 0.20) == (3, True)


def test_a_generous_limit_is_lowered_and_a_whole_answer_is_no_trip(till, ask, provider, noted, recorded):
    with taskcost.task(budget=Budget(usd=0.05)):
        ask(16_000)
        ask(16_000)
    first, second = (seen["body"]["max_tokens"] for seen in provider.seen)
    assert 4900 < first < 5000 and 3900 < second < 4000
    assert (noted("lowered_to"), noted("tripped")) == ([first, second], [])
    assert recorded.runs[0]["taskcost.run.ended_reason"] == "completed"


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_cut_short_by_a_lowered_limit_is_a_trip(till, ask, noted, stream):
    till.wants, chunks = 16_000, []
    with taskcost.task(budget=Budget(usd=0.05)):
        with pytest.raises(BudgetExceeded, match="cut short") as caught:
            chunks.extend(ask(16_000, stream=stream))
        until_refused(lambda: ask(16))
    assert chunks[-1].choices[0].finish_reason if stream else caught.value.reply.choices[0].finish_reason == "length"
    assert (till.calls, caught.value.spent.usd, noted("tripped")) == (1, till.usd, ["usd"])
    assert 0.049 < till.usd <= 0.05


def test_an_answer_cut_short_by_the_callers_own_limit_is_not(till, ask):
    with taskcost.task(budget=Budget(usd=0.05)):
        assert ask(100).choices[0].finish_reason == "length"


def test_with_no_limit_a_reply_past_the_ceiling_is_returned_and_is_the_last(till, ask):
    till.wants = 8000
    with taskcost.task(budget=Budget(usd=0.05)):
        assert ask(None).usage.completion_tokens == 8000
        until_refused(lambda: ask(None))
        with pytest.raises(BudgetExceeded), taskcost.tool("free"):
            pass
    assert till.calls == 1


@pytest.mark.parametrize(("usd", "received"), [(0.10, range(9900, 10_001)), (0.25, [20_000])])
def test_a_stream_with_no_limit_is_cut_only_if_it_crosses_the_ceiling(till, ask, noted, usd, received):
    till.wants, chunks = 20_000, []
    with taskcost.task(budget=Budget(usd=usd)) as task, contextlib.suppress(BudgetExceeded):
        chunks.extend(ask(None, stream=True))
    assert 10 * len(chunks) in received
    assert noted("tripped") == ([] if usd > 0.2 else ["usd"])
    assert task.spent.usd <= usd + 0.001


def test_a_caller_with_an_open_stream_does_not_wait_for_itself(till, ask, noted, recorded):
    with taskcost.task(budget=Budget(usd=0.05)):
        with ask(16_000, stream=True) as stream:
            with pytest.raises(BudgetExceeded, match="close open streams") as caught:
                ask()
            (from_a_child,) = in_threads(1, lambda _: ask())
            list(stream)
        ask()
    assert (caught.value.dimension, from_a_child.dimension, round(caught.value.held.usd, 2)) == ("busy", "busy", 0.05)
    assert (till.calls, recorded.runs[0]["taskcost.run.ended_reason"]) == (2, "completed")


def test_a_caller_that_cannot_wait_makes_do_with_what_is_free(till, ask, noted):
    with taskcost.task(budget=Budget(usd=0.05)), ask(3000, stream=True):
        ask(3000)
    assert 1900 < noted("lowered_to")[0] < 2000


def test_a_dropped_stream_does_not_block_the_next_call(till, ask):
    with taskcost.task(budget=Budget(usd=0.05)):
        next(ask(16_000, stream=True))
        ask()
    assert till.calls == 2


def test_a_sync_call_on_an_event_loop_does_not_block(till, ask, provider):
    arrived, let_go = threading.Event(), threading.Event()
    till.meanwhile = lambda _: arrived.set() or let_go.wait(30)

    async def handle():
        async with provider.openai(True) as client, taskcost.task(budget=Budget(usd=0.05)):
            other = asyncio.ensure_future(asker(client)(16_000))
            await asyncio.to_thread(arrived.wait, 30)
            with pytest.raises(BudgetExceeded, match="async client"):
                ask()
            with pytest.raises(BudgetExceeded, match="async with"), taskcost.tool("paid", usd=0.002):
                pass
            assert not other.done() and till.open
            let_go.set()
            await other

    asyncio.run(handle())


def test_waiting_has_a_deadline(till, ask):
    arrived, let_go = threading.Event(), threading.Event()
    till.meanwhile = lambda _: arrived.set() or let_go.wait(30)

    def work(index):
        try:
            return ask() if index and arrived.wait(30) else ask(16_000)
        finally:
            let_go.set()

    with taskcost.task(budget=Budget(usd=0.05, wait=0.2)):
        assert [trip.dimension for trip in refused(in_threads(2, work))] == ["busy"]


def test_calls_inside_a_paid_tool_do_not_wait_for_it(till, ask):
    with taskcost.task(budget=Budget(usd=0.05)) as task:
        with taskcost.tool("sub-agent", usd=0.02):
            ask(16_000)
        with pytest.raises(BudgetExceeded), taskcost.tool("dear", usd=0.02):
            pytest.fail("the tool ran")
    assert task.spent[:2] == (pytest.approx(0.02 + till.usd), 2)


def test_a_call_that_was_not_billed_costs_a_step_and_nothing_else(till, ask, provider):
    nowhere = asker(provider.openai(base_url=f"http://127.0.0.1:{free_port()}/v1"))
    with taskcost.task(budget=Budget(usd=0.011)) as task:
        provider.answer = lambda *_: (429, {"error": {"message": "slow down"}})
        for failing in (ask, nowhere):
            with pytest.raises(openai.APIError):
                failing()
        assert task.spent == (0, 2, 0)
        provider.answer = till.answer
        assert ask().choices[0].finish_reason == "stop"


def test_a_timeout_and_each_of_the_sdks_retries_are_charged_as_if_billed(till, provider):
    let_go = threading.Event()
    till.meanwhile = lambda _: let_go.wait(30)
    hasty = asker(provider.openai(timeout=0.3, max_retries=5))
    with taskcost.task(budget=Budget(usd=0.0205)), pytest.raises(BudgetExceeded) as caught:
        hasty()
    let_go.set()
    assert till.usd <= caught.value.spent.usd <= 0.0205
    assert (caught.value.spent.steps, caught.value.held) == (2, (0, 0, 0))


def test_a_reply_without_usage_is_charged_by_its_length_and_not_its_limit(ask, provider):
    provider.answer = lambda _, body: chat(body, None, ["four" * 100])
    with taskcost.task(budget=Budget(usd=0.05)) as task:
        ask(16_000)
    assert 0.001 <= task.spent.usd < 0.005


def test_a_cancelled_call_is_charged_only_if_it_was_sent(till, provider):
    arrived, let_go = threading.Event(), threading.Event()
    till.meanwhile = lambda _: arrived.set() or let_go.wait(30)

    async def handle():
        async with provider.openai(True) as client, taskcost.task(budget=Budget(usd=0.05)) as task:
            ask = asker(client)
            calls = [asyncio.ensure_future(ask(3000, HELLO))]
            await asyncio.to_thread(arrived.wait, 30)
            calls.append(asyncio.ensure_future(ask(3000, HELLO)))
            await asyncio.sleep(0.1)
            for call in reversed(calls):
                call.cancel()
            await asyncio.wait(calls)
            let_go.set()
            assert (round(task.spent.usd, 2), task.spent.steps) == (0.03, 1)
            await ask(1900)

    asyncio.run(handle())
    assert provider.seen[-1]["body"]["max_tokens"] == 1900
