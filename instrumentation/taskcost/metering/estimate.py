"""Token counts for text that no provider has counted: a likely one for the books, and upper ones for a budget."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from taskcost.metering.exchange import Request, fields

CHARACTERS_PER_TOKEN = 4

_LIKELY_MEDIA_TOKENS = 1000
# An image is scaled down before it is counted. gpt-4o-mini counts 33 times the tokens, at a 33rd of the price.
_MOST_IMAGE_TOKENS, _MOST_MINI_IMAGE_TOKENS = 5000, 48_200
# What a provider wraps around a request, around each part of it, and adds as instructions on tools or a schema.
_PER_REQUEST, _PER_PART, _PER_TOOLBOX = 64, 3, 800
_TOOLBOX_KEYS = frozenset({"tools", "functions", "toolConfig", "response_format", "output_config", "output_format"})
_MEDIA_KEYS = frozenset({"data", "url", "image_url", "file_data", "bytes"})
_MAX_PARTS = 5_000_000  # ends the walk of a body that contains itself


class Content(NamedTuple):
    """All that a request's body holds. Media are apart, as the length of their base64 says nothing of their tokens."""

    texts: list[str]
    keys: list[Any]
    numbers: list[Any]
    images: list[Any]
    other_media: int
    unseen: bool  # whether some of it has no bound: a document, a recording, or an iterator that must not be consumed
    parts: int
    overhead: int
    per_image: int


class Counted(NamedTuple):
    """A request, and its provider's count of the input."""

    content: Content
    tokens: int


# A call's budget and then its record both need its content, and one walk serves the two.
_walked: dict[int, tuple[Request, Content]] = {}


def tokens_in(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def likely_input_tokens(request: Request) -> int:
    _, content = _walked.pop(id(request), None) or (None, _walk(request))
    return tokens_in(sum(map(len, content.texts))) + _LIKELY_MEDIA_TOKENS * (len(content.images) + content.other_media)


def content_of(request: Request) -> Content:
    content = _walk(request)
    _walked.clear()
    _walked[id(request)] = request, content
    return content


def most_input_tokens(content: Content) -> int:
    """A token for each byte of UTF-8, which no tokenizer exceeds."""
    try:
        keys = "".join(content.keys)
    except TypeError:  # JSON also allows numbers as keys
        keys = "".join(map(str, content.keys))
    size = 0
    for text in ("".join(content.texts), keys, "".join(map(str, content.numbers))):
        size += len(text) if text.isascii() else len(_utf8(text))
    return size + _PER_PART * content.parts + content.overhead + content.per_image * len(content.images)


def cautious_input_tokens(content: Content, earlier: Counted | None = None) -> int:
    """Slower than `most_input_tokens`, and closer. What `earlier` also held is taken at its provider's count."""
    texts, images, known = _strings(content), content.images, content.overhead
    if earlier and content.overhead <= earlier.content.overhead:
        before = _strings(earlier.content)
        added = list((Counter(texts) - Counter(before)).elements())
        if 2 * (sum(map(len, texts)) - sum(map(len, added))) > sum(map(len, before)):  # most of it is still there
            texts, known = added, earlier.tokens
            images = list((Counter(images) - Counter(earlier.content.images)).elements())
    return known + cautious_tokens("\n".join(texts)) + (_PER_PART - 1) * len(texts) + content.per_image * len(images)


def _letter_class(byte: int) -> str:
    classes = {"v": "aeiou", "c": "bcdfghlmnprstwy", " ": " "}
    return next((name for name, members in classes.items() if chr(byte) in members), "o")


_LETTER_CLASSES = "".join(map(_letter_class, range(256))).encode()
_AS_LETTERS = bytes.maketrans(b"vc", b"ll")


def cautious_tokens(text: str) -> int:
    """A token for each byte, but for runs of common lower-case letters, which every tokenizer merges.

    Such a run counts 0.4 a letter, 0.6 for its start, and 1 for each three vowels or consonants in a row, which
    random letters are full of. A space before it is free.
    """
    classes = _utf8(text).translate(_LETTER_CLASSES)
    shape = b"o" + classes.translate(_AS_LETTERS)
    letters, after_space = shape.count(b"l"), shape.count(b" l")
    runs, clusters = after_space + shape.count(b"ol"), classes.count(b"ccc") + classes.count(b"vvv")
    return len(classes) - letters - after_space + clusters - (-(4 * letters + 6 * runs) // 10)


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _strings(content: Content) -> list[str]:
    return [*content.texts, *map(str, content.keys), *map(str, content.numbers)]


def _walk(request: Request) -> Content:
    nodes: list[Any] = [request.body]
    texts: list[str] = []
    objects: list[Any] = []
    numbers: list[Any] = []
    unseen = False
    for node in islice(nodes, _MAX_PARTS):
        kind = type(node)
        if kind is str:
            texts.append(node)
        elif kind is dict:
            objects.append(node)
            nodes += node.values()
        elif kind is list:
            nodes += node
        elif isinstance(node, int | float):
            numbers.append(node)
        elif isinstance(node, str):
            texts.append(node)
        elif isinstance(node, Mapping):
            nodes.append(dict(node))
        elif isinstance(node, list | tuple):
            nodes += node
        elif hasattr(kind, "__pydantic_fields__"):
            nodes.append({key: value for key, value in fields(node).items() if value is not None})
        else:
            unseen = unseen or isinstance(node, Iterator)
    keys = list(chain.from_iterable(objects))
    images, others = _take_media(objects, texts) if not _MEDIA_KEYS.isdisjoint(keys) else ([], 0)
    overhead = _PER_REQUEST if _TOOLBOX_KEYS.isdisjoint(request.body) else _PER_REQUEST + _PER_TOOLBOX
    per_image = _MOST_MINI_IMAGE_TOKENS if images and "4o-mini" in (request.model or "") else _MOST_IMAGE_TOKENS
    return Content(texts, keys, numbers, images, others, unseen or others > 0, len(nodes), overhead, per_image)


def _take_media(objects: list[Any], texts: list[str]) -> tuple[list[Any], int]:
    """Takes inline media out of `texts`. Returns the images, and how many others there are."""
    images, others = [], []
    for part in objects:
        for key in _MEDIA_KEYS.intersection(part):
            media_type = _media_type(part, key)
            if media_type is not None:
                (images if media_type.startswith("image") else others).append(part[key])
    taken = {id(media) for media in (*images, *others)}
    texts[:] = [text for text in texts if id(text) not in taken]
    return images, len(others)


def _media_type(part: Mapping[str, Any], key: str) -> str | None:
    """In the shapes of OpenAI, Anthropic, Gemini and Bedrock. Base64 that the model is to read as text is not media."""
    value = part[key]
    if isinstance(value, bytes):
        is_image = value.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8")) or value[8:12] == b"WEBP"
        return "image" if is_image else "file"
    if not isinstance(value, str):
        return None
    if key != "data":
        return value[5:30] if value.startswith("data:") and ";base64," in value[:100] else None
    if part.get("type") == "base64" or "mimeType" in part or "mime_type" in part:
        return str(part.get("media_type") or part.get("mimeType") or part.get("mime_type"))
    return "audio" if part.keys() == {"data", "format"} else None
