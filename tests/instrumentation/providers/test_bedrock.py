"""Bedrock, through real boto3 and aiobotocore clients."""

import asyncio
import contextlib
import copy
import gc
import io
import json

import pytest
from botocore import exceptions
from botocore.eventstream import EventStream

import taskcost
from support import cloud_cases
from support.cloud_cases import PRICED_AT, differences, endless, recorded_cases
from support.clouds import (
    CONVERSE_USAGE,
    INVOKE_HEADERS,
    SONNET,
    SONNET_USD,
    Answer,
    aws_client,
    conversation,
    converse_frames,
    frame,
    invoke_frames,
)
from support.needs import free_port
from support.provider import CLAUDE_USAGE, HELLO
from support.sdks import both_ways, cost, costs, each, got, price_as_of, tokens

ASK = {"modelId": SONNET, "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
MESSAGE = {"anthropic_version": "bedrock-2023-05-31", "messages": HELLO, "max_tokens": 60_000}
INVOKE = {"modelId": SONNET, "body": json.dumps(MESSAGE)}
EXACT = (SONNET_USD, "listed")
ARN = "arn:aws:bedrock:us-east-1:123456789012"
LONG_DELTA = frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "word" * 100}})
cloud = cloud_cases.cloud


@pytest.fixture(autouse=True)
def pinned_prices(monkeypatch):
    price_as_of(monkeypatch, PRICED_AT)


def connected(cloud, asynchronous, **config):
    client = aws_client(getattr(cloud, "url", cloud), asynchronous=asynchronous, **config)
    return client if asynchronous else contextlib.nullcontext(client)


@both_ways
async def test_every_recorded_case_gives_the_expected_tokens_and_dollars(cloud, recorded, asynchronous):
    wrong, count = {}, 0
    async with connected(cloud, asynchronous) as client:
        for case in recorded_cases(cloud, "boto3"):
            recorded.exporter.clear()
            is_converse, model = case["api"] == "converse", case["expect"]["model"]
            request = case["request"] if is_converse else {"body": json.dumps(case["request"])}
            name = case["api"] + ("_stream" if is_converse else "_with_response_stream") * case["stream"]
            reply = await got(getattr(client, name)(modelId=model, **request))
            if case["stream"]:
                await each(reply["stream" if is_converse else "body"])
            elif not is_converse:
                assert await got(reply["body"].read()) == case["body"].encode()
            wrong, count = wrong | differences(case, recorded.calls), count + 1
    assert (wrong, count) == ({}, 21)


@both_ways
async def test_the_four_operations_are_priced_and_come_back_as_the_sdk_made_them(cloud, recorded, asynchronous):
    async with connected(cloud, asynchronous) as client:
        reply = await got(client.converse(**ASK))
        stream = (await got(client.converse_stream(**ASK)))["stream"]
        events = await each(stream, 1) + await each(stream)  # which may be read in parts
        invoked = await got(client.invoke_model(**INVOKE))
        assert len(recorded.calls) == 3
        message = json.loads(await got(invoked["body"].read()))
        chunks = await each((await got(client.invoke_model_with_response_stream(**INVOKE)))["body"])
    assert reply["output"]["message"]["content"][0]["text"] == message["content"][0]["text"] == "one two three"
    assert (type(stream).__name__, len(events), len(chunks)) == ("Aio" * asynchronous + EventStream.__name__, 6, 8)
    assert costs(recorded) == [EXACT] * 4
    assert {(call["gen_ai.provider.name"], tokens(call)) for call in recorded.calls} == {
        ("aws.bedrock", (100, 700, 2000, 200))
    }


@pytest.mark.parametrize(
    ("model", "usd"),
    [
        ("global.anthropic.claude-sonnet-4-6", 1.8),
        ("us.anthropic.claude-sonnet-4-6", 1.98),
        ("us.anthropic.claude-3-5-haiku-20241022-v1:0", 0.48),
        (f"{ARN}:inference-profile/global.anthropic.claude-sonnet-4-6", 1.8),
        ("arn:aws:bedrock:us-east-1::foundation-model/anthropic.claude-sonnet-4-6", 1.98),
        (f"{ARN}:application-inference-profile/abc123", None),
        (f"{ARN}:provisioned-model/abc123", None),
    ],
)
def test_the_whole_id_sets_the_price(cloud, recorded, model, usd):
    cloud.answer_with(conversation(usage={"inputTokens": 100_000, "outputTokens": 100_000}))
    aws_client(cloud.url).converse(**ASK | {"modelId": model})
    assert costs(recorded) == [(usd, "listed" if usd else "unpriced")]


