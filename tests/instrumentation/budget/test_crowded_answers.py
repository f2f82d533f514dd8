"""An answer that needs room which other calls only hold does not trip the task."""

import asyncio
import contextlib
import contextvars
import threading
import time

import pytest

import taskcost
from support.billing import PROSE, asker, in_threads
from support.needs import eventually
from support.provider import GPT, HELLO
from taskcost import Budget, BudgetExceeded
from taskcost.context.state import current_frame
from taskcost.control.budget import waiting
from taskcost.metering.exchange import Request
from taskcost.providers.openai import Chat

pytestmark = pytest.mark.usefixtures("either_store")
ASK = {"model": GPT, "messages": HELLO, "stream": True}


def hold_elsewhere(max_tokens):
    """By a call on another thread."""

    def admit(_):
        frame = current_frame.get()
        return frame.account.admit(Request(Chat(), "openai", GPT, {"messages": HELLO, "max_tokens": max_tokens}), frame)

    return in_threads(1, admit)[0]


@contextlib.contextmanager
def once_a_stream_waits(then):
    book = current_frame.get().account.seats[0].book
    waited = []

    def watch():
        waited.append(eventually(lambda: bool(book.state.stalled)))
        then()

    watcher = threading.Thread(target=contextvars.copy_context().run, args=(watch,))
    watcher.start()
    yield
    watcher.join()
    assert waited


def slowly(till):
    """So that an answer does not arrive in one piece, and is still under way when it passes its allowance."""

    def answer(path, body):
        for number, event in enumerate(till.answer(path, body)):
            time.sleep(0 if number % 100 else 0.03)
            yield event

    return answer


def through_litellm(provider, name):
    import litellm

    return getattr(litellm, name)(**ASK | {"model": f"openai/{GPT}"}, api_base=f"{provider.url}/v1", api_key="fake")


def read(provider, way):
    if way == "litellm":
        return list(through_litellm(provider, "completion"))
    with provider.openai() as client:
        if way == "events":
            return list(client.chat.completions.create(**ASK))
        with client.chat.completions.with_streaming_response.create(**ASK) as response:
            return [line for line in response.iter_lines() if line]


async def read_async(provider, way):
    if way == "litellm":
        return [event async for event in await through_litellm(provider, "acompletion")]
    async with provider.openai(True) as client:
        if way == "events":
            return [event async for event in await client.chat.completions.create(**ASK)]
        async with client.chat.completions.with_streaming_response.create(**ASK) as response:
            return [line async for line in response.iter_lines() if line]


every_way = pytest.mark.parametrize("way", ["events", "bytes", "litellm"])
both_ways = pytest.mark.parametrize(
    "reader", [read, lambda *given: asyncio.run(read_async(*given))], ids=["sync", "async"]
)


@every_way
@both_ways
def test_a_stream_that_outgrows_its_allowance_waits_for_the_room(provider, till, noted, reader, way):
    till.wants, provider.answer = 8000, slowly(till)
    with taskcost.task(budget=Budget(usd=0.10)) as task, once_a_stream_waits(hold_elsewhere(5500).release):
        assert len(reader(provider, way)) >= 800
    assert (task.spent.usd, noted("tripped")) == (till.usd, [])


@every_way
@both_ways
def test_one_that_cannot_wait_is_cut_and_the_task_goes_on(provider, till, ask, noted, reader, way):
    till.wants, provider.answer = 8000, slowly(till)
    with taskcost.task(budget=Budget(usd=0.10, wait=0)):
        other = hold_elsewhere(5500)
        with pytest.raises(BudgetExceeded, match="outgrown its allowance") as cut:
            reader(provider, way)
        other.release()
        provider.answer = till.answer
        assert ask(100).choices
    assert (cut.value.dimension, noted("tripped")) == ("busy", ["busy"])


def test_a_waiting_stream_is_cut_if_the_others_do_spend_the_rest(provider, till, noted):
    till.wants = 8000
    with taskcost.task(budget=Budget(usd=0.10)):
        other = hold_elsewhere(5500)
        with once_a_stream_waits(lambda: other.settle(55_000_000, 5500, {})), pytest.raises(BudgetExceeded):
            read(provider, "events")
    assert noted("tripped") == ["usd"]


def test_a_reader_of_two_streams_does_not_wait_for_itself(till, ask):
    till.wants = 8000
    with taskcost.task(budget=Budget(usd=0.10)), ask(5500, stream=True), pytest.raises(BudgetExceeded) as cut:
        list(ask(None, stream=True))
    assert cut.value.dimension == "busy"


def test_one_long_answer_in_a_fan_out_that_queues_is_not_cut(provider, till, ask, noted):
    long = [{"role": "user", "content": "Tell me all."}]
    streams = till._stream
    till._stream = lambda body, asked, _: streams(body, asked, 6000 if body["messages"] == long else 100)

    def work(index):
        events = ask(None, HELLO if index else long, stream=True)
        time.sleep(0.5 if index else 0.1)
        return len(list(events))

    with taskcost.task(budget=Budget(usd=0.25)) as task:
        assert in_threads(12, work)[0] >= 600
    assert (task.spent.usd, till.calls, noted("tripped")) == (till.usd, 12, [])


