"""Real agent frameworks over a loopback provider: a turn that calls a tool, a model call in the tool, a last turn."""

import asyncio
import json
from typing import TypedDict

import pytest

import taskcost
from support.provider import GPT, GPT_USD, HELLO, chat, responses


@pytest.fixture(autouse=True)
def calls_a_tool_first(provider):
    def answer(path, body):
        first_turn = body.get("tools") and "found it" not in json.dumps(body)
        call = {"name": "look_up", "arguments": "{}"}
        if path.endswith("responses"):
            output = {"output": [{"type": "function_call", "call_id": "call_1", **call}]}
            return responses(body) | output if first_turn else responses(body)
        reply = chat(body)
        if first_turn:
            message = {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": call}]}
            reply["choices"] = [{"index": 0, "finish_reason": "tool_calls", "message": message}]
        return reply

    provider.answer = answer


@pytest.fixture
def look_up(provider):
    client = provider.openai()

    def look_up() -> str:
        """Find the parcel."""
        with taskcost.tool("carrier", usd=0.002):  # each framework runs a sync tool in a thread of some pool
            client.chat.completions.create(model=GPT, messages=HELLO)
        return "found it"

    return look_up


def check_two_tasks_at_once(recorded, run):
    async def handle(name):
        async with taskcost.task(name) as task:
            await run()
        return task.spent.usd

    async def main():
        return await asyncio.gather(handle("A"), handle("B"))

    assert asyncio.run(main()) == pytest.approx([3 * GPT_USD + 0.002] * 2)
    assert sorted(call["taskcost.task.id"] for call in recorded.calls) == list("AAABBB")
    assert [(run["taskcost.run.ended_reason"], run["taskcost.run.calls"]) for run in recorded.runs] == [
        ("completed", 3)
    ] * 2
    assert len({(span.attributes["taskcost.task.id"], span.context.trace_id) for span in recorded.spans("call")}) == 2


def test_the_openai_agents_sdk(recorded, provider, look_up):
    import agents

    model = agents.OpenAIResponsesModel(GPT, provider.openai(asynchronous=True))
    agent = agents.Agent("desk", model=model, tools=[agents.function_tool(look_up)])
    config = agents.RunConfig(tracing_disabled=True)
    check_two_tasks_at_once(recorded, lambda: agents.Runner.run(agent, "Where is it?", run_config=config))


def test_a_streamed_run_of_the_agents_sdk_inside_a_generator(recorded, provider):
    import agents

    agent = agents.Agent("desk", model=agents.OpenAIResponsesModel(GPT, provider.openai(asynchronous=True)))

    async def events():
        async with taskcost.task("A"):
            run = agents.Runner.run_streamed(agent, "Hello", run_config=agents.RunConfig(tracing_disabled=True))
            async for event in run.stream_events():
                yield event

    async def main():
        return {taskcost.current().id async for _ in events()}

    assert asyncio.run(main()) == {None}
    assert [(call["taskcost.task.id"], call["taskcost.cost.usd"]) for call in recorded.calls] == [("A", GPT_USD)]


def test_pydantic_ai_whose_own_spans_carry_the_task_too(recorded, provider, look_up):
    from pydantic_ai import Agent
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(GPT, provider=OpenAIProvider(openai_client=provider.openai(asynchronous=True)))
    agent = Agent(model, tools=[look_up])
    agent.instrument = InstrumentationSettings(tracer_provider=recorded.tracer_provider)
    check_two_tasks_at_once(recorded, lambda: agent.run("Where is it?"))
    assert {span.get("taskcost.task.id") for span in recorded.of(None)} == {"A", "B"}


def test_langgraph(recorded, provider, look_up):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model=GPT, base_url=f"{provider.url}/v1", api_key="fake").bind_tools([look_up])
    graph = StateGraph(MessagesState)
    graph.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([look_up]))
    graph.add_edge(START, "agent").add_edge("tools", "agent").add_conditional_edges("agent", tools_condition)
    agent = graph.compile()
    check_two_tasks_at_once(recorded, lambda: agent.ainvoke({"messages": HELLO}))


def test_fastapi_endpoints_and_streamed_responses(recorded, look_up):
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse
    from fastapi.testclient import TestClient

    app = FastAPI()

    @app.get("/plain/{ticket}")
    @taskcost.task(id_from="ticket")
    def plain(ticket: int):
        return look_up()

    @app.get("/streamed/{ticket}")
    def streamed(ticket: int):
        def parts():  # each step runs in a new context, on some thread
            with taskcost.task(ticket):
                yield look_up()
                yield look_up()

        return StreamingResponse(parts())

    with TestClient(app) as client:
        assert [client.get(path).text for path in ("/plain/1", "/streamed/2")] == ['"found it"', "found it" * 2]
    assert [call["taskcost.task.id"] for call in recorded.calls] == ["1", "2", "2"]
    assert [run["taskcost.run.ended_reason"] for run in recorded.runs] == ["completed"] * 2


class Approval(TypedDict):
    approved: bool


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_langgraph_interrupt_suspends_the_run_until_the_graph_is_resumed(recorded, asynchronous):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph
    from langgraph.types import Command, interrupt

    def approve(state):
        with taskcost.branch("approval"), taskcost.tool("ask"):
            return {"approved": interrupt("Refund?")}

    graph = StateGraph(Approval).add_node(approve).add_edge(START, "approve").compile(InMemorySaver())

    def invoke(given, thread):
        config = {"configurable": {"thread_id": thread}}
        return asyncio.run(graph.ainvoke(given, config)) if asynchronous else graph.invoke(given, config)

    with taskcost.task("paused"):
        assert "__interrupt__" in invoke({}, "1")
    with taskcost.task("approved at once"):
        invoke({}, "2")
        assert invoke(Command(resume=True), "2") == {"approved": True}
    ended = [(run.get("taskcost.run.branch"), run["taskcost.run.ended_reason"]) for run in recorded.runs]
    assert ended[:2] == [("approval", "suspended"), (None, "suspended")]
    assert ended[2:] == [("approval", "suspended"), ("approval", "completed"), (None, "completed")]
    assert not any("error.type" in tool for tool in recorded.of("tool"))
