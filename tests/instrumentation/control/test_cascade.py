import asyncio
import json
import subprocess
import sys

import pytest

import taskcost
from support.levers import ask, events
from support.provider import GPT
from taskcost.control import Cascade

MINI, MINI_USD = "gpt-4o-mini", 0.00021
ROUTES = {"classify": [MINI, GPT], "plan": GPT}


def is_label(answer):
    return answer == "refund"


def test_steps_are_routed_by_type_and_escalate_only_when_the_answer_fails(recorded, provider):
    client, cascade = provider.openai(), Cascade(ROUTES)
    with taskcost.task("T"):
        cascade.run("plan", lambda model: ask(client, model))
        cascade.run("classify", lambda model: ask(client, model), validate=lambda reply: True)
        reply = cascade.run("classify", lambda model: ask(client, model), validate=lambda reply: False)
    assert reply.model == GPT
    assert [request["body"]["model"] for request in provider.seen] == [GPT, MINI, MINI, GPT]
    _, accepted, escalated = events(recorded, "cascade")
    assert (accepted["result"], accepted["escalated"], accepted["first_usd"]) == ("accepted", False, MINI_USD)
    assert (escalated["model"], escalated["why"], escalated["first_usd"]) == (GPT, "validator", MINI_USD)


@pytest.mark.parametrize(
    ("answer", "taken"),
    [
        ('{"p": 0.8}', MINI),
        ('{"p": 0.79}', GPT),
        ('{"p": NaN}', GPT),
        ('{"p": null}', GPT),
        ("{}", GPT),
        ("Sure!", GPT),
    ],
)
def test_an_answer_whose_confidence_is_low_or_unreadable_escalates(answer, taken):
    cascade = Cascade(ROUTES, threshold=0.8)
    model, _ = cascade.run("classify", lambda model: (model, answer), confidence=lambda got: json.loads(got[1])["p"])
    assert model == taken


def test_concurrent_async_steps_each_measure_their_own_spend_and_mark_their_judge(recorded, provider):
    async def main():
        client, cascade = provider.openai(asynchronous=True), Cascade(ROUTES)

        async def judge(reply):
            return not await ask(client, MINI)

        async with taskcost.task("T"):
            steps = (cascade.run_async("classify", lambda model: ask(client, model), validate=judge) for _ in range(5))
            await asyncio.gather(*steps)

    asyncio.run(main())
    assert [event["first_usd"] for event in events(recorded, "cascade")] == [MINI_USD] * 5
    tops = [json.loads(call["taskcost.control.cascade.path"])[0][2] for call in recorded.calls]
    assert sorted(tops) == [False] * 10 + [True] * 5


def test_a_call_in_nested_cascades_is_marked_with_both(recorded, provider):
    cascade = Cascade({"outer": "a", "inner": GPT})
    with taskcost.task("T"):
        cascade.run("outer", lambda _: cascade.run("inner", lambda model: ask(provider.openai(), model)))
    assert json.loads(recorded.calls[0]["taskcost.control.cascade.path"]) == [
        ["outer", "a", True],
        ["inner", GPT, True],
    ]
    assert [event["name"] for event in events(recorded, "cascade")] == ["inner", "outer"]


def test_only_named_errors_escalate_and_the_top_model_s_is_raised(recorded):
    def fail(model):
        raise TimeoutError(model)

    with pytest.raises(TimeoutError, match=MINI):
        Cascade(ROUTES).run("classify", fail, validate=is_label)
    with pytest.raises(TimeoutError, match=GPT):
        Cascade(ROUTES, escalate_on=TimeoutError).run("classify", fail)
    assert [(event["result"], event["escalated"]) for event in events(recorded, "cascade")] == [
        ("error", False),
        ("error", True),
    ]


def test_a_trip_is_never_taken_for_a_reason_to_escalate(recorded, provider):
    tried = []
    with pytest.raises(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(steps=0)):
        Cascade(ROUTES, escalate_on=Exception).run("classify", lambda m: tried.append(m) or ask(provider.openai(), m))
    assert (tried, provider.seen) == ([MINI], [])


def test_an_async_validator_in_a_sync_run_is_refused_and_not_taken_for_a_pass():
    async def judge(answer):
        return False

    with pytest.raises(TypeError, match="use run_async"):
        Cascade(ROUTES).run("classify", str, validate=judge)


@pytest.mark.parametrize(
    ("misuse", "remedy"),
    [
        (lambda: Cascade({"plan": []}), "cheapest up"),
        (lambda: Cascade(ROUTES).run("clasify", str), "use classify, plan, or set default="),
        (lambda: Cascade(ROUTES).run("classify", str), "could never escalate"),
        (lambda: Cascade(ROUTES).run("classify", str, confidence=len), "threshold="),
    ],
)
def test_misuse_names_its_remedy(misuse, remedy):
    with pytest.raises(ValueError, match=remedy):
        misuse()


def test_an_unlisted_step_takes_the_default():
    assert Cascade(ROUTES, default=MINI).run("other", str) == MINI


def test_importing_taskcost_loads_no_lever():
    loaded = "import sys, taskcost; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", loaded], capture_output=True, text=True, check=True).stdout.split()
    assert not {f"taskcost.control.{name}" for name in ("cascade", "caches", "prefixes", "exits")} & set(modules)
