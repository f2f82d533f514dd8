"""google-genai, through its real clients."""

import asyncio
import contextlib
import copy
import gc
import json
import re
import subprocess
import sys

import pytest
from google.genai import errors, types
from hypothesis import given
from hypothesis import strategies as st

import taskcost
from support import cloud_cases
from support.cloud_cases import PRICED_AT, differences, endless, recorded_cases
from support.clouds import (
    GEMINI,
    GEMINI_USAGE,
    GEMINI_USD,
    INTERACTION_USAGE,
    Answer,
    generation,
    generation_events,
    google_client,
    interaction,
    interaction_events,
    standard_answer,
)
from support.needs import ROOT, free_port
from support.sdks import both_ways, cost, costs, each, got, price_as_of, tokens, within

ASK = {"model": GEMINI, "contents": "Hello"}
INTERACT = {"model": GEMINI, "input": "Hello"}
EXACT = (GEMINI_USD, "listed")
LONG_CHUNK = generation({"trafficType": "ON_DEMAND"}, [{"text": "word" * 100}], finishReason=None)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
cloud = cloud_cases.cloud


@pytest.fixture(autouse=True)
def pinned_prices(monkeypatch):
    price_as_of(monkeypatch, PRICED_AT)


@contextlib.asynccontextmanager
async def connected(cloud, asynchronous, **options):
    client = google_client(getattr(cloud, "url", cloud), **options)
    async with within(client.aio if asynchronous else client) as opened:
        yield opened


@both_ways
async def test_every_recorded_case_gives_the_expected_tokens_and_dollars(cloud, recorded, asynchronous):
    wrong, count = {}, 0
    async with connected(cloud, asynchronous) as gemini, connected(cloud, asynchronous, vertexai=True) as vertex:
        for case in recorded_cases(cloud, "google-genai"):
            recorded.exporter.clear()
            client, request = vertex if case["provider"] == "vertex" else gemini, dict(case["request"])
            if case["api"] == "interactions":
                result = client.interactions.create(**request)
            else:
                model = re.search("/models/(.*):", case["url"])[1]
                config = {"http_options": {"extra_body": request}} if "contents" in request else None
                method = getattr(client.models, case["api"] + "_stream" * case["stream"])
                result = method(model=model, contents=request.pop("contents", "Hello"), config=config)
            result = await got(result)
            if case["stream"]:
                await each(result)
            wrong, count = wrong | differences(case, recorded.calls), count + 1
            provider = recorded.calls[0]["gen_ai.provider.name"]
            assert provider == {"gemini": "gcp.gemini", "vertex": "gcp.vertex_ai"}[case["provider"]]
    assert (wrong, count) == ({}, 25)


@both_ways
async def test_a_reply_and_a_stream_are_priced_and_come_back_as_the_sdk_made_them(cloud, recorded, asynchronous):
    async with connected(cloud, asynchronous) as client:
        reply = await got(client.models.generate_content(**ASK))
        chunks = await each(await got(client.models.generate_content_stream(**ASK)))
        await got(client.chats.create(model=GEMINI).send_message("Hello"))
    assert type(reply) is type(chunks[0]) is types.GenerateContentResponse
    assert reply.text == "".join(chunk.text for chunk in chunks) == "one two three"
    assert costs(recorded) == [EXACT] * 3
    assert {(tokens(call), call["gen_ai.response.id"]) for call in recorded.calls} == {((200, 0, 800, 200), "gen-1")}


def priced(cloud, recorded, usage=GEMINI_USAGE, model=GEMINI, client=None, **candidate):
    cloud.answer_with(generation(usage, model=model, **candidate))
    with client or google_client(cloud.url) as opened:
        opened.models.generate_content(model=model, contents="Hello")
    return recorded.calls[-1]


def test_thinking_is_billed_as_output(cloud, recorded):
    call = priced(cloud, recorded, {"promptTokenCount": 15, "candidatesTokenCount": 359, "thoughtsTokenCount": 661})
    assert (tokens(call), call["gen_ai.usage.reasoning.output_tokens"]) == ((15, 0, 0, 1020), 661)


def test_audio_has_its_own_rates_cached_or_not(cloud, recorded):
    usage = {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": 400,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 900}, {"modality": "TEXT", "tokenCount": 100}],
        "cacheTokensDetails": [{"modality": "AUDIO", "tokenCount": 400}],
    }
    call = priced(cloud, recorded, usage, "gemini-3-flash-preview")
    assert cost(call) == (pytest.approx((100 * 0.5 + 500 * 1 + 400 * 0.1) / 1e6), "listed")


