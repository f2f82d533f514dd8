"""litellm, whose calls count once whichever client, retry or translation serves them."""

import asyncio
import copy
import gc
import inspect
import subprocess
import sys

import litellm
import openai
import pytest
from litellm import completion as imported_before_instrument

import taskcost
from support import cloud_cases, provider
from support.cloud_cases import PRICED_AT, differences, endless, recorded_cases
from support.clouds import GEMINI, GEMINI_USD, SONNET, SONNET_USD, Answer, standard_answer
from support.needs import eventually, free_port
from support.provider import CLAUDE, CLAUDE_USD, GPT, GPT_USD, HELLO
from support.sdks import both_ways, cost, costs, each, got, price_as_of, tokens

AWS = {"aws_access_key_id": "fake", "aws_secret_access_key": "fake", "aws_region_name": "us-east-1"}
SELLERS = {
    "openai": (f"openai/{GPT}", {}, GPT_USD),
    "azure.ai.openai": (f"azure/{GPT}", {"api_version": "2025-01-01-preview"}, GPT_USD),
    "anthropic": (f"anthropic/{CLAUDE}", {}, CLAUDE_USD),
    "gcp.gemini": (f"gemini/{GEMINI}", {}, GEMINI_USD),
    "aws.bedrock": (f"bedrock/converse/{SONNET}", AWS | {"api_key": None}, SONNET_USD),
}
BUSY = Answer({"error": {"message": "Busy", "type": "server_error"}}, 500)
pytestmark = pytest.mark.filterwarnings("ignore")
cloud = cloud_cases.cloud


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    price_as_of(monkeypatch, PRICED_AT)
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")  # or it downloads them
    monkeypatch.setattr(litellm, "suppress_debug_info", True)


def at(cloud, seller="openai"):
    model, options, _ = SELLERS[seller]
    return {"model": model, "api_base": cloud.url, "api_key": "fake", "max_retries": 0} | options


def entry(name, asynchronous, owner=litellm):
    return getattr(owner, "a" * asynchronous + name)


async def read(result, asynchronous, most=None):
    """Most of litellm's streams offer both ways of reading, of which only one works."""
    stream = await got(result)
    return await each(stream if asynchronous else (chunk for chunk in stream), most)


def router(cloud, **options):
    groups = {"agent": "openai", "spare": "anthropic"}
    models = [
        {"model_name": name, "litellm_params": at(cloud, seller) | {"max_parallel_requests": 1}}
        for name, seller in groups.items()
    ]
    return litellm.Router(model_list=models, retry_after=0, **options)


@pytest.mark.parametrize("seller", SELLERS)
@both_ways
async def test_a_completion_counts_once_at_the_providers_price(cloud, recorded, asynchronous, seller):
    complete, ask = entry("completion", asynchronous), at(cloud, seller) | {"messages": HELLO}
    reply = await got(complete(**ask))
    stream = await got(complete(**ask, stream=True))
    chunks = await read(stream, asynchronous)
    await read(complete(**ask, stream=True, stream_options={"include_usage": True}), asynchronous)
    assert (type(reply), type(stream)) == (litellm.ModelResponse, litellm.CustomStreamWrapper)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "one two three"
    assert costs(recorded) == [(SELLERS[seller][2], "listed")] * 3
    assert [call["gen_ai.provider.name"] for call in recorded.calls] == [seller] * 3


def test_recorded_replies_give_the_same_figures_through_litellm(cloud, recorded):
    sellers = {
        ("openai", "chat"): "openai",
        ("anthropic", "messages"): "anthropic",
        ("gemini", "generate_content"): "gcp.gemini",
        ("bedrock", "converse"): "aws.bedrock",
    }
    wrong, count = {}, 0
    for case in recorded_cases(cloud, "openai", "anthropic", "google-genai", "boto3"):
        if seller := sellers.get((case["provider"], case["api"])):
            recorded.exporter.clear()
            ask = at(cloud, seller)
            ask["model"] = f"{ask['model'].rpartition('/')[0]}/{case['expect']['model']}"
            result = litellm.completion(**ask, messages=HELLO, stream=case["stream"])
            list(result)
            wrong, count = wrong | differences(case, recorded.calls), count + 1
    # Where a provider gives no count of reasoning litellm makes one, which does not change the cost.
    assert ({key: pair for key, pair in wrong.items() if (key[1], pair[1]) != ("reasoning", 0)}, count > 50) == (
        {},
        True,
    )


