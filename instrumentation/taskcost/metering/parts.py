"""One walk through a piece of a request's body: what it holds, and a copy to compare later requests with."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from itertools import chain
from typing import Any

from taskcost.metering.exchange import fields, is_array
from taskcost.metering.images import Image

CHARACTERS_PER_TOKEN = 4
PER_PART = 3  # the tokens that a provider wraps around each value

# A part's traits, as bits. UNSEEN is input with no bound: a document, a recording, or an iterator, which is not read.
UNSEEN, CACHED, CACHED_LONG, IMAGES = 1, 2, 4, 8

_CACHE_MARKERS = frozenset({"cache_control", "cachePoint"})
_LONG_LIFETIMES = frozenset({"1h", "12h"})
_MEDIA_KEYS = frozenset({"data", "url", "image_url", "file_data", "bytes"})
# A tool's arguments and results in JSON, which the model reads as text whatever their shape. So is a named "input".
_FREE_FORM_KEYS = frozenset({"args", "arguments", "response", "json"})
_TELLING_KEYS = _CACHE_MARKERS | _MEDIA_KEYS | {"ttl"}
_LIKELY_MEDIA_CHARACTERS = 1000 * CHARACTERS_PER_TOKEN


@dataclass(slots=True, eq=False)
class Part:
    """Media are apart from the texts, as the length of their base64 says nothing of their tokens."""

    copy: Any  # of every object and array, since the caller may change its own
    texts: list[str]
    keys: list[Any]
    distinct_keys: set[Any]
    numbers: list[str]
    images: list[Image]
    traits: int
    characters: int
    most_tokens: int  # but for the images: one for each byte of UTF-8, which no tokenizer exceeds


def walk(root: list[Any] | dict[Any, Any]) -> Part:
    """The root itself is not counted, so that the sizes of an array's slices add up to its own."""
    texts: list[str] = []
    objects: list[Any] = []
    others: list[Any] = []
    try:
        copy, traits = _copied(root, texts, objects, others), 0
    except RecursionError:  # it contains itself
        copy, traits = None, UNSEEN
    values = len(texts) + len(objects) + len(others) - 1
    keys, media = [*chain.from_iterable(objects)], 0
    images: list[Image] = []
    numbers: list[str] = []
    if not _TELLING_KEYS.isdisjoint(distinct := set(keys)):
        traits |= _cache_traits(objects, distinct)
        if not _MEDIA_KEYS.isdisjoint(distinct) and (media := _take_media(objects, texts, images)) > len(images):
            traits |= UNSEEN
        if images:
            traits |= IMAGES
    for other in others:
        if other is not None:
            if isinstance(other, (int, float)):
                numbers.append(str(other))
            elif isinstance(other, Iterable) and not isinstance(other, Sized):
                traits |= UNSEEN
    try:
        labels = "".join(keys + numbers)
    except TypeError:  # JSON also allows numbers as keys
        labels = "".join(map(str, keys + numbers))
    characters = len(text := "".join(texts))
    size = characters + len(labels) if text.isascii() and labels.isascii() else len(utf8(text + labels))
    characters += _LIKELY_MEDIA_CHARACTERS * media
    return Part(copy, texts, keys, distinct, numbers, images, traits, characters, size + PER_PART * values)


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _copied(node: Any, texts: list[str], objects: list[Any], others: list[Any]) -> Any:
    """Each value goes into one of the three lists. An array goes in as None."""
    kind = type(node)
    if kind is dict:
        objects.append(node := node.copy())
        slots = node.items()
    elif kind is list:
        others.append(None)
        slots = enumerate(node := node.copy())
    elif node is None or kind is int:
        others.append(node)
        return node
    elif isinstance(node, Mapping):
        return _copied(dict(node), texts, objects, others)
    elif hasattr(kind, "__pydantic_fields__"):
        return _copied({key: value for key, value in fields(node).items() if value is not None}, texts, objects, others)
    elif is_array(node):
        copy = _copied(list(node), texts, objects, others)
        return tuple(copy) if kind is tuple else copy
    else:
        (texts if isinstance(node, str) else others).append(node)
        return node
    for slot, value in slots:
        if type(value) is str:
            texts.append(value)
        else:
            node[slot] = _copied(value, texts, objects, others)
    return node


def _cache_traits(objects: list[Any], keys: set[Any]) -> int:
    is_long = "ttl" in keys and any(
        isinstance(ttl := part.get("ttl"), str) and ttl in _LONG_LIFETIMES for part in objects
    )
    return (0 if _CACHE_MARKERS.isdisjoint(keys) else CACHED) | (CACHED_LONG if is_long else 0)


def _take_media(objects: list[Any], texts: list[str], images: list[Image]) -> int:
    """Takes inline media out of `texts`, and puts the images in `images`. Returns how many there are of all kinds."""
    found = [
        (part, part[key], media_type)
        for part in objects
        for key in _MEDIA_KEYS.intersection(part)
        if (media_type := _media_type(part, key)) is not None
    ]
    if not found:
        return 0
    as_text = _free_form_ids(objects)
    found = [media for media in found if id(media[0]) not in as_text]
    images += (Image(data, str(part.get("detail"))) for part, data, kind in found if kind.startswith("image"))
    to_take, kept = Counter(id(data) for _, data, _ in found), []
    for text in texts:  # one string can be both an image and a tool's result
        if to_take.get(id(text)):
            to_take[id(text)] -= 1
        else:
            kept.append(text)
    texts[:] = kept
    return len(found)


def _free_form_ids(objects: list[Any]) -> set[int]:
    """Of the objects and arrays in a tool's arguments or result."""
    pending = [part[key] for part in objects for key in _FREE_FORM_KEYS.intersection(part)]
    pending += [part["input"] for part in objects if "name" in part and "input" in part]
    ids: set[int] = set()
    while pending:
        if type(node := pending.pop()) in (dict, list, tuple) and id(node) not in ids:
            ids.add(id(node))
            pending += node.values() if type(node) is dict else node
    return ids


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
