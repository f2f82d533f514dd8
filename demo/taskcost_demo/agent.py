"""The agent, written as a user would write one. Nothing here knows that the provider is simulated."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import anthropic
import openai

import taskcost

MODEL, SMALL_MODEL, JUDGE_MODEL = "claude-sonnet-4-6", "claude-haiku-4-5", "gpt-4.1"
POLICY = "Shipping policy: check the carrier's scans before you promise a refund or a second parcel.\n" * 180
TOOL_PRICES = {"carrier_api": 0.002, "find_shipment": 0.0}
TOOLS: list[Any] = [{"name": name, "input_schema": {"type": "object"}} for name in TOOL_PRICES]
LOOKUPS = ("by-tracking", "by-order-line", "by-delivery-date")
ATTEMPTS = 2


@dataclass(frozen=True)
class Ticket:
    number: int
    type: str
    order_value: float
    text: str


class CustomerLeft(Exception):
    pass


class Agent:
    def __init__(
        self,
        claude: anthropic.AsyncAnthropic,
        judge: openai.AsyncOpenAI,
        track: Callable[[Ticket], Awaitable[str]],
        step_cap: int,
    ) -> None:
        self._claude, self._judge, self._track = claude, judge, track
        self._budget, self._variant = taskcost.Budget(steps=step_cap), f"cap-{step_cap}"

    def task_id(self, ticket: Ticket) -> str:
        return f"{self._variant}/T-{ticket.number}"

    async def handle(self, ticket: Ticket) -> str | None:
        """Returns the answer for the customer, or None where a person must take over."""
        with contextlib.suppress(taskcost.BudgetExceeded):
            async with taskcost.task(
                self.task_id(ticket),
                type=ticket.type,
                variant=self._variant,
                value=ticket.order_value,
                tags={"ticket": ticket.number},
                budget=self._budget,
            ):
                for _ in range(ATTEMPTS):
                    async with taskcost.attempt():
                        answer = await self._work_on(ticket)
                        if await self._passes_review(ticket, answer):
                            return answer
        return None

    async def _work_on(self, ticket: Ticket) -> str:
        messages: list[Any] = [{"role": "user", "content": ticket.text}]
        while True:  # until the model answers, or the budget trips
            reply = await self._claude.messages.create(
                model=MODEL,
                max_tokens=1024,
                system=[{"type": "text", "text": POLICY}],
                tools=TOOLS,
                messages=messages,
                cache_control={"type": "ephemeral"},
            )
            block = reply.content[-1]
            if block.type != "tool_use":
                return block.text if block.type == "text" else ""
            if block.input.get("chat_closed"):
                taskcost.current().end("abandoned")
                raise CustomerLeft
            result = {"type": "tool_result", "tool_use_id": block.id, "content": await self._use(block.name, ticket)}
            messages += [{"role": "assistant", "content": [block.to_dict()]}, {"role": "user", "content": [result]}]

    async def _use(self, tool: str, ticket: Ticket) -> str:
        async with taskcost.tool(tool, usd=TOOL_PRICES[tool]):
            if tool == "carrier_api":
                return await self._track(ticket)
            found = await asyncio.gather(*(self._look_up(way, ticket) for way in LOOKUPS), return_exceptions=True)
            return next((shipment for shipment in found if isinstance(shipment, str)), "No shipment was found.")

    async def _look_up(self, way: str, ticket: Ticket) -> str:
        async with taskcost.branch(way):
            question = f"Find the shipment {way}: {ticket.text}"
            async with self._claude.messages.stream(
                model=SMALL_MODEL, max_tokens=1024, messages=[{"role": "user", "content": question}]
            ) as stream:
                return await stream.get_final_text()

    @taskcost.evaluator()
    async def _passes_review(self, ticket: Ticket, answer: str) -> bool:
        question = f"Does this answer settle the ticket? Say yes or no.\n{ticket.text}\n{answer}"
        review = await self._judge.chat.completions.create(
            model=JUDGE_MODEL, messages=[{"role": "user", "content": question}]
        )
        return review.choices[0].message.content == "yes"
