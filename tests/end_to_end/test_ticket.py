"""One ticket, the whole way: FastAPI, a Celery task that retries, a LangGraph agent that pauses, and a verdict."""

import sys
import urllib.request

import support.applications
from support.applications import reasons, start_celery
from support.needs import eventually, free_port
from support.provider import GPT_USD
from support.serving import taskcost

applications, processor = support.applications.applications, support.applications.processor

QUEUE = """
import celery
taskcost.instrument()
app = celery.Celery(broker=os.environ["BROKER"])
app.conf.task_default_queue = TASK
"""

WEB = """
import fastapi, openai
from jobs import app as jobs
app, client = fastapi.FastAPI(), openai.OpenAI()

@app.post("/tickets/{ticket}")
def open_ticket(ticket: str):
    with taskcost.task(ticket, budget=taskcost.Budget(usd=0.50)) as task:
        client.chat.completions.create(model="gpt-4o-2024-08-06", messages=[], max_tokens=300)
        task.set(type="refund")
        carrier = taskcost.inject()
    jobs.send_task("work", [carrier])

@app.post("/tickets/{ticket}/approval")
def approve(ticket: str):
    jobs.send_task("approved", [ticket])
"""

WORKER = """
from typing import TypedDict
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from jobs import app

class State(TypedDict):
    carrier_is_down: bool
    text: str

def write(state):
    return {"text": ChatOpenAI(model="gpt-4o-2024-08-06", max_tokens=300).invoke("Write to the customer").content}

def look_up(state):
    with taskcost.tool("carrier", usd=0.002):
        if state["carrier_is_down"]:
            raise ConnectionError

def approve(state):
    interrupt("Refund?")

steps = [("draft", write), look_up, approve, ("reply", write)]
graph = StateGraph(State).add_sequence(steps).add_edge(START, "draft").compile(InMemorySaver())

@app.task(name="work", bind=True)
def work(self, carrier):
    with taskcost.resume(carrier) as task:
        try:
            graph.invoke({"carrier_is_down": not self.request.retries}, {"configurable": {"thread_id": task.id}})
        except ConnectionError as error:
            raise self.retry(exc=error, countdown=0)

@app.task(name="approved")
@taskcost.task(id_from="ticket")
def approved(ticket):
    graph.invoke(Command(resume=True), {"configurable": {"thread_id": ticket}})
"""


def test_a_ticket_is_one_task_from_the_request_to_the_verdict(applications, provider, redis_url):
    ticket, port = applications.task_id, free_port()
    applications.env |= {"BROKER": redis_url, "TASKCOST_BUDGET_URL": redis_url}
    applications.env |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "fake"}
    for name, source in (("jobs", QUEUE), ("web", WEB), ("worker", WORKER)):
        applications.write(name, source)
    start_celery(applications, "worker", processes=1)  # the graph's checkpoints are in its memory
    applications.command(sys.executable, "-m", "uvicorn", "web:app", f"--port={port}", "--log-level=critical")

    def post(path):
        return urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", b"", timeout=120).read()

    eventually(lambda: post(f"/tickets/{ticket}"), 120)
    applications.task_once(lambda task: (2, "suspended") in reasons(task))
    post(f"/tickets/{ticket}/approval")
    applications.task_once(lambda task: reasons(task)[2:] == [(2, "completed")])
    assert taskcost("outcome", ticket, "accepted", env=applications.env).returncode == 0

    task = applications.task_once(lambda task: task["calls"] == 4)
    assert [(run["retry"], run["calls"]) for run in task["runs"]] == [(False, 2), (True, 1), (False, 1)]
    assert (task["status"], task["type"], task["runs"][0]["ended_reason"]) == ("accepted", "refund", "tool_failure")
    total = applications.processor.report()["total"]
    assert (total["usd_per_success"], total["unattributed_usd"]) == (round(4 * GPT_USD + 2 * 0.002, 9), 0)
    assert ticket not in str(provider.seen)
