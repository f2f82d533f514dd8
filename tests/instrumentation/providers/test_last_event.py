"""A caller may leave a stream at its last event and keep it, so the call has ended by then."""

import json
import subprocess
import sys
import threading

import pytest

import taskcost
from support import cloud_cases
from support import provider as canned
from support.cloud_cases import PRICED_AT
from support.clouds import GEMINI, GEMINI_USD, SONNET, SONNET_USD, aws_client, google_client
from support.provider import CHAT_USAGE, CLAUDE, CLAUDE_USD, GPT, GPT_USD, HELLO
from support.sdks import ASK_CLAUDE, ASK_GPT, both_ways, costs, each, got, price_as_of, within

WITH_USAGE = {"stream_options": {"include_usage": True}}
RESPOND = {"model": GPT, "input": "Hello"}
pytestmark = pytest.mark.filterwarnings("ignore")
cloud = cloud_cases.cloud


@pytest.fixture(autouse=True)
def pinned_prices(monkeypatch):
    price_as_of(monkeypatch, PRICED_AT)


async def ends_by_its_last_event(recorded, usd, open_stream):
    """Reads one stream to its end, to count the events, and another only as far as the last of them."""
    events = len(await each(await got(open_stream())))
    with taskcost.task(budget=taskcost.Budget(usd=1)) as task:
        reader = await got(open_stream())
        await each(reader, events)
        assert (costs(recorded), task.spent.usd) == ([(usd, "listed")] * 2, usd)
    assert (await each(reader), len(recorded.calls)) == ([], 2)


def reader_of(stream, asynchronous):
    """Kept by the test, so that nothing is closed when a loop over it is left."""
    return aiter(stream) if asynchronous else (event for event in stream)


@pytest.mark.parametrize("form", ["plain", "raw", "helper"])
@pytest.mark.parametrize("api", ["chat", "chat with usage", "responses", "messages"])
@both_ways
async def test_openai_and_anthropic(provider, recorded, api, form, asynchronous):
    gpt = provider.openai(asynchronous)
    resource, ask, usd = {
        "chat": (gpt.chat.completions, ASK_GPT, GPT_USD),
        "chat with usage": (gpt.chat.completions, ASK_GPT | WITH_USAGE, GPT_USD),
        "responses": (gpt.responses, RESPOND, GPT_USD),
        "messages": (provider.anthropic(asynchronous).messages, ASK_CLAUDE, CLAUDE_USD),
    }[api]

    async def open_stream():
        if form == "helper":
            manager = resource.stream(**ask)
            stream = await manager.__aenter__() if asynchronous else manager.__enter__()
        elif form == "raw":
            stream = await got((await got(resource.with_raw_response.create(**ask, stream=True))).parse())
        else:
            stream = await got(resource.create(**ask, stream=True))
        return reader_of(stream, asynchronous)

    await ends_by_its_last_event(recorded, usd, open_stream)


@pytest.mark.parametrize("api", ["models", "interactions"])
@both_ways
async def test_google(cloud, recorded, api, asynchronous):
    whole = google_client(cloud.url)
    client = whole.aio if asynchronous else whole

    async def open_stream():
        if api == "models":
            stream = client.models.generate_content_stream(model=GEMINI, contents="Hello")
        else:
            stream = client.interactions.create(model=GEMINI, input="Hello", stream=True)
        return reader_of(await got(stream), asynchronous)

    async with within(client):
        await ends_by_its_last_event(recorded, GEMINI_USD, open_stream)


@pytest.mark.parametrize("api", ["converse", "invoke"])
@both_ways
async def test_bedrock(cloud, recorded, api, asynchronous):
    client = aws_client(cloud.url, asynchronous=asynchronous)
    client = await client.__aenter__() if asynchronous else client

    async def open_stream():
        if api == "converse":
            said = [{"role": "user", "content": [{"text": "Hello"}]}]
            stream = (await got(client.converse_stream(modelId=SONNET, messages=said)))["stream"]
        else:
            body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": HELLO, "max_tokens": 300})
            stream = (await got(client.invoke_model_with_response_stream(modelId=SONNET, body=body)))["body"]
        return reader_of(stream, asynchronous)

    await ends_by_its_last_event(recorded, SONNET_USD, open_stream)
    await got(client.close())


