"""What the metering of OpenAI and Anthropic owes to a budget."""

from collections import UserList, deque

import pydantic
import pytest

import taskcost
from support import provider as canned
from support.provider import CLAUDE, GPT, HELLO
from support.sdks import ASK_CLAUDE, ASK_GPT, both_ways, cost, each, got
from taskcost.providers import anthropic, openai

TEN_CENTS = taskcost.Budget(usd=0.10)
CUT_SHORT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}


def cut_short(path, body):
    if "messages" in path:
        return canned.messages(body, stop_reason="max_tokens")
    if "chat" in path:
        return canned.chat(body, finish_reason="length")
    reply = canned.responses(body)
    (reply[-1]["response"] if body.get("stream") else reply).update(CUT_SHORT)
    return reply


def generous(provider, api, asynchronous):
    """A resource, a request whose limit costs more than ten cents, and the key of that limit."""
    if api == "messages":
        ask = {"model": CLAUDE, "messages": HELLO, "max_tokens": 60_000, "timeout": 60}
        return provider.anthropic(asynchronous).messages, ask, "max_tokens"
    client = provider.openai(asynchronous)
    if api == "chat":
        return client.chat.completions, ASK_GPT | {"extra_body": {"max_tokens": 60_000}}, "max_tokens"
    return client.responses, {"model": GPT, "input": "Hello", "max_output_tokens": 60_000}, "max_output_tokens"


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@both_ways
async def test_a_reply_cut_at_a_lowered_limit_travels_with_the_trip(provider, recorded, api, asynchronous):
    provider.answer = cut_short
    resource, ask, key = generous(provider, api, asynchronous)
    with pytest.raises(taskcost.BudgetExceeded) as raised, taskcost.task(budget=TEN_CENTS):
        await got(resource.create(**ask))
    assert 0 < provider.seen[0]["body"][key] <= 20_000
    assert (raised.value.reply.model, cost(*recorded.calls)[1]) == (ask["model"], "listed")
    assert ask.get("extra_body", ask)[key] == 60_000


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(("api", "events"), [("chat", 3), ("responses", 7), ("messages", 8)])
@both_ways
async def test_a_stream_cut_at_a_lowered_limit_trips_after_its_last_event(
    provider, recorded, api, events, raw, asynchronous
):
    provider.answer = cut_short
    resource, ask, _ = generous(provider, api, asynchronous)
    with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=TEN_CENTS):
        stream = await got((resource.with_raw_response if raw else resource).create(**ask, stream=True))
        stream = await got(stream.parse()) if raw else stream
        for _ in range(events + 1):
            await got(anext(stream) if asynchronous else next(stream))
            events -= 1
    assert (events, cost(*recorded.calls)[1]) == (0, "listed")


def test_parse_that_fails_for_a_lowered_limit_is_a_trip(provider, recorded):
    provider.answer = cut_short
    shape = pydantic.create_model("Shape", answer=str)
    with pytest.raises(taskcost.BudgetExceeded) as raised, taskcost.task(budget=TEN_CENTS):
        provider.openai().chat.completions.parse(**ASK_GPT, max_tokens=60_000, response_format=shape)
    assert raised.value.reply["choices"][0]["message"]["content"] == "one two three"


def test_the_callers_own_limit_is_no_trip(provider, recorded):
    provider.answer = cut_short
    with taskcost.task(budget=TEN_CENTS):
        assert provider.anthropic().messages.create(**ASK_CLAUDE).stop_reason == "max_tokens"


@pytest.mark.parametrize("raw", [False, True])
@both_ways
async def test_a_stream_with_no_limit_is_closed_at_the_ceiling(provider, recorded, raw, asynchronous):
    provider.answer = lambda _, body: canned.chat(body, words=["four" * 100] * 300)
    completions = provider.openai(asynchronous).chat.completions
    with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=TEN_CENTS):
        stream = await got((completions.with_raw_response if raw else completions).create(**ASK_GPT, stream=True))
        stream = await got(stream.parse()) if raw else stream
        await each(stream)
    assert (stream.response.is_closed, cost(*recorded.calls)) == (True, (pytest.approx(0.10, abs=0.003), "estimated"))