def test_a_generated_picture_has_its_own_rate(cloud, recorded):
    details = [{"modality": "IMAGE", "tokenCount": 1290}]
    usage = {"promptTokenCount": 0, "candidatesTokenCount": 1290, "candidatesTokensDetails": details}
    assert cost(priced(cloud, recorded, usage, "gemini-2.5-flash-image")) == (0.0387, "listed")


@pytest.mark.parametrize(
    ("model", "queries", "fee"),
    [(GEMINI, [], 0), (GEMINI, ["a", "b", "c"], 0.035), ("gemini-3-flash-preview", ["a", "", "b", "a", "c"], 0.042)],
)
def test_searches_are_charged_as_the_model_bills_them(cloud, recorded, model, queries, fee):
    call = priced(cloud, recorded, model=model, groundingMetadata={"webSearchQueries": queries})
    assert call.get("taskcost.cost.fees_usd", 0) == fee


def test_searches_in_different_chunks_add_up(cloud, recorded):
    model = "gemini-3-flash-preview"
    first = generation({}, model=model, finishReason=None, groundingMetadata={"webSearchQueries": ["a", "b"]})
    cloud.answer_with([first, generation(model=model, groundingMetadata={"webSearchQueries": ["b", "c"]})])
    with google_client(cloud.url) as client:
        list(client.models.generate_content_stream(model=model, contents="Hello"))
    assert recorded.calls[0]["taskcost.usage.web_searches"] == 3


def test_what_has_no_listed_rate_is_marked_estimated(cloud, recorded):
    priced(cloud, recorded, GEMINI_USAGE | {"trafficType": "PROVISIONED_THROUGHPUT"})
    priced(cloud, recorded, groundingMetadata={"groundingChunks": [{"maps": {"title": "A cafe"}}]})
    priced(cloud, recorded, GEMINI_USAGE | {"serviceTier": "standard"})
    assert [source for _, source in costs(recorded)] == ["estimated", "estimated", "listed"]


def test_only_the_models_that_cost_more_in_a_region_are_given_one(cloud, recorded):
    from google import genai
    from google.oauth2.credentials import Credentials

    def region(model, location):
        options = {"credentials": Credentials("fake"), "http_options": {"base_url": cloud.url}}
        client = genai.Client(vertexai=True, project="p", location=location, **options)
        return priced(cloud, recorded, model=model, client=client).get("taskcost.usage.region")

    asked = [("gemini-3.5-flash", "europe-west4"), ("gemini-3.5-flash", "global"), (GEMINI, "europe-west4")]
    assert [region(*pair) for pair in asked] == ["europe-west4", None, None]


def track(parcel: str) -> str:
    """Finds a parcel."""
    return "in Leeds"


@pytest.mark.parametrize("stream", [False, True])
@both_ways
async def test_each_round_of_automatic_function_calling_is_a_call(cloud, recorded, asynchronous, stream):
    asks = generation(parts=[{"functionCall": {"name": "track", "args": {"parcel": "P-1"}}}])
    cloud.answer_with(*([answer] if stream else answer for answer in (asks, asks, generation())))
    async with connected(cloud, asynchronous) as client:
        chat = client.chats.create(model=GEMINI, config={"tools": [track]})
        await (each(await got(chat.send_message_stream("Where?"))) if stream else got(chat.send_message("Where?")))
    assert (len(cloud.seen), costs(recorded)) == (3, [EXACT] * 3)


def test_a_budget_stops_a_loop_of_function_calls(cloud, recorded):
    cloud.answer_with(generation(parts=[{"functionCall": {"name": "track", "args": {"parcel": "P-1"}}}]))
    with google_client(cloud.url) as client, pytest.raises(taskcost.BudgetExceeded):  # noqa: SIM117
        with taskcost.task(budget=taskcost.Budget(steps=2)):
            client.chats.create(model=GEMINI, config={"tools": [track]}).send_message("Where?")
    assert len(cloud.seen) == 2


