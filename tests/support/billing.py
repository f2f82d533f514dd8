"""A provider that bills by its own count, and a runaway agent to set on it."""

import asyncio
import contextlib
import contextvars
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import taskcost
from support.provider import GPT, HELLO, chat

INPUT_NANOS, OUTPUT_NANOS = 2500, 10_000  # a token of GPT
PROSE = "The parcel was left at the depot on Monday, and the customer has asked us to send it to another address. "


class Till:
    """Answers with `wants` tokens or as many as the limit allows, and bills a request as soon as it arrives."""

    def __init__(self, provider):
        provider.answer = self.answer
        self.wants, self.seconds, self.fixed, self.meanwhile = 1000, 0, None, lambda body: None
        self.count_input = lambda body: len(json.dumps(body["messages"])) // 4
        self.nanos = self.tokens = self.calls = self.open = self.most_open = 0
        self._lock = threading.Lock()

    @property
    def usd(self):
        return self.nanos / 1e9

    def answer(self, path, body):
        limit = body.get("max_tokens") or body.get("max_completion_tokens") or self.wants
        asked, made = self.fixed or (self.count_input(body), min(self.wants, limit) * body.get("n", 1))
        if body.get("stream"):
            return self._stream(body, asked, made)
        with self._billing(asked, made):
            self.meanwhile(body)
            time.sleep(self.seconds)
        return chat(body, self._usage(asked, made), finish_reason=self._reason(made))

    def _stream(self, body, asked, made):
        with self._billing(asked, made):
            words = [f"{number:040}" for number in range(made // 10)]  # litellm stops a stream that repeats itself
            yield from chat(body, self._usage(asked, made), words, self._reason(made))

    def _reason(self, made):
        return "length" if made < self.wants and not self.fixed else "stop"

    def _usage(self, asked, made):
        return {"prompt_tokens": asked, "completion_tokens": made, "total_tokens": asked + made}

    @contextlib.contextmanager
    def _billing(self, asked, made):
        with self._lock:
            self.nanos += asked * INPUT_NANOS + made * OUTPUT_NANOS
            self.tokens += asked + made
            self.calls += 1
            self.open += 1
            self.most_open = max(self.most_open, self.open)
        try:
            yield
        finally:
            with self._lock:
                self.open -= 1


def asker(client):
    def ask(max_tokens=1000, messages=HELLO, model=GPT, **more):
        limit = {"max_tokens": max_tokens} if max_tokens else {}
        return client.chat.completions.create(model=model, messages=messages, **limit, **more)

    return ask


def in_threads(width, work):
    """Each result, or the BudgetExceeded raised in its place."""

    def caught(index):
        try:
            return work(index)
        except taskcost.BudgetExceeded as trip:
            return trip

    with ThreadPoolExecutor(width) as pool:
        return [job.result() for job in [pool.submit(contextvars.copy_context().run, caught, i) for i in range(width)]]


def run_away(ask, depth=3, width=8):
    """Each sub-agent claims a budget of its own, asks, forks, and goes on asking whatever it is told."""

    def sub_agent(index):
        with taskcost.branch(f"agent-{index}", budget=taskcost.Budget(usd=100)):
            ask()
            if depth > 1:
                run_away(ask, depth - 1, width)
            for _ in range(3):
                with contextlib.suppress(taskcost.BudgetExceeded):
                    ask()

    in_threads(width, sub_agent)


async def run_away_async(ask, depth=3, width=8):
    async def sub_agent(index):
        with contextlib.suppress(taskcost.BudgetExceeded):
            async with taskcost.branch(f"agent-{index}", budget=taskcost.Budget(usd=100)):
                await ask()
                if depth > 1:
                    await run_away_async(ask, depth - 1, width)
                for _ in range(3):
                    with contextlib.suppress(taskcost.BudgetExceeded):
                        await ask()

    await asyncio.gather(*map(sub_agent, range(width)))
