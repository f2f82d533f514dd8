"""Every way of being billed through the `openai` package."""

import json
import subprocess
import sys
import threading
import time
import uuid

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.lib import responses_tool_runner
from websockets.sync import server as websocket_server

import taskcost
from support import provider as canned
from support.provider import GPT, GPT_USD, HELLO
from support.sdks import ASK_GPT, answered_by, answering, both_ways, cost, each, got, price_as_of, tokens, within
from taskcost.metering.exchange import Reply
from taskcost.providers import anthropic as anthropic_adapter
from taskcost.providers import openai as adapter

THOUSANDS = {"prompt_tokens": 1000, "completion_tokens": 1000, "total_tokens": 2000}
SOUND = ("a.wav", b"RIFF")


@pytest.fixture(autouse=True)
def pinned_prices(monkeypatch):
    price_as_of(monkeypatch, "2027-01-02T12:00:00Z")


def at_host(url, answer, seen=None, **options):
    return openai.OpenAI(base_url=url, api_key="fake", http_client=answered_by(answering(answer, seen)), **options)


@pytest.mark.parametrize(
    ("url", "model", "provider_name", "source"),
    [
        ("https://api.openai.com/v1", GPT, "openai", "listed"),
        ("https://eu.api.openai.com/v1", GPT, "openai", "estimated"),
        ("https://acme.openai.azure.com/openai/v1", GPT, "azure.ai.openai", "listed"),
        ("https://bedrock-mantle.us-east-1.api.aws/v1", "openai.gpt-5.6-luna", "aws.bedrock", "listed"),
        ("https://openrouter.ai/api/v1", "openai/gpt-4o-mini", "openrouter", "listed"),
        ("https://api.deepseek.com", "deepseek-v4-flash", "deepseek", "listed"),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b", "groq", "listed"),
        ("https://api.x.ai/v1", "grok-4", "x_ai", "listed"),
        ("https://api.mistral.ai/v1", "mistral-small-latest", "mistral_ai", "listed"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-2.5-flash", "gcp.gemini", "listed"),
        ("http://localhost:11434/v1", "gpt-oss:20b", "ollama", "unpriced"),
        ("http://my-vllm.models.svc:8000/v1", "mistral-small-latest", "vllm", "unpriced"),
        ("http://gpu-7:8000/v1", "gpt-oss-120b", "openai", "estimated"),
        ("http://gpu-7:8000/v1", "mistral-small-latest", "openai", "estimated"),
        ("https://gateway.example/v1", GPT, "openai", "listed"),
        ("https://notx.ai/v1", GPT, "openai", "listed"),
    ],
)
def test_the_host_decides_who_bills(recorded, url, model, provider_name, source):
    at_host(url, lambda body: canned.chat(body, THOUSANDS)).chat.completions.create(model=model, messages=HELLO)
    (call,) = recorded.calls
    assert (call["gen_ai.provider.name"], cost(call)[1]) == (provider_name, source)


def test_a_changed_base_url_is_noticed(recorded):
    client = at_host("https://api.openai.com/v1", canned.chat)
    client.chat.completions.create(**ASK_GPT)
    client.base_url = "http://localhost:11434/v1"
    client.chat.completions.create(**ASK_GPT)
    assert [call["gen_ai.provider.name"] for call in recorded.calls] == ["openai", "ollama"]


def test_the_module_level_client(provider, recorded, monkeypatch):
    monkeypatch.setattr(openai, "base_url", f"{provider.url}/v1/")
    monkeypatch.setattr(openai, "api_key", "fake")
    openai.chat.completions.create(**ASK_GPT)
    assert cost(*recorded.calls) == (GPT_USD, "listed")


@pytest.mark.parametrize(
    ("usage", "beside", "counts", "billed"),
    [
        pytest.param(
            {"prompt_tokens": 130_213, "completion_tokens": 0}
            | {"prompt_tokens_details": {"cached_tokens": 128_955, "cache_write_tokens": 1253}},
            {"model": "claude-sonnet-4-6"},
            (5, 1253, 128_955, 0),
            (0.04340025, "estimated"),
            id="cache inside the input",
        ),
        pytest.param(
            {"prompt_tokens": 5000, "completion_tokens": 100, "total_tokens": 6100, "cache_read_input_tokens": 1000},
            {},
            (5000, 0, 1000, 100),
            (0.01475, "listed"),
            id="cache outside the input",
        ),
        pytest.param(
            {"prompt_tokens": 15, "completion_tokens": 359, "total_tokens": 1035},
            {},
            (15, 0, 0, 1020),
            (0.0102375, "listed"),
            id="thinking only in the total",
        ),
        pytest.param(
            {"prompt_tokens": 15, "completion_tokens": 1020, "total_tokens": 1035}
            | {"completion_tokens_details": {"reasoning_tokens": 661}, "prompt_tokens_details": None},
            {},
            (15, 0, 0, 1020),
            (0.0102375, "listed"),
            id="reasoning inside the output",
        ),
        pytest.param(
            {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 35, "cost_in_usd_ticks": 37_756_000}
            | {"completion_tokens_details": {"reasoning_tokens": 20}},
            {"model": "grok-4"},
            (10, 0, 0, 25),
            (0.0037756, "reported"),
            id="xAI's ticks",
        ),
        pytest.param(
            THOUSANDS | {"cost": {"total_cost": 0.007}}, {}, (1000, 0, 0, 1000), (0.007, "reported"), id="Perplexity"
        ),
        pytest.param(
            THOUSANDS | {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": None}},
            {"model": "openai/gpt-4o"},
            (1000, 0, 0, 1000),
            (0.0125, "listed"),
            id="own key, with only the fee reported",
        ),
        pytest.param(THOUSANDS, {"service_tier": "scale"}, (1000, 0, 0, 1000), (0.0125, "estimated"), id="odd tier"),
        pytest.param(THOUSANDS, {"kv_transfer_params": None}, (1000, 0, 0, 1000), (None, "unpriced"), id="vLLM"),
        pytest.param(
            THOUSANDS, {"system_fingerprint": "fp_ollama"}, (1000, 0, 0, 1000), (None, "unpriced"), id="Ollama"
        ),
        pytest.param(
            THOUSANDS, {"model": "gpt-4o-search-preview"}, (1000, 0, 0, 1000), (0.0125, "estimated"), id="search model"
        ),
        pytest.param(
            {"prompt_tokens": 300_000, "completion_tokens": 1000},
            {"model": "gpt-5.4"},
            (300_000, 0, 0, 1000),
            (1.5225, "listed"),
            id="long context",
        ),
        pytest.param(
            THOUSANDS
            | {"prompt_tokens_details": {"audio_tokens": 600}, "completion_tokens_details": {"audio_tokens": 900}},
            {"model": "gpt-realtime"},
            (1000, 0, 0, 1000),
            (0.08, "listed"),  # 400 x 4 + 600 x 32 + 100 x 16 + 900 x 64
            id="audio",
        ),
    ],
)
def test_usage_is_read_by_its_shape(provider, recorded, usage, beside, counts, billed):
    provider.answer = lambda _, body: canned.chat(body, usage) | beside
    provider.openai().chat.completions.create(**ASK_GPT)
    assert (tokens(*recorded.calls), cost(*recorded.calls)) == (counts, billed)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0, "completion_tokens": 0}, "many", {"prompt_tokens": "9"}])
