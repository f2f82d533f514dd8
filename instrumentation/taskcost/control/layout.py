"""Lays a request out with what changes least first, and marks where the provider should cache it."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from taskcost.control.prefixes import watch_prefixes
from taskcost.metering.exchange import fields

Api = Literal["anthropic", "openai", "openai-responses", "bedrock"]
type Block = dict[str, Any]

_TTLS = {"anthropic": ("5m", "1h"), "bedrock": ("5m", "1h"), "openai": ("30m",), "openai-responses": ("30m",)}
_UNMARKABLE = ("thinking", "redacted_thinking")


class _Parts(NamedTuple):
    model: str
    tools: list[Any]
    system: str
    context: list[str]
    messages: list[Any]
    volatile: str
    ttl: str | None


def stable_first(
    api: Api,
    model: str,
    *,
    tools: Iterable[Mapping[str, Any]] = (),
    system: str = "",
    context: str | Iterable[str] = (),
    messages: Iterable[Any] = (),
    volatile: str = "",
    ttl: str | None = None,
) -> dict[str, Any]:
    """Keyword arguments for the provider's call, in the order of this signature. What you pass is left unchanged.

    `context` is documents that last the task. `volatile` is text for this call alone, such as the time, and goes after
    everything that is cached. `ttl` is the provider's own, such as "1h". It also turns on `watch_prefixes`.
    """
    if api not in _TTLS:
        raise ValueError(f"unknown api {api!r:.40}: use one of {', '.join(_TTLS)}")
    if ttl not in (None, *_TTLS[api]):
        raise ValueError(f"the ttl for {api} must be {' or '.join(_TTLS[api])}, not {ttl!r:.40}")
    watch_prefixes()
    documents = [text for text in ([context] if isinstance(context, str) else context) if text]
    parts = _Parts(model, sorted(tools, key=_tool_name), system, documents, list(messages), volatile, ttl)
    if api.startswith("openai"):
        request = _openai(parts, responses=api == "openai-responses")
    else:
        request = _anthropic(parts) if api == "anthropic" else _bedrock(parts)
    return {name: value for name, value in request.items() if value}


def _tool_name(tool: Mapping[str, Any]) -> str:
    spec = tool.get("function") or tool.get("custom") or tool.get("toolSpec") or tool
    return str(spec.get("name") or spec.get("type"))


def _anthropic(parts: _Parts) -> Block:
    """Four markers are the most that a request may have, so any that the caller left are replaced."""
    marker = {"cache_control": {"type": "ephemeral"} | ({"ttl": parts.ttl} if parts.ttl else {})}

    def texts(items: Iterable[str]) -> list[Block]:
        return [{"type": "text", "text": text} for text in items if text]

    def unmarked(block: Any) -> Any:
        if isinstance(block, Mapping) and "cache_control" in block:
            return {name: value for name, value in block.items() if name != "cache_control"}
        return block

    def marked(blocks: list[Any]) -> list[Any]:
        for place in reversed(range(len(blocks))):
            block = blocks[place] if isinstance(blocks[place], Mapping) else blocks[place].to_dict()
            if block.get("type") not in _UNMARKABLE and not block.get("defer_loading"):
                return [*blocks[:place], {**block, **marker}, *blocks[place + 1 :]]
        return blocks

    messages = [
        turn if isinstance(turn["content"], str) else {**turn, "content": list(map(unmarked, turn["content"]))}
        for turn in parts.messages
    ]
    if messages:
        last = messages[-1]["content"]
        messages[-1] = {**messages[-1], "content": marked(texts([last]) if isinstance(last, str) else last)}
    if parts.context:
        messages.insert(0, {"role": "user", "content": marked(texts(parts.context))})
    if parts.volatile:
        messages.append({"role": "user", "content": parts.volatile})
    tools, system = marked(list(map(unmarked, parts.tools))), marked(texts([parts.system]))
    return {"model": parts.model, "tools": tools, "system": system, "messages": messages}


def _bedrock(parts: _Parts) -> Block:
    """Converse wants the roles to alternate, so what is added joins a user's turn where one is next to it."""
    point = {"cachePoint": {"type": "default"} | ({"ttl": parts.ttl} if parts.ttl else {})}
    turns = [
        (turn["role"], [block for block in turn["content"] if "cachePoint" not in block]) for turn in parts.messages
    ]
    if turns:
        turns[-1][1].append(point)
    if parts.context:
        turns.insert(0, ("user", [*({"text": text} for text in parts.context), point]))
    if parts.volatile:
        turns.append(("user", [{"text": parts.volatile}]))
    messages: list[Block] = []
    for role, content in turns:
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += content
        else:
            messages.append({"role": role, "content": content})
    return {
        "modelId": parts.model,
        "toolConfig": parts.tools and {"tools": parts.tools},
        "system": parts.system and [{"text": parts.system}, point],
        "messages": messages,
    }


def _openai(parts: _Parts, responses: bool) -> Block:
    """Older models cache any prefix unasked. From gpt-5.6 on, a prefix is cached only up to a breakpoint."""
    version = re.search(r"gpt-(\d+)(?:\.(\d+))?", parts.model)
    explicit = version is not None and (5, 6) <= (int(version[1]), int(version[2] or 0)) < (35, 0)  # Azure's gpt-35
    text_type = "input_text" if responses else "text"

    def marked(turn: Any) -> Any:
        """Only text that the model reads can take a breakpoint."""
        if not explicit or not isinstance(turn, Mapping) or (responses and turn.get("role") == "assistant"):
            return turn
        name = "output" if turn.get("type") == "function_call_output" else "content"
        content = turn.get(name)
        blocks = [{"type": text_type, "text": content}] if content and isinstance(content, str) else content
        if not isinstance(blocks, list) or not blocks or fields(blocks[-1]).get("type") != text_type:
            return turn
        return {**turn, name: [*blocks[:-1], {**fields(blocks[-1]), "prompt_cache_breakpoint": {"mode": "explicit"}}]}

    head = [("system", parts.system), ("user", "\n\n".join(parts.context))]
    messages = [*(marked({"role": role, "content": text}) for role, text in head if text), *parts.messages]
    if parts.volatile:  # or the provider's own breakpoint, at the very end, would be the conversation's only one
        messages[-1:] = [*map(marked, messages[-1:]), {"role": "user", "content": parts.volatile}]
    stable = json.dumps([parts.tools, parts.system], default=str).encode()
    return {
        "model": parts.model,
        "tools": parts.tools,
        "input" if responses else "messages": messages,
        "prompt_cache_key": hashlib.sha256(stable).hexdigest()[:32],
        "prompt_cache_options": explicit and parts.ttl and {"ttl": parts.ttl},
    }