@pytest.mark.parametrize("limit_in", ["config", "extra_body"])
@both_ways
async def test_a_lowered_limit_is_sent_and_a_reply_cut_by_it_trips(cloud, recorded, asynchronous, limit_in):
    config = {
        "config": {"max_output_tokens": 60_000, "temperature": 0.5},
        "extra_body": {"http_options": {"extra_body": {"generationConfig": {"maxOutputTokens": 60_000}}}},
    }[limit_in] | {"temperature": 0.5}
    before = copy.deepcopy(config)
    cloud.answer_with(generation(finishReason="MAX_TOKENS"))
    async with connected(cloud, asynchronous) as client:
        with pytest.raises(taskcost.BudgetExceeded) as trip, taskcost.task(budget=taskcost.Budget(usd=0.005)):
            await got(client.models.generate_content(**ASK, config=config))
    sent = cloud.seen[0]["generationConfig"]
    assert 1000 < sent["maxOutputTokens"] <= 2000
    assert (sent["temperature"], config, costs(recorded)) == (0.5, before, [EXACT])
    assert "one two three" in trip.value.reply.body


@both_ways
async def test_a_stream_with_no_limit_is_cut_when_its_budget_is_spent(cloud, recorded, asynchronous):
    cloud.answer = lambda *_: endless(cloud, [], LONG_CHUNK)
    async with connected(cloud, asynchronous) as client:
        with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(usd=0.005)):
            await each(await got(client.models.generate_content_stream(**ASK)), 100)
    assert costs(recorded) == [(pytest.approx(0.005, rel=0.06), "estimated")]


@both_ways
async def test_an_abandoned_stream_ends_once_with_an_estimate(cloud, recorded, asynchronous):
    cloud.answer = lambda *_: endless(cloud, generation_events()[:1], LONG_CHUNK)
    async with connected(cloud, asynchronous) as client:
        await each(await got(client.models.generate_content_stream(**ASK)), 3)
        while not recorded.calls:  # the loop closes an async generator that is dropped
            await asyncio.sleep(0.01)
    gc.collect()
    (call,) = recorded.calls
    assert (tokens(call), call["taskcost.cost.source"]) == ((1000, 0, 0, 201), "estimated")


def test_a_cancelled_stream_ends_once_with_an_estimate(cloud, recorded):
    cloud.answer = lambda *_: endless(cloud, [], LONG_CHUNK)

    async def cancel():
        async with connected(cloud, True) as client:
            stream = await client.models.generate_content_stream(**ASK)
            await anext(stream)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(each(stream), 0.05)

    asyncio.run(cancel())
    (call,) = recorded.calls
    assert call["taskcost.cost.source"] == "estimated"
    assert tokens(call)[3] >= 100


def test_a_stream_that_is_never_read_is_never_sent(cloud, recorded):
    with google_client(cloud.url) as client:
        client.models.generate_content_stream(**ASK)
    assert (cloud.seen, recorded.calls) == ([], [])


@pytest.mark.parametrize("method", ["generate_content", "generate_content_stream"])
@both_ways
async def test_a_refused_request_is_free_and_raises_the_sdks_error(cloud, recorded, asynchronous, method):
    cloud.answer_with(Answer({"error": {"code": 429, "message": "Slow down"}}, 429))
    with taskcost.task() as task:
        async with connected(cloud, asynchronous) as client:
            with pytest.raises(errors.ClientError):
                await each(await got(getattr(client.models, method)(**ASK)))
        async with connected(f"http://127.0.0.1:{free_port()}", asynchronous) as client:
            with pytest.raises(Exception, match=r"(?i)connect"):
                await each(await got(getattr(client.models, method)(**ASK)))
    assert (len(recorded.calls), costs(recorded), task.spent.usd) == (2, [], 0)


@both_ways
async def test_a_timeout_may_have_been_billed(cloud, recorded, asynchronous):
    cloud.answer = lambda *_: cloud.stop.wait(30)
    async with connected(cloud, asynchronous, timeout=200) as client:
        with pytest.raises(Exception) as raised:
            await got(client.models.generate_content(**ASK))
    assert "Timeout" in type(raised.value).__name__
    assert [source for _, source in costs(recorded)] == ["estimated"]


@both_ways
async def test_a_retry_after_a_timeout_is_a_call_of_its_own(cloud, recorded, asynchronous):
    cloud.answer = lambda path, body: standard_answer(path, body) if len(cloud.seen) > 1 else cloud.stop.wait(30)
    retries = {"attempts": 2, "initial_delay": 0.01, "jitter": 0.01}
    async with connected(cloud, asynchronous, timeout=1000, retry_options=retries) as client:
        await got(client.models.generate_content(**ASK))
    assert [source for _, source in costs(recorded)] == ["estimated", "listed"]


