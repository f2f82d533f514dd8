"""A request that is measured against an earlier one is held for just as if it stood alone."""

import copy
import gc
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import taskcost
from support.provider import CLAUDE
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
        content.tariff = tariff_of(request, content)
        assert (content.most_tokens, content.characters) == (alone.most_tokens, alone.characters)
        assert content.tariff.quote(100) == Tariff((*content.tariff.basis[:-1], alone.traits), body).quote(100)


def turn(text):
    return {"role": "user", "content": text}


def test_only_the_new_turns_are_walked():
    run, turns = Run(1), [turn(f"Turn {number}") for number in range(10)]
    content_of(Request(Api(), "openai", GPT, {"messages": turns}), run)
    grown = content_of(Request(Api(), "openai", GPT, {"messages": [*turns[:-1], turn("Other"), turn("New")]}), run)
    assert grown.walked.texts == ["user", "Other", "user", "New"]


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


def test_a_task_that_the_application_keeps_does_not_keep_its_prompts(till, ask):
    class Prompt(str):
        pass

    prompt = Prompt("Hello")
    alive = weakref.ref(prompt)
    with taskcost.task(budget=Budget(usd=1)) as task:
        ask(10, [turn(prompt)])
        with taskcost.branch("again"):
            ask(10, [turn(prompt), turn("More")])
    del prompt
    gc.collect()
    assert (alive(), task.spent.steps) == (None, 2)