def test_a_name_imported_before_instrument_is_metered_until_uninstrument(cloud, recorded):
    ask = at(cloud, "anthropic")
    imported_before_instrument(ask.pop("model"), HELLO, **ask)
    taskcost.uninstrument()
    litellm.completion(**at(cloud), messages=HELLO)
    assert costs(recorded) == [(CLAUDE_USD, "listed")]


def test_an_unknown_provider_raises_litellms_own_error_and_is_free(recorded):
    with pytest.raises(litellm.BadRequestError, match="Provider NOT provided"):
        litellm.completion("nobody-sells-this", HELLO)
    assert costs(recorded) == []


def test_the_sdk_underneath_is_metered_again_afterwards(cloud, recorded):
    import openai

    litellm.completion(**at(cloud), messages=HELLO)
    openai.OpenAI(base_url=cloud.url, api_key="fake").chat.completions.create(model=GPT, messages=HELLO)
    assert costs(recorded) == [(GPT_USD, "listed")] * 2


def ask_in(api, cloud, seller, asynchronous, stream):
    ask = at(cloud, seller)
    if api == "messages":
        create = litellm.anthropic.messages.acreate if asynchronous else litellm.anthropic.messages.create
        return create(**ask, messages=HELLO, max_tokens=1024, stream=stream)
    if api == "generate_content":
        generate = entry(api + "_stream" * stream, asynchronous, litellm.google_genai)
        return generate(**ask, contents=[{"role": "user", "parts": [{"text": "Hello"}]}])
    return entry(api, asynchronous)(**ask, **{"prompt" if "text" in api else "input": "Hello"}, stream=stream)


@pytest.mark.parametrize(
    ("api", "seller"),
    [
        ("responses", "openai"),
        ("responses", "anthropic"),
        ("messages", "anthropic"),
        ("messages", "openai"),
        ("messages", "gcp.gemini"),
        ("generate_content", "gcp.gemini"),
        ("generate_content", "anthropic"),
        ("text_completion", "anthropic"),
    ],
)
@both_ways
async def test_every_text_api_counts_once_whether_native_or_translated(cloud, recorded, asynchronous, api, seller):
    if seller == "anthropic" and api in ("messages", "generate_content"):
        asynchronous = True  # litellm has no working sync form of these
    with taskcost.task() as task:
        await got(ask_in(api, cloud, seller, asynchronous, stream=False))
        assert await read(ask_in(api, cloud, seller, asynchronous, stream=True), asynchronous)
    assert (costs(recorded), len(recorded.calls), task.spent.steps) == ([(SELLERS[seller][2], "listed")] * 2, 2, 2)


@both_ways
async def test_a_chat_that_is_served_by_the_responses_api_counts_once(cloud, recorded, asynchronous):
    ask = at(cloud) | {"model": f"openai/responses/{GPT}", "messages": HELLO}
    await got(entry("completion", asynchronous)(**ask))
    await read(entry("completion", asynchronous)(**ask, stream=True), asynchronous)
    assert costs(recorded) == [(GPT_USD, "listed")] * 2


@both_ways
async def test_the_other_entry_points_are_priced_or_unpriced_and_never_missed(cloud, recorded, asynchronous):
    image_usage = {"input_tokens": 100, "output_tokens": 1000, "total_tokens": 1100}
    page = {"index": 0, "markdown": "A page"}
    asks = [
        ("embedding", "openai/text-embedding-3-small", {"input": ["Hello"]}, provider.embeddings({"model": None})),
        ("image_generation", "openai/gpt-image-1", {"prompt": "A"}, {"created": 1, "data": [], "usage": image_usage}),
        ("speech", "openai/tts-1", {"input": "word" * 250, "voice": "alloy"}, Answer([b"sound"])),
        ("transcription", "openai/whisper-1", {"file": ("a.mp3", b"sound")}, {"text": "Hi", "duration": 60}),
        (
            "ocr",
            "mistral/mistral-ocr-2505",
            {"document": {"type": "document_url", "document_url": "data:application/pdf;base64,AAAA"}},
            {"model": "mistral-ocr-2505", "pages": [page], "usage_info": {"pages_processed": 2}},
        ),
        ("rerank", "cohere/rerank-v3.5", {"query": "A", "documents": ["B"]}, {"id": "r", "results": [], "meta": {}}),
    ]
    for name, model, arguments, answer in asks:
        cloud.answer_with(answer)
        await got(entry(name, asynchronous)(**at(cloud) | {"model": model}, **arguments))
    listed = [(usd, "listed") for usd in (0.00002, 0.0405, 0.015, 0.006, 0.002)]
    assert (costs(recorded), len(recorded.calls)) == ([*listed, (None, "unpriced")], 6)


