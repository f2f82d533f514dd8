"""An async `on_trip` has finished by the time that an async caller learns of the trip, or leaves the stream."""

import asyncio
import contextlib

import pytest

import taskcost
from support import provider as canned
from support.provider import GPT, HELLO
from support.sdks import each, got
from taskcost import Budget, BudgetExceeded

pytestmark = [pytest.mark.usefixtures("recorded"), pytest.mark.filterwarnings("ignore")]


def escalations(work):
    """What the hook has done when `work` returns or raises."""
    done = []

    async def escalate(trip):
        await asyncio.sleep(0.05)
        done.append(trip.dimension)

    async def handle():
        with contextlib.suppress(BudgetExceeded), taskcost.task(budget=Budget(usd=0.05, on_trip=escalate)):
            await work()
        return list(done)

    return asyncio.run(handle())


@pytest.mark.parametrize("route", ["plain", "raw", "litellm"])
@pytest.mark.parametrize(
    ("ask", "events"),
    [
        pytest.param({"max_tokens": 16_000}, None, id="reply cut short"),
        pytest.param({"max_tokens": 16_000, "stream": True}, None, id="stream cut short"),
        pytest.param({"max_tokens": 16_000, "stream": True}, "to the stop", id="stream left at its last event"),
        pytest.param({"stream": True}, None, id="stream cut at the ceiling"),
    ],
)
def test_a_chat(provider, route, ask, events):
    words = canned.WORDS if "max_tokens" in ask else ["four" * 100] * 99
    provider.answer = lambda _, body: canned.chat(body, words=words, finish_reason="length")

    async def work():
        completions = provider.openai(True).chat.completions
        if route == "litellm":
            import litellm

            where = {"model": f"openai/{GPT}", "api_base": provider.url, "api_key": "fake"}
            result = await litellm.acompletion(messages=HELLO, **where, **ask)
        elif route == "raw":
            result = await got((await completions.with_raw_response.create(model=GPT, messages=HELLO, **ask)).parse())
        else:
            result = await completions.create(model=GPT, messages=HELLO, **ask)
        async for chunk in result:
            if events and chunk.choices[0].finish_reason:
                break

    assert escalations(work) == ["usd"]


def test_a_stream_left_at_message_stop(provider):
    provider.answer = lambda _, body: canned.messages(body, stop_reason="max_tokens")

    async def work():
        messages = provider.anthropic(True).messages
        await each(await messages.create(model=canned.CLAUDE, messages=HELLO, max_tokens=16_000, stream=True), 8)

    assert escalations(work) == ["usd"]
