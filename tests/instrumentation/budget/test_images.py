"""An inline image is held at no less than its provider bills, and an ordinary one at no more than it must be."""

import base64
import math
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import taskcost
from support.billing import in_threads
from taskcost import Budget, BudgetExceeded
from taskcost.metering.images import Image, image_rule


def png(width, height):
    head = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + head + struct.pack(">I", zlib.crc32(head)) + bytes(100)


def jpeg(width, height):
    """Its size comes after two long segments, as in a photograph."""
    profile = b"\xff\xe2" + struct.pack(">H", 60_002) + bytes(60_000)
    return b"\xff\xd8" + 2 * profile + b"\xff\xc0" + struct.pack(">HBHHB", 17, 8, height, width, 3) + bytes(500_000)


def url(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()


def showing(*pictures, detail="auto"):
    parts = [{"type": "image_url", "image_url": {"url": url(data), "detail": detail}} for data in pictures]
    return [{"role": "user", "content": parts}]


@pytest.mark.parametrize("format", [png, jpeg])
@pytest.mark.parametrize(
    ("model", "size", "detail", "tokens"),
    [
        ("gpt-6-luna", (1920, 1080), "auto", 5000),
        ("gpt-6-luna", (4000, 3000), "auto", 14_101),
        ("gpt-6-luna", (4000, 3000), "high", 5000),
        ("gpt-5.6-sol", (9000, 9000), "original", 36_001),
        ("gpt-5.5", (4000, 3000), "auto", 12_001),
        ("gpt-5.4-2026-03-05", (3200, 3200), "original", 12_001),
        ("gpt-5-mini", (4000, 3000), "auto", 5000),
        ("gpt-4o-mini", (4000, 3000), "high", 48_200),
        (None, (4000, 3000), "auto", 5000),
    ],
)
def test_the_tokens_of_an_image(format, model, size, detail, tokens):
    data, rule = format(*size), image_rule(model)
    assert {rule.tokens_of(Image(form, detail)) for form in (data, url(data), url(data).partition(",")[2])} == {tokens}


heads = st.sampled_from([b"", png(9, 9)[:16], b"\xff\xd8\xff", b"GIF89a", b"RIFF\0\0\0\0WEBPVP8", b"<svg ", b"II*\0"])


@given(heads, st.binary(max_size=60), st.text(max_size=5))
def test_a_damaged_image_is_held_within_the_bounds(head, rest, noise):
    rule = image_rule("gpt-6-luna")
    assert 5000 <= rule.tokens_of(Image(url(head + rest) + noise, "auto")) <= rule.most_tokens


def test_an_image_of_unknown_size_is_held_at_the_most():
    assert image_rule("gpt-6-luna").tokens_of(Image(url(b"not a picture"), "auto")) == 36_001


def test_photographs_at_full_size_do_not_pass_the_ceiling(till, ask):
    till.wants, till.seconds, till.count_input = 10, 0.2, lambda body: math.ceil(1.2 * 100 * 100)
    with taskcost.task(budget=Budget(usd=0.20)) as task:
        in_threads(16, lambda n: ask(10, showing(png(3200 - n, 3200), detail="original"), "gpt-5.4"))
    assert 0.15 < task.spent.usd <= 0.20


def test_screenshots_are_not_refused_for_the_size_that_they_might_have_had(till, ask):
    till.wants, till.count_input = 10, lambda body: 10 * 2448
    with taskcost.task(budget=Budget(usd=0.20)):
        assert ask(10, showing(*(png(1920, 1080 - n) for n in range(10))), "gpt-5.4").choices


def test_a_closer_look_at_the_same_images_is_held_for_afresh(till, ask):
    pages = [png(2048, 4096 - n) for n in range(20)]
    till.wants, till.count_input = 10, lambda body: 20 * (1105 if "'high'" in str(body) else 85)
    with taskcost.task(budget=Budget(usd=0.30)) as task:
        ask(10, showing(*pages, detail="low"))
        with taskcost.tool("ocr", usd=0.28), pytest.raises(BudgetExceeded):
            ask(10, showing(*pages, detail="high"))
    assert (till.calls, task.spent.usd <= 0.30) == (1, True)
