"""An application that calls one provider SDK in every basic way, on whichever version of it is installed.

Its arguments are the SDK's name and the URL of a `support.clouds.Cloud`.
"""

import asyncio
import contextlib
import json
import sys

import taskcost
from support.clouds import GEMINI, SONNET, aws_client, google_client
from support.provider import GPT, HELLO
from support.sdks import ASK_CLAUDE, ASK_GPT, each, got
from taskcost import faults

NAME, URL = sys.argv[1:]


async def openai(asynchronous, stream):
    from openai import AsyncOpenAI, OpenAI

    client = (AsyncOpenAI if asynchronous else OpenAI)(base_url=f"{URL}/v1", api_key="fake")
    await read(client.chat.completions.create(**ASK_GPT, max_tokens=300, stream=stream), stream)
    await read(client.responses.create(model=GPT, input="Hello", max_output_tokens=300, stream=stream), stream)


async def anthropic(asynchronous, stream):
    from anthropic import Anthropic, AsyncAnthropic

    client = (AsyncAnthropic if asynchronous else Anthropic)(base_url=URL, api_key="fake")
    await read(client.messages.create(**ASK_CLAUDE, stream=stream), stream)


async def google(asynchronous, stream):
    client = google_client(URL)
    models = client.aio.models if asynchronous else client.models
    generate = models.generate_content_stream if stream else models.generate_content
    await read(generate(model=GEMINI, contents="Hello"), stream)


async def bedrock(asynchronous, stream):
    opened = aws_client(URL, asynchronous=asynchronous)
    async with opened if asynchronous else contextlib.nullcontext(opened) as client:
        converse = client.converse_stream if stream else client.converse
        reply = await got(converse(modelId=SONNET, messages=[{"role": "user", "content": [{"text": "Hello"}]}]))
        await read(reply.get("stream"), stream)


async def litellm(asynchronous, stream):
    from litellm import acompletion, completion

    complete = acompletion if asynchronous else completion
    for ask in (ASK_GPT, ASK_CLAUDE | {"custom_llm_provider": "anthropic"}):
        reply = await got(complete(**ask | {"messages": list(HELLO)}, api_base=URL, api_key="fake", stream=stream))
        # Its streams offer both ways of reading, of which only one works.
        await read((chunk for chunk in reply) if stream and not asynchronous else reply, stream)


async def read(result, stream):
    reply = await got(result)
    if stream:
        assert await each(reply)


async def main(call):
    spent, refused = {}, []
    for way in ("sync plain", "sync streamed", "async plain", "async streamed"):
        how = way.startswith("async"), way.endswith("streamed")
        with taskcost.task(f"{NAME} {way}", budget=taskcost.Budget(usd=50)) as task:
            await call(*how)
            spent[way] = float(task.spent.usd)
        try:
            with taskcost.task(f"{NAME} {way} poor", budget=taskcost.Budget(usd=0.000001)):
                await call(*how)
        except taskcost.BudgetExceeded:
            refused.append(way)
    print(json.dumps({"spent": spent, "refused": refused, "faults": faults.counts}))


def stay_on_this_machine(event, arguments):
    """Some versions of litellm download a tokeniser."""
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise PermissionError(f"a test may not look up {arguments[0]}")


sys.addaudithook(stay_on_this_machine)
taskcost.instrument()
asyncio.run(main(globals()[NAME]))
assert taskcost.flush(60)
