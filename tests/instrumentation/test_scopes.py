import asyncio
import contextlib
import enum
import functools
import gc
import time
import tracemalloc
from types import SimpleNamespace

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


def wrapped(work):
    try:
        work()
    except Exception as error:
        raise RuntimeError from error


def grouped(work):
    try:
        work()
    except Exception as error:
        group = ExceptionGroup("outer", [ValueError(), ExceptionGroup("inner", [error])])
    raise group


def survive_a_tool_and_fail():
    with contextlib.suppress(OSError):
        fail_in_tool()
    raise ValueError


def with_reason(reason, module="taskcost.control"):
    return type("Exit", (Exception,), {"ended_reason": reason, "__module__": module})()


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda: None, "completed"),
        (lambda: taskcost.current().end("suspended"), "suspended"),
        (lambda: fail_with(ValueError()), "error"),
        (lambda: fail_with(asyncio.CancelledError()), "abandoned"),
        (fail_in_tool, "tool_failure"),
        (lambda: wrapped(fail_in_tool), "tool_failure"),
        (lambda: grouped(fail_in_tool), "tool_failure"),
        (survive_a_tool_and_fail, "error"),
        (lambda: fail_with(SystemExit(0)), "completed"),
        (lambda: fail_with(KeyboardInterrupt()), "abandoned"),
        (lambda: fail_with(with_reason("no_progress")), "no_progress"),
        (lambda: fail_with(with_reason("completed")), "completed"),
        (lambda: wrapped(lambda: fail_with(with_reason("completed"))), "error"),
        (lambda: grouped(lambda: fail_with(with_reason("budget_exhausted"))), "budget_exhausted"),
        (lambda: fail_with(with_reason("completed", module="application")), "error"),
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
        (lambda: taskcost.task(budget=0.5), "taskcost.Budget"),
        (lambda: taskcost.task(tags=["a"]), "must be a dict"),
        (lambda: taskcost.task(lambda ticket: ticket), "id_from="),
        (lambda: taskcost.task(id_from="ticket")(lambda number: None), "use one of number"),
        (lambda: taskcost.task(id_from="ticket").__enter__(), "is for a decorator"),
        (lambda: taskcost.attempt(0), "numbered from 1"),
    ],
)
def test_misuse_fails_at_once_with_its_cause(misuse, cause):
    with pytest.raises(ValueError, match=cause):
        misuse()


def use(name="t"):
    with taskcost.tool(name):
        pass


def test_a_failure_after_the_last_attempt_is_that_attempts(recorded):
    with pytest.raises(KeyError), taskcost.task():
        for _ in range(2):
            with taskcost.attempt():
                use()
        raise KeyError
    with taskcost.task() as task:
        use()
        with taskcost.attempt():
            pass
        task.end("suspended")
    assert runs(recorded) == [(1, "completed"), (2, "error"), (1, "completed"), (2, "suspended")]


def test_attempts_are_siblings_and_what_follows_one_nests_in_it(recorded):
    with taskcost.task():
        for _ in range(3):
            with taskcost.attempt():
                use()
            use()
    attempts = recorded.spans("run")
    assert {run.parent.span_id for run in attempts} == {recorded.spans("task")[0].context.span_id}
    assert [tool.parent.span_id for tool in recorded.spans("tool")] == [
        run.context.span_id for run in attempts for _ in range(2)
    ]


def test_the_error_being_handled_ends_the_implicit_run_unless_it_is_older(recorded):
    try:
        raise OSError
    except OSError:
        with taskcost.task():
            use()
            with taskcost.attempt():
                use()
            try:
                raise KeyError
            except KeyError:
                with taskcost.attempt():
                    pass
    assert runs(recorded) == [(1, "completed"), (2, "error"), (3, "completed")]


def test_an_attempt_that_is_numbered_or_doubled_makes_no_empty_run(recorded):
    with taskcost.task(), taskcost.attempt(3), taskcost.attempt():
        use()
    assert (runs(recorded), recorded.spans("run")[0].name) == ([(3, "completed")], "attempt 3")
    assert recorded.of("tool")[0]["taskcost.run.attempt"] == 3


def test_a_branchs_retries_do_not_number_the_tasks(recorded):
    with taskcost.task():
        for name in "ab":
            with taskcost.branch(name):
                for _ in range(2):
                    with taskcost.attempt():
                        use()
        with taskcost.attempt():
            pass
    numbered = [(run.get("taskcost.run.branch"), run["taskcost.run.attempt"]) for run in recorded.runs]
    assert numbered == [("a", 1), ("a", 2), ("b", 1), ("b", 2), (None, 1), (None, 2)]


