"""Every way of calling OpenAI and Anthropic gives one span with the true cost, or an estimate that says so."""

import asyncio
import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pydantic
import pytest
from opentelemetry.sdk.trace import TracerProvider, sampling

import taskcost
from support import provider as canned
from support.provider import CLAUDE_USD, GPT, GPT_USD, HELLO
from support.sdks import ASK_CLAUDE, ASK_GPT, answered_by, answering, both_ways, cost, costs, each, got, tokens, within

EXACT = {
    "chat": ((200, 0, 800, 200), (GPT_USD, "listed")),
    "responses": ((200, 0, 800, 200), (GPT_USD, "listed")),
    "beta responses": ((200, 0, 800, 200), (GPT_USD, "listed")),
    "messages": ((100, 700, 2000, 200), (CLAUDE_USD, "listed")),
    "beta messages": ((100, 700, 2000, 200), (CLAUDE_USD, "listed")),
}
FORTY_TOKENS = ["four" * 4] * 10


class Answer(pydantic.BaseModel):
    answer: str


@pytest.fixture(params=EXACT)
def api(request):
    return request.param


@pytest.fixture
def endpoint(provider, api, asynchronous):
    """The SDK's resource for the API, and the arguments of a call."""
    if "messages" in api:
        client = provider.anthropic(asynchronous)
        return (client.beta if "beta" in api else client).messages, ASK_CLAUDE
    client = provider.openai(asynchronous)
    if api == "chat":
        return client.chat.completions, ASK_GPT
    return (client.beta if "beta" in api else client).responses, {"model": GPT, "input": "Hello"}


def saying(words):
    def answer(path, body):
        name = "messages" if "messages" in path else "responses" if "responses" in path else "chat"
        return getattr(canned, name)(body, words=words)

    return answer


@pytest.fixture
def stalled(provider):
    """Makes the provider stream forty tokens and then hang."""
    over = threading.Event()

    def answer(path, body):
        for event in saying([*FORTY_TOKENS, "never sent"])(path, body):
            if "never sent" in json.dumps(event):
                over.wait(60)
                return
            yield event

    provider.answer = answer
    yield
    over.set()


def events_before_the_stall(api):
    return len(FORTY_TOKENS) + (2 if "messages" in api else 3 if "responses" in api else 0)


def assert_exact(recorded, api):
    assert [(tokens(call), cost(call)) for call in recorded.calls] == [EXACT[api]]


def assert_estimated(recorded, api):
    (call,) = recorded.calls
    *inputs, output = tokens(call)
    assert (output, call["taskcost.usage.estimated"], cost(call)[1]) == (40, True, "estimated")
    assert inputs == [100, 700, 2000] if "messages" in api else 0 < inputs[0] < 50


@both_ways
async def test_a_plain_call(endpoint, api, recorded, asynchronous):
    resource, ask = endpoint
    await got(resource.create(**ask))
    assert_exact(recorded, api)
    split = "taskcost.usage.cache_write_1h" if "messages" in api else "gen_ai.usage.reasoning.output_tokens"
    assert recorded.calls[0][split] == (400 if "messages" in api else 50)


@both_ways
async def test_a_whole_stream_is_the_sdks_own_with_the_same_events(endpoint, api, recorded, asynchronous):
    resource, ask = endpoint
    stream = await got(resource.create(**ask, stream=True))
    async with within(stream) as entered:
        events = await each(entered)
    assert_exact(recorded, api)
    taskcost.uninstrument()
    plain = await got(resource.create(**ask, stream=True))
    assert (type(stream), entered is stream, events) == (type(plain), True, await each(plain))


@both_ways
async def test_usage_that_the_caller_asks_for_is_shown(provider, recorded, asynchronous):
    create = provider.openai(asynchronous).chat.completions.create
    chunks = await each(await got(create(**ASK_GPT, stream=True, stream_options={"include_usage": True})))
    assert (len(chunks), chunks[-1].usage.total_tokens) == (4, 1200)
    assert_exact(recorded, "chat")


