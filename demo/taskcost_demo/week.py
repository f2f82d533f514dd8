"""Runs every ticket through one variant of the agent, and then gives the helpdesk's verdicts."""

from __future__ import annotations

import asyncio

import anthropic
import openai

import taskcost
from taskcost_demo.agent import Agent, CustomerLeft
from taskcost_demo.provider import simulated_provider
from taskcost_demo.world import Facts, facts
from taskcost_semconv.attributes import Verdict

_AT_ONCE = 4


async def run_week(step_cap: int, tickets: int) -> None:
    async with (
        simulated_provider() as url,
        anthropic.AsyncAnthropic(base_url=url, api_key="simulated") as claude,
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="simulated") as judge,
    ):
        agent, desks = Agent(claude, judge, step_cap), asyncio.Semaphore(_AT_ONCE)

        async def verdict_on(known: Facts) -> Verdict:
            try:
                async with desks:
                    answer = await agent.handle(known.ticket)
            except CustomerLeft:
                return "rejected"
            return "escalated" if answer is None or known.customer_objects else "accepted"

        week = [facts(number) for number in range(1, tickets + 1)]
        verdicts = await asyncio.gather(*map(verdict_on, week))
    for known, verdict in zip(week, verdicts, strict=True):
        taskcost.outcome(agent.task_id(known.ticket), verdict, criterion="closed and not reopened")
