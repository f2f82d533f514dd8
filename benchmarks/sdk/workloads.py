"""The calls that every contender meters: the real OpenAI and Anthropic clients, with no network under them."""

import itertools
import json
import sys
from functools import partial

import anthropic
import httpx2
import openai

from support import provider
from support.clouds import sse

SIZES = ("small", "large", "stream")
_SCHEMA = {
    "type": "object",
    "properties": {f"field_{n}": {"type": "string", "description": "What goes here."} for n in range(5)},
}
_TOOLS = [{"name": f"look_up_{n}", "description": "Looks up one record by its key. " * 3} for n in range(20)]


def _turns(count, words):
    return [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}." + " parcel" * words} for n in range(count)]


def workloads(stubbed):
    """A function for each SDK and size. Small is 2 messages, large is a loop with 20 tools, and a stream 200 chunks."""
    short = _turns(2, 3)
    gpt, claude = {"model": provider.GPT}, {"model": provider.CLAUDE, "max_tokens": 1024}
    functions = [{"type": "function", "function": tool | {"parameters": _SCHEMA}} for tool in _TOOLS]
    return _sized(
        "OpenAI",
        partial(_resource, openai, provider.chat, lambda client: client.chat.completions, stubbed),
        gpt | {"messages": short},
        gpt | {"tools": functions},
        gpt | {"messages": short, "stream": True, "stream_options": {"include_usage": True}},
    ) | _sized(
        "Anthropic",
        partial(_resource, anthropic, provider.messages, lambda client: client.messages, stubbed),
        claude | {"messages": short},
        claude | {"tools": [tool | {"input_schema": _SCHEMA} for tool in _TOOLS]},
        claude | {"messages": short, "stream": True},
    )


def _sized(name, resource_for, small, large, stream):
    whole, streaming = resource_for(small, stream)
    # A conversation of 60 messages on average. Sending one request again and again would flatter whoever remembers it.
    history = _turns(84, 56)
    loop = itertools.cycle([history[:count] for count in range(36, 85, 2)])
    calls = (
        lambda: whole.create(**small),
        lambda: whole.create(messages=next(loop), **large),
        lambda: drain(streaming.create(**stream)),
    )
    return {f"{name} {size}": call for size, call in zip(SIZES, calls, strict=True)}


def drain(stream):
    for _ in stream:
        pass


def _resource(sdk, answer, resource_of, stubbed, whole_request, stream_request):
    def client(content_type, content):
        def respond(request):
            return httpx2.Response(200, headers={"content-type": content_type}, content=content())

        kind = sdk.OpenAI if sdk is openai else sdk.Anthropic
        transport = httpx2.Client(transport=httpx2.MockTransport(respond))
        return resource_of(kind(api_key="fake", base_url="http://127.0.0.1:9", http_client=transport))

    body = json.dumps(answer(whole_request)).encode()
    frames = [sse(event) for event in answer(stream_request, words=["word "] * 200)]
    whole, streaming = client("application/json", lambda: body), client("text/event-stream", lambda: iter(frames))
    if stubbed:
        _stub(sdk, type(whole), whole.create(**whole_request), streaming.create(**stream_request))
    return whole, streaming


def _stub(sdk, resource, reply, recorded_stream):
    """Leaves only the SDK's outer shell: building the request and parsing the reply give ready-made objects."""
    chunks = list(recorded_stream)

    def request(client, cast_to, options, *, stream=False, stream_cls=None):
        return stream_cls(cast_to=cast_to, response=recorded_stream.response, client=client) if stream else reply

    def untransformed(body, *arguments, **options):
        return {key: value for key, value in body.items() if not isinstance(value, sdk.Omit | sdk.NotGiven)}

    sdk._base_client.SyncAPIClient.request = request
    sdk.Stream.__stream__ = lambda stream: (chunk for chunk in chunks)
    sys.modules[resource.__module__].maybe_transform = untransformed
