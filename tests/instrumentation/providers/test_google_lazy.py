"""google-genai's streams send nothing until they are read."""

import pytest

import taskcost
from support import cloud_cases
from support.clouds import GEMINI, google_client
from support.sdks import both_ways, each, got, within

cloud = cloud_cases.cloud


@pytest.mark.parametrize("in_chat", [False, True])
@both_ways
async def test_a_stream_belongs_to_the_task_that_asked_for_it(cloud, recorded, asynchronous, in_chat):
    def stream():
        if in_chat:
            return got(client.chats.create(model=GEMINI).send_message_stream("Hello"))
        return got(client.models.generate_content_stream(model=GEMINI, contents="Hello"))

    whole = google_client(cloud.url)
    async with within(whole.aio if asynchronous else whole) as client:
        with taskcost.task("A"):
            first = await stream()
        with taskcost.task("B", budget=taskcost.Budget(steps=0)):
            second = await stream()
        with taskcost.task("C"):
            await each(first)
            with pytest.raises(taskcost.BudgetExceeded):
                await each(second)
    (call,) = recorded.spans("call")
    assert (call.attributes["taskcost.task.id"], len(cloud.seen)) == ("A", 1)
    assert call.parent.span_id == recorded.spans("run")[0].context.span_id