def test_a_prompt_router_is_priced_by_the_model_it_chose(cloud, recorded):
    trace = {"promptRouter": {"invokedModelId": f"{ARN}:inference-profile/{SONNET}"}}
    cloud.answer_with(conversation(trace=trace), converse_frames(trace=trace))
    client, ask = aws_client(cloud.url), ASK | {"modelId": f"{ARN}:default-prompt-router/anthropic.claude:1"}
    client.converse(**ask)
    list(client.converse_stream(**ask)["stream"])
    assert costs(recorded) == [EXACT] * 2


def test_cache_writes_that_last_an_hour_cost_more(cloud, recorded):
    def marked(*lifetimes):
        system = [
            {"type": "text", "text": "Rules", "cache_control": {"type": "ephemeral", "ttl": t}} for t in lifetimes
        ]
        return INVOKE | {"body": json.dumps(MESSAGE | {"system": system})}

    details = [{"ttl": "1h", "inputTokens": 400}, {"ttl": "5m", "inputTokens": 300}]
    invoked = Answer({}, headers=INVOKE_HEADERS)
    cloud.answer_with(
        conversation(usage=CONVERSE_USAGE | {"cacheDetails": details}), invoke_frames(usage=CLAUDE_USAGE), invoked
    )
    client = aws_client(cloud.url)
    client.converse(**ASK)
    list(client.invoke_model_with_response_stream(**INVOKE)["body"])
    for lifetimes in (["1h"], ["5m"], ["1h", "5m"]):
        client.invoke_model(**marked(*lifetimes))
    some, every = ((pytest.approx(SONNET_USD + count * 2.25e-6), "listed") for count in (400, 700))
    assert costs(recorded) == [some, some, every, EXACT, (SONNET_USD, "estimated")]


def test_a_tier_or_a_guardrail_with_no_listed_rate_is_marked_estimated(cloud, recorded):
    cloud.answer_with(
        conversation(serviceTier={"type": "reserved"}),
        conversation(performanceConfig={"latency": "optimized"}),
        Answer({}, headers=INVOKE_HEADERS | {"x-amzn-bedrock-service-tier": "flex"}),
        conversation(),
        conversation(serviceTier={"type": "default"}, performanceConfig={"latency": "standard"}),
    )
    client = aws_client(cloud.url)
    client.converse(**ASK)
    client.converse(**ASK)
    client.invoke_model(**INVOKE)
    client.converse(**ASK, guardrailConfig={"guardrailIdentifier": "g", "guardrailVersion": "1"})
    client.converse(**ASK, serviceTier={"type": "priority"})
    assert [(call.get("taskcost.usage.tier"), cost(call)[1]) for call in recorded.calls] == [
        *((tier, "estimated") for tier in ("reserved", "optimized", "flex", None)),
        (None, "listed"),
    ]


@pytest.mark.parametrize("ending", ["close", "drop"])
@both_ways
async def test_an_abandoned_stream_ends_at_once_with_an_estimate(cloud, recorded, asynchronous, ending):
    cloud.answer = lambda *_: endless(cloud, [], LONG_DELTA)
    async with connected(cloud, asynchronous) as client:
        stream = (await got(client.converse_stream(**ASK)))["stream"]
        await each(stream, 3)
        assert not recorded.calls
        gc.disable()
        try:
            stream = stream.close() if ending == "close" else None
            await asyncio.sleep(0.05)  # in which the loop closes an async generator that is dropped
        finally:
            gc.enable()
        (call,) = recorded.calls
    gc.collect()
    assert (tokens(call)[3], cost(call)[1], len(recorded.calls)) == (300, "estimated", 1)