def test_endless_streams_do_not_wait_for_each_other_and_stop_at_the_ceiling(provider, till):
    till.wants, received = 60_000, []

    async def drain(ask):
        async for event in await ask(None, stream=True):
            received.append(event)

    async def fan_out():
        async with provider.openai(True) as client, taskcost.task(budget=Budget(usd=0.25)):
            return await asyncio.gather(*(drain(asker(client)) for _ in range(8)), return_exceptions=True)

    assert {trip.dimension for trip in asyncio.run(fan_out())} == {"usd"}
    assert 24_000 < 10 * len(received) <= 25_100


async def read_together(provider, prompts):
    """How many events each stream had, or why it was cut. All are open before any is far along."""

    async def drain(client, prompt):
        try:
            events = await asker(client)(None, [{"role": "user", "content": prompt}], stream=True)
            return len([event async for event in events])
        except BudgetExceeded as cut:
            return cut.dimension

    async with provider.openai(True) as client:
        return await asyncio.wait_for(asyncio.gather(*(drain(client, prompt) for prompt in prompts)), 60)


@pytest.mark.parametrize(("outer", "inner"), [(0.12, 0.10), (0.30, 0.25)])
def test_endless_streams_in_nested_tasks_trip_only_the_inner_one(provider, till, ask, outer, inner):
    till.wants, provider.answer = 20_000, slowly(till)
    with taskcost.task(budget=Budget(usd=outer)):
        with taskcost.task(budget=Budget(usd=inner)):
            assert asyncio.run(read_together(provider, ["One", "Two"])) == ["usd", "usd"]
        assert list(ask(16, stream=True))


def test_streams_that_stall_together_do_not_trip_on_what_their_prompts_might_have_cost(provider, till, noted):
    till.wants, provider.answer = 8000, slowly(till)
    with taskcost.task(budget=Budget(usd=1.07)) as task:
        asyncio.run(read_together(provider, [f"Case {n}. {PROSE * 2300}" for n in range(3)]))
    assert (task.spent.usd, noted("tripped")) == (till.usd, [])


def test_a_paused_stream_gives_up_on_one_whose_reader_waits_for_it(provider, till, monkeypatch):
    monkeypatch.setattr(waiting, "_UNREAD_SECONDS", 0.2)
    till.wants = 7000

    async def in_turn():
        opened, turn = asyncio.Barrier(2), asyncio.Lock()

        async def drain(client):
            events = await asker(client)(None, stream=True)
            await opened.wait()
            async with turn:
                return [event async for event in events]

        async with provider.openai(True) as client, taskcost.task(budget=Budget(usd=0.10)):
            return await asyncio.wait_for(asyncio.gather(drain(client), drain(client), return_exceptions=True), 60)

    assert "busy" in {cut.dimension for cut in asyncio.run(in_turn())}


def test_a_stream_that_is_left_just_as_it_needs_room_holds_up_no_call(provider, till):
    till.wants, provider.answer = 8000, slowly(till)
    with taskcost.task(budget=Budget(usd=0.10)):
        other, stream = hold_elsewhere(5500), through_litellm(provider, "completion")
        while not stream._taskcost_litellm_meter.stalled_at:
            next(stream)
        other.release()
        assert current_frame.get().account.seats[0].book.read(lambda state: state.stalled) == {}


def test_closing_a_paused_litellm_stream_ends_its_hold(provider, till):
    till.wants, provider.answer = 8000, slowly(till)

    async def close_it():
        async with taskcost.task(budget=Budget(usd=0.10)):
            other, book, streams = hold_elsewhere(5500), current_frame.get().account.seats[0].book, []

            async def drain():
                streams.append(await through_litellm(provider, "acompletion"))
                return [event async for event in streams[0]]

            reader = asyncio.create_task(drain())
            await asyncio.to_thread(eventually, lambda: book.state.stalled)
            await streams[0].aclose()
            left = book.read(lambda state: (len(state.holds), len(state.stalled)))
            other.release()
            await asyncio.wait([reader], timeout=60)
            return left

    assert asyncio.run(close_it()) == (1, 0)


def test_a_reply_cut_short_only_by_other_holds_is_raised_and_the_task_goes_on(till, ask, noted):
    with taskcost.task(budget=Budget(usd=0.05, wait=0)):
        other = hold_elsewhere(4500)
        with pytest.raises(BudgetExceeded, match="cut short") as cut:
            ask(1000)
        other.release()
        assert ask(1000).choices[0].finish_reason == "stop"
    assert (cut.value.dimension, cut.value.reply.choices[0].finish_reason) == ("busy", "length")
    assert noted("tripped") == ["busy"]
