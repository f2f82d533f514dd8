"""What an application on Python 3.15 can do, and one on 3.14 cannot. `make test-next-python` runs these."""

import builtins
import subprocess
import sys

import pytest

import taskcost
from support.provider import GPT, GPT_USD, HELLO
from taskcost.metering.exchange import fields
from taskcost.providers.openai import Chat

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="these features are new in Python 3.15")

LAZY = """
lazy import openai
import sys, taskcost
taskcost.instrument()
assert "openai" not in sys.modules
with taskcost.task() as task:
    client = openai.OpenAI(base_url=sys.argv[1], api_key="fake")
    client.chat.completions.create(model=sys.argv[2], messages=[{"role": "user", "content": "Hello"}])
print(task.spent.usd)
"""


@pytest.mark.parametrize("options", [[], ["-X", "lazy_imports=all"]])
def test_a_provider_that_is_imported_lazily_is_metered(provider, options):
    command = [sys.executable, *options, "-c", LAZY, f"{provider.url}/v1", GPT]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ran.stderr, ran.stdout.strip()) == ("", str(GPT_USD))


def test_a_frozen_body_is_metered_and_held_for(provider, recorded):
    body = builtins.frozendict(model=GPT, messages=HELLO, max_tokens=300)
    with provider.openai() as client, taskcost.task(budget=taskcost.Budget(usd=1)) as task:
        client.post("/chat/completions", body=body, cast_to=object)
    assert task.spent.usd == GPT_USD


def test_frozen_parts_of_a_request_are_read():
    linked = builtins.frozendict(type="image_url", image_url={"url": "https://example.invalid/a.png"})
    assert fields(linked)["type"] == "image_url"
    assert Chat().hides_input({"messages": [builtins.frozendict(role="user", content=[linked])]})
    assert Chat().hides_input({"web_search_options": builtins.frozendict()})