@pytest.mark.parametrize(
    "chunk",
    [
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "word" * 10}},
        {"contentBlockDelta": {"delta": {"toolUse": {"input": "word" * 10}}}},
        {"choices": [{"delta": {"content": "word" * 10}}]},
        {"outputs": [{"text": "word" * 10}]},
        {"outputText": "word" * 10},
        {"generation": "word" * 10},
    ],
)
def test_every_makers_chunks_count_towards_an_estimate(cloud, recorded, chunk):
    cloud.answer_with(invoke_frames([chunk] * 4)[:3])
    list(aws_client(cloud.url).invoke_model_with_response_stream(**INVOKE)["body"])
    assert (tokens(recorded.calls[0])[3], cost(recorded.calls[0])[1]) == (30, "estimated")


def test_a_cancelled_stream_ends_once_with_an_estimate(cloud, recorded):
    cloud.answer = lambda *_: endless(cloud, [], LONG_DELTA)

    async def cancel():
        async with connected(cloud, True) as client:
            stream = (await client.converse_stream(**ASK))["stream"]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(each(stream), 0.1)
            stream.close()

    asyncio.run(cancel())
    assert [source for _, source in costs(recorded)] == ["estimated"]


@both_ways
async def test_an_error_inside_a_stream_is_the_sdks_own_and_is_recorded(cloud, recorded, asynchronous):
    cloud.answer_with([LONG_DELTA, frame("throttlingException", {"message": "Slow down"}, "exception")])
    async with connected(cloud, asynchronous) as client:
        with pytest.raises(exceptions.EventStreamError, match="Slow down"):
            await each((await got(client.converse_stream(**ASK)))["stream"])
    (call,) = recorded.calls
    assert (call["error.type"], tokens(call)[3], cost(call)[1]) == ("EventStreamError", 100, "estimated")


@both_ways
async def test_a_refused_request_is_free_and_raises_the_sdks_error(cloud, recorded, asynchronous):
    cloud.answer_with(Answer({"message": "Slow down"}, 429, {"x-amzn-errortype": "ThrottlingException"}))
    async with connected(cloud, asynchronous) as client:
        with pytest.raises(client.exceptions.ThrottlingException):
            await got(client.converse(**ASK))
        with pytest.raises(exceptions.ParamValidationError):
            await got(client.converse(modelId=5, messages="Hello"))
    async with connected(f"http://127.0.0.1:{free_port()}", asynchronous) as client:
        with pytest.raises(exceptions.EndpointConnectionError):
            await got(client.converse(**ASK))
    assert (len(recorded.calls), costs(recorded)) == (3, [])


@pytest.mark.parametrize("steps", [5, 1])
@both_ways
async def test_a_retry_after_a_read_timeout_is_a_call_of_its_own(cloud, recorded, asynchronous, steps):
    cloud.answer = lambda *_: conversation() if len(cloud.seen) > 1 else cloud.stop.wait(30)
    async with connected(cloud, asynchronous, read_timeout=1, attempts=2) as client:
        with contextlib.suppress(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(steps=steps)):
            await got(client.converse(**ASK))
    assert [source for _, source in costs(recorded)] == ["estimated", "listed"][:steps]
    assert len(cloud.seen) == len(recorded.calls)


@both_ways
async def test_a_lowered_limit_is_sent_and_a_reply_cut_by_it_trips(cloud, recorded, asynchronous):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 30_000}}
    ask = ASK | {"inferenceConfig": {"maxTokens": 60_000, "topP": 0.5}, "additionalModelRequestFields": thinking}
    before = copy.deepcopy(ask)
    cloud.answer_with(conversation(stopReason="max_tokens"), converse_frames(stop_reason="max_tokens"))
    async with connected(cloud, asynchronous) as client:
        with pytest.raises(taskcost.BudgetExceeded) as trip, taskcost.task(budget=taskcost.Budget(usd=0.06)):
            await got(client.converse(**ask))
        with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(usd=0.06)):
            await each((await got(client.converse_stream(**ask)))["stream"])
    sent = cloud.seen[0]
    assert sent["inferenceConfig"] == {"maxTokens": pytest.approx(3500, abs=500), "topP": 0.5}
    assert sent["additionalModelRequestFields"]["thinking"]["budget_tokens"] < sent["inferenceConfig"]["maxTokens"]
    assert (ask, trip.value.reply["stopReason"], costs(recorded)) == (before, "max_tokens", [EXACT] * 2)


