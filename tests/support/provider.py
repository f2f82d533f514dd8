"""A loopback server that answers the real OpenAI and Anthropic clients, with the same usage every time by default."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GPT, CLAUDE = "gpt-4o-2024-08-06", "claude-haiku-4-5-20251001"
GPT_USD, CLAUDE_USD = 0.0035, 0.002475
HELLO = [{"role": "user", "content": "Hello"}]
CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 200,
    "total_tokens": 1200,
    "prompt_tokens_details": {"cached_tokens": 800},
    "completion_tokens_details": {"reasoning_tokens": 50},
}
RESPONSES_USAGE = {
    "input_tokens": 1000,
    "output_tokens": 200,
    "total_tokens": 1200,
    "input_tokens_details": {"cached_tokens": 800},
    "output_tokens_details": {"reasoning_tokens": 50},
}
CLAUDE_USAGE = {
    "input_tokens": 100,
    "output_tokens": 200,
    "cache_read_input_tokens": 2000,
    "cache_creation_input_tokens": 700,
    "cache_creation": {"ephemeral_5m_input_tokens": 300, "ephemeral_1h_input_tokens": 400},
}
WORDS = ("one ", "two ", "three")


def chat(body, usage=CHAT_USAGE, words=WORDS, finish_reason="stop"):
    head = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}
    if not body.get("stream"):
        message = {"role": "assistant", "content": "".join(words)}
        choice = {"index": 0, "finish_reason": finish_reason, "message": message}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    choices = [{"index": 0, "delta": {"role": "assistant", "content": word}} for word in words]
    choices[-1]["finish_reason"] = finish_reason
    last = [head | {"choices": [], "usage": usage}] if body.get("stream_options", {}).get("include_usage") else []
    return [*(head | {"choices": [choice]} for choice in choices), *last]


def responses(body, usage=RESPONSES_USAGE, words=WORDS):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"]}
    part = {"type": "output_text", "text": "", "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": []}
    output = [item | {"content": [part | {"text": "".join(words)}]}]
    whole = head | {"status": "completed", "output": output, "usage": usage}
    if not body.get("stream"):
        return whole
    at = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    return [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.content_part.added", "part": part, **at},
        *({"type": "response.output_text.delta", "delta": word, "logprobs": [], **at} for word in words),
        {"type": "response.completed", "response": whole},
    ]


def messages(body, usage=CLAUDE_USAGE, words=WORDS, stop_reason="end_turn"):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body.get("model", CLAUDE)}
    if not body.get("stream"):
        return head | {
            "content": [{"type": "text", "text": "".join(words)}],
            "stop_reason": stop_reason,
            "usage": usage,
        }
    final = {"output_tokens": usage["output_tokens"]}
    return [
        {"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}} for word in words),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": final},
        {"type": "message_stop"},
    ]


def embeddings(body):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    return {
        "object": "list",
        "model": body["model"],
        "data": data,
        "usage": {"prompt_tokens": 1000, "total_tokens": 1000},
    }


def standard_answer(path, body):
    name = path.partition("?")[0].rpartition("/")[2]
    return {"completions": chat, "responses": responses, "messages": messages, "embeddings": embeddings}[name](body)


class Provider(ThreadingHTTPServer):
    """Set `answer(path, body)` to return a dict, an iterable of stream events, or (status, dict)."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.answer, self.seen = f"http://127.0.0.1:{self.server_port}", standard_answer, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # a client that hangs up mid-stream

    def openai(self, asynchronous=False, **options):
        import openai

        client = openai.AsyncOpenAI if asynchronous else openai.OpenAI
        return client(**{"base_url": f"{self.url}/v1", "api_key": "fake", "max_retries": 0} | options)

    def anthropic(self, asynchronous=False, **options):
        import anthropic

        client = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        return client(**{"base_url": self.url, "api_key": "fake", "max_retries": 0} | options)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers.get("content-length") or 0))
        body = json.loads(sent) if "json" in self.headers.get("content-type", "") and sent else {}
        self.server.seen.append({"path": self.path, "body": body, "headers": dict(self.headers)})
        answer = self.server.answer(self.path, body)
        status, answer = answer if isinstance(answer, tuple) else (200, answer)
        self.send_response(status)
        self.send_header("content-type", "application/json" if isinstance(answer, dict) else "text/event-stream")
        self.end_headers()
        if isinstance(answer, dict):
            self.wfile.write(json.dumps(answer).encode())
            return
        for event in answer:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if "completions" in self.path:
            self.wfile.write(b"data: [DONE]\n\n")

    do_GET = do_POST

    def log_message(self, *arguments):
        pass