def test_every_entry_point_in_the_table_can_be_wrapped():
    from importlib import import_module

    from taskcost import faults
    from taskcost.providers.litellm_apis import ENTRY_POINTS

    taskcost.instrument()
    try:
        for module, names in ENTRY_POINTS.items():
            for name in names:
                twins = [getattr(import_module(module), twin, None) for twin in (name, f"a{name}")]
                decorated = [twin for twin in twins if hasattr(twin, "__wrapped__")]
                assert decorated, name
                for twin in decorated:
                    litellm.utils.print_args_passed_to_litellm(inspect.unwrap(twin), (), {})
    finally:
        taskcost.uninstrument()
    assert not faults._warned


@both_ways
async def test_a_background_response_is_billed_once(cloud, recorded, asynchronous):
    done = provider.responses({"model": GPT}) | {"id": f"resp_lite_{asynchronous}", "background": True}
    cloud.answer_with(done | {"status": "queued", "usage": None, "output": []}, done)
    with taskcost.task() as task:
        started = await got(entry("responses", asynchronous)(**at(cloud), input="Hello", background=True))
        for _ in range(2):
            await got(entry("get_responses", asynchronous)(started.id, api_base=cloud.url, api_key="fake"))
    assert (len({call["taskcost.record.id"] for call in recorded.calls}), task.spent.usd) == (1, GPT_USD)


@both_ways
async def test_cache_hits_and_mocks_are_free(cloud, recorded, asynchronous, monkeypatch):
    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    complete = entry("completion", asynchronous)
    with taskcost.task(budget=taskcost.Budget(steps=1)):
        for _ in range(3):
            await got(complete(**at(cloud), messages=HELLO))
            await asyncio.sleep(0.1)  # the async cache is written in the background
        await got(complete(**at(cloud, "anthropic"), messages=HELLO, mock_response="Hi"))
    assert (len(cloud.seen), costs(recorded), len(recorded.calls)) == (1, [(GPT_USD, "listed")], 1)


@pytest.mark.parametrize("how", ["retries", "fallbacks", "router"])
@both_ways
async def test_a_refused_attempt_is_free_and_the_answer_counts_once(cloud, recorded, asynchronous, how):
    cloud.answer = lambda path, body: standard_answer(path, body) if len(cloud.seen) > 1 else BUSY
    complete, ask = entry("completion", asynchronous), at(cloud, "anthropic") | {"num_retries": 2}
    if how == "fallbacks":
        ask = at(cloud) | {"fallbacks": [at(cloud, "anthropic")]}
    elif how == "router":
        routing = router(cloud, num_retries=0, fallbacks=[{"agent": ["spare"]}])
        complete, ask = entry("completion", asynchronous, routing), {"model": "agent"}
    await got(complete(**ask, messages=HELLO))
    refused, answered = recorded.calls
    assert ("taskcost.cost.source" in refused, cost(answered)) == (False, (CLAUDE_USD, "listed"))


@pytest.mark.parametrize("seller", ["openai", "anthropic"])
@both_ways
async def test_an_attempt_that_timed_out_counts_beside_its_retry(cloud, recorded, asynchronous, seller):
    cloud.answer = lambda path, body: standard_answer(path, body) if len(cloud.seen) > 1 else cloud.stop.wait(30)
    await got(entry("completion", asynchronous)(**at(cloud, seller), messages=HELLO, timeout=1, num_retries=1))
    assert [source for _, source in costs(recorded)] == ["estimated", "listed"]
    assert len(cloud.seen) == len(recorded.calls)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("seller", ["openai", "anthropic", "gcp.gemini"])
@both_ways
async def test_a_refusal_or_no_connection_is_free(cloud, recorded, asynchronous, seller, stream):
    cloud.answer_with(Answer({"error": {"message": "Slow down", "code": 429}}, 429))
    nowhere = {"api_base": f"http://127.0.0.1:{free_port()}"}
    for change, error in (({}, "RateLimitError"), (nowhere, "(?i)connect")):
        with pytest.raises(Exception, match=error):
            ask = at(cloud, seller) | change
            await read(entry("completion", asynchronous)(**ask, messages=HELLO, stream=stream), asynchronous)
    assert (len(recorded.calls), costs(recorded)) == (2, [])