@both_ways
async def test_a_stream_whose_usage_never_comes_is_estimated(provider, recorded, asynchronous):
    provider.answer = lambda path, body: canned.chat(body, words=FORTY_TOKENS)[:-1]
    await each(await got(provider.openai(asynchronous).chat.completions.create(**ASK_GPT, stream=True)))
    assert_estimated(recorded, "chat")


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "beta messages"])
@both_ways
async def test_a_stream_helper(endpoint, api, recorded, asynchronous):
    resource, ask = endpoint
    async with within(resource.stream(**ask)) as stream:
        await each(stream)
    assert_exact(recorded, api)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@both_ways
async def test_leaving_a_stream_helper_ends_the_call_there(endpoint, api, recorded, stalled, asynchronous):
    resource, ask = endpoint
    async with within(resource.stream(**ask)) as stream:
        await each(stream, 6)
    assert cost(*recorded.calls)[1] == "estimated"


@both_ways
async def test_break_inside_with(endpoint, api, recorded, stalled, asynchronous):
    resource, ask = endpoint
    async with within(await got(resource.create(**ask, stream=True))) as stream:
        await each(stream, events_before_the_stall(api))
    assert_estimated(recorded, api)


async def collected(recorded):
    for _ in range(100):
        gc.collect()
        await asyncio.sleep(0)
        if recorded.calls:
            return


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("api", ["chat", "messages"])
@both_ways
async def test_break_and_then_collected_stays_in_its_task(endpoint, api, recorded, stalled, raw, asynchronous):
    resource, ask = endpoint
    with taskcost.task("T-1"):
        stream = await got((resource.with_raw_response if raw else resource).create(**ask, stream=True))
        stream = await got(stream.parse()) if raw else stream
        await each(stream, events_before_the_stall(api))
    del stream
    await collected(recorded)
    assert_estimated(recorded, api)
    assert recorded.calls[0]["taskcost.task.id"] == "T-1"


@pytest.mark.parametrize("api", ["chat"])
@both_ways
async def test_a_stream_that_is_never_read(endpoint, api, recorded, asynchronous):
    resource, ask = endpoint
    await got(resource.create(**ask, stream=True))
    await collected(recorded)
    assert cost(*recorded.calls)[1] == "estimated"


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("asynchronous", [True])
def test_cancelled_mid_stream(endpoint, api, recorded, stalled, raw):
    resource, ask = endpoint

    async def read(all_seen):
        stream = await (resource.with_raw_response if raw else resource).create(**ask, stream=True)
        seen = 0
        async for _ in await got(stream.parse()) if raw else stream:
            if (seen := seen + 1) == events_before_the_stall(api):
                all_seen.set()

    async def main():
        reading = asyncio.create_task(read(all_seen := asyncio.Event()))
        await asyncio.wait_for(all_seen.wait(), 60)
        reading.cancel()
        with pytest.raises(asyncio.CancelledError):
            await reading
        assert_estimated(recorded, api)

    asyncio.run(main())


@pytest.mark.parametrize("stream", [False, True])
@both_ways
async def test_with_raw_response(endpoint, api, recorded, stream, asynchronous):
    async def result():
        raw = await got(endpoint[0].with_raw_response.create(**endpoint[1], stream=stream))
        parsed = await got(raw.parse())
        return type(raw), type(parsed), await each(parsed) if stream else parsed

    metered = await result()
    assert_exact(recorded, api)
    taskcost.uninstrument()
    assert metered == await result()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("way", ["parse", "iter_lines", "iter_bytes"])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@both_ways
async def test_with_streaming_response(endpoint, api, recorded, stream, way, asynchronous):
    async def result():
        async with within(endpoint[0].with_streaming_response.create(**endpoint[1], stream=stream)) as response:
            read = await got(getattr(response, way)(*[7] * (way == "iter_bytes")))
            return read if way == "parse" and not stream else await each(read)

    metered = await result()
    assert_exact(recorded, api)
    taskcost.uninstrument()
    assert metered == await result()


@pytest.mark.parametrize("api", ["chat", "messages"])
@both_ways
async def test_a_streaming_response_that_is_closed_unread(endpoint, api, recorded, asynchronous):
    async with within(endpoint[0].with_streaming_response.create(**endpoint[1])) as response:
        assert response.status_code == 200
    assert cost(*recorded.calls)[1] == "estimated"