def test_a_stream_from_an_earlier_attempt_stays_that_attempts(recorded, provider):
    with taskcost.task():
        stream = provider.openai().chat.completions.create(model=GPT, messages=HELLO, stream=True)
        with taskcost.attempt():
            list(stream)
    assert recorded.calls[0]["taskcost.run.attempt"] == 1


def test_a_task_entered_inside_itself_is_a_new_run_with_the_same_labels_and_account(recorded):
    with taskcost.task("itself", type="old", variant="a") as task:
        with taskcost.task("itself", type="new"), taskcost.tool("t", usd=1):
            pass
        assert (taskcost.current().id, task.spent.usd) == ("itself", 1)
    assert runs(recorded) == [(1, "completed")] * 2
    assert {(run["taskcost.task.type"], run["taskcost.task.variant"]) for run in recorded.runs} == {("new", "a")}


def test_one_scope_object_can_be_entered_again_and_inside_itself(recorded):
    scope = taskcost.task()
    for _ in range(2):
        with scope as outer:
            with contextlib.suppress(KeyError), scope as inner:
                raise KeyError
            assert taskcost.current().id == outer.id != inner.id
    assert (runs(recorded), taskcost.current().id) == ([(1, "error"), (1, "completed")] * 2, None)


def test_scopes_that_are_left_out_of_order_leave_no_task_behind():
    first, second = taskcost.task("A"), taskcost.task("B")
    for scope in (first, second):
        scope.__enter__()
    for scope in (first, second):
        scope.__exit__(None, None, None)
    assert not taskcost.current()


@pytest.mark.parametrize(
    ("id_from", "ticket"),
    [("ticket", 7), ("ticket.id", SimpleNamespace(id=7)), ("ticket.id", {"id": 7}), (lambda _, ticket: ticket + 1, 6)],
)
def test_a_decorated_task_takes_its_id_from_the_arguments(id_from, ticket):
    @taskcost.task(id_from=id_from)
    def handle(desk, ticket):
        return taskcost.current().id

    assert handle("desk", ticket) == handle("desk", ticket=ticket) == "7"


def test_decorators_work_without_parentheses(recorded):
    @taskcost.task
    @taskcost.attempt
    @taskcost.branch
    @taskcost.evaluator
    @taskcost.tool
    def look_up(number):
        return number

    assert look_up(3) == 3
    (tool,) = recorded.of("tool")
    assert (tool["gen_ai.tool.name"], tool["taskcost.run.branch"]) == ("look_up", "look_up")
    assert tool["taskcost.call.role"] == "evaluator"
    with pytest.raises(TypeError, match="needs a carrier"):
        taskcost.resume(look_up)


def test_an_async_function_behind_a_plain_decorator_is_still_in_its_task(recorded):
    async def handle():
        await asyncio.sleep(0)
        raise KeyError(taskcost.current().id)

    with pytest.raises(KeyError, match="T"):
        asyncio.run(taskcost.task("T")(functools.wraps(handle)(lambda: handle()))())
    assert runs(recorded) == [(1, "error")]


def test_an_enum_labels_by_its_value(recorded):
    with taskcost.task(type=enum.Enum("Kind", {"REFUND": "refund"}, type=str).REFUND):
        pass
    assert recorded.runs[0]["taskcost.task.type"] == "refund"


@pytest.fixture
def untraced():
    taskcost.instrument()
    yield
    taskcost.uninstrument()


def test_time_grows_with_the_number_of_branches_and_no_faster(untraced):
    async def branch(everyone):
        async with taskcost.branch("b"):
            await everyone.wait()
            use()

    async def fan_out(width):
        started, everyone = time.process_time(), asyncio.Barrier(width)
        async with taskcost.task():
            await asyncio.gather(*(branch(everyone) for _ in range(width)))
        return time.process_time() - started

    gc.disable()
    try:
        assert asyncio.run(fan_out(10_000)) < 40 * asyncio.run(fan_out(1_000))
    finally:
        gc.enable()


def test_a_long_task_keeps_nothing_for_each_step_or_attempt(untraced):
    with taskcost.task():
        use()
        tracemalloc.start()
        for _ in range(2000):
            with taskcost.attempt(), taskcost.branch("b"):
                use()
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert kept < 50_000
