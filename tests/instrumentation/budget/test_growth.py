"""A request that is measured against an earlier one is held for just as if it stood alone."""

import contextlib
import contextvars
import copy
import gc
import json
import weakref

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import taskcost
from support.provider import CLAUDE, messages
from taskcost import Budget, BudgetExceeded
from taskcost.context.state import Run
from taskcost.control.budget.quote import Tariff, tariff_of
from taskcost.metering.content import content_of
from taskcost.metering.exchange import Api, Request
from taskcost.providers import anthropic, bedrock_apis, google_apis, openai

GPT, PNG = "gpt-4o-2024-08-06", "data:image/png;base64,AAAA"
# For each API: the provider, a model, the key of the turns, that of a turn's blocks, and blocks beside plain text.
APIS = {
    openai.Chat(): (
        *("openai", GPT, "messages", "content"),
        [
            {"type": "image_url", "image_url": {"url": PNG}},
            {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
            {"type": "file", "file": {"file_id": "file-1"}},
            {"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAA"}},
            {"type": "file", "file_url": "https://example.com/a.pdf"},
        ],
    ),
    openai.Responses(): (
        *("openai", GPT, "input", "content"),
        [{"type": "input_image", "image_url": PNG}, {"type": "input_file", "file_id": "file-1"}],
    ),
    anthropic.Messages(): (
        *("anthropic", CLAUDE, "messages", "content"),
        [
            {"text": "a", "cache_control": {"type": "ephemeral"}},
            {"text": "a", "cache_control": {"type": "ephemeral", "ttl": "1h"}},
            {"type": "tool_result", "content": [{"type": "image", "source": {"type": "url", "url": "https://a.test"}}]},
            {"type": "container_upload", "file_id": "file-1"},
            {"type": "tool_use", "input": {"order": 17, "sizes": (1.5, None, True)}},
        ],
    ),
    google_apis.GenerateContent(): (
        *("gcp.gemini", "gemini-2.5-flash", "contents", "parts"),
        [{"fileData": {"fileUri": "gs://a"}}, {"text": "a", "thoughtSignature": "b"}],
    ),
    bedrock_apis.Converse(): (
        *("aws.bedrock", f"anthropic.{CLAUDE}-v1:0", "messages", "content"),
        [{"cachePoint": {"type": "default"}}, {"image": {"source": {"bytes": b"\x89PNG"}}}],
    ),
}
SETTINGS = [
    {"max_tokens": 50},
    {"max_tokens": 500},
    {"n": 3},
    {"system": "Be brief."},
    {"stop": ["."]},
    {"tools": [{"type": "web_search"}]},
    {"tools": [{"name": "look_up"}]},
    {"tools": ({"type": "web_search"},)},
]
EDITS = ("add", "add", "add", "replace the last", "drop", "change in place", "change a tool in place", "set", "none")


@settings(max_examples=200)
@given(st.sampled_from(list(APIS)), st.data())
def test_any_edits_between_requests_give_the_figures_of_the_request_alone(api, data):
    provider, model, turns_key, blocks_key, blocks = APIS[api]
    texts = st.text("aé7", max_size=9)
    a_turn = st.lists(st.builds(dict, text=texts) | st.sampled_from(blocks).map(copy.deepcopy), min_size=1, max_size=2)
    turns, run = [{"role": "user", blocks_key: [{"text": "Hello"}]} for _ in range(4)], Run(1)
    body = {"model": model, turns_key: turns, "tools": [{"name": "look_up"}]}
    last = None
    for edit in data.draw(st.lists(st.sampled_from(EDITS), min_size=2, max_size=10)):
        place = data.draw(st.integers(0, len(turns) - 1))
        if edit in ("add", "replace the last"):
            turns[len(turns) - (edit != "add") :] = [{"role": "user", blocks_key: data.draw(a_turn)}]
        elif edit == "drop" and len(turns) > 1:
            del turns[place]
        elif edit == "change in place":
            turns[place][blocks_key][0]["text"] = data.draw(texts)
        elif edit == "change a tool in place":
            body["tools"][0]["description"] = data.draw(texts)
        elif edit == "set":
            body |= copy.deepcopy(data.draw(st.sampled_from(SETTINGS)))
        request = Request(api, provider, model, body)
        content, alone = content_of(request, run), content_of(request, None)
        content.tariff, last = tariff_of(request, content, last), content
        assert (content.most_tokens, content.characters) == (alone.most_tokens, alone.characters)
        assert content.tariff.quote(100) == Tariff((*content.tariff.basis[:-1], alone.traits), body).quote(100)


def turn(text):
    return {"role": "user", "content": text}


def test_only_the_new_turns_are_walked():
    run, turns = Run(1), [turn(f"Turn {number}") for number in range(10)]
    content_of(Request(Api(), "openai", GPT, {"messages": turns}), run)
    grown = content_of(Request(Api(), "openai", GPT, {"messages": [*turns[:-1], turn("Other"), turn("New")]}), run)
    assert grown.walked.texts == ["user", "Other", "user", "New"]