@pytest.mark.parametrize("valid", [True, False])
@pytest.mark.parametrize("api", ["chat", "responses", "messages", "beta messages"])
@both_ways
async def test_parse_even_when_it_raises(endpoint, provider, api, recorded, valid, asynchronous):
    provider.answer = saying(['{"answer": "ok"}' if valid else "{}"])
    resource, ask = endpoint
    ask = ask | {{"chat": "response_format", "responses": "text_format"}.get(api, "output_format"): Answer}
    if valid:
        await got(resource.parse(**ask))
    else:
        with pytest.raises(pydantic.ValidationError):
            await got(resource.parse(**ask))
    assert_exact(recorded, api)


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
@both_ways
async def test_two_refusals_and_then_success_are_one_call(provider, recorded, sdk, asynchronous, no_backoff):
    provider.answer = lambda *asked: (429, {}) if len(provider.seen) < 3 else canned.standard_answer(*asked)
    await got(ask_of(provider, sdk, asynchronous, max_retries=2))
    assert len(provider.seen) == 3
    assert_exact(recorded, "chat" if sdk == "openai" else "messages")


@pytest.fixture
def no_backoff(monkeypatch):
    for sdk in (openai, anthropic):
        monkeypatch.setattr(sdk._base_client, "INITIAL_RETRY_DELAY", 0.001)


def ask_of(provider, sdk, asynchronous=False, **options):
    client = getattr(provider, sdk)(asynchronous, **options)
    return client.chat.completions.create(**ASK_GPT) if sdk == "openai" else client.messages.create(**ASK_CLAUDE)


@pytest.mark.parametrize("steps", [2, 1])
@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
@both_ways
async def test_an_attempt_that_times_out_is_estimated_and_its_retry_needs_leave(
    provider, recorded, sdk, steps, asynchronous, no_backoff
):
    sent = []

    def handle(request):
        sent.append(request)
        if len(sent) == 1:
            raise httpx2.ReadTimeout("slow")
        return answering(canned.chat if sdk == "openai" else canned.messages)(request)

    try:
        with taskcost.task(budget=taskcost.Budget(steps=steps)):
            await got(ask_of(provider, sdk, asynchronous, max_retries=1, http_client=answered_by(handle, asynchronous)))
    except taskcost.BudgetExceeded:
        assert steps == 1
    assert ([source for _, source in costs(recorded)], len(sent)) == (["estimated", "listed"][:steps], steps)


@pytest.mark.parametrize(("status", "sources"), [(400, []), (429, []), (500, []), (529, []), (504, ["estimated"])])
@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_an_error_is_free_unless_the_model_may_have_worked(provider, recorded, sdk, status, sources):
    provider.answer = lambda *_: (status, {"error": {"message": "no"}})
    with pytest.raises((openai if sdk == "openai" else anthropic).APIStatusError):
        ask_of(provider, sdk)
    assert ([source for _, source in costs(recorded)], len(provider.seen)) == (sources, 1)
    assert "error.type" in recorded.calls[0]


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_a_request_that_never_left_is_free(provider, recorded, sdk, no_backoff):
    provider.shutdown()
    provider.server_close()
    with pytest.raises((openai if sdk == "openai" else anthropic).APIConnectionError):
        ask_of(provider, sdk, max_retries=2)
    assert (len(recorded.calls), costs(recorded)) == (1, [])


def test_a_pool_thread_keeps_the_task_and_the_parent(provider, recorded):
    with ThreadPoolExecutor(1) as pool, taskcost.task("T-1"):
        pool.submit(ask_of, provider, "openai").result()
    (call,), (run,) = recorded.spans("call"), recorded.spans("run")
    assert (call.attributes.get("taskcost.task.id"), call.context.trace_id) == ("T-1", run.context.trace_id)


def test_a_sampler_hides_nothing_from_the_task(provider):
    taskcost.instrument(tracer_provider=TracerProvider(sampler=sampling.TraceIdRatioBased(0.1)))
    try:
        create = provider.openai().chat.completions.create
        with taskcost.task() as task:
            for _ in range(40):
                create(model=GPT, messages=HELLO)
            assert task.spent.usd == pytest.approx(40 * GPT_USD, abs=1e-12)
    finally:
        taskcost.uninstrument()