def test_a_reply_without_counts_is_estimated(provider, recorded, usage):
    provider.answer = lambda _, body: canned.chat(body, usage, words=["four" * 40])
    provider.openai().chat.completions.create(**ASK_GPT)
    assert (tokens(*recorded.calls)[3], cost(*recorded.calls)[1]) == (40, "estimated")


def test_a_compound_system_is_priced_by_model(recorded):
    models = ["openai/gpt-oss-120b", "llama-3.3-70b-versatile"]
    breakdown = {"usage_breakdown": {"models": [{"model": model, "usage": THOUSANDS} for model in models]}}
    client = at_host("https://api.groq.com/openai/v1", lambda body: canned.chat(body, THOUSANDS) | breakdown)
    client.chat.completions.create(model="groq/compound", messages=HELLO)
    (call,) = recorded.calls
    assert [part["gen_ai.response.model"] for part in json.loads(call["taskcost.call.parts"])] == models
    assert (tokens(call), cost(call)[1]) == ((2000, 0, 0, 2000), "listed")


@pytest.mark.parametrize(("url", "asks"), [("https://api.mistral.ai/v1", False), ("https://api.x.ai/v1", True)])
def test_stream_usage_is_asked_for_only_where_it_has_to_be(recorded, url, asks):
    list(at_host(url, canned.chat, seen := []).chat.completions.create(**ASK_GPT, stream=True))
    assert ("stream_options" in seen[0]) == asks


