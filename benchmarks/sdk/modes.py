"""taskcost alone, through every other provider and way of calling, against a loopback server with delivery off.

python -m sdk.modes URL ROUNDS SECONDS_PER_BLOCK
"""

import asyncio
import gc
import json
import sys
from contextlib import AsyncExitStack

import anthropic
import litellm
import openai
from opentelemetry.sdk.trace import TracerProvider

import taskcost
from sdk.timing import Tally, microseconds_per_call
from sdk.workloads import drain
from support.clouds import GEMINI, SONNET, aws_client, google_client
from support.provider import CLAUDE, GPT, HELLO

UNMETERED = "boto3, a call that is not Bedrock's"


def modes(url, run, closing):
    def drained(opening, key=None):
        async def read():
            stream = await opening
            async for _ in stream[key] if key else stream:
                pass

        run(read())

    gpt, long_gpt = (openai.OpenAI(base_url=f"{url}/{path}", api_key="fake") for path in ("v1", "long"))
    async_gpt = run(closing.enter_async_context(openai.AsyncOpenAI(base_url=url, api_key="fake"))).chat.completions
    async_claude = run(closing.enter_async_context(anthropic.AsyncAnthropic(base_url=url, api_key="fake"))).messages
    google = google_client(url)
    async_google = run(closing.enter_async_context(google.aio)).models
    bedrock, lambdas = aws_client(url), aws_client(url, "lambda")
    async_bedrock = run(closing.enter_async_context(aws_client(url, asynchronous=True)))
    closing.push_async_callback(litellm.close_litellm_async_clients)
    chat, message = {"model": GPT, "messages": HELLO}, {"model": CLAUDE, "messages": HELLO, "max_tokens": 1024}
    generate = {"model": GEMINI, "contents": "Hello"}
    converse = {"modelId": SONNET, "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
    invoke = {"modelId": SONNET, "body": json.dumps({"messages": HELLO, "max_tokens": 1024})}
    deployment = {"model": f"anthropic/{CLAUDE}", "api_base": url, "api_key": "fake"}
    lite = deployment | {"messages": HELLO}
    router = litellm.Router(model_list=[{"model_name": "agent", "litellm_params": deployment}])
    return {
        "openai, async": lambda: run(async_gpt.create(**chat)),
        "openai, async stream": lambda: drained(async_gpt.create(**chat, stream=True)),
        "openai, Responses": lambda: gpt.responses.create(model=GPT, input="Hello"),
        "openai, Responses stream": lambda: drain(gpt.responses.create(model=GPT, input="Hello", stream=True)),
        "openai, stream of 20,000 chunks": lambda: drain(long_gpt.chat.completions.create(**chat, stream=True)),
        "anthropic, async": lambda: run(async_claude.create(**message)),
        "anthropic, async stream": lambda: drained(async_claude.create(**message, stream=True)),
        "google-genai": lambda: google.models.generate_content(**generate),
        "google-genai, stream": lambda: drain(google.models.generate_content_stream(**generate)),
        "google-genai, async": lambda: run(async_google.generate_content(**generate)),
        "google-genai, async stream": lambda: drained(async_google.generate_content_stream(**generate)),
        "google-genai, interactions": lambda: google.interactions.create(model=GEMINI, input="Hello"),
        "boto3, Converse": lambda: bedrock.converse(**converse),
        "boto3, ConverseStream": lambda: drain(bedrock.converse_stream(**converse)["stream"]),
        "boto3, InvokeModel": lambda: bedrock.invoke_model(**invoke)["body"].read(),
        "boto3, InvokeModel stream": lambda: drain(bedrock.invoke_model_with_response_stream(**invoke)["body"]),
        UNMETERED: lambdas.list_functions,
        "aiobotocore, Converse": lambda: run(async_bedrock.converse(**converse)),
        "aiobotocore, ConverseStream": lambda: drained(async_bedrock.converse_stream(**converse), "stream"),
        "litellm": lambda: litellm.completion(**lite),
        "litellm, stream": lambda: drain(litellm.completion(**lite, stream=True)),
        "litellm, async": lambda: run(litellm.acompletion(**lite)),
        "litellm, Router": lambda: router.completion("agent", HELLO),
    }


def main(url, rounds, seconds):
    tracer_provider, loop, closing = TracerProvider(), asyncio.new_event_loop(), AsyncExitStack()
    tally, flush, results = Tally(tracer_provider), tracer_provider.force_flush, {}
    with taskcost.task("T-1", type="benchmark"):
        for name, call in modes(url, loop.run_until_complete, closing).items():
            count = max(1, int(seconds * 1e6 / microseconds_per_call(call, 1, flush)))
            gc.collect()
            gc.freeze()
            results[name] = []
            for number in range(rounds):
                spent = {}
                for on in (number % 2 == 0, number % 2 == 1):
                    if on:
                        taskcost.instrument(tracer_provider=tracer_provider)
                    spent[on] = microseconds_per_call(call, count, flush)
                    taskcost.uninstrument()
                    tally.check(name, count + 1 if on and name != UNMETERED else 0)
                results[name].append([spent[False], spent[True] - spent[False]])
    loop.run_until_complete(closing.aclose())
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