@pytest.mark.parametrize("collect", [deque, UserList, lambda messages: dict(enumerate(messages)).values()])
def test_messages_in_any_collection_are_held_for(provider, recorded, collect):
    long = {"messages": collect([{"role": "user", "content": "word " * 100_000}]), "max_tokens": 100}
    for resource, model in (provider.openai().chat.completions, GPT), (provider.anthropic().messages, CLAUDE):
        with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=TEN_CENTS):
            resource.create(model=model, **long)
    assert provider.seen == []


def test_a_dollar_ceiling_refuses_what_cannot_be_metered(provider, recorded):
    with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=TEN_CENTS):
        provider.openai().post("/fine_tuning/jobs", body={"model": GPT}, cast_to=object)
    assert provider.seen == []


@pytest.mark.parametrize(
    ("tokens", "thinking"),
    [
        (8000, {"type": "enabled", "budget_tokens": 4000}),
        (1500, {"type": "enabled", "budget_tokens": 1024}),
        (1024, {"type": "disabled"}),
    ],
)
def test_a_thinking_budget_stays_valid_under_a_lowered_limit(tokens, thinking):
    body = {"max_tokens": 20_000, "thinking": {"type": "enabled", "budget_tokens": 10_000}}
    assert anthropic.Messages().limited_to(body, tokens) == {"max_tokens": tokens, "thinking": thinking}
    assert body["thinking"]["budget_tokens"] == 10_000


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


LINK, INLINE = "https://example.com/a.png", "data:image/png;base64,AAAA"


@pytest.mark.parametrize(
    ("api", "body", "hides"),
    [
        (openai.Chat, {"messages": HELLO, "tools": [{"type": "function"}]}, False),
        (openai.Chat, {"messages": said({"type": "image_url", "image_url": {"url": INLINE}})}, False),
        (openai.Chat, {"messages": said({"type": "image_url", "image_url": {"url": LINK}})}, True),
        (openai.Chat, {"messages": said({"type": "file", "file": {"file_id": "f"}})}, True),
        (openai.Chat, {"messages": deque(said({"type": "file", "file": {"file_id": "f"}}))}, True),
        (openai.Chat, {"messages": HELLO, "web_search_options": {}}, True),
        (openai.Responses, {"input": [*HELLO, {"type": "reasoning", "encrypted_content": "x"}]}, False),
        (openai.Responses, {"input": [{"type": "reasoning", "id": "rs_1"}]}, True),
        (openai.Responses, {"input": said({"type": "input_file", "file_url": LINK})}, True),
        (openai.Responses, {"input": "Hello", "previous_response_id": "r"}, True),
        (openai.Responses, {"input": "Hello", "conversation": "c"}, True),
        (openai.Responses, {"input": "Hello", "tools": [{"type": "web_search"}]}, True),
        (anthropic.Messages, {"messages": said({"type": "thinking"}), "tools": [{"name": "mine"}]}, False),
        (anthropic.Messages, {"messages": said({"type": "image", "source": {"type": "base64"}})}, False),
        (anthropic.Messages, {"messages": said({"content": [{"type": "image", "source": {"type": "url"}}]})}, True),
        (anthropic.Messages, {"messages": HELLO, "tools": [{"type": "web_search_20250305"}]}, True),
        (anthropic.Messages, {"messages": HELLO, "thread": {"type": "continue", "previous_message_id": "m"}}, True),
        (anthropic.Messages, {"messages": HELLO, "thread": {"type": "create"}}, False),
    ],
)
def test_input_that_the_body_does_not_show(api, body, hides):
    assert api().hides_input(body) is hides


def test_each_answer_has_its_own_limit():
    assert (openai.Chat().answers({"n": 3}), openai.Completions().answers({"prompt": ["a", "b"], "best_of": 3})) == (
        3,
        6,
    )
