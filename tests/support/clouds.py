"""A loopback server that answers google-genai, Bedrock and litellm, with the same usage every time by default."""

import base64
import json
import struct
import threading
import zlib
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from support import provider
from support.provider import WORDS

GEMINI, SONNET = "gemini-2.5-flash", "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
# 200 in at $0.30, 800 cached at $0.03 and 200 out at $2.50; 100 in at $3, 700 written at $3.75, 2,000 read at $0.30
# and 200 out at $15.
GEMINI_USD, SONNET_USD = 0.000584, 0.006525
GEMINI_USAGE = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 800,
    "candidatesTokenCount": 150,
    "thoughtsTokenCount": 50,
    "totalTokenCount": 1200,
}
INTERACTION_USAGE = {
    "total_input_tokens": 1000,
    "total_cached_tokens": 800,
    "total_output_tokens": 150,
    "total_thought_tokens": 50,
}
CONVERSE_USAGE = {
    "inputTokens": 100,
    "cacheWriteInputTokens": 700,
    "cacheReadInputTokens": 2000,
    "outputTokens": 200,
    "totalTokens": 3000,
}
INVOKE_HEADERS = {
    "x-amzn-bedrock-input-token-count": "100",
    "x-amzn-bedrock-cache-write-input-token-count": "700",
    "x-amzn-bedrock-cache-read-input-token-count": "2000",
    "x-amzn-bedrock-output-token-count": "200",
}
INVOCATION_METRICS = {
    "inputTokenCount": 100,
    "cacheWriteInputTokenCount": 700,
    "cacheReadInputTokenCount": 2000,
    "outputTokenCount": 200,
}
FIVE_MINUTE_USAGE = {key: value for key, value in provider.CLAUDE_USAGE.items() if key != "cache_creation"}


class Answer(NamedTuple):
    """A dict is sent as JSON. Anything else is a stream of events: dicts go as SSE, and bytes as they are."""

    body: dict | Iterable
    status: int = 200
    headers: dict | None = None


def generation(usage=GEMINI_USAGE, parts=({"text": "one two three"},), model=GEMINI, **candidate):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "finishReason": "STOP"} | candidate
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model, "responseId": "gen-1"}


def generation_events(words=WORDS, **last):
    so_far = {"promptTokenCount": 1000, "totalTokenCount": 1000}
    head = [generation(so_far, [{"text": word}], finishReason=None) for word in words[:-1]]
    return [*head, generation(parts=[{"text": words[-1]}], **last)]


def interaction(**changes):
    steps = [{"type": "model_output", "content": [{"type": "text", "text": "one two three"}]}]
    return {"id": "int-1", "status": "completed", "model": GEMINI, "steps": steps, "usage": INTERACTION_USAGE} | changes


def interaction_events(words=WORDS, **last):
    return [
        {"event_type": "interaction.created", "interaction": interaction(status="in_progress", usage=None, steps=[])},
        *({"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": word}} for word in words),
        {"event_type": "interaction.completed", "interaction": interaction(**last)},
    ]


def conversation(**changes):
    output = {"message": {"role": "assistant", "content": [{"text": "one two three"}]}}
    return {"output": output, "stopReason": "end_turn", "usage": CONVERSE_USAGE, "metrics": {"latencyMs": 1}} | changes


def frame(name, payload, kind="event"):
    """One message of an AWS event stream."""
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
        for key, value in {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + zlib.crc32(prelude).to_bytes(4) + headers + body
    return message + zlib.crc32(message).to_bytes(4)


def converse_frames(words=WORDS, stop_reason="end_turn", **metadata):
    return [
        frame("messageStart", {"role": "assistant"}),
        *(frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}}) for word in words),
        frame("messageStop", {"stopReason": stop_reason}),
        frame("metadata", {"usage": CONVERSE_USAGE, "metrics": {"latencyMs": 1}} | metadata),
    ]


def invoke_frames(chunks=None, words=WORDS, usage=FIVE_MINUTE_USAGE):
    *chunks, last = chunks or provider.messages({"stream": True}, usage, words)
    chunks.append(last | {"amazon-bedrock-invocationMetrics": INVOCATION_METRICS})
    return [frame("chunk", {"bytes": base64.b64encode(json.dumps(chunk).encode()).decode()}) for chunk in chunks]


def standard_answer(path, body, words=WORDS):
    answers = {
        "generateContent": generation,
        "streamGenerateContent": lambda: generation_events(words),
        "interactions": lambda: interaction_events(words) if body.get("stream") else interaction(),
        "converse": conversation,
        "converse-stream": lambda: converse_frames(words),
        "invoke": lambda: Answer(provider.messages({}, FIVE_MINUTE_USAGE), headers=INVOKE_HEADERS),
        "invoke-with-response-stream": lambda: invoke_frames(words=words),
        "completions": lambda: provider.chat(body, words=words),
        "responses": lambda: provider.responses(body, words=words),
        "messages": lambda: provider.messages(body, words=words),
        "embeddings": lambda: provider.embeddings(body),
    }
    return answers.get(path.partition("?")[0].replace(":", "/").rpartition("/")[2], dict)()


class Cloud(ThreadingHTTPServer):
    """Set `answer(path, body)` to return an `Answer`, or just its body."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.answer, self.seen = f"http://127.0.0.1:{self.server_port}", standard_answer, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # a client that hangs up mid-stream

    def answer_with(self, *answers):
        """One for each request, in turn; the last is repeated."""
        waiting = list(answers)
        self.answer = lambda path, body: waiting.pop(0) if len(waiting) > 1 else waiting[0]


def google_client(url, vertexai=False, **options):
    from google import genai

    return genai.Client(vertexai=vertexai, api_key="fake", http_options={"base_url": url} | options)


def aws_client(url, service="bedrock-runtime", asynchronous=False, attempts=1, **config):
    """A botocore client, or the async context manager of an aiobotocore one."""
    if asynchronous:
        from aiobotocore.config import AioConfig as Config
        from aiobotocore.session import get_session
    else:
        from botocore.config import Config
        from botocore.session import get_session
    if asynchronous not in _aws_sessions:
        _aws_sessions[asynchronous] = get_session()
    return _aws_sessions[asynchronous].create_client(
        service,
        endpoint_url=url,
        region_name="us-east-1",
        aws_access_key_id="fake",
        aws_secret_access_key="fake",
        config=Config(retries={"total_max_attempts": attempts}, proxies={}, **config),
    )


_aws_sessions = {}  # each takes a while to load its service models


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        sent = self.rfile.read(int(self.headers.get("content-length") or 0))
        body = json.loads(sent) if sent.startswith(b"{") else {}
        self.server.seen.append(body)
        answer = self.server.answer(self.path, body)
        content, status, headers = answer if isinstance(answer, Answer) else Answer(answer)
        self.send_response(status)
        kind = "application/json" if isinstance(content, dict) else "text/event-stream"
        for name, value in ({"content-type": kind, "transfer-encoding": "chunked"} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        pieces = [json.dumps(content).encode()] if isinstance(content, dict) else map(_encoded, content)
        for piece in [b"".join(pieces)] if isinstance(content, list) else pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


def _encoded(event):
    return event if isinstance(event, bytes) else sse(event)


def sse(event):
    name = event.get("type") or event.get("event_type")
    return (f"event: {name}\n" * bool(name) + f"data: {json.dumps(event)}\n\n").encode()