@pytest.mark.parametrize(
    ("name", "ask", "usd"),
    [
        ("completion", {"model": f"openai/{GPT}", "messages": HELLO}, GPT_USD),
        ("completion", {"model": f"openai/{GPT}", "messages": HELLO} | WITH_USAGE, GPT_USD),
        ("completion", {"model": f"anthropic/{CLAUDE}", "messages": HELLO}, CLAUDE_USD),
        ("responses", {"model": f"openai/{GPT}", "input": "Hello"}, GPT_USD),
    ],
)
@both_ways
async def test_litellm(cloud, recorded, name, ask, usd, asynchronous):
    import litellm

    async def open_stream():
        stream = getattr(litellm, "a" * asynchronous + name)(**ask, api_base=cloud.url, api_key="fake", stream=True)
        return reader_of(await got(stream), asynchronous)

    await ends_by_its_last_event(recorded, usd, open_stream)


def chunk(*choices, **more):
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": GPT, "choices": list(choices)} | more


def says(text, reason=None, index=0):
    return {"index": index, "delta": {"content": text}, "finish_reason": reason}


SO_FAR = CHAT_USAGE | {"completion_tokens": 1, "total_tokens": 1001, "completion_tokens_details": None}
ENDINGS = {
    "running totals": [chunk(says("a"), usage=SO_FAR), chunk(says("b", "stop"), usage=SO_FAR), chunk(usage=CHAT_USAGE)],
    "two answers": [
        chunk(says("a", "stop"), usage=SO_FAR),
        chunk(says("b", index=1)),
        chunk(says("c", "stop", 1), usage=CHAT_USAGE),
    ],
    "cost after usage": [chunk(says("a", "stop")), chunk(usage=CHAT_USAGE), chunk(usage=CHAT_USAGE | {"cost": 0.25})],
}


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
@both_ways
async def test_a_chat_ends_with_all_that_its_host_reports(provider, recorded, ending, raw, asynchronous):
    provider.answer = lambda *_: ENDINGS[ending]
    completions = provider.openai(asynchronous).chat.completions
    stream = await got(
        (completions.with_raw_response if raw else completions).create(**ASK_GPT, **WITH_USAGE, stream=True)
    )
    stream = await got(stream.parse()) if raw else stream
    assert [event.to_dict() for event in await each(stream, 3)] == ENDINGS[ending]
    assert costs(recorded) == [(0.25, "reported") if "cost" in ending else (GPT_USD, "listed")]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_caller_does_not_wait_for_another_answer_or_for_the_connection_to_close(provider, recorded, api):
    seen, waits = threading.Event(), []
    events = ENDINGS["two answers"][:2] if api == "chat" else canned.responses({"model": GPT, "stream": True})

    def answer(*_):
        yield from events
        waits.append(seen.wait(10))

    provider.answer, client = answer, provider.openai()
    resource, ask = (client.chat.completions, ASK_GPT) if api == "chat" else (client.responses, RESPOND)
    with resource.create(**ask, stream=True) as stream:
        for _ in events:
            next(stream)
        seen.set()
        assert (list(stream), waits) == ([], [True])


@pytest.mark.parametrize("through_litellm", [False, True])
@both_ways
async def test_an_event_that_was_kept_back_comes_before_an_error(provider, recorded, through_litellm, asynchronous):
    provider.answer = lambda *_: [chunk(says("a")), chunk(says("b", "stop")), {"error": {"message": "broken"}}]
    create, ask, said = provider.openai(asynchronous).chat.completions.create, ASK_GPT, ""
    if through_litellm:
        import litellm

        create = litellm.acompletion if asynchronous else litellm.completion
        ask = ask | {"model": f"openai/{GPT}", "api_base": provider.url, "api_key": "fake"}
    stream = await got(create(**ask, stream=True))
    with pytest.raises(Exception, match="broken"):
        for _ in range(5):
            said += (await got(anext(stream) if asynchronous else next(stream))).choices[0].delta.content or ""
    assert (said, len(recorded.calls)) == ("ab", 1)


LEFT_OPEN = """
import sys, anthropic, taskcost
taskcost.instrument()
with taskcost.task("T-1"):
    messages = anthropic.Anthropic(base_url=sys.argv[1], api_key="fake").messages
    stream = messages.create(model=sys.argv[2], max_tokens=9, messages=[], stream=True)
    next(stream)
"""


def test_a_stream_that_is_open_at_exit_is_recorded_and_logs_nothing(provider, serve, monkeypatch):
    serving = serve()
    monkeypatch.setenv("TASKCOST_ENDPOINT", serving.url)
    ran = subprocess.run([sys.executable, "-c", LEFT_OPEN, provider.url, CLAUDE], capture_output=True, timeout=120)
    total = serving.get("/api/report")["total"]
    assert (ran.stderr, total["calls"], total["estimated_calls"], total["tokens"]["cache_read"]) == (b"", 1, 1, 2000)