@both_ways
async def test_a_host_that_rejects_the_request_for_usage_is_asked_once(provider, recorded, asynchronous):
    refusal = 400, {"error": {"message": "Unrecognized request argument supplied: stream_options"}}
    provider.answer = lambda _, body: refusal if "stream_options" in body else canned.chat(body)
    create = provider.openai(asynchronous).chat.completions.create
    for _ in range(2):
        assert len(await each(await got(create(**ASK_GPT, stream=True)))) == 3
    assert (len(provider.seen), [cost(call)[1] for call in recorded.calls]) == (3, ["estimated"] * 2)


def test_a_cut_stream_counts_tool_calls_reasoning_and_its_tier(provider, recorded):
    deltas = [{"reasoning_content": "four" * 10}, {"tool_calls": [{"index": 0, "function": {"arguments": "four" * 5}}]}]
    provider.answer = lambda *_: [{"id": "1", "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    list(provider.openai().chat.completions.create(**ASK_GPT, stream=True, service_tier="priority"))
    assert (tokens(*recorded.calls)[3], recorded.calls[0]["taskcost.usage.tier"]) == (15, "priority")


def search(action):
    return {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"type": action}}


def counted(input, output, **details):
    return {"input_tokens": input, "output_tokens": output, "total_tokens": input + output} | details


LONG_LIVED = {"cache_write_tokens": 100_000, "cache_write_tokens_details": {"ttl_12h_tokens": 40_000}}
DRAWN = counted(100, 1000, input_tokens_details={"image_tokens": 0, "text_tokens": 100})


@pytest.mark.parametrize(
    ("beside", "billed"),
    [
        pytest.param({"tools": [{"type": "web_search"}]}, (0.01125, "listed"), id="search declared, not made"),
        pytest.param({"output": [search("search")] * 3 + [search("open_page")]}, (0.04125, "listed"), id="searches"),
        pytest.param(
            {"output": [search("search")] * 3, "tool_usage": {"web_search": {"num_requests": 1}}},
            (0.02125, "listed"),
            id="searches as counted",
        ),
        pytest.param({"output": [{"type": "file_search_call"}] * 2}, (0.01625, "listed"), id="file searches"),
        pytest.param({"output": [{"type": "code_interpreter_call"}]}, (0.01125, "estimated"), id="code"),
        pytest.param({"output": [{"type": "image_generation_call"}]}, (0.01125, "estimated"), id="uncounted picture"),
        pytest.param({"tool_usage": {"image_gen": DRAWN}}, (0.05175, "listed"), id="counted picture"),
        pytest.param({"service_tier": "flex"}, (0.005625, "listed"), id="flex"),
        pytest.param(
            {"model": "gpt-5.6", "usage": counted(100_000, 0, input_tokens_details=LONG_LIVED)},
            (0.775, "listed"),
            id="twelve-hour cache",
        ),
    ],
)
def test_what_a_response_is_billed_for(provider, recorded, beside, billed):
    provider.answer = lambda _, body: canned.responses(body, counted(1000, 1000)) | beside
    provider.openai().responses.create(model="gpt-5", input="Hello")
    assert cost(*recorded.calls) == billed


def draw(model, **options):
    return lambda client: client.images.generate(model=model, prompt="a cat", **options)


def hear(model, **options):
    return lambda client: client.audio.transcriptions.create(model=model, file=SOUND, **options)


def speak(model, **options):
    return lambda client: client.audio.speech.create(model=model, voice="alloy", input="x" * 1000, **options)


HEARD = counted(1000, 100, type="tokens", input_token_details={"audio_tokens": 900})


@pytest.mark.parametrize(
    ("use", "answer", "billed"),
    [
        (draw("gpt-image-1.5"), {"data": [{}], "usage": DRAWN}, (0.0325, "listed")),
        (
            draw("gpt-image-1", stream=True),
            [{"type": "image_generation.completed", "usage": DRAWN}],
            (0.0405, "listed"),
        ),
        (draw("dall-e-3"), {"data": [{}]}, (None, "unpriced")),
        (lambda c: c.images.edit(model="gpt-image-1", image=SOUND, prompt="a"), {"usage": DRAWN}, (0.0405, "listed")),
        (hear("whisper-1"), {"text": "a", "usage": {"type": "duration", "seconds": 60}}, (0.006, "listed")),
        (hear("gpt-4o-transcribe"), {"text": "a", "usage": HEARD}, (0.00665, "listed")),
        (
            hear("gpt-4o-transcribe", stream=True),
            [{"type": "transcript.text.done", "usage": HEARD}],
            (0.00665, "listed"),
        ),
        (hear("gpt-4o-transcribe", response_format="text"), [], (None, "unpriced")),
        (lambda c: c.audio.translations.create(model="whisper-1", file=SOUND), {"duration": 30.0}, (0.003, "listed")),
        (speak("tts-1"), [], (0.015, "listed")),
        (speak("gpt-4o-mini-tts"), [], (None, "unpriced")),
        (speak("gpt-4o-mini-tts", stream_format="sse"), [{"usage": counted(1000, 1000)}], (0.0126, "listed")),
        (lambda c: c.videos.create(model="sora-2", prompt="a"), {"id": "v"}, (None, "unpriced")),
        (lambda c: c.fine_tuning.jobs.create(model=GPT, training_file="f"), {"id": "j"}, (None, "unpriced")),
        (lambda c: c.evals.runs.create("e", data_source={}), {"id": "r"}, (None, "unpriced")),
        (
            lambda c: c.batches.create(input_file_id="f", endpoint="/v1/responses", completion_window="24h"),
            {"id": "b"},
            (None, "unpriced"),
        ),
        (
            lambda c: c.post("decisions", body={"model": "gpt-6-luna"}, cast_to=object),
            {"usage": counted(100_000, 0)},
            (0.01, "listed"),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_endpoints(provider, recorded, use, answer, billed):
    provider.answer = lambda *_: answer
    if isinstance(result := use(provider.openai()), openai.Stream):
        list(result)
    assert cost(*recorded.calls) == billed


def test_free_endpoints_leave_no_record(provider, recorded):
    provider.answer = lambda *_: canned.responses({"model": GPT}) | {"data": []}
    client = provider.openai()
    client.models.list()
    client.moderations.create(input="Hello")
    client.responses.input_tokens.count(model=GPT, input="Hello")
    client.responses.retrieve("resp_1")
    assert (len(provider.seen), recorded.calls) == (4, [])


@pytest.mark.parametrize("resource", ["realtime", "responses"])
@both_ways
async def test_a_websocket_is_an_unpriced_call(provider, recorded, resource, asynchronous):
    with websocket_server.serve(lambda socket: list(socket), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = provider.openai(asynchronous, websocket_base_url=f"ws://127.0.0.1:{server.socket.getsockname()[1]}")
        async with within(getattr(client, resource).connect(websocket_connection_options={"proxy": None})):
            assert cost(*recorded.calls) == (None, "unpriced")


@pytest.fixture
def job(provider):
    """A background response that is queued, then running, then done."""
    head = {"id": f"resp_{uuid.uuid4().hex}", "background": True, "created_at": int(time.time())}
    whole = canned.responses({"model": GPT}) | head
    stages = [whole | {"status": status, "usage": None} for status in ("queued", "in_progress")]

    def answer(path, body):
        if "stream=true" in path:
            return [{"type": "response.completed", "response": whole}]
        return stages.pop(0) if stages else whole

    provider.answer = answer
    return head


@pytest.mark.parametrize("stream", [False, True])
@both_ways
async def test_a_background_response_counts_once_in_the_task_that_began_it(
    provider, recorded, job, stream, asynchronous
):
    responses = provider.openai(asynchronous).responses
    with taskcost.task("began") as began:
        await got(responses.create(model=GPT, input="Hello", background=True))
        await got(responses.retrieve(job["id"]))
    with taskcost.task("polled") as polled:
        for _ in range(3):
            result = await got(responses.retrieve(job["id"], stream=stream))
            assert not stream or await each(result)
    created, done = recorded.spans("call")
    assert (cost(created.attributes)[1], cost(done.attributes)) == ("estimated", (GPT_USD, "listed"))
    assert created.attributes["taskcost.record.id"] == done.attributes["taskcost.record.id"]
    assert (done.start_time, done.attributes["taskcost.task.id"]) == (created.start_time, "began")
    assert (polled.spent.usd, began.spent.steps, began.spent.tokens % 1200) == (0, 1, 0)


POLL = """
import sys, openai, taskcost
taskcost.instrument()
with taskcost.task("T-1"):
    responses = openai.OpenAI(base_url=sys.argv[1], api_key="fake").responses
    responses.create(model="gpt-4o", input="Hello", background=True) if sys.argv[2] == "new" else None
for _ in range(0 if sys.argv[2] == "new" else 3):
    responses.retrieve(sys.argv[2])
assert taskcost.flush(60)
"""


def test_a_background_response_polled_by_another_process_counts_once(provider, job, serve, monkeypatch):
    serving = serve()
    monkeypatch.setenv("TASKCOST_ENDPOINT", serving.url)
    for which in ("new", job["id"]):
        subprocess.run([sys.executable, "-c", POLL, f"{provider.url}/v1", which], check=True, timeout=120)
    total = serving.get("/api/report")["total"]
    assert (total["calls"], total["usd"], total["estimated_calls"], total["unattributed_usd"]) == (1, GPT_USD, 0, 0)


FIELD_NAMES = """
usage choices delta content model id type response output x_groq prompt_tokens input_tokens total_tokens cost
prompt_tokens_details cached_tokens service_tier message iterations stop_reason stop_details tool_usage text
background usage_breakdown models is_byok inference_geo tool_calls
"""
KEYS = st.sampled_from(FIELD_NAMES.split())
LEAVES = st.none() | st.booleans() | st.integers(-5, 5) | st.floats() | st.sampled_from(["", "x", "message_delta"])
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=5))


@given(st.dictionaries(KEYS, JSON, max_size=6))
def test_no_reply_breaks_an_adapter_or_gives_a_negative_count(body):
    for api in (adapter.Chat(), adapter.Responses(), anthropic_adapter.Messages()):
        for read in (api.read, api.read_event):
            read(body, reply := Reply())
            usage = reply.usage
            assert usage is None or min(usage.input, usage.cache_write, usage.cache_read, usage.output) >= 0


def test_each_round_of_a_tool_runner_is_a_call(provider, recorded):
    asked = {"type": "function_call", "id": "fc", "call_id": "c", "name": "look_up", "arguments": "{}"}
    first = {"id": "resp_0", "output": [asked | {"status": "completed"}]}
    provider.answer = lambda _, body: canned.responses(body) | (first if len(provider.seen) == 1 else {})
    tool = {"type": "function", "name": "look_up", "parameters": {"type": "object"}, "strict": False}
    runner = responses_tool_runner.ResponsesToolRunner(
        functions=[responses_tool_runner.RegisteredFunction(tool, lambda *_: "found")]
    )
    with taskcost.task() as task:
        runner.run(provider.openai(), {"model": GPT, "input": "Hello"}, max_steps=3)
    assert (len(recorded.calls), task.spent.usd) == (2, 2 * GPT_USD)
