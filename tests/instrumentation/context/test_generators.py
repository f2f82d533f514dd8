import asyncio
import contextlib
import contextvars
import gc
import inspect

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace

import taskcost
from taskcost.context.state import current_frame


def here():
    return taskcost.current().id


def holding(name):
    with taskcost.task(name):
        while True:
            yield here()


@taskcost.task(id_from="name")
def decorated(name):
    while True:
        yield here()


async def holding_async(name):
    async with taskcost.task(name):
        while True:
            await asyncio.sleep(0)
            yield here()


@taskcost.task(id_from="name")
async def decorated_async(name):
    while True:
        await asyncio.sleep(0)
        yield here()


@pytest.fixture(autouse=True)
def nothing_is_left_behind(recorded, caplog):
    yield
    assert (here(), current_frame.generators, trace.get_current_span()) == (None, {}, trace.INVALID_SPAN)
    assert not caplog.get_records("call")


@pytest.mark.parametrize("make", [holding, decorated])
@given(steps=st.lists(st.tuples(st.sampled_from("ABC"), st.sampled_from(["plain", "in a task", "copied", "close"]))))
def test_however_generators_interleave_each_has_its_task_and_the_consumer_keeps_its_own(make, steps):
    generators = {}
    for name, how in steps:
        generator = generators.setdefault(name, make(name))
        if how == "close":
            generators.pop(name).close()
        elif how == "copied":  # as Starlette runs each step of a streamed response
            assert contextvars.copy_context().run(next, generator) == name
        elif how == "in a task":
            with taskcost.task("consumer"):
                assert (next(generator), here()) == (name, "consumer")
        else:
            assert next(generator) == name
        assert here() is None
    for generator in generators.values():
        generator.close()


@pytest.mark.parametrize("make", [holding_async, decorated_async])
def test_an_async_generator_keeps_its_task_from_its_consumer_and_what_that_starts(make, recorded):
    async def started():
        return here()

    async def main():
        first, second = make("A"), make("B")
        for _ in range(2):
            assert [await anext(first), await anext(second), here()] == ["A", "B", None]
            assert await asyncio.create_task(started()) is None
            assert await asyncio.get_running_loop().run_in_executor(None, here) is None
            assert await asyncio.to_thread(here) is None
            assert await asyncio.wait_for(anext(first), 60) == "A"
        del first  # the loop closes it, in a context of its own; and closes the second when it ends
        gc.collect()
        await asyncio.sleep(0.01)
        assert here() is None
        return second

    asyncio.run(main())
    assert [run["taskcost.run.ended_reason"] for run in recorded.runs] == ["abandoned"] * 2


def test_what_a_generator_starts_has_its_task_even_while_it_is_suspended():
    async def agent(events):
        while True:
            await events.put(here())

    async def stream():
        async with taskcost.task("A"):
            events = asyncio.Queue(1)
            running = asyncio.create_task(agent(events))
            for _ in range(4):
                yield await events.get()
                yield await asyncio.to_thread(here)
            running.cancel()

    async def main():
        return [(event, await asyncio.sleep(0) or here()) async for event in stream()]

    assert asyncio.run(main()) == [("A", None)] * 8


def test_scopes_nest_inside_a_generator_and_so_do_their_spans(recorded):
    def use():
        with taskcost.tool("inner"):
            return here()

    def stream():
        with taskcost.task("A"):
            with taskcost.branch("b"):
                yield use()
                yield use()
            yield use()

    assert list(stream()) == ["A"] * 3
    branch, run = (span.context.span_id for span in recorded.spans("run"))
    assert [tool.parent.span_id for tool in recorded.spans("tool")] == [branch, branch, run]


def test_a_context_manager_made_from_a_generator_does_pass_its_task_on():
    @contextlib.contextmanager
    def ticket(name):
        with taskcost.task(name):
            yield

    @contextlib.asynccontextmanager
    async def ticket_async():
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(taskcost.task("C"))
            yield

    def stream():
        with ticket("B"):
            yield here()

    async def main():
        async with ticket_async():
            return here()

    with ticket("A"):
        assert here() == "A"
    assert [(inside, here()) for inside in stream()] == [("B", None)]
    assert asyncio.run(main()) == "C"


@pytest.fixture
def in_a_task():
    with taskcost.task("fixture"):
        yield


def test_so_does_a_pytest_fixture(in_a_task):
    assert here() == "fixture"


def test_a_decorated_generator_keeps_its_protocol_and_its_own_spans(recorded):
    @taskcost.task("A")
    def talk():
        with recorded.tracer_provider.get_tracer("app").start_as_current_span("own") as own:
            try:
                yield (yield "first")
            except KeyError:
                yield trace.get_current_span() is own
        return "result"

    generator = talk()
    assert inspect.isgeneratorfunction(talk)
    assert [next(generator), generator.send("sent"), generator.throw(KeyError())] == ["first", "sent", True]
    with pytest.raises(StopIteration, match="result"):
        next(generator)
    assert recorded.runs[0]["taskcost.run.ended_reason"] == "completed"


def test_a_decorated_async_generator_keeps_its_protocol_and_cleans_up_in_its_task(charged):
    @taskcost.task("A")
    async def talk():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        finally:
            async with taskcost.tool("clean up"):
                await asyncio.sleep(0)

    async def main(generator):
        return [await anext(generator), await generator.asend("sent"), await generator.athrow(KeyError())]

    assert inspect.isasyncgenfunction(talk)
    assert asyncio.run(main(unfinished := talk())) == ["first", "sent", "caught"]
    assert (charged(), unfinished.ag_frame) == ({"clean up": "A"}, None)
