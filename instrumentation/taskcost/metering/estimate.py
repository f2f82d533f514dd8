"""Token counts for text that no provider has counted: a likely one for the books, and upper ones for a budget."""

from __future__ import annotations

import marshal
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

from taskcost.metering.exchange import Request, fields, is_array

CHARACTERS_PER_TOKEN = 4

_LIKELY_MEDIA_TOKENS = 1000
# An image is scaled down before it is counted. gpt-4o-mini counts 33 times the tokens, at a 33rd of the price.
_MOST_IMAGE_TOKENS, _MOST_MINI_IMAGE_TOKENS = 5000, 48_200
# What a provider wraps around a request, around each part of it, and adds as instructions on tools or a schema.
_PER_REQUEST, _PER_PART, _PER_TOOLBOX = 64, 3, 800
_TOOLBOX_KEYS = frozenset({"tools", "functions", "toolConfig", "response_format", "output_config", "output_format"})
_MEDIA_KEYS = frozenset({"data", "url", "image_url", "file_data", "bytes"})
_MAX_PARTS = 5_000_000  # ends the walk of a body that contains itself


@dataclass(slots=True, eq=False)
class Content:
    """All that a request's body holds. Media are apart, as the length of their base64 says nothing of their tokens."""

    root: Any
    texts: list[str]
    labels: list[Any]  # keys and numbers
    keys: set[Any]  # those below the top level
    images: list[Any]
    unseen: bool  # whether some of it has no bound: a document, a recording, or an iterator that must not be consumed
    likely_tokens: int
    most_tokens: int  # one for each byte of UTF-8, which no tokenizer exceeds
    overhead: int = 0
    per_image: int = 0
    tools: Content | None = None  # in the totals, but not in the collections


class Counted(NamedTuple):
    """A request, and its provider's count of the input."""

    content: Content
    tokens: int


# A call's budget and then its record both need its content, and one walk serves the two.
_walked: dict[int, tuple[Request, Content]] = {}
# Most of a request's parts are its tools' schemas, which seldom change, and are far quicker to compare than to walk.
_toolboxes: deque[Content] = deque(maxlen=8)


def tokens_in(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def likely_input_tokens(request: Request) -> int:
    _, content = _walked.pop(id(request), None) or (None, _measure(request))
    return content.likely_tokens


def content_of(request: Request) -> Content:
    content = _measure(request)
    _walked.clear()
    _walked[id(request)] = request, content
    return content


def bytes_added(content: Content, earlier: Content) -> int | None:
    """The most tokens by which a request can exceed an earlier one, or None unless it has only grown."""
    if content.tools is earlier.tools and content.images[: len(earlier.images)] == earlier.images:
        added = content.most_tokens - earlier.most_tokens
        if added >= 0 and (
            content.texts[: len(earlier.texts)] == earlier.texts or {*content.texts} >= {*earlier.texts}
        ):
            return added
    return None


def cautious_input_tokens(content: Content, earlier: Counted | None = None) -> int:
    """Slower than `most_tokens`, and closer. What `earlier` also held is taken at its provider's count."""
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

    Such a run counts 0.4 a letter and 0.6 for its start, and a space before it is free. Random letters merge less than
    words do, so it counts 1 more for each 8 letters, and for each 3 vowels or consonants in a row.
    """
    classes = _utf8(text).translate(_LETTER_CLASSES)
    shape = b"o" + classes.translate(_AS_LETTERS)
    letters, after_space = shape.count(b"l"), shape.count(b" l")
    runs = after_space + shape.count(b"ol")
    unwordlike = classes.count(b"ccc") + classes.count(b"vvv") + shape.count(b"l" * 8)
    return len(classes) - letters - after_space + unwordlike + (4 * letters + 6 * runs + 9) // 10


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _strings(content: Content) -> list[str]:
    return [*content.texts, *map(str, content.labels), *(_strings(content.tools) if content.tools else ())]


def _measure(request: Request) -> Content:
    body = request.body
    tools = _toolbox(body["tools"]) if "tools" in body else None
    content = _walk({**body, "tools": None} if tools else body)
    content.overhead = _PER_REQUEST if _TOOLBOX_KEYS.isdisjoint(body) else _PER_REQUEST + _PER_TOOLBOX
    if content.images:
        content.per_image = _MOST_MINI_IMAGE_TOKENS if "4o-mini" in (request.model or "") else _MOST_IMAGE_TOKENS
    content.most_tokens += content.overhead + content.per_image * len(content.images)
    if tools:
        content.tools = tools
        content.likely_tokens += tools.likely_tokens
        content.most_tokens += tools.most_tokens
    return content


def _toolbox(tools: Any) -> Content | None:
    try:
        for known in tuple(_toolboxes):
            if known.root == tools:
                return known
        snapshot = marshal.loads(marshal.dumps(tools))  # the caller may change its own
    except (ValueError, RecursionError):  # not plain data
        return None
    content = _walk(snapshot)
    _toolboxes.appendleft(content)
    return content


def _walk(root: Any) -> Content:
    nodes: list[Any] = [root]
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
        elif node is None:
            pass
        elif isinstance(node, (int, float)):
            numbers.append(node)
        elif isinstance(node, str):
            texts.append(node)
        elif isinstance(node, Mapping):
            nodes.append(dict(node))
        elif hasattr(kind, "__pydantic_fields__"):
            nodes.append({key: value for key, value in fields(node).items() if value is not None})
        elif is_array(node):
            nodes.extend(node)
        elif isinstance(node, Iterable) and not isinstance(node, Sized):
            unseen = True
    labels = list(chain.from_iterable(objects))
    keys = set(labels[len(root) :] if type(root) is dict else labels)
    images: list[Any] = []
    others = 0 if _MEDIA_KEYS.isdisjoint(keys) else _take_media(objects, texts, images)
    labels += map(str, numbers)
    try:
        labelling = "".join(labels)
    except TypeError:  # JSON also allows numbers as keys
        labelling = "".join(map(str, labels))
    text = "".join(texts)
    likely = tokens_in(len(text)) + _LIKELY_MEDIA_TOKENS * (len(images) + others)
    most = _size(text) + _size(labelling) + _PER_PART * len(nodes)
    return Content(root, texts, labels, keys, images, unseen or others > 0, likely, most)


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(_utf8(text))


def _take_media(objects: list[Any], texts: list[str], images: list[Any]) -> int:
    """Takes inline media out of `texts`, and puts the images in `images`. Returns how many others there are."""
    others: list[Any] = []
    for part in objects:
        for key in _MEDIA_KEYS.intersection(part):
            media_type = _media_type(part, key)
            if media_type is not None:
                (images if media_type.startswith("image") else others).append(part[key])
    taken = {id(media) for media in (*images, *others)}
    texts[:] = [text for text in texts if id(text) not in taken]
    return len(others)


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
