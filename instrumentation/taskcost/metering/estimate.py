"""Token counts for text that no provider has counted."""

from __future__ import annotations

from typing import Any

from taskcost.metering.exchange import Request

CHARACTERS_PER_TOKEN = 4


def likely_input_tokens(request: Request) -> int:
    return tokens_in(_characters(request.body))


def tokens_in(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def _characters(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_characters, value.values()))
    return sum(map(_characters, value)) if isinstance(value, list | tuple) else 0
