"""Real providers' recorded replies, through the real SDKs."""

import base64
import inspect
import json
import re
from urllib.parse import parse_qs, unquote, urlsplit

import anthropic
import httpx2
import openai
import pytest

from support import needs
from support.sdks import answered_by, both_ways, each, got, price_as_of, tokens, within

PRICED_AT = "2027-01-02T12:00:00Z"


@pytest.fixture(scope="module")
def cases():
    lines = needs.shared("data/recorded/cases.jsonl").read_text(encoding="utf-8").splitlines()
    return [case for case in map(json.loads, lines) if case["sdk"] in ("openai", "anthropic")]


def method_for(case, origin, asynchronous):
    """Returns the SDK's resource, the name of its method, and the request."""
    payload = base64.b64decode(case["body_b64"]) if "body_b64" in case else case["body"].encode()
    pieces = [payload[start : start + 997] for start in range(0, len(payload), 997)]

    async def pieces_async():
        for piece in pieces:
            yield piece

    def handle(_):
        content = pieces_async() if asynchronous else iter(pieces)
        return httpx2.Response(200, content=content, headers={"content-type": case["content_type"]})

    url, request, prefix = urlsplit(case["url"]), dict(case["request"]), "Async" * asynchronous
    origin = origin or f"https://{url.hostname}"
    options = {"http_client": answered_by(handle, asynchronous), "max_retries": 0}
    if case["sdk"] == "anthropic":
        if url.hostname.startswith("bedrock"):
            keys = {"aws_access_key": "fake", "aws_secret_key": "fake", "aws_region": "us-east-1"}
            client = getattr(anthropic, f"{prefix}AnthropicBedrock")(base_url=origin, **keys, **options)
            request["model"] = unquote(url.path.split("/", 2)[2].rpartition("/")[0])
        else:
            client = getattr(anthropic, f"{prefix}Anthropic")(base_url=origin, api_key="fake", **options)
        return client.beta.messages if "beta" in url.query else client.messages, "create", request
    if deployment := re.match(r"/openai/deployments/([^/]+)", url.path):
        version = parse_qs(url.query)["api-version"][0]
        client = getattr(openai, f"{prefix}AzureOpenAI")(
            azure_endpoint=origin, azure_deployment=deployment[1], api_version=version, api_key="fake", **options
        )
    else:
        root = re.sub(r"/(chat/completions|completions|responses.*|embeddings)$", "", url.path)
        client = getattr(openai, f"{prefix}OpenAI")(base_url=origin + root, api_key="fake", **options)
    name, _, method = case["api"].partition("_")
    return client.chat.completions if name == "chat" else getattr(client, name), method or "create", request


async def replay(case, origin, asynchronous, raw):
    resource, name, request = method_for(case, origin, asynchronous)
    named = inspect.signature(getattr(resource, name)).parameters
    arguments = {key: request.pop(key) for key in list(request) if key in named} | {"extra_body": request}
    arguments.pop("stream", None)
    arguments |= {"stream": True} if case["stream"] else {}
    if raw:
        async with within(getattr(resource.with_streaming_response, name)(timeout=60, **arguments)) as response:
            await each(response.iter_bytes())
    elif case["stream"]:
        await each(await got(getattr(resource, name)(timeout=60, **arguments)))
    else:
        await got(getattr(resource, name)(timeout=60, **arguments))


def differences(case, call, knows_host):
    expect = case["expect"]
    seen = dict(zip(("input", "cache_write", "cache_read", "output"), tokens(call), strict=True)) | {
        "model": call.get("gen_ai.response.model") or call["gen_ai.request.model"],
        "reasoning": call.get("gen_ai.usage.reasoning.output_tokens", 0),
        "service_tier": call.get("taskcost.usage.tier"),
        "estimated": call.get("taskcost.usage.estimated"),
        **{name: call.get(f"taskcost.usage.{name}", 0) for name in ("cache_write_1h", "web_searches")},
    }
    wanted = {name: expect.get(name) for name in seen}
    if "input_audio" in expect:
        seen["input_audio"], wanted["input_audio"] = call["taskcost.usage.input_audio"], expect["input_audio"]
    if "by_model" in expect:
        wanted["by_model"] = {model: counts["output"] for model, counts in expect["by_model"].items()}
        seen["by_model"] = dict.fromkeys(expect["by_model"], 0)
        for part in json.loads(call["taskcost.call.parts"]):
            seen["by_model"][part["gen_ai.response.model"]] += tokens(part)[3]
    usd, source = expect.get("usd"), "listed"
    if "reported_usd" in expect:
        usd, source = expect["reported_usd"] + expect.get("reported_upstream_usd", 0), "reported"
    if usd is not None:
        seen["usd"], wanted["usd"] = call.get("taskcost.cost.usd"), pytest.approx(usd, abs=2e-9)
        if knows_host:
            seen["source"], wanted["source"] = call["taskcost.cost.source"], source
    return {name: (seen[name], wanted[name]) for name in seen if seen[name] != wanted[name]}


@pytest.mark.parametrize(
    ("origin", "raw"),
    [(None, False), ("http://127.0.0.1:9", False), (None, True)],
    ids=["own host", "behind a gateway", "read as bytes"],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@both_ways
async def test_every_case_gives_the_expected_tokens_and_dollars(
    cases, recorded, monkeypatch, origin, raw, asynchronous
):
    price_as_of(monkeypatch, PRICED_AT)
    wrong = {}
    for case in cases:
        recorded.exporter.clear()
        await replay(case, origin, asynchronous, raw)
        (call,) = recorded.calls
        if different := differences(case, call, knows_host=origin is None):
            wrong[case["id"]] = different
    assert (wrong, len(cases) > 100) == ({}, True)
