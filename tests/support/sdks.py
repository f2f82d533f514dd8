"""Drives the sync or the async OpenAI and Anthropic clients with one text, so that each test covers both."""

import asyncio
import contextlib
import functools
import inspect
import json
import sys

import pytest

from support.provider import CLAUDE, GPT, HELLO

ASK_GPT = {"model": GPT, "messages": HELLO}
ASK_CLAUDE = {"model": CLAUDE, "messages": HELLO, "max_tokens": 1024}


def both_ways(test):
    """Runs an async test twice. It is given `asynchronous`, and uses `got`, `each` and `within` on the clients."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        return asyncio.run(test(*args, **kwargs))

    return pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])(run)


async def got(result):
    return await result if inspect.isawaitable(result) else result


async def each(events, most=None):
    """The events of a stream: all of them, or the first few, leaving it open."""
    seen = []
    if hasattr(events, "__aiter__"):
        async for event in events:
            seen.append(event)
            if len(seen) == most:
                break
    else:
        for event in events:
            seen.append(event)
            if len(seen) == most:
                break
    return seen


@contextlib.asynccontextmanager
async def within(manager):
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context if hasattr(manager, "__aenter__") else stack.enter_context
        yield await got(enter(manager))


def answered_by(handler, asynchronous=False):
    """An HTTP client that opens no socket, so that an SDK can be given a real host's name."""
    import httpx2

    return (httpx2.AsyncClient if asynchronous else httpx2.Client)(transport=httpx2.MockTransport(handler))


def answering(answer, seen=None):
    """A handler for `answered_by` from a function of the request's body, as in `support.provider`."""
    import httpx2

    def handle(request):
        body = json.loads(request.content)
        if seen is not None:
            seen.append(body)
        reply = answer(body)
        if isinstance(reply, dict):
            return httpx2.Response(200, json=reply)
        events = "".join(f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n" for event in reply)
        return httpx2.Response(200, text=events, headers={"content-type": "text/event-stream"})

    return handle


def tokens(call):
    """Uncached input, cache writes, cache reads and output."""
    written, read = (call.get(f"gen_ai.usage.cache_{kind}.input_tokens", 0) for kind in ("write", "read"))
    return call["gen_ai.usage.input_tokens"] - written - read, written, read, call["gen_ai.usage.output_tokens"]


def cost(call):
    return call.get("taskcost.cost.usd"), call["taskcost.cost.source"]


def costs(recorded):
    return [cost(call) for call in recorded.calls if "taskcost.cost.source" in call]


def price_as_of(monkeypatch, moment):
    """Dates every record, and so its prices."""
    from taskcost.records import Record
    from taskcost_semconv.times import to_ns

    monkeypatch.setattr(sys.modules[Record.__module__], "time_ns", lambda: to_ns(moment))