@pytest.mark.parametrize("how", ["retries", "fallbacks", "router", "responses", "text_completion", "embedding"])
@both_ways
async def test_a_trip_reaches_the_caller_as_it_is_and_is_not_retried(cloud, recorded, asynchronous, how, monkeypatch):
    from taskcost.providers import passage

    routing = router(cloud, num_retries=3, fallbacks=[{"agent": ["spare"]}], allowed_fails=0)
    name, owner, ask = {
        "retries": ("completion", litellm, at(cloud) | {"num_retries": 3}),
        "fallbacks": ("completion", litellm, at(cloud) | {"fallbacks": [at(cloud, "anthropic")]}),
        "router": ("completion", routing, {"model": "agent"}),
        "responses": ("responses", litellm, at(cloud, "anthropic") | {"num_retries": 3, "input": "Hello"}),
        "text_completion": ("text_completion", litellm, at(cloud, "anthropic") | {"prompt": "Hello"}),
        "embedding": ("embedding", litellm, at(cloud) | {"input": ["Hello"]}),
    }[how]
    ask |= {"messages": HELLO} if name == "completion" else {}
    asked, admit = [], "begin_async" if asynchronous else "begin"
    real = getattr(passage, admit)
    monkeypatch.setattr(passage, admit, lambda request: asked.append(request) or real(request))
    with pytest.raises(taskcost.BudgetExceeded) as trip, taskcost.task(budget=taskcost.Budget(steps=0)):
        await got(entry(name, asynchronous, owner)(**ask))
    assert (type(trip.value), len(asked), cloud.seen) == (taskcost.BudgetExceeded, 1, [])
    await got(entry(name, asynchronous, owner)(**ask))  # nothing is cooled down or left held
    assert len(cloud.seen) == 1
    assert how != "router" or cloud.seen[0]["model"] == GPT


@pytest.mark.parametrize("how", ["completion", "stream", "router", "router stream", "messages", "responses"])
@both_ways
async def test_a_lowered_limit_is_sent_and_a_reply_cut_by_it_trips(cloud, recorded, asynchronous, how):
    cloud.answer = lambda path, body: provider.messages(body, stop_reason="max_tokens")
    ask = at(cloud, "anthropic") | {"messages": copy.deepcopy(HELLO), "max_tokens": 60_000, "num_retries": 2}
    complete = entry("completion", asynchronous)
    if "router" in how:
        complete, ask = entry("completion", asynchronous, router(cloud, num_retries=2)), ask | {"model": "spare"}
    elif how == "messages":
        complete = litellm.anthropic.messages.acreate
    elif how == "responses":
        complete = entry("responses", asynchronous)
        ask = at(cloud, "anthropic") | {"input": "Hello", "max_output_tokens": 60_000}
    with pytest.raises(taskcost.BudgetExceeded) as trip, taskcost.task(budget=taskcost.Budget(usd=0.01)):
        await (read(complete(**ask, stream=True), asynchronous) if "stream" in how else got(complete(**ask)))
    (sent,) = cloud.seen
    assert (1000 < sent["max_tokens"] <= 2000, costs(recorded)) == (True, [(CLAUDE_USD, "listed")])
    assert "stream" in how or "one two three" in str(trip.value.reply)


def test_a_batch_and_a_list_of_deployments_count_each_request(cloud, recorded):
    with taskcost.task() as task:
        litellm.batch_completion(**at(cloud), messages=[HELLO] * 3)
        asyncio.run(
            litellm.acompletion("agent", HELLO, model_list=[{"model_name": "agent", "litellm_params": at(cloud)}])
        )
    assert (costs(recorded), len(recorded.calls), task.spent.steps) == ([(GPT_USD, "listed")] * 4, 4, 4)


@both_ways
async def test_a_call_that_a_callback_makes_counts_beside_the_one_it_watches(cloud, recorded, asynchronous):
    def judge(details):
        if details["log_event_type"] == "post_api_call":
            litellm.completion(**at(cloud, "gcp.gemini"), messages=HELLO)

    await got(entry("completion", asynchronous)(**at(cloud, "anthropic"), messages=HELLO, logger_fn=judge))
    judged = len(cloud.seen) - 1  # litellm may call back more than once
    assert judged and costs(recorded) == [(GEMINI_USD, "listed")] * judged + [(CLAUDE_USD, "listed")]


