"""A call does not wait for a stream that only its own caller could read, and does wait for one that is being read."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import taskcost
from support.billing import asker, in_threads
from support.needs import eventually
from support.provider import GPT, HELLO
from support.sdks import each, got
from taskcost import Budget

# Two limits of 3,000 tokens do not fit together, but one does beside an answer of 100.
pytestmark = [pytest.mark.usefixtures("either_store"), pytest.mark.filterwarnings("ignore")]
WAIT, DAWDLE = 30, 0.9


@pytest.fixture
def lowered(till, noted):
    """Runs some work in a task, and gives the number of calls that made do without waiting."""
    till.wants = 100

    def run(work):
        began = time.monotonic()
        with taskcost.task(budget=Budget(usd=0.05, wait=WAIT)):
            if asyncio.iscoroutine(result := work()):
                asyncio.run(result)
        assert (time.monotonic() - began < WAIT, till.calls) == (True, 2)
        return len(noted("lowered_to"))

    return run


@pytest.fixture(params=["plain", "raw", "litellm"])
def open_async(request, provider):
    async def open_stream():
        ask = {"model": GPT, "messages": HELLO, "max_tokens": 3000, "stream": True}
        if request.param == "litellm":
            import litellm

            return await litellm.acompletion(**ask, api_base=provider.url, api_key="fake")
        completions = provider.openai(True).chat.completions
        if request.param == "raw":
            return await got((await completions.with_raw_response.create(**ask)).parse())
        return await completions.create(**ask)

    return open_stream


def test_streams_opened_by_gather(lowered, open_async):
    async def work():
        for stream in await asyncio.gather(open_async(), open_async()):
            await each(stream)

    assert lowered(work) == 1


def test_a_call_made_while_reading_a_stream_that_a_helper_task_opened(lowered, open_async, provider, till):
    def still_going(path, body):
        for event in till.answer(path, body):
            yield event
            eventually(lambda: till.calls == 2, WAIT)

    provider.answer = still_going

    async def work():
        stream = await asyncio.create_task(open_async())
        await anext(stream)
        await each(await open_async())
        await each(stream)

    assert lowered(work) == 1


def test_streams_opened_by_a_pool(lowered, ask):
    def work():
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(lambda: time.sleep(0.05) or ask(3000, stream=True)) for _ in range(2)]
            for stream in [job.result() for job in jobs]:
                list(stream)

    assert lowered(work) == 1


def test_streams_opened_by_to_thread(lowered, ask):
    async def work():
        for stream in await asyncio.gather(*(asyncio.to_thread(ask, 3000, stream=True) for _ in range(2))):
            list(stream)

    assert lowered(work) == 1


def test_litellms_batch_completion(lowered, provider):
    import litellm

    ask = {"max_tokens": 3000, "stream": True, "api_base": provider.url, "api_key": "fake"}
    assert lowered(lambda: [list(stream) for stream in litellm.batch_completion(GPT, [HELLO] * 2, **ask)]) == 1


def test_a_thread_that_is_slow_to_read_its_own_stream_is_waited_for(lowered, ask):
    def worker(_):
        stream = ask(3000, stream=True)
        time.sleep(DAWDLE)
        list(stream)

    assert lowered(lambda: in_threads(2, worker)) == 0


def test_a_coroutine_that_is_slow_to_read_what_its_helper_opened_is_waited_for(lowered, open_async):
    async def worker():
        stream = await asyncio.create_task(open_async())
        await anext(stream)
        await asyncio.sleep(DAWDLE)
        await each(stream)

    async def work():
        await asyncio.gather(worker(), worker())

    assert lowered(work) == 0


def test_a_slow_stream_that_is_read_by_a_task_for_each_event_is_waited_for(lowered, provider, till):
    def slowly(path, body):
        for number, event in enumerate(till.answer(path, body)):
            time.sleep(DAWDLE * (number == 2))
            yield event

    async def worker():
        stream = await asker(provider.openai(True))(3000, stream=True)
        while await asyncio.ensure_future(anext(stream, None)):
            pass

    async def work():
        await asyncio.gather(worker(), worker())

    provider.answer = slowly
    assert lowered(work) == 0