def test_a_reply_that_is_sent_back_as_a_model_does_not_hide_the_growth():
    class Message(pydantic.BaseModel):
        content: str

    run, turns = Run(1), [turn("Hello")]
    for text in ("One", "Two", "Three"):
        turns += [Message(content=text), turn("Go on")]
        content = content_of(Request(Api(), "openai", GPT, {"messages": turns}), run)
    assert content.walked.texts == ["Three", "user", "Go on"]


def test_turns_that_are_neither_equal_nor_unequal_to_their_copies_do_not_hide_new_ones():
    class Message(dict):
        def __eq__(self, other):
            return self is other

    run, turns = Run(1), []
    for text in ("Hello", "7" * 1000):
        turns.append(Message(content=text))
        content = content_of(Request(Api(), "openai", GPT, {"messages": turns}), run)
    assert content.most_tokens > 1000


def test_a_value_that_cannot_be_compared_is_walked():
    class Awkward(dict):
        def __eq__(self, other):
            raise ValueError("ambiguous")

        __ne__ = __eq__

    run = Run(1)
    for text in ("a", "7" * 1000):
        body = {"messages": [Awkward(content=text)], "tools": [Awkward(name=text)]}
        content = content_of(Request(Api(), "openai", GPT, body), run)
    assert content.most_tokens > 2000


@pytest.mark.parametrize("changed", ["message", "schema"])
def test_what_the_caller_changes_in_place_cannot_pass_the_ceiling(till, ask, changed):
    turns, schema = [turn("Hello")], {"type": "object"}
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": schema}}]
    with taskcost.task(budget=Budget(usd=0.10)):
        ask(10, turns, tools=tools)
        (turns[0] if changed == "message" else schema)["content"] = "7" * 100_000
        turns.append(turn("And this?"))
        with pytest.raises(BudgetExceeded):
            ask(10, turns, tools=tools)
    assert till.calls == 1


@pytest.mark.parametrize("system", ["Be brief.", "Be short."], ids=["grown", "changed"])
def test_a_deferred_tool_is_held_for_when_a_turn_loads_it(provider, recorded, system):
    def answer(path, body):
        loaded = "tool_reference" in json.dumps(body["messages"])
        return messages(body, {"input_tokens": 100_000 if loaded else 50, "output_tokens": 1})

    provider.answer, first = answer, [turn("Find the tool for orders. " * 10)]
    tools = [{"name": "orders", "description": "7" * 100_000, "input_schema": {}, "defer_loading": True}]
    found = {"type": "tool_result", "tool_use_id": "u", "content": [{"type": "tool_reference", "tool_name": "orders"}]}
    asked = {"model": CLAUDE, "max_tokens": 16, "tools": tools}
    with provider.anthropic() as client, taskcost.task(budget=Budget(tokens=200_000)):
        client.messages.create(**asked, system="Be brief.", messages=first)
        with taskcost.branch("narrow", budget=Budget(tokens=50_000)), pytest.raises(BudgetExceeded):
            client.messages.create(**asked, system=system, messages=[*first, turn([found])])
    assert len(provider.seen) == 1


def test_the_providers_count_serves_every_scope_of_a_task(till, ask):
    """Each call costs $0.053, and would be held at over $0.14 with no count to go by."""
    turns = [turn("The quick brown fox jumps over the lazy dog, 12 Times. " * 1500)]

    def step(scope):
        with scope:
            ask(100, turns)
        turns.append(turn("Go on"))

    with taskcost.task(budget=Budget(usd=0.30)):
        carrier = taskcost.inject()
        for _ in range(4):
            contextvars.Context().run(step, taskcost.resume(carrier))
        step(taskcost.branch("last"))
    with taskcost.task(budget=Budget(usd=0.30)):
        afterwards = contextvars.copy_context()
    for _ in range(5):
        afterwards.run(step, contextlib.nullcontext())
    assert till.calls == 10


def test_a_task_that_the_application_keeps_does_not_keep_its_prompts(provider, recorded):
    class Prompt(str):
        pass

    prompt, provider.answer = Prompt("Hello"), lambda path, body: messages(body)
    alive, asked = weakref.ref(prompt), {"model": CLAUDE, "max_tokens": 16}
    with provider.anthropic() as client, taskcost.task(budget=Budget(usd=1)) as task:
        client.messages.create(**asked, system=prompt, messages=[turn(prompt)])
        with taskcost.branch("again"):
            client.messages.create(**asked, system=prompt, messages=[turn(prompt), turn("More")])
    del prompt
    gc.collect()
    assert (alive(), task.spent.steps) == (None, 2)


def test_an_unrelated_request_is_quoted_by_its_own_settings(till, ask, provider):
    with taskcost.task(budget=Budget(usd=0.05)):
        for number, limit in enumerate((100, 100, 16_000)):
            ask(limit, [turn(f"Question {number}")])
    assert 4700 < provider.seen[-1]["body"]["max_tokens"] < 4800


def test_a_setting_that_cannot_be_compared_refuses_no_call(till, ask):
    class Aloof(str):
        def __eq__(self, other):
            raise ValueError("the truth of this is ambiguous")

    with taskcost.task(budget=Budget(usd=0.05)):
        for number in range(2):
            ask(100, [turn(f"Question {number}")], user=Aloof("someone"))
    assert till.calls == 2