def test_a_deployment_is_priced_as_its_base_model_before_it_is_sent(cloud, recorded):
    ask = at(cloud, "azure.ai.openai") | {"model": "azure/our-deployment", "base_model": f"azure/{GPT}"}
    with taskcost.task(budget=taskcost.Budget(usd=1)):
        litellm.completion(**ask, messages=HELLO)
    assert costs(recorded) == [(GPT_USD, "listed")]


def test_a_reply_that_litellm_cannot_read_was_still_billed(cloud, recorded):
    cloud.answer_with(Answer([b"{cut"], headers={"content-type": "application/json"}))
    with pytest.raises(Exception, match="litellm"):
        litellm.completion(**at(cloud, "anthropic"), messages=HELLO)
    assert [source for _, source in costs(recorded)] == ["estimated"]


def test_an_error_being_handled_is_not_taken_for_the_calls_own(cloud, recorded):
    try:
        raise TimeoutError
    except TimeoutError:
        with pytest.raises(litellm.UnsupportedParamsError):
            litellm.completion(**at(cloud, "anthropic"), messages=HELLO, logit_bias={1: 1})
    assert (len(recorded.calls), costs(recorded)) == (1, [])


@pytest.mark.parametrize("stream", [False, True])
def test_a_cache_hit_inside_the_rust_extension_is_free(cloud, recorded, monkeypatch, stream):
    async def ask_twice():
        for _ in range(2):
            result = await ask_in("messages", cloud, "anthropic", True, stream)
            await each(result)
            await asyncio.sleep(0.3)  # the cache is written in the background

    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    asyncio.run(ask_twice())
    assert (len(cloud.seen), costs(recorded)) == (1, [(CLAUDE_USD, "listed"), (0, "listed")])


@both_ways
async def test_interactions_and_streamed_transcriptions_are_priced(cloud, recorded, asynchronous):
    interact = entry("create", asynchronous, litellm.interactions)
    await got(interact(**at(cloud, "gcp.gemini"), input="Hello"))
    await read(interact(**at(cloud, "gcp.gemini"), input="Hello", stream=True), asynchronous)
    usage = {"type": "tokens", "input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    cloud.answer_with([{"type": "transcript.text.done", "text": "Hi", "usage": usage}])
    ask = at(cloud) | {"model": "openai/gpt-4o-transcribe", "file": ("a.mp3", b"sound"), "stream": True}
    await read(entry("transcription", asynchronous)(**ask), asynchronous)
    assert costs(recorded) == [(GEMINI_USD, "listed")] * 2 + [(0.0035, "listed")]


def endless_chat(cloud):
    chunk = provider.chat({"model": GPT, "stream": True}, words=["word" * 100, ""])[0]
    texts = (f"{number:4}" * 100 for number in range(sys.maxsize))  # litellm stops a stream that repeats itself
    cloud.answer = lambda *_: (
        chunk | {"choices": [{"index": 0, "delta": {"content": next(texts)}}]} for _ in endless(cloud, [], None)
    )


@pytest.mark.parametrize("ending", ["close", "drop"])
@both_ways
async def test_an_abandoned_stream_ends_once_with_an_estimate(cloud, recorded, asynchronous, ending):
    endless_chat(cloud)
    stream = await got(entry("completion", asynchronous)(**at(cloud), messages=HELLO, stream=True))
    await read(stream, asynchronous, 3)
    assert not recorded.calls
    if ending == "close":
        await got(entry("close", asynchronous, stream)())
        assert recorded.calls
    del stream
    for _ in range(100):  # litellm's logging threads let go of it in their own time
        gc.collect(0 if recorded.calls else 2)
        if recorded.calls:
            break
        await asyncio.sleep(0.05)
    (call,) = recorded.calls
    assert (tokens(call)[3], cost(call)[1]) == (300, "estimated")


def test_a_cancelled_stream_ends_once_with_an_estimate(cloud, recorded):
    endless_chat(cloud)

    async def cancel():
        stream = await litellm.acompletion(**at(cloud), messages=HELLO, stream=True)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(each(stream), 0.1)
        await stream.aclose()

    asyncio.run(cancel())
    assert [source for _, source in costs(recorded)] == ["estimated"]


@pytest.mark.parametrize("routed", [False, True])
@both_ways
async def test_a_stream_with_no_limit_is_cut_when_its_budget_is_spent(cloud, recorded, asynchronous, routed):
    endless_chat(cloud)
    owner = router(cloud, fallbacks=[{"agent": ["spare"]}]) if routed else litellm
    ask = {"model": "agent"} if routed else at(cloud)
    with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(usd=0.01)):
        await read(entry("completion", asynchronous, owner)(**ask, messages=HELLO, stream=True), asynchronous, 100)
    assert (costs(recorded), len(cloud.seen)) == ([(pytest.approx(0.01, rel=0.11), "estimated")], 1)


