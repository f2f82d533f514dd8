"""Token counts for text that no provider has counted: a likely one for the books, and an upper one for a budget."""

from __future__ import annotations

import functools
from collections import Counter
from typing import TYPE_CHECKING, Any

from taskcost.metering.content import REMEMBERED_TOOLBOXES, Content, content_of, loaded_tokens
from taskcost.metering.exchange import Request
from taskcost.metering.images import Image, ImageRule
from taskcost.metering.parts import CHARACTERS_PER_TOKEN, IMAGES, PER_PART, Part, utf8, walk

if TYPE_CHECKING:
    from taskcost.context.state import Run

_LEAST_PER_BYTE = 0.4  # tokens that `cautious_tokens` gives any text
_GLANCED_TEXTS = 32


def tokens_in(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def likely_input_tokens(request: Request, run: Run | None = None) -> int:
    return tokens_in(content_of(request, run).characters if request.characters is None else request.characters)


def cautious_input_tokens(content: Content, earlier: Content | None = None) -> int:
    """Slower than `most_tokens`, and closer. What an earlier request also held is taken at its provider's count."""
    settings, rule = content.settings, content.settings.images
    if content.earlier_count and not content.dropped_tokens:
        return content.earlier_count + _tokens_of(*_pieces(content.walked), rule)
    texts, images = _pieces_but_tools(content)
    tool_length, tool_tokens = _size_of_tools(settings.tools, rule)
    if earlier and settings.overhead <= earlier.settings.overhead:
        before, earlier_images = _pieces_but_tools(earlier)
        tool_texts, tool_images = _changed_tools(settings.tools, earlier.settings.tools)
        added = _beyond(texts, before) + tool_texts
        kept = _length(texts) + tool_length - _length(added)
        if 2 * kept > _length(before) + _size_of_tools(earlier.settings.tools, rule)[0]:  # most of it is still there
            new_images = _beyond(images, earlier_images) + tool_images
            return earlier.counted + loaded_tokens(settings, added) + _tokens_of(added, new_images, rule)
    return settings.overhead + tool_tokens + _tokens_of(texts, images, rule)


def is_surely_covered(tokens: int, content: Content, earlier: Content | None) -> bool:
    """Whether `cautious_input_tokens` must come to this many. It reads no text, and says no where it cannot tell."""
    if content.traits & IMAGES and content.settings.images.keeps_size:
        return False
    if tokens > _LEAST_PER_BYTE * content.most_tokens and (content.dropped_tokens or not content.earlier_count):
        return False
    if not earlier:
        return True
    # It may be taken at the earlier count and its new text, of which there must be this many bytes.
    wanted = (tokens - earlier.counted) / _LEAST_PER_BYTE
    if wanted <= 0 or wanted <= content.most_tokens - earlier.most_tokens:
        return True
    if earlier.is_whole:
        before = earlier.walked.texts
        for text in content.walked.texts[:-_GLANCED_TEXTS:-1]:
            if text not in before and (wanted := wanted - len(text)) <= 0:
                return True
    return False


def _letter_class(byte: int) -> str:
    classes = {"v": "aeiou", "c": "bcdfghlmnprstwy", " ": " "}
    return next((name for name, members in classes.items() if chr(byte) in members), "o")


_LETTER_CLASSES = "".join(map(_letter_class, range(256))).encode()
_AS_LETTERS = bytes.maketrans(b"vc", b"ll")


def cautious_tokens(text: str) -> int:
    """A token for each byte, but for runs of common lower-case letters, which every tokenizer merges.

    Such a run counts 0.4 a letter and 0.6 for its start, and a space before it is free. Random letters merge less than
    words do, so it counts 1 more for each 8 letters, and for each 3 vowels or consonants in a row.
    """
    classes = utf8(text).translate(_LETTER_CLASSES)
    shape = b"o" + classes.translate(_AS_LETTERS)
    letters, after_space = shape.count(b"l"), shape.count(b" l")
    runs = after_space + shape.count(b"ol")
    unwordlike = classes.count(b"ccc") + classes.count(b"vvv") + shape.count(b"l" * 8)
    return len(classes) - letters - after_space + unwordlike + (4 * letters + 6 * runs + 9) // 10


def _pieces(part: Part) -> tuple[list[str], list[Image]]:
    return [*part.texts, *map(str, part.keys), *part.numbers], part.images


def _pieces_but_tools(content: Content) -> tuple[list[str], list[Image]]:
    """Tools are many small pieces that seldom change, so they are not compared or read with the rest."""
    settings = content.settings
    if content.is_whole:
        return _pieces(content.walked)
    return _pieces(walk([{**settings.copy, "tools": None} if settings.tools else settings.copy, content.turns]))


def _changed_tools(tools: Part | None, earlier: Part | None) -> tuple[list[str], list[Image]]:
    """Each is new as a whole, since one flag can decide whether its provider counts it."""
    if not tools or tools is earlier:
        return [], []
    known = set(map(repr, (earlier and earlier.copy) or ()))
    return _pieces(walk([tool for tool in tools.copy or () if repr(tool) not in known]))


@functools.lru_cache(REMEMBERED_TOOLBOXES)
def _size_of_tools(tools: Part | None, rule: ImageRule) -> tuple[int, int]:
    """In characters, and in cautious tokens."""
    if not tools:
        return 0, 0
    texts, images = _pieces(tools)
    return _length(texts), _tokens_of(texts, images, rule) + 1  # and the break that joins them to the rest


def _tokens_of(texts: list[str], images: list[Image], rule: ImageRule) -> int:
    return cautious_tokens("\n".join(texts)) + (PER_PART - 1) * len(texts) + sum(map(rule.tokens_of, images))


def _beyond(pieces: list[Any], earlier: list[Any]) -> list[Any]:
    return list((Counter(pieces) - Counter(earlier)).elements())


def _length(texts: list[str]) -> int:
    return sum(map(len, texts))
