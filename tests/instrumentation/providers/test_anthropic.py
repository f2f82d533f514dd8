"""Every way of being billed through the `anthropic` package."""

import json

import anthropic
import httpx2
import pytest
from anthropic.lib.middleware import BetaRefusalFallbackMiddleware

import taskcost
from support import provider as canned
from support.provider import CLAUDE, CLAUDE_USD, HELLO
from support.sdks import ASK_CLAUDE, answered_by, answering, both_ways, cost, costs, each, got, price_as_of, tokens

OPUS, SONNET = "claude-opus-4-8", "claude-sonnet-4-6"
THOUSANDS = {"input_tokens": 1000, "output_tokens": 1000}
AWS = {"aws_access_key": "fake", "aws_secret_key": "fake", "aws_region": "us-east-1"}
GCP = {"access_token": "fake", "project_id": "p"}


@pytest.fixture(autouse=True)
def pinned_prices(monkeypatch):
    price_as_of(monkeypatch, "2027-01-02T12:00:00Z")


@pytest.mark.parametrize(
    ("name", "options", "model", "provider_name", "billed"),
    [
        ("AnthropicBedrock", AWS, f"global.anthropic.{SONNET}", "aws.bedrock", (0.018, "listed")),
        ("AnthropicBedrock", AWS, f"us.anthropic.{SONNET}", "aws.bedrock", (0.0198, "listed")),
        ("AnthropicBedrockMantle", AWS, f"anthropic.{SONNET}", "aws.bedrock", (0.0198, "listed")),
        ("AnthropicVertex", GCP | {"region": "global"}, SONNET, "gcp.vertex_ai", (0.018, "listed")),
        ("AnthropicVertex", GCP | {"region": "us-east5"}, SONNET, "gcp.vertex_ai", (0.0198, "estimated")),
        ("AnthropicFoundry", {"resource": "r", "api_key": "fake"}, "mine", "azure.ai.inference", (0.018, "listed")),
    ],
)
@both_ways
async def test_cloud_clients(recorded, name, options, model, provider_name, billed, asynchronous):
    http = answered_by(answering(lambda _: canned.messages({"model": SONNET}, THOUSANDS)), asynchronous)
    client = getattr(anthropic, "Async" * asynchronous + name)(http_client=http, **options)
    await got(client.messages.create(**ASK_CLAUDE | {"model": model}))
    assert (recorded.calls[0]["gen_ai.provider.name"], cost(*recorded.calls)) == (provider_name, billed)