def test_embeddings_are_priced_or_else_estimated(cloud, recorded):
    ask = {"model": "gemini-embedding-001", "contents": "word" * 1000}
    vertex_answer = {"predictions": [{"embeddings": {"values": [0.5], "statistics": {"token_count": 2000.0}}}]}
    cloud.answer_with(vertex_answer, {"embeddings": [{"values": [0.5]}]})
    for vertexai in (True, False):
        with google_client(cloud.url, vertexai) as client:
            client.models.embed_content(**ask)
    assert costs(recorded) == [(0.0003, "listed"), (pytest.approx(0.00015, rel=0.3), "estimated")]
    assert {call["gen_ai.operation.name"] for call in recorded.calls} == {"embeddings"}


@pytest.mark.filterwarnings("ignore")
def test_pictures_are_counted_and_other_billed_work_is_unpriced_not_missed(cloud, recorded):
    picture = {"bytesBase64Encoded": "AAAA", "mimeType": "image/png"}
    cloud.answer_with({"predictions": [picture, picture, {"raiFilteredReason": "no"}]}, {"name": "operations/1"})
    with google_client(cloud.url, vertexai=True) as vertex, google_client(cloud.url) as client:
        vertex.models.generate_images(model="imagen-4.0-generate-001", prompt="A parcel")
        vertex.models.generate_videos(model="veo-3.0-generate-001", source={"prompt": "A parcel"})
        client.batches.create(model=GEMINI, src=[{"contents": "Hello"}])
        client.models.count_tokens(**ASK)
        client.models.get(model=GEMINI)
    assert [call["gen_ai.operation.name"] for call in recorded.calls] == [
        "image_generation",
        "video_generation",
        "batch",
    ]
    assert (costs(recorded), recorded.calls[0]["taskcost.usage.images"]) == ([(None, "unpriced")] * 3, 2)


def test_making_a_cache_is_estimated_as_its_storage_is_unknown(cloud, recorded):
    cloud.answer_with({"name": "cachedContents/1", "usageMetadata": {"totalTokenCount": 100_000}})
    with google_client(cloud.url) as client:
        client.caches.create(model=GEMINI, config={"contents": "A manual"})
    assert (costs(recorded), tokens(recorded.calls[0])) == ([(0.03, "estimated")], (0, 100_000, 0, 0))


def test_a_live_session_is_unpriced_not_missed(recorded, monkeypatch):
    from websockets.asyncio.server import serve

    async def greet(socket):
        await socket.recv()
        await socket.send(json.dumps({"setupComplete": {}}))
        await socket.wait_closed()

    async def talk():
        async with serve(greet, "127.0.0.1", 0) as server, connected("http://127.0.0.1:9", True) as client:
            address = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            monkeypatch.setattr(client._api_client, "_websocket_base_url", lambda *_, **__: address)  # which is wss
            monkeypatch.setattr(client._api_client, "_websocket_ssl_ctx", {})
            async with client.live.connect(model="gemini-3.1-flash-live-preview") as session:
                return type(session).__name__

    assert asyncio.run(talk()) == "AsyncSession"
    assert (costs(recorded), recorded.calls[0]["gen_ai.operation.name"]) == ([(None, "unpriced")], "realtime")


@both_ways
async def test_interactions_are_priced_however_they_are_read(cloud, recorded, asynchronous):
    async with connected(cloud, asynchronous) as client:
        reply = await got(client.interactions.create(**INTERACT))
        events = await each(await got(client.interactions.create(**INTERACT, stream=True)))
        await got(client.interactions.with_raw_response.create(**INTERACT))
        async with within(client.interactions.with_streaming_response.create(**INTERACT)) as response:
            await got(response.parse())
    assert (reply.output_text, len(events), costs(recorded)) == ("one two three", 5, [EXACT] * 4)


@both_ways
async def test_an_interaction_that_is_closed_early_is_estimated(cloud, recorded, asynchronous):
    opening, delta, *_ = interaction_events(["word" * 100])
    cloud.answer = lambda *_: endless(cloud, [opening], delta)
    async with connected(cloud, asynchronous) as client:
        async with within(await got(client.interactions.create(**INTERACT, stream=True))) as stream:
            await each(stream, 3)
        (call,) = recorded.calls
    assert call["taskcost.cost.source"] == "estimated"
    assert tokens(call)[3] >= 200


