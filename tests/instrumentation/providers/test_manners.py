"""The application sees no difference, whatever goes wrong on our side."""

import copy
import subprocess
import sys

import openai
import pytest

import taskcost
from support.provider import GPT, GPT_USD, HELLO
from support.sdks import ASK_CLAUDE, ASK_GPT, both_ways, cost, costs, each, got
from taskcost import faults, patching
from taskcost.control import budget
from taskcost.metering import bill, call
from taskcost.providers import openai as adapter
from taskcost.providers import stainless


def broken(*_, **__):
    raise RuntimeError("a fault of ours")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (stainless, "host_of"),
        (budget.Account, "_uncapped"),
        (call, "open_record"),
        (adapter, "read_usage"),
        (bill.Cost, "write"),
        (budget.Hold, "settle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@both_ways
async def test_a_fault_is_counted_and_logged_once(
    provider, recorded, monkeypatch, caplog, owner, name, stream, asynchronous
):
    monkeypatch.setattr(owner, name, broken)
    create = provider.openai(asynchronous).chat.completions.create
    with taskcost.task():
        for _ in range(2):
            result = await got(create(**ASK_GPT, stream=stream))
            assert len(await each(result)) == 3 if stream else result.choices[0].message.content == "one two three"
    assert (sum(faults.counts.values()), len(caplog.records)) == (2, 1)
    faults.counts.clear()


def test_a_faulty_observer_costs_nothing(provider, recorded, monkeypatch):
    monkeypatch.setattr(
        call, "observers", [broken, lambda request, _, attributes: attributes.update(seen=request.model)]
    )
    provider.openai().chat.completions.create(**ASK_GPT)
    assert (recorded.calls[0]["seen"], cost(*recorded.calls), faults.counts.pop("observing a call")) == (
        GPT,
        (GPT_USD, "listed"),
        1,
    )


def test_arguments_are_not_changed_and_nothing_of_the_task_is_sent(provider, recorded):
    ask = ASK_GPT | {"stream": True, "max_tokens": 60_000}
    ask |= {"stream_options": {"include_obfuscation": False}, "extra_body": {"top_k": 1}}
    before = copy.deepcopy(ask)
    with taskcost.task("secret-ticket", tags={"team": "secret-team"}, budget=taskcost.Budget(usd=0.1)):
        list(provider.openai().chat.completions.create(**ask))
    sent = provider.seen[0]["body"]
    assert (sent["stream_options"], sent["top_k"]) == ({"include_obfuscation": False, "include_usage": True}, 1)
    assert (ask, "secret" in str(provider.seen), "Hello" in str(recorded.calls)) == (before, False, False)


def test_messages_from_a_generator_reach_the_provider(provider, recorded):
    with taskcost.task(budget=taskcost.Budget(usd=10)):
        provider.anthropic().messages.create(**ASK_CLAUDE | {"messages": (message for message in HELLO)})
    assert provider.seen[0]["body"]["messages"] == HELLO


def test_an_outer_adapter_silences_these_patches(provider, recorded):
    token = call.metered_above.set(True)
    provider.openai().chat.completions.create(**ASK_GPT)
    call.metered_above.reset(token)
    assert recorded.calls == []


def test_switching_off_and_on(provider, recorded):
    create = provider.openai().chat.completions.create
    taskcost.uninstrument()
    assert not hasattr(vars(openai._base_client.SyncAPIClient)["request"], "__wrapped__")
    create(**ASK_GPT)
    for _ in range(2):
        taskcost.instrument(tracer_provider=recorded.tracer_provider)
    create(**ASK_GPT)
    assert costs(recorded) == [(GPT_USD, "listed")]


def test_moved_patch_points_give_one_warning(provider, recorded, monkeypatch, caplog):
    taskcost.uninstrument()
    monkeypatch.delattr(openai._base_client.SyncAPIClient, "_sleep_for_retry")
    monkeypatch.delattr(openai._streaming.Stream, "close")
    taskcost.instrument(tracer_provider=recorded.tracer_provider)
    provider.openai().chat.completions.create(**ASK_GPT)
    (warning,) = caplog.messages
    assert "this version of openai lacks" in warning
    assert costs(recorded) == [(GPT_USD, "listed")]


def test_a_moved_module_gives_a_warning(recorded, caplog):
    patching.activate([patching.Patch("openai._no_such_module", "Client.request", broken)])
    assert ["openai._no_such_module" in message for message in caplog.messages] == [True]


IMPORTED_LATER = """
import sys, taskcost
taskcost.instrument()
assert not {"openai", "anthropic", "genai_prices"} & sys.modules.keys()
import anthropic, openai
hello = [{"role": "user", "content": "Hello"}]
with taskcost.task() as task:
    openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="fake").chat.completions.create(model="gpt-4o", messages=hello)
    messages = anthropic.Anthropic(base_url=sys.argv[1], api_key="fake").messages
    messages.create(model="claude-haiku-4-5", messages=hello, max_tokens=9)
    print(task.spent.usd)
"""


def test_an_sdk_may_be_imported_after_instrument(provider):
    ran = subprocess.run(
        [sys.executable, "-c", IMPORTED_LATER, provider.url], capture_output=True, text=True, timeout=120
    )
    assert (ran.stdout.strip(), ran.stderr) == ("0.005975", "")