@both_ways
async def test_litellms_own_count_is_not_passed_off_as_the_providers(cloud, recorded, asynchronous):
    cloud.answer = lambda path, body: provider.chat({"model": GPT, "stream": True})
    ask = at(cloud) | {"messages": HELLO, "stream": True, "stream_options": {"include_usage": True}}
    chunks = await read(entry("completion", asynchronous)(**ask), asynchronous)
    assert chunks[-1].usage.completion_tokens
    assert [source for _, source in costs(recorded)] == ["estimated"]


@both_ways
async def test_a_host_that_refuses_the_request_for_usage_still_answers(cloud, recorded, asynchronous):
    refusal = Answer({"error": {"message": "Unknown field: stream_options"}}, 400)
    cloud.answer = lambda path, body: refusal if "stream_options" in body else provider.chat(body)
    assert await read(entry("completion", asynchronous)(**at(cloud), messages=HELLO, stream=True), asynchronous)
    assert [source for _, source in costs(recorded)] == ["estimated"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_cost_that_the_provider_reports_is_kept(cloud, recorded, stream):
    usage, always = provider.CHAT_USAGE | {"cost": 0.25}, {"stream_options": {"include_usage": True}}
    cloud.answer = lambda path, body: provider.chat(body | always, usage)
    list(litellm.completion(**at(cloud) | {"model": "openrouter/openai/gpt-4o"}, messages=HELLO, stream=stream))
    assert (costs(recorded), recorded.calls[0]["gen_ai.provider.name"]) == ([(0.25, "reported")], "openrouter")


@pytest.mark.parametrize(
    "terms",
    [
        {"performanceConfig": {"latency": "optimized"}},
        {"guardrailConfig": {"guardrailIdentifier": "g", "guardrailVersion": "1"}},
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_bedrock_terms_with_no_rate_make_the_cost_an_estimate(cloud, recorded, terms, stream):
    list(litellm.completion(**at(cloud, "aws.bedrock"), **terms, messages=HELLO, stream=stream))
    assert costs(recorded) == [(SONNET_USD, "estimated")]


@pytest.mark.parametrize("hook", ["log_pre_api_call", "log_post_api_call"])
def test_a_call_that_a_hook_makes_counts_too(cloud, recorded, monkeypatch, hook):
    def moderate(*arguments, **keywords):
        client = openai.OpenAI(base_url=cloud.url, api_key="fake")
        client.chat.completions.create(model=GPT, messages=HELLO)

    logger = type("Moderator", (litellm.integrations.custom_logger.CustomLogger,), {hook: moderate})()
    monkeypatch.setattr(litellm, "input_callback", [logger])
    litellm.completion(**at(cloud, "anthropic"), messages=HELLO)
    assert len(recorded.calls) == len(cloud.seen)
    assert costs(recorded) == [(GPT_USD, "listed"), (CLAUDE_USD, "listed")]


def test_a_dropped_stream_is_not_kept_alive(cloud, recorded):
    stream = litellm.completion(**at(cloud), messages=HELLO, stream=True)
    next(stream)
    del stream
    eventually(lambda: gc.collect() >= 0 and recorded.calls)
    assert len(recorded.calls) == 1


def test_a_translated_stream_is_exact_as_a_processs_first_call(cloud):
    source = f"""
import asyncio, litellm, taskcost
taskcost.instrument()
async def main():
    with taskcost.task() as task:
        async for _ in await litellm.atext_completion(**{at(cloud, "anthropic")}, prompt="Hello", stream=True):
            pass
    print(task.spent.usd)
asyncio.run(main())
"""
    printed = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout
    assert float(printed) == CLAUDE_USD
