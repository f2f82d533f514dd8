from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from support.needs import ROOT
from taskcost_semconv.cost import UNPRICED, Cost
from taskcost_semconv.pricing import PriceBook, PriceFileError
from taskcost_semconv.times import to_ns
from taskcost_semconv.usage import Usage

TODAY = to_ns("2027-01-02T12:00:00Z")
LISTED = PriceBook()
MODELS = [(provider.id, model.id) for provider in get_snapshot().providers for model in provider.models]
BIG_THREE = [pair for pair in MODELS if pair[0] in ("openai", "anthropic", "google", "deepseek")]
COUNT = st.integers(0, 400_000)


def usd(book, usage, model, provider=None, answered=None, at=TODAY):
    cost = book.cost(usage, provider, model, answered, at)
    return cost.total / 10**9, cost.source


@pytest.fixture
def book(tmp_path):
    def read(text):
        (tmp_path / "prices.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return PriceBook(tmp_path / "prices.toml")

    return read


@settings(max_examples=1500)
@given(
    st.sampled_from(MODELS) | st.sampled_from(BIG_THREE),
    st.tuples(COUNT, COUNT, COUNT, COUNT, st.integers(0, 3)),
    st.sampled_from([0, 0, 0.5]),
    st.sampled_from([None, None, "flex", "priority", "batch", "fast"]),
    st.datetimes(datetime(2025, 1, 1), datetime(2027, 6, 1), timezones=st.just(UTC)),
)
def test_remembered_rates_give_the_librarys_price(listed, counts, share, tier, at):
    (provider, model), (uncached, written, read, output, searches) = listed, counts
    long_lived, audio, reasoning = int(written * share), int(uncached * share), int(output * share)
    usage = Usage(uncached, written, read, output, reasoning, tier=tier)
    for name, count in (("cache_write_1h", long_lived), ("input_audio", audio), ("web_searches", searches)):
        usage.add_detail(name, count)
    ours = LISTED.cost(usage, provider, model, None, to_ns(at))
    assume(ours.source == "listed")
    theirs = genai_prices.calc_price(
        genai_prices.Usage(
            input_tokens=usage.all_input,
            cache_write_tokens=written,
            cache_write_1h_tokens=long_lived,
            cache_read_tokens=read,
            input_audio_tokens=audio,
            cache_audio_read_tokens=0,
            output_tokens=output,
            output_reasoning_tokens=reasoning,
            web_searches=searches,
        ),
        model,
        provider_id=provider,
        genai_request_timestamp=at,
        price_context=tier and {"service_tier": tier, "speed": tier, "processing": tier},
    )
    assert abs(ours.total - theirs.total_price * 10**9) <= 2.5  # five parts, each rounded to a billionth


def test_each_token_kind_has_its_cost():
    usage = Usage(5, 1253, 128_955)
    assert LISTED.cost(usage, "anthropic", "claude-sonnet-4-6", None, TODAY) == Cost(
        15_000, 4_698_750, 38_686_500, 0, 0, "listed"
    )


def test_cache_writes_are_priced_by_lifetime():
    usage = Usage(cache_write=1_000_000, details={"cache_write_1h": 400_000})
    assert usd(LISTED, usage, "claude-opus-4-8", "anthropic") == (7.75, "listed")
    usage = Usage(cache_write=100_000, details={"cache_write_12h": 40_000})
    assert usd(LISTED, usage, "gpt-5.6", "openai") == (0.775, "listed")


def test_a_bedrock_id_is_priced_for_its_region():
    million = Usage(input=10**6, output=10**6)
    assert usd(LISTED, million, "us.anthropic.claude-3-5-haiku-20241022-v1:0", "aws.bedrock") == (4.8, "listed")
    assert usd(LISTED, million, "global.anthropic.claude-sonnet-4-6", "aws.bedrock") == (18.0, "listed")
    assert usd(LISTED, million, "anthropic.claude-sonnet-4-6", "aws.bedrock") == (19.8, "listed")


@pytest.mark.parametrize(
    ("usage", "model", "provider"),
    [
        (Usage(1000, tier="scale"), "gpt-4o", "openai"),
        (Usage(1000, tier="priority"), "gpt-4o", "azure.ai.openai"),
        (Usage(1000, region="us"), "claude-opus-4-8", "anthropic"),
        (Usage(1000, details={"code_sessions": 1}), "gpt-4o", "openai"),
        (Usage(1000), "claude-haiku-4-5", "openai"),
    ],
)
def test_a_guess_is_not_passed_off_as_listed(usage, model, provider):
    amount, source = usd(LISTED, usage, model, provider)
    assert (amount > 0, source) == (True, "estimated")


@pytest.mark.parametrize(
    ("model", "provider"), [("no-such-model", "openai"), ("gpt-oss-20b", "ollama"), ("whisper-1", "openai")]
)
def test_an_unknown_price_is_not_zero(model, provider):
    assert LISTED.cost(Usage(1000), provider, model, None, TODAY) == UNPRICED


def test_an_alias_beats_the_name_in_the_reply(book):
    aliased = book('[aliases]\n"My-Deployment" = "gpt-4-1106-preview"')
    assert usd(aliased, Usage(9, output=28), "my-deployment", "azure.ai.openai", "gpt-4") == (0.00093, "listed")


def test_own_rates_discounts_and_dates(book):
    own = book(
        """
        [discounts]
        anthropic = 0.2
        [[models."local-llama"]]
        input = 0.1
        output = 0.3
        [[models."local-llama"]]
        since = 2027-01-01
        input = 0.2
        output = 0.3
        [models."gpt-4o"]
        output = 8
        """
    )
    million = Usage(input=10**6, output=10**6)
    assert usd(own, million, "local-llama", "vllm") == (0.5, "custom")
    assert usd(own, million, "local-llama", "vllm", at=to_ns("2026-12-31")) == (0.4, "custom")
    assert usd(own, million, "gpt-4o-2024-08-06", "openai") == (10.5, "custom")
    assert usd(own, million, "claude-haiku-4-5", "anthropic") == (4.8, "custom")


@pytest.mark.parametrize(
    ("condition", "holds", "fails"),
    [
        ('tier = "standard"', {}, {"tier": "flex"}),
        ('tier = "Default"', {"tier": "auto"}, {"tier": "priority"}),
        ('region = "global"', {}, {"region": "eu"}),
        ('region = "EU"', {"region": "EU"}, {}),
        ('provider = "azure"', {"provider": "azure.ai.openai"}, {}),
    ],
)
def test_a_condition_holds_by_any_of_its_names(book, condition, holds, fails):
    own = book(f'[models."gpt-4o"]\ninput = 0.5\n{condition}')

    def priced(provider="openai", **facts):
        return usd(own, Usage(10**6, **facts), "gpt-4o", provider)

    assert priced(**holds) == (0.5, "custom")
    assert priced(**fails)[0] > 1


def test_a_price_file_may_come_from_windows(book):
    assert usd(book(b"\xef\xbb\xbf[models.m]\r\ninput = 2\r\n"), Usage(10**6), "m") == (2, "custom")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[models.m\n", "line 1"),
        ("[models.m]\ninput = -1", "must be a number from 0"),
        ("[models.m]\ninput = nan", "must be a number from 0"),
        pytest.param(f"[models.m]\ninput = {10**400}", "must be a number from 0", id="past any float"),
        ("[models.m]\ninput = 1e99999999999999999999", "exponent of .* is out of range"),
        ('[aliases]\n"a\\nb" = 3', r'aliases."a\\nb" must be a table'),
        ('[models.m]\ninput = "2"', "without quotes"),
        ("[models.gpt-4.1]\ninput = 2", "needs quotes"),
        ("[model.m]\ninput = 2", "did you mean 'models'"),
        ("[discounts]\nopenai = 15", "0.15 is 15% off"),
        ("[discounts]\nopnai = 0.1", 'did you mean "openai"'),
        ("[discounts]\nbedrock = 0.1", 'did you mean "aws.bedrock"'),
        ("[aliases]\nx = 3", "must be a table"),
        ("[models.m]".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_malformed_price_file_names_the_cause(book, text, cause):
    with pytest.raises(PriceFileError, match=cause):
        book(text)


@given(st.tuples(*[st.integers(0, 10**9)] * 5), st.integers(0, 10**10))
def test_the_parts_of_a_reported_cost_add_up_to_it(parts, total):
    cost = Cost(*parts, "listed").as_reported(total)
    assert (cost.total, min(cost[:5]) >= 0) == (total, True)


def test_the_price_file_in_the_docs(book):
    own = book((ROOT / "docs/prices.md").read_text().split("```toml\n")[1].split("```")[0])
    million = Usage(input=10**6, output=10**6)
    assert usd(own, million, "support-prod", "azure.ai.openai", "gpt-4") == (10.5, "custom")
    assert usd(own, million, "qwen3:32b", "ollama") == (0.25, "custom")
    assert usd(own, Usage(input=10**6, output=10**6, region="eu"), "gpt-4o", "openai") == (11.55, "custom")


def test_a_bedrock_profile_is_unpriced_until_it_has_an_alias(book):
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2"
    aliased = book(f'[aliases]\n"{arn}" = "global.anthropic.claude-sonnet-4-6"')
    assert usd(LISTED, Usage(10**6), arn, "aws.bedrock") == (0, "unpriced")
    assert usd(aliased, Usage(10**6), arn, "aws.bedrock") == (3, "listed")


def test_a_model_can_be_free(book):
    assert usd(book("[models.m]\ninput = 0\noutput = 0"), Usage(9, output=9), "m", "vllm") == (0, "custom")