@both_ways
async def test_a_background_interaction_is_billed_once_and_a_paid_one_not_again(cloud, recorded, asynchronous):
    waiting = interaction(id=f"background-{asynchronous}", status="in_progress", usage=None, created=PRICED_AT)
    done = waiting | {"status": "completed", "usage": INTERACTION_USAGE}
    cloud.answer_with(waiting, waiting, done, done, interaction(id="paid-for"))
    async with connected(cloud, asynchronous) as client:
        with taskcost.task("T-1") as task:
            await got(client.interactions.create(**INTERACT, background=True))
        for _ in range(4):
            await got(client.interactions.get(waiting["id"]))
    estimate, bill = recorded.calls
    assert (cost(bill), bill["taskcost.task.id"], task.spent.usd) == (EXACT, "T-1", GEMINI_USD)
    assert bill["taskcost.record.id"] == estimate["taskcost.record.id"]


@both_ways
async def test_an_interaction_obeys_the_budget_and_a_refused_one_is_free(cloud, recorded, asynchronous):
    cloud.answer_with(Answer({"error": {"message": "No"}}, 400), interaction(status="incomplete"))
    async with connected(cloud, asynchronous) as client:
        with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(usd=0.005)):
            with pytest.raises(Exception, match="400"):
                await got(client.interactions.create(**INTERACT))
            await got(
                client.interactions.create(**INTERACT, generation_config={"max_output_tokens": 60_000, "seed": 1})
            )
    assert cloud.seen[1]["generation_config"] == {"max_output_tokens": pytest.approx(1500, abs=500), "seed": 1}
    assert costs(recorded) == [EXACT]


@given(st.lists(st.tuples(*[st.integers(0, 10**7)] * 5), min_size=1, max_size=5))
def test_a_streams_usage_is_its_last_chunks_total(chunks):
    from taskcost.metering.exchange import Reply
    from taskcost.providers.google_apis import GenerateContent

    reply = Reply()
    for fresh, cached, tool, answer, thoughts in chunks:
        counts = {"prompt": fresh + cached, "cachedContent": cached, "toolUsePrompt": tool, "candidates": answer}
        usage = {f"{name}TokenCount": value for name, value in (counts | {"thoughts": thoughts}).items()}
        GenerateContent().read_event(generation(usage), reply)
    assert (reply.usage.tokens, reply.usage.cache_read, reply.usage.reasoning) == (sum(chunks[-1]), cached, thoughts)


def test_what_the_provider_adds_to_the_input_is_known_to_the_budget():
    from taskcost.providers.google_apis import GenerateContent, Interactions

    text = {"contents": [{"parts": [{"text": "Hello"}]}], "tools": [{"functionDeclarations": []}]}
    more = [{"cachedContent": "c"}, {"tools": [{"googleSearch": {}}]}, {"contents": [{"parts": [{"fileData": {}}]}]}]
    assert [GenerateContent().hides_input(text | change) for change in [{}, *more]] == [False, True, True, True]
    assert GenerateContent().answers({"generationConfig": {"candidateCount": 3}}) == 3
    more = [{"previous_interaction_id": "i"}, {"tools": [{"type": "url_context"}]}, {"input": [{"type": "image"}]}]
    assert [Interactions().hides_input(INTERACT | change) for change in [{}, *more]] == [False, True, True, True]


def test_google_boto3_and_litellm_are_metered_when_imported_after_instrument(cloud):
    script = """
import sys, taskcost
taskcost.instrument()
assert not {"google.genai", "botocore", "litellm"} & sys.modules.keys()
from support.clouds import GEMINI, SONNET, aws_client, google_client
with taskcost.task() as task, google_client(sys.argv[1]) as client:
    client.models.generate_content(model=GEMINI, contents="Hello")
    aws_client(sys.argv[1]).converse(modelId=SONNET, messages=[])
    from litellm import completion
    completion("gemini/" + GEMINI, [{"role": "user", "content": "Hello"}], api_base=sys.argv[1], api_key="fake")
print(task.spent.tokens)
"""
    ran = subprocess.run([sys.executable, "-c", script, cloud.url], cwd=ROOT / "tests", capture_output=True, text=True)
    assert (ran.stdout, "taskcost" in ran.stderr) == ("5400\n", False), ran.stderr
