"""What litellm adds to a request, from arguments of its own, is held for."""

import json
import typing

import litellm
import pydantic
import pytest

import taskcost
from support.billing import PROSE
from support.provider import CLAUDE, GPT, HELLO, messages
from taskcost import Budget, BudgetExceeded

Label = pydantic.create_model("Label", category=(typing.Literal[tuple(f"category_{n}" for n in range(3000))], ...))
SCHEMA = {"type": "json_schema", "name": "Label", "schema": Label.model_json_schema()}
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def gpt(provider, recorded):
    return {"model": f"openai/{GPT}", "api_base": f"{provider.url}/v1", "api_key": "fake", "max_retries": 0}


@pytest.mark.parametrize(
    ("entry", "arguments"),
    [
        ("completion", {"messages": HELLO, "max_tokens": 50, "response_format": Label}),
        ("completion", {"messages": HELLO, "max_tokens": 50, "extra_body": {"guided_json": SCHEMA}}),
        ("responses", {"input": "Hello", "max_output_tokens": 50, "text": {"format": SCHEMA}}),
        ("responses", {"input": "Hello", "max_output_tokens": 50, "text_format": Label}),
    ],
)
def test_a_schema_that_costs_more_than_the_ceiling_is_not_sent(provider, gpt, entry, arguments):
    with taskcost.task(budget=Budget(usd=0.02)), pytest.raises(BudgetExceeded):
        getattr(litellm, entry)(**gpt, **arguments)
    assert provider.seen == []


@pytest.mark.parametrize("extra", [{"n": 8}, {"max_tokens": 16_000}])
def test_what_extra_body_lays_over_the_arguments_does_not_pass_the_ceiling(till, gpt, extra):
    till.wants = 16_000
    with taskcost.task(budget=Budget(usd=0.05)), pytest.raises(BudgetExceeded, match="cut short"):
        litellm.completion(**gpt, messages=HELLO, max_tokens=1000, extra_body=extra)
    assert 0.049 < till.usd <= 0.05


@pytest.mark.parametrize("how", ["points", "argument", "setting"])
def test_a_cache_write_that_litellm_asks_for_is_held_for(provider, recorded, monkeypatch, how):
    """The prompt costs $0.02 plain, and $0.04 written to the cache for an hour."""
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")  # or it downloads them
    monkeypatch.setattr(litellm, "anthropic_prompt_caching_ttl", "1h")
    provider.answer = lambda _, body: messages(body, {"input_tokens": 20_000, "output_tokens": 10})
    point = {"location": "message", "index": -1, "control": {"type": "ephemeral", "ttl": "1h"}}
    caching = {"points": {"cache_control_injection_points": [point]}, "argument": {"enable_prompt_caching": True}}

    def ask(**more):
        claude = {"model": f"anthropic/{CLAUDE}", "api_base": provider.url, "api_key": "fake", "max_tokens": 20}
        litellm.completion(**claude, messages=[{"role": "user", "content": PROSE * 760}], **more)

    with taskcost.task(budget=Budget(usd=0.055)):
        ask()
        monkeypatch.setattr(litellm, "enable_anthropic_prompt_caching", how == "setting")
        with pytest.raises(BudgetExceeded):
            ask(**caching.get(how, {}))
    ask(**caching.get(how, {}))
    assert ['"1h"' in json.dumps(seen["body"]) for seen in provider.seen] == [False, True]
