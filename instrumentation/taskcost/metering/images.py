"""The most tokens that an inline image can be billed at."""

import base64
import functools
import io
import math
import re
from typing import NamedTuple

# An image is scaled down before it is counted. gpt-4o-mini counts 33 times the tokens, at a 33rd of the price.
_SCALED_TOKENS = 5000
# From gpt-5.4 on, OpenAI may keep an image's size: up to 10,000 patches, and from gpt-5.6 on up to 30,000.
_PATCH_PIXELS, _TOKENS_PER_PATCH = 32, 1.2
_HEADER_CHARACTERS = 400_000  # of base64, which leaves a photograph room for its thumbnail and colour profile


class Image(NamedTuple):
    data: str | bytes
    detail: str  # how closely the model is asked to look


class ImageRule(NamedTuple):
    most_tokens: int
    keeps_size: bool = False

    def tokens_of(self, image: Image) -> int:
        """Closer than `most_tokens`, and slower."""
        if not self.keeps_size:
            return self.most_tokens
        if image.detail in ("low", "high"):
            return _SCALED_TOKENS
        patches = _patches(image.data)
        return min(self.most_tokens, max(_SCALED_TOKENS, _tokens(patches))) if patches else self.most_tokens


def _tokens(patches: int) -> int:
    return math.ceil(patches * _TOKENS_PER_PATCH) + 1  # the provider's rounding can add one


_RULES = {
    r"4o-mini": ImageRule(48_200),
    r"gpt-5\.[45]\b": ImageRule(_tokens(10_000), keeps_size=True),
    r"gpt-(5\.([6-9]|\d\d)|[6-9])": ImageRule(_tokens(30_000), keeps_size=True),
}


@functools.lru_cache(1024)
def image_rule(model: str | None) -> ImageRule:
    return next((rule for name, rule in _RULES.items() if re.search(name, model or "")), ImageRule(_SCALED_TOKENS))


def _patches(data: str | bytes) -> int:
    """0 where the header does not say."""
    import imagesize  # type: ignore[import-untyped]

    try:
        if isinstance(data, str):
            start = data.find(",", 0, 100) + 1  # past the head of a data URL
            data = base64.b64decode(data[start : start + _HEADER_CHARACTERS])
        width, height = imagesize.get(io.BytesIO(data))
    except ValueError:
        return 0
    return math.ceil(width / _PATCH_PIXELS) * math.ceil(height / _PATCH_PIXELS) if min(width, height) > 0 else 0
