"""A simulated Anthropic and OpenAI on loopback. It speaks their wire formats, with made-up answers and usage."""

import contextlib
import itertools
import json
import re
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from taskcost_demo.clock import Clocks
from taskcost_demo.world import Facts, facts

_POLICY_TOKENS, _TICKET_TOKENS, _TURN_TOKENS = 4200, 900, 9000
_OUTPUT_TOKENS_A_SECOND, _SHORT_REPLY_SECONDS = 90, 0.9


class _Simulation:
    def __init__(self, clocks: Clocks) -> None:
        self._clocks = clocks
        self._ids = itertools.count(1)
        self._reviews: Counter[int] = Counter()

    async def messages(self, request: web.Request) -> web.Response:
        body = await request.json()
        message = {"id": f"msg_{next(self._ids)}", "type": "message", "role": "assistant", "model": body["model"]}
        known, step = _facts_of(body), len(body["messages"]) // 2 + 1
        if body.get("stream"):
            self._clocks.spend(known.ticket.number, _SHORT_REPLY_SECONDS)
            return _streamed(message, "It is the second parcel.")
        if step >= known.calls_needed and step != known.leaves_at_step:
            block: dict[str, Any] = {"type": "text", "text": "A new parcel is on its way."}
        else:
            name = "find_shipment" if known.ambiguous and step == 1 else "carrier_api"
            arguments = {"chat_closed": step == known.leaves_at_step}
            block = {"type": "tool_use", "id": f"toolu_{step}", "name": name, "input": arguments}
        usage = {
            "input_tokens": 12,
            "cache_creation_input_tokens": _TICKET_TOKENS if step == 1 else _TURN_TOKENS,
            "cache_read_input_tokens": _POLICY_TOKENS + (step > 1) * (_TICKET_TOKENS + (step - 2) * _TURN_TOKENS),
            "output_tokens": 380 + (known.ticket.number * step) % 400,
        }
        self._clocks.spend(known.ticket.number, usage["output_tokens"] / _OUTPUT_TOKENS_A_SECOND)
        stop_reason = "end_turn" if block["type"] == "text" else "tool_use"
        return web.json_response(message | {"content": [block], "stop_reason": stop_reason, "usage": usage})

    async def chat(self, request: web.Request) -> web.Response:
        body = await request.json()
        known = _facts_of(body)
        self._clocks.spend(known.ticket.number, _SHORT_REPLY_SECONDS)
        self._reviews[known.ticket.number] += 1
        poor = known.first_answer_is_poor and self._reviews[known.ticket.number] == 1
        choice = {
            "index": 0,
            "finish_reason": "stop",
            "message": {"role": "assistant", "content": "no" if poor else "yes"},
        }
        return web.json_response(
            {
                "id": f"chatcmpl-{next(self._ids)}",
                "object": "chat.completion",
                "model": body["model"],
                "choices": [choice],
                "usage": {"prompt_tokens": 1100, "completion_tokens": 60, "total_tokens": 1160},
            }
        )


def _facts_of(body: dict[str, Any]) -> Facts:
    return facts(int(re.findall(r"Ticket (\d+)", body["messages"][0]["content"])[0]))


def _streamed(message: dict[str, Any], text: str) -> web.Response:
    events: list[dict[str, Any]] = [
        {
            "type": "message_start",
            "message": message | {"content": [], "usage": {"input_tokens": 9000, "output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 700}},
        {"type": "message_stop"},
    ]
    frames = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=frames, content_type="text/event-stream")


@contextlib.asynccontextmanager
async def simulated_provider(clocks: Clocks) -> AsyncIterator[str]:
    """Yields its base URL."""
    simulation, app = _Simulation(clocks), web.Application()
    app.router.add_post("/v1/messages", simulation.messages)
    app.router.add_post("/v1/chat/completions", simulation.chat)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