def refused(category):
    return {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": category}, "content": []}


def fell_back(category):
    hop = {"type": "fallback", "from": {"model": OPUS}, "to": {"model": SONNET}, "trigger": {"category": category}}
    return {"model": SONNET, "content": [hop, {"type": "text", "text": "Yes"}]}


SILENT = {"input_tokens": 1000, "output_tokens": 0}
HOPS = [SILENT | {"type": "message", "model": OPUS}, THOUSANDS | {"type": "fallback_message", "model": SONNET}]
LIFETIMES = {"ephemeral_5m_input_tokens": 600_000, "ephemeral_1h_input_tokens": 400_000}
SEARCHED = {"server_tool_use": {"web_search_requests": 3}}
LONG = {"input_tokens": 150_000, "output_tokens": 0}


@pytest.mark.parametrize(
    ("usage", "beside", "billed"),
    [
        pytest.param(
            {"cache_creation_input_tokens": 10**6, "cache_creation": LIFETIMES}, {}, (7.75, "listed"), id="1h"
        ),
        pytest.param(THOUSANDS | {"speed": "fast"}, {}, (0.06, "listed"), id="fast"),
        pytest.param(THOUSANDS | {"service_tier": "priority"}, {}, (0.03, "estimated"), id="priority"),
        pytest.param(THOUSANDS | {"inference_geo": "us"}, {}, (0.033, "estimated"), id="region"),
        pytest.param(THOUSANDS | SEARCHED, {}, (0.06, "listed"), id="searches"),
        pytest.param(THOUSANDS | SEARCHED | {"iterations": [THOUSANDS] * 2}, {}, (0.09, "listed"), id="iterations"),
        pytest.param(SILENT, refused("cyber"), (0, "listed"), id="free refusal"),
        pytest.param(SILENT, refused("bio"), (0.005, "listed"), id="billed refusal"),
        pytest.param(THOUSANDS, refused("cyber"), (0.03, "listed"), id="refusal partway"),
        pytest.param(THOUSANDS | {"iterations": HOPS}, fell_back("bio"), (0.023, "listed"), id="billed fallback"),
        pytest.param(THOUSANDS | {"iterations": HOPS}, fell_back("cyber"), (0.018, "listed"), id="free fallback"),
    ],
)
def test_what_a_message_is_billed_for(provider, recorded, usage, beside, billed):
    provider.answer = lambda _, body: canned.messages(body, usage) | beside
    provider.anthropic().beta.messages.create(**ASK_CLAUDE | {"model": OPUS})
    assert cost(*recorded.calls) == billed


def test_long_context_goes_by_the_turn(provider, recorded):
    half = LONG | {"input_tokens": 75_000}
    for usage in (half, LONG, LONG | {"iterations": [half, half]}, LONG | SEARCHED):
        provider.answer = lambda _, body, usage=usage: canned.messages(body, usage)
        provider.anthropic().beta.messages.create(**ASK_CLAUDE | {"model": "claude-haiku-5-5"})
    (short, _), (long, source), (two_turns, _), (_, source_of_sum) = costs(recorded)
    assert (long, two_turns) == pytest.approx((10 * short, 2 * short))
    assert (source, source_of_sum) == ("listed", "estimated")


def test_a_streamed_fallback_is_priced_by_model(provider, recorded):
    def answer(_, body):
        start, *rest = canned.messages(body, SILENT)
        rest[-2]["usage"] = THOUSANDS | {"iterations": HOPS}
        return [
            start,
            {"type": "content_block_start", "index": 0, "content_block": fell_back("bio")["content"][0]},
            *rest,
        ]

    provider.answer = answer
    list(provider.anthropic().beta.messages.create(**ASK_CLAUDE | {"model": OPUS}, stream=True))
    parts = json.loads(recorded.calls[0]["taskcost.call.parts"])
    assert [(part["gen_ai.response.model"], cost(part)[0]) for part in parts] == [(OPUS, 0.005), (SONNET, 0.018)]


def test_a_stream_that_breaks_keeps_its_input_and_searches(provider, recorded):
    block = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    searching = {"type": "content_block_start", "index": 0, "content_block": block}
    provider.answer = lambda _, body: [canned.messages(body)[0], searching, {"type": "error", "error": {}}]
    with pytest.raises(anthropic.APIStatusError):
        list(provider.anthropic().messages.create(**ASK_CLAUDE, stream=True))
    (call,) = recorded.calls
    assert (tokens(call)[:3], call["taskcost.usage.web_searches"], cost(call)[1]) == ((100, 700, 2000), 1, "estimated")


@pytest.mark.parametrize("stream", [False, True])
def test_each_round_of_a_tool_runner_is_a_call(provider, recorded, stream):
    @anthropic.beta_tool
    def look_up() -> str:
        """Looks it up."""
        return "found"

    def answer(_, body):
        if len(provider.seen) > 1:
            return canned.messages(body)
        use, reply = (
            {"type": "tool_use", "id": "t", "name": "look_up", "input": {}},
            canned.messages(body, words=[], stop_reason="tool_use"),
        )
        if not stream:
            return reply | {"content": [use]}
        reply[1]["content_block"] = use
        return reply

    provider.answer = answer
    provider.anthropic().beta.messages.tool_runner(
        **ASK_CLAUDE, tools=[look_up], stream=stream, max_iterations=3
    ).until_done()
    assert costs(recorded) == [(CLAUDE_USD, "listed")] * 2


class Twice(anthropic.Middleware):
    def handle(self, request, call_next):
        call_next(request).read()
        return call_next(request)

    async def handle_async(self, request, call_next):
        await (await call_next(request)).read()
        return await call_next(request)


@pytest.mark.parametrize("stream", [False, True])
@both_ways
async def test_each_request_that_middleware_sends_is_a_call(provider, recorded, stream, asynchronous):
    result = await got(
        provider.anthropic(asynchronous, middleware=[Twice()]).messages.create(**ASK_CLAUDE, stream=stream)
    )
    assert len(await each(result)) == 8 if stream else result.model == CLAUDE
    assert costs(recorded) == [(CLAUDE_USD, "listed")] * 2


def test_the_budget_stands_between_middlewares_requests(provider, recorded):
    with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(steps=1)):
        provider.anthropic(middleware=[Twice()], max_retries=2).messages.create(**ASK_CLAUDE)
    assert len(provider.seen) == 1


def test_a_reply_that_middleware_serves_itself_is_free(provider, recorded):
    kept = []

    def cache(request, call_next):
        kept[:] = kept or [call_next(request)]
        return kept[0]

    client = provider.anthropic(middleware=[cache])
    assert client.messages.create(**ASK_CLAUDE) == client.messages.create(**ASK_CLAUDE)
    assert costs(recorded) == [(CLAUDE_USD, "listed")]


def test_under_middleware_errors_are_free_and_timeouts_are_not(recorded, monkeypatch):
    monkeypatch.setattr(anthropic._base_client, "INITIAL_RETRY_DELAY", 0.001)
    sent = []

    def handle(request):
        sent.append(request)
        if len(sent) == 1:
            raise httpx2.ReadTimeout("slow")
        return httpx2.Response(529, json={}) if len(sent) == 2 else answering(canned.messages)(request)

    passing = [lambda request, call_next: call_next(request)]
    anthropic.Anthropic(api_key="fake", http_client=answered_by(handle), middleware=passing).messages.create(
        **ASK_CLAUDE
    )
    assert [source for _, source in costs(recorded)] == ["estimated", "listed"]


def test_the_sdks_fallback_middleware(provider, recorded):
    provider.answer = lambda _, body: (
        canned.messages(body, THOUSANDS) | (refused("bio") if body["model"] == OPUS else {})
    )
    client = provider.anthropic(middleware=[BetaRefusalFallbackMiddleware([{"model": SONNET}])])
    assert client.beta.messages.create(**ASK_CLAUDE | {"model": OPUS}).model == SONNET
    assert costs(recorded) == [(0.03, "listed"), (0.018, "listed")]


def test_a_batch_is_unpriced_and_counting_tokens_is_free(provider, recorded):
    provider.answer = lambda *_: {"id": "batch_1", "input_tokens": 9}
    messages = provider.anthropic().messages
    messages.count_tokens(model=CLAUDE, messages=HELLO)
    messages.batches.create(requests=[{"custom_id": "1", "params": ASK_CLAUDE}])
    assert cost(*recorded.calls) == (None, "unpriced")
