"""A background response is charged all that was held for it, until its own bill is fetched."""

import uuid

import pytest

import taskcost
from support.provider import GPT, GPT_USD, responses
from support.sdks import both_ways, each, got
from taskcost import Budget, BudgetExceeded

pytestmark = pytest.mark.usefixtures("either_store", "recorded")
ASK = {"model": GPT, "input": "Hello", "background": True}


@pytest.fixture
def ending(provider):
    """How each response ends."""
    changes = {}

    def answer(path, body):
        done = responses({"model": GPT}) | {"background": True}
        if not body:
            done |= changes | {"id": path.partition("?")[0].rpartition("/")[2]}
            return [{"type": f"response.{done['status']}", "response": done}] if "stream=true" in path else done
        queued = done | {"id": uuid.uuid4().hex, "status": "queued", "output": [], "usage": None}
        return [{"type": "response.created", "response": queued}] if body.get("stream") else queued

    provider.answer = answer
    return changes


@pytest.mark.parametrize("stream", [False, True])
@both_ways
async def test_only_its_own_bill_gives_a_hold_back(provider, ending, stream, asynchronous):
    api = provider.openai(asynchronous).responses
    with taskcost.task(budget=Budget(usd=1)) as task:
        long = await got(api.create(**ASK, max_output_tokens=10_000, stream=stream))
        long = (await each(long))[0].response if stream else long
        taskcost.record(usd=0.0001)
        await got(api.retrieve((await got(api.create(**ASK, max_output_tokens=500))).id))
        assert round(task.spent.usd, 2) == 0.10
        await got(api.retrieve(long.id))
    assert task.spent == (pytest.approx(2 * GPT_USD + 0.0001), 2, 2400)


@pytest.mark.parametrize("stream", [False, True])
@both_ways
async def test_a_result_cut_short_by_a_lowered_limit_is_a_trip(provider, ending, noted, stream, asynchronous):
    ending.update(status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    api, trips = provider.openai(asynchronous).responses, []
    with taskcost.task(budget=Budget(usd=0.05, on_trip=trips.append)):
        await got(api.retrieve((await got(api.create(**ASK, max_output_tokens=200))).id))  # the caller's own limit
        queued = await got(api.create(**ASK, max_output_tokens=10_000))
        with pytest.raises(BudgetExceeded, match="cut short") as caught:
            await each(await got(api.retrieve(queued.id, stream=stream)))
        assert (await got(api.retrieve(queued.id))).status == "incomplete"
    assert stream or caught.value.reply.id == queued.id
    assert (trips, noted("tripped"), len(noted("lowered_to"))) == ([caught.value], ["usd"], 2)
