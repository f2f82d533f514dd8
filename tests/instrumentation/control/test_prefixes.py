import copy
import json

import pytest

import taskcost
from support.provider import CLAUDE, GPT
from taskcost.control import prefixes, stable_first, watch_prefixes
from taskcost.metering import call

TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("search", "lookup")]
MARKER = {"type": "ephemeral"}


@pytest.fixture(autouse=True)
def watched_only_here(monkeypatch):
    monkeypatch.setattr(call, "observers", [])
    prefixes._histories.clear()


def turns(count):
    return [{"role": "assistant" if number % 2 else "user", "content": f"turn {number}"} for number in range(count)]


def broken(recorded):
    return [made.get("taskcost.control.prefix.broken_by") for made in recorded.calls]


def test_an_anthropic_request_is_stable_first_with_four_markers_and_its_inputs_untouched(recorded, provider):
    client = provider.anthropic()
    reply = client.messages.create(model=CLAUDE, max_tokens=9, messages=turns(1))
    old = {"role": "user", "content": [{"type": "text", "text": "old", "cache_control": MARKER}]}
    given = {"tools": TOOLS, "messages": [old, {"role": "assistant", "content": reply.content}]}
    before = copy.deepcopy(given)
    request = stable_first("anthropic", CLAUDE, system="Rules", context=["a", "b"], volatile="now", **given)
    client.messages.create(max_tokens=9, **request)
    sent = provider.seen[-1]["body"]
    assert given == before
    assert sent["tools"] == [TOOLS[1], TOOLS[0] | {"cache_control": MARKER}]
    assert sent["system"] == [{"type": "text", "text": "Rules", "cache_control": MARKER}]
    assert [json.dumps(turn).count("cache_control") for turn in sent["messages"]] == [1, 0, 1, 0]
    assert sent["messages"][-1] == {"role": "user", "content": "now"}


def test_a_marker_takes_its_ttl_and_avoids_blocks_that_cannot_have_one():
    blocks = [{"type": "text", "text": "a"}, {"type": "thinking", "thinking": "b", "signature": "c"}]
    request = stable_first("anthropic", CLAUDE, messages=[{"role": "assistant", "content": blocks}], ttl="1h")
    marked = [blocks[0] | {"cache_control": MARKER | {"ttl": "1h"}}, blocks[1]]
    assert request == {"model": CLAUDE, "messages": [{"role": "assistant", "content": marked}]}


@pytest.mark.parametrize("api", ["openai", "openai-responses"])
@pytest.mark.parametrize(("model", "breakpoints"), [(GPT, 0), ("gpt-35-turbo", 0), ("gpt-5.5", 0), ("gpt-5.6", 3)])
def test_openai_gets_a_cache_key_and_breakpoints_where_the_model_takes_them(provider, api, model, breakpoints):
    client = provider.openai()
    create = client.chat.completions.create if api == "openai" else client.responses.create
    for count in (1, 3):
        create(**stable_first(api, model, system="Rules", context="Manual", messages=turns(count), volatile="now"))
    first, second = (request["body"] for request in provider.seen)
    assert first["prompt_cache_key"] == second["prompt_cache_key"]
    text = json.dumps(second)
    assert text.count("prompt_cache_breakpoint") == breakpoints
    assert text.index("Rules") < text.index("Manual") < text.index("turn 2") < text.index("now")


def test_a_bedrock_request_meets_botocore_s_schema_and_its_roles_alternate():
    from botocore.session import Session
    from botocore.validate import validate_parameters

    messages = [{"role": turn["role"], "content": [{"text": turn["content"]}]} for turn in turns(3)]
    tools, before = [{"toolSpec": {"name": "a", "inputSchema": {"json": {}}}}], copy.deepcopy(messages)
    request = stable_first(
        "bedrock", "model", tools=tools, system="Rules", context="Manual", messages=messages, volatile="now", ttl="1h"
    )
    validate_parameters(request, Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape)
    assert [turn["role"] for turn in request["messages"]] == ["user", "assistant", "user"]
    assert (json.dumps(request).count("cachePoint"), messages) == (3, before)


def test_a_growing_conversation_breaks_nothing_though_its_markers_and_volatile_text_move(recorded, provider):
    client = provider.anthropic()
    for _ in range(2):
        with taskcost.task():
            for count in (1, 3, 5):
                tools = TOOLS[::-1] if count == 3 else TOOLS
                parts = {"tools": tools, "system": "Rules", "messages": turns(count), "volatile": f"at {count}"}
                client.messages.create(max_tokens=9, **stable_first("anthropic", CLAUDE, **parts))
    assert broken(recorded) == [None] * 6


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"tools": TOOLS[::-1]}, "tools"),
        ({"system": "Rules, at noon"}, "system"),
        ({"messages": [*turns(2), {"role": "user", "content": "summary"}, *turns(7)[3:]]}, "message 3"),
        ({"messages": turns(7)[2:]}, "message 1"),
        ({"system": "You judge.", "messages": [{"role": "user", "content": "Another conversation"}]}, None),
    ],
)
def test_the_part_that_changed_is_named_and_nothing_of_it_is_recorded(recorded, provider, change, part):
    watch_prefixes()
    request = {"model": CLAUDE, "max_tokens": 9, "tools": TOOLS, "system": "Rules"}
    with taskcost.task():
        for changed in ({"messages": turns(5)}, {"messages": turns(7)} | change):
            provider.anthropic().messages.create(**request | changed)
    assert broken(recorded) == [None, part]
    assert not any(word in str(recorded.calls) for word in ("Rules", "turn", "lookup"))


def test_a_system_prompt_that_differs_from_task_to_task_is_named(recorded, provider):
    watch_prefixes()
    for kind, clock in (("a", "9:00"), ("a", "9:01"), ("a", "9:00"), ("b", "9:02")):
        with taskcost.task(type=kind):
            messages = [{"role": "system", "content": f"It is {clock}"}, *turns(1)]
            provider.openai().chat.completions.create(model=GPT, messages=messages)
    assert broken(recorded) == [None, "system", None, None]


def test_nothing_is_watched_until_asked():
    assert call.observers == []
    with pytest.raises(ValueError, match="5m or 1h"):
        stable_first("anthropic", CLAUDE, ttl="2h")
    stable_first("openai", GPT), stable_first("openai", GPT)
    assert len(call.observers) == 1


def test_two_constant_prompts_over_one_message_are_no_break_once_both_are_known(recorded, provider):
    watch_prefixes()
    client = provider.anthropic()
    for ticket in "abc":
        with taskcost.task():
            for system in ("Classify.", "Answer."):
                question = [{"role": "user", "content": ticket}]
                client.messages.create(model=CLAUDE, max_tokens=9, system=system, messages=question)
    assert broken(recorded)[2:] == [None] * 4
