"""Runs some days' tickets through one variant of the agent, with the helpdesk's verdict on each."""

import asyncio
import time

import anthropic
import openai

import taskcost
from taskcost_demo.agent import Agent, CustomerLeft, Ticket
from taskcost_demo.clock import Clocks
from taskcost_demo.provider import simulated_provider
from taskcost_demo.world import facts
from taskcost_semconv.attributes import Verdict
from taskcost_semconv.times import DAY

DAYS = 3
_AT_ONCE = 4
_CARRIER_SECONDS = 1.4


async def run_days(step_cap: int, tickets: int, days_ago: int) -> None:
    clocks, desks, first_ns = Clocks(), asyncio.Semaphore(_AT_ONCE), (time.time_ns() // DAY - days_ago) * DAY

    async def track(ticket: Ticket) -> str:
        clocks.spend(ticket.number, _CARRIER_SECONDS)
        return "In transit; last scanned at the regional depot."

    async def work_on(agent: Agent, number: int) -> None:
        known = facts(number)
        clocks.start(number, first_ns + (number - 1) * DAYS * DAY // tickets)
        try:
            async with desks:
                answer = await agent.handle(known.ticket)
            verdict: Verdict = "escalated" if answer is None or known.customer_objects else "accepted"
        except CustomerLeft:
            verdict = "rejected"
        taskcost.outcome(agent.task_id(known.ticket), verdict, criterion="closed and not reopened")

    async with (
        simulated_provider(clocks) as url,
        anthropic.AsyncAnthropic(base_url=url, api_key="simulated") as claude,
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="simulated") as judge,
    ):
        agent = Agent(claude, judge, track, step_cap)
        with clocks.used_by_taskcost():
            await asyncio.gather(*(work_on(agent, number) for number in range(1, tickets + 1)))
