import asyncio
import contextlib

import pytest

import taskcost
from support.provider import GPT, GPT_USD, HELLO


@pytest.fixture
def ask(provider):
    client = provider.openai()
    return lambda: client.chat.completions.create(model=GPT, messages=HELLO)


def runs(recorded):
    return [(run["taskcost.run.attempt"], run["taskcost.run.ended_reason"]) for run in recorded.runs]


def test_a_call_carries_its_task_and_nests_under_its_run(recorded, ask):
    with taskcost.task(1042, type="address", variant="a", value=40, tags={"team": "ship"}) as task:
        ask()
        taskcost.current().set(type="refund")
    (call,), (run,), (whole,) = (recorded.spans(kind) for kind in ("call", "run", "task"))
    assert (call.parent.span_id, run.parent.span_id) == (run.context.span_id, whole.context.span_id)
    assert (call.attributes["taskcost.task.id"], call.attributes["taskcost.tag.team"]) == ("1042", "ship")
    assert (whole.attributes["taskcost.task.type"], task.spent) == ("refund", (GPT_USD, 1, 1200))
    assert not taskcost.current()


def test_the_first_attempt_is_the_implicit_run_and_a_later_judge_belongs_to_the_last(recorded, ask):
    with taskcost.task("T"):
        with contextlib.suppress(KeyError), taskcost.attempt():
            raise KeyError
        with taskcost.attempt():
            ask()
        with taskcost.evaluator():
            ask()
    assert runs(recorded) == [(1, "error"), (2, "completed")]
    assert [(call["taskcost.run.attempt"], call["taskcost.call.role"]) for call in recorded.calls] == [
        (2, "agent"),
        (2, "evaluator"),
    ]


def test_an_attempt_after_work_is_a_retry(recorded, ask):
    with taskcost.task("T"):
        ask()
        with taskcost.attempt():
            ask()
    assert runs(recorded) == [(1, "completed"), (2, "completed")]


def test_branches_are_child_runs(recorded):
    @taskcost.branch("lookup")
    async def look_up():
        async with taskcost.tool("carrier", usd=0.002):
            await asyncio.sleep(0)

    @taskcost.task()
    async def handle():
        await asyncio.gather(look_up(), look_up())

    asyncio.run(handle())
    *branches, parent = recorded.runs
    assert [branch["taskcost.run.parent_id"] for branch in branches] == [parent["taskcost.run.id"]] * 2
    assert {tool["taskcost.run.id"] for tool in recorded.of("tool")} == {run["taskcost.run.id"] for run in branches}
    assert [tool["taskcost.cost.usd"] for tool in recorded.of("tool")] == [0.002] * 2


def fail_in_tool():
    with taskcost.tool("carrier"):
        raise OSError


def fail_with(error):
    raise error


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda: None, "completed"),
        (lambda: taskcost.current().end("suspended"), "suspended"),
        (lambda: fail_with(ValueError()), "error"),
        (lambda: fail_with(asyncio.CancelledError()), "abandoned"),
        (fail_in_tool, "tool_failure"),
    ],
)
def test_the_ended_reason_follows_from_how_the_run_ended(recorded, work, reason):
    with contextlib.suppress(BaseException), taskcost.task():
        work()
    assert runs(recorded) == [(1, reason)]


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: taskcost.Budget(usd=-1), "from 0"),
        (lambda: taskcost.Budget(steps=-1), "0 or more"),
        (lambda: taskcost.tool("t", usd=-0.1), "from 0"),
        (lambda: taskcost.outcome("T", "solved"), "use accepted, rejected or escalated"),
        (lambda: taskcost.outcome("T", "accepted", at="yesterday"), "must be a time"),
        (lambda: taskcost.task(""), "a task id must be"),
    ],
)
def test_misuse_fails_at_once_with_its_cause(misuse, cause):
    with pytest.raises(ValueError, match=cause):
        misuse()