@pytest.mark.parametrize(
    ("model", "body", "limit_of"),
    [
        (SONNET, MESSAGE, lambda sent: sent["max_tokens"]),
        ("meta.llama3-1-70b-instruct-v1:0", {"prompt": "Hi", "max_gen_len": 8000}, lambda sent: sent["max_gen_len"]),
        (
            "amazon.titan-text-lite-v1",
            {"inputText": "Hi", "textGenerationConfig": {"maxTokenCount": 4000}},
            lambda sent: sent["textGenerationConfig"]["maxTokenCount"],
        ),
        (
            "amazon.nova-micro-v1:0",
            {"messages": ASK["messages"], "inferenceConfig": {"max_new_tokens": 5000}},
            lambda sent: sent["inferenceConfig"]["max_new_tokens"],
        ),
    ],
)
def test_a_lowered_limit_goes_where_each_maker_wants_it(cloud, recorded, model, body, limit_of):
    cloud.answer = lambda path, sent: Answer(
        {"whole": True}, headers=INVOKE_HEADERS | {"x-amzn-bedrock-output-token-count": str(limit_of(sent))}
    )
    with pytest.raises(taskcost.BudgetExceeded) as trip, taskcost.task(budget=taskcost.Budget(tokens=1000)):
        aws_client(cloud.url).invoke_model(modelId=model, body=json.dumps(body).encode())
    assert 500 < limit_of(cloud.seen[0]) < 1000
    assert json.load(trip.value.reply["body"]) == {"whole": True}


@both_ways
async def test_a_stream_with_no_limit_is_cut_when_its_budget_is_spent(cloud, recorded, asynchronous):
    cloud.answer = lambda *_: endless(cloud, [], LONG_DELTA)
    async with connected(cloud, asynchronous) as client:
        with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(usd=0.015)):
            await each((await got(client.converse_stream(**ASK)))["stream"], 100)
    assert costs(recorded) == [(pytest.approx(0.015, rel=0.11), "estimated")]


def test_a_request_in_a_file_is_left_for_the_sdk_to_read(cloud, recorded):
    with taskcost.task(budget=taskcost.Budget(usd=0.5)):
        aws_client(cloud.url).invoke_model(modelId=SONNET, body=io.BytesIO(INVOKE["body"].encode()))
    assert (cloud.seen, costs(recorded)) == ([MESSAGE], [EXACT])


def test_other_billed_work_is_unpriced_and_the_rest_of_aws_is_left_alone(cloud, recorded):
    runtime, agents = aws_client(cloud.url), aws_client(cloud.url, "bedrock-agent-runtime")
    runtime.apply_guardrail(guardrailIdentifier="g", guardrailVersion="1", source="INPUT", content=[])
    runtime.invoke_model(modelId="amazon.nova-canvas-v1:0", body='{"taskType": "TEXT_IMAGE"}')
    agents.retrieve_and_generate(input={"text": "Hello"})
    runtime.count_tokens(modelId=SONNET, input={"converse": {"messages": ASK["messages"]}})
    aws_client(cloud.url, "kendra").retrieve(IndexId="0" * 36, QueryText="Hello")  # a name that Bedrock has too
    assert [call["gen_ai.operation.name"] for call in recorded.calls] == ["guardrail", "invoke_model", "retrieval"]
    assert costs(recorded) == [(None, "unpriced")] * 3


def test_every_operation_in_the_tables_exists():
    from botocore.session import get_session

    from taskcost.providers.bedrock import METERED, UNPRICED

    session = get_session()
    for (service, _), names in (UNPRICED | {("bedrock-runtime", None): METERED}).items():
        assert set(names) <= set(session.get_service_model(service).operation_names)


def test_cache_counts_that_show_only_in_the_total_make_an_estimate():
    from taskcost.metering.exchange import Reply
    from taskcost.providers.bedrock_apis import Converse

    reply = Reply()
    Converse().read({"usage": {"inputTokens": 100, "outputTokens": 200, "totalTokens": 3000}}, reply)
    assert (reply.usage.cache_read, reply.final) == (2700, False)
