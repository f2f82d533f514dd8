"""Audio and pictures cost more for each token than text, and are held at their own rates."""

import contextlib

import pytest

import taskcost
from support import cloud_cases
from support.cloud_cases import PRICED_AT
from support.clouds import generation, google_client
from support.provider import HELLO, chat
from support.sdks import price_as_of

PAINTER = "gemini-2.5-flash-image"
cloud = cloud_cases.cloud


@pytest.fixture(autouse=True)
def pinned_prices(monkeypatch):
    price_as_of(monkeypatch, PRICED_AT)


def spent_by(call):
    with contextlib.suppress(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(usd=0.02)) as task:
        call()
    return task.spent.usd


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("through_litellm", [False, True])
@pytest.mark.parametrize("modalities", [None, ["text"], ["text", "audio"]])
def test_audio_is_held_for_only_where_it_is_asked_for(provider, recorded, modalities, through_litellm):
    speaks = "audio" in (modalities or ())

    def answer(_, body):
        made = body["max_completion_tokens"]
        usage = {"prompt_tokens": 9, "completion_tokens": made}
        return chat(body, usage | {"completion_tokens_details": {"audio_tokens": made * speaks}})

    provider.answer, create = answer, provider.openai().chat.completions.create
    ask = {"model": "gpt-audio", "messages": HELLO, "max_completion_tokens": 1000}
    if through_litellm:
        from litellm import completion as create

        ask |= {"model": "openai/gpt-audio", "api_base": provider.url, "api_key": "fake"}
    assert 0.01 < spent_by(lambda: create(**ask, **({"modalities": modalities} if modalities else {}))) <= 0.02
    assert (provider.seen[0]["body"]["max_completion_tokens"] < 1000) is speaks


@pytest.mark.parametrize("modalities", [None, ["IMAGE"], ["TEXT"]])
def test_a_model_that_draws_is_held_at_its_image_rate_unless_asked_for_text(cloud, recorded, modalities):
    draws = modalities != ["TEXT"]

    def answer(_, body):
        made = body["generationConfig"]["maxOutputTokens"]
        details = [{"modality": "IMAGE" if draws else "TEXT", "tokenCount": made}]
        usage = {"promptTokenCount": 9, "candidatesTokenCount": made, "candidatesTokensDetails": details}
        return generation(usage, model=PAINTER)

    cloud.answer, config = answer, {"response_modalities": modalities, "max_output_tokens": 1400}
    with google_client(cloud.url) as client:
        assert (
            0 < spent_by(lambda: client.models.generate_content(model=PAINTER, contents="Cat", config=config)) <= 0.02
        )
    assert (cloud.seen[0]["generationConfig"]["maxOutputTokens"] < 1400) is draws
