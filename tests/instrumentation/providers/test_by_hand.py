import uuid

import anthropic
import pytest

import taskcost
from support import provider as canned
from support.provider import CLAUDE, CLAUDE_USD, GPT, GPT_USD
from support.sdks import ASK_CLAUDE, ASK_GPT, cost, costs, tokens

GPT_BATCH_USD = 0.00225  # a batch has no further discount for the cache


def fresh(reply):
    return {key: value for key, value in reply.items() if not key.startswith("created")} | {"id": uuid.uuid4().hex}


@pytest.mark.parametrize(
    ("reply", "usd"),
    [
        (fresh(canned.chat({"model": GPT})), GPT_BATCH_USD),
        (fresh(canned.responses({"model": GPT})), GPT_BATCH_USD),
        (anthropic.types.Message.construct(**fresh(canned.messages({"model": CLAUDE}))), CLAUDE_USD / 2),
    ],
)
def test_a_batch_result_counts_once_at_the_batch_rate(recorded, reply, usd):
    with taskcost.task() as task:
        for _ in range(2):
            taskcost.record(reply, tier="batch")
    assert (cost(*recorded.calls), task.spent.usd) == ((usd, "listed"), usd)


def test_a_reply_that_was_metered_does_not_count_again(provider, recorded):
    gpt, claude = provider.openai(), provider.anthropic()
    with taskcost.task() as task:
        for _ in range(2):  # the provider gives the same ids each time
            taskcost.record(gpt.chat.completions.create(**ASK_GPT))
            taskcost.record(gpt.responses.create(model=GPT, input="Hello").model_dump())
            with claude.messages.stream(**ASK_CLAUDE) as stream:
                taskcost.record(stream.get_final_message())
    assert (len(recorded.calls), task.spent.usd) == (6, pytest.approx(4 * GPT_USD + 2 * CLAUDE_USD))


def test_a_reply_that_was_unpriced_can_be_given_its_cost(provider, recorded):
    provider.answer = lambda _, body: fresh(canned.chat(body))
    taskcost.record(provider.openai().chat.completions.create(**ASK_GPT | {"model": "house-model"}), usd=0.4)
    assert costs(recorded) == [(None, "unpriced"), (0.4, "reported")]


def test_a_realtime_response(recorded):
    of_input = {"audio_tokens": 600, "cached_tokens": 300, "cached_tokens_details": {"audio_tokens": 200}}
    usage = {"input_tokens": 1000, "output_tokens": 100, "input_token_details": of_input}
    taskcost.record({"usage": usage | {"output_token_details": {"audio_tokens": 90}}}, model="gpt-realtime")
    # 300 x 4 + 400 x 32 + 300 x 0.4 + 10 x 16 + 90 x 64
    assert cost(*recorded.calls) == (0.02004, "listed")


def test_counts_dollars_and_a_date(recorded):
    taskcost.record(model=GPT, input=200, cache_read=800, output=200, reasoning=50, at="2026-12-01T00:00:00Z")
    taskcost.record(usd=0.4, model="sora-2")
    by_counts, by_dollars = recorded.calls
    assert (tokens(by_counts), cost(by_counts)) == ((200, 0, 800, 200), (GPT_USD, "listed"))
    assert (cost(by_dollars), recorded.spans("call")[0].start_time) == ((0.4, "reported"), 1_796_083_200 * 10**9)


def test_spend_past_the_ceiling_is_kept_and_stops_the_next_call(provider, recorded):
    with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(usd=0.1)):
        taskcost.record(usd=0.4)
        taskcost.record(usd=0.4)
        provider.openai().responses.create(model=GPT, input="Hello")
    assert ([cost(call) for call in recorded.calls], provider.seen) == ([(0.4, "reported")] * 2, [])


@pytest.mark.parametrize(
    ("reply", "arguments", "cause"),
    [
        (None, {}, "needs a reply"),
        (None, {"input": 1}, "needs model="),
        (None, {"model": GPT, "input_tokens": 1}, "no count called 'input_tokens'"),
        (None, {"model": GPT, "input": -1}, "from 0 to"),
        (None, {"model": GPT, "input": float("nan")}, "from 0 to"),
        (None, {"model": GPT, "output": 1, "reasoning": 2}, "part of output"),
        (None, {"usd": "1"}, "number of dollars"),
        (None, {"usd": 1, "id": 7}, "id must be a string"),
        (None, {"usd": 1, "at": "Monday"}, "must be a time"),
        ({"id": "1"}, {}, "has no usage"),
        (canned.chat({"model": GPT}), {"input": 1}, "not both"),
    ],
)
def test_bad_arguments_name_the_cause(recorded, reply, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        taskcost.record(reply, **arguments)
    assert recorded.calls == []
