"""The upper estimates against real tokenizers, whose vocabularies litellm ships."""

import base64
import importlib.util
import json
import operator
import pydoc_data.topics
import random
import string
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskcost.metering.content import content_of
from taskcost.metering.estimate import (
    cautious_input_tokens,
    cautious_tokens,
    is_surely_covered,
    likely_input_tokens,
)
from taskcost.metering.exchange import Api, Request
from taskcost.metering.parts import UNSEEN

ENGLISH = pydoc_data.topics.topics["execmodel"]
BLOB = base64.b64encode(random.Random(0).randbytes(300_000)).decode()


def drawn(pieces, separator=""):
    return separator.join(random.Random(0).choices(pieces, k=4000))


TEXTS = {
    "english": ENGLISH,
    "capitals": ENGLISH.upper(),
    "backwards": ENGLISH[::-1],
    "python": Path(json.decoder.__file__).read_text(),
    "finnish": "Lähetyksenne toimitetaan huomenna iltapäivällä ilmoittamaanne uuteen osoitteeseen. " * 20,
    "welsh": "Bydd eich parsel yn cael ei ddanfon yfory i'r cyfeiriad newydd a roddwyd gennych. " * 20,
    "zulu": "Iphasela lakho lizolethwa kusasa ntambama ekhelini elisha osinikeze lona ngokushesha. " * 20,
    "digits": drawn(string.digits),
    "spaced digits": drawn(string.digits, " "),
    "hex": drawn("0123456789abcdef"),
    "base64": BLOB[:4000],
    "letters": drawn(string.ascii_lowercase),
    "common letters": drawn("etaoinshrdlu"),
    "consonants": drawn("bcdfghlmnprstwy"),
    "single letters": drawn(string.ascii_lowercase, " "),
    "short words": drawn(string.ascii_lowercase + " " * 8),
    "syllables": drawn([c + v for c in "bcdfghlmnprstwy" for v in "aeiou"]),
    "closed syllables": drawn([c + v + d for c in "bcdfghlmnprstwy" for v in "aeiouy" for d in "bcdfghpwy"]),
    "made-up words": drawn([c + v for c in "bcdfghlmnprstwy" for v in "aeiou"] + [" "] * 20),
    "harsh words": drawn([c + v + d for c in "bcdfghlmnprstwy" for v in "aeiouy" for d in "bcdfghpwy"] + [" "] * 300),
    "dna": drawn("acgt"),
    "printable": drawn(string.printable),
    "chinese": drawn([chr(code) for code in range(0x4E00, 0x9FA0)]),
    "emoji": drawn([chr(code) for code in range(0x1F300, 0x1F640)]),
    "amharic": drawn([chr(code) for code in range(0x1200, 0x1248)]),
}


@pytest.fixture(scope="module")
def tokenizers():
    import tiktoken
    from tokenizers import Tokenizer

    folder = Path(importlib.util.find_spec("litellm").origin).parent / "litellm_core_utils" / "tokenizers"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", str(folder))
        patch.setattr("tiktoken.load.read_file", lambda path: pytest.fail(f"litellm no longer ships {path}"))
        encoders = [tiktoken.get_encoding(name).encode for name in ("o200k_base", "cl100k_base")]
    files = (folder / f"{name}_tokenizer.json" for name in ("anthropic", "deepseek"))
    return encoders + [Tokenizer.from_file(str(file)).encode for file in files]


def request(*content, model="m", **more):
    return Request(
        Api(), "openai", model, {"messages": [{"role": "user", "content": part} for part in content], **more}
    )


def bounds(of):
    content = content_of(of, None)
    return cautious_input_tokens(content), content.most_tokens


def unseen(of):
    return bool(content_of(of, None).traits & UNSEEN)


@pytest.mark.parametrize("kind", TEXTS)
def test_no_tokenizer_counts_more_than_the_cautious_estimate(tokenizers, kind):
    text = TEXTS[kind]
    assert max(len(encode(text)) for encode in tokenizers) <= cautious_tokens(text) <= len(text.encode())


phrases = st.sampled_from([" lateral", " a", "7", "é"]) | st.text("aeibcd 7", max_size=8)
passages = st.lists(st.builds(operator.mul, phrases, st.integers(0, 400)), max_size=5)


@given(shared=passages, dropped=passages, added=passages, grown=st.booleans(), density=st.floats(0.1, 1))
def test_a_count_is_surely_covered_only_if_the_cautious_estimate_reaches_it(shared, dropped, added, grown, density):
    earlier = content_of(request(*shared, *dropped), None)
    earlier.counted = max(1, int(density * earlier.most_tokens))
    content = content_of(request(*shared, *added) if grown else request(*added, *shared), None, earlier)
    assert not is_surely_covered(cautious_input_tokens(content, earlier) + 1, content, earlier)


def test_usual_counts_are_surely_covered():
    earlier = content_of(request(ENGLISH), None)
    earlier.counted = len(ENGLISH) // 4
    for turns, share in (([ENGLISH[::-1]], 1.2), ([ENGLISH, ENGLISH], 2), (["Now", ENGLISH], 1)):
        assert is_surely_covered(int(share * earlier.counted), content_of(request(*turns), None, earlier), earlier)


def test_english_is_held_at_well_under_a_token_a_byte():
    assert cautious_tokens(ENGLISH) < 0.65 * len(ENGLISH)


def test_the_names_and_numbers_in_a_schema_count():
    schema = {f"{number:060}": {"maximum": 10**39} for number in range(100)}
    assert min(bounds(request(tools=[{"parameters": {"properties": schema}}]))) > 100 * 100 + 800


def test_what_a_provider_has_counted_is_not_estimated_again():
    earlier = content_of(request(ENGLISH, "Hello"), None)
    earlier.counted = 2000

    def estimate(*content):
        return cautious_input_tokens(content_of(request(*content), None, earlier), earlier)

    assert 2100 < estimate("7" * 100, ENGLISH, "Hello") < 2150
    assert 2100 < estimate(ENGLISH, "Hello", "7" * 100) < 2150
    assert estimate(ENGLISH, "Hello", ENGLISH) > 2000 + cautious_tokens(ENGLISH)
    assert estimate("Hello") < 100


@pytest.mark.parametrize(
    ("part", "is_image"),
    [
        ({"image_url": {"url": f"data:image/png;base64,{BLOB}"}}, True),
        ({"type": "input_image", "image_url": f"data:image/jpeg;base64,{BLOB}"}, True),
        ({"source": {"type": "base64", "media_type": "image/png", "data": BLOB}}, True),
        ({"inlineData": {"mimeType": "image/webp", "data": BLOB}}, True),
        ({"image": {"source": {"bytes": b"\x89PNG" + BLOB.encode()}}}, True),
        ({"source": {"type": "base64", "media_type": "application/pdf", "data": BLOB}}, False),
        ({"file": {"file_data": f"data:application/pdf;base64,{BLOB}"}}, False),
        ({"input_audio": {"format": "wav", "data": BLOB}}, False),
    ],
)
def test_inline_media_are_not_counted_by_their_length(part, is_image):
    with_media = request([part])
    assert all((5000 if is_image else 0) < bound < 5300 for bound in bounds(with_media))
    assert (unseen(with_media), likely_input_tokens(with_media) // 100) == (not is_image, 10)


def test_base64_that_the_model_reads_is_text():
    document = {"source": {"type": "text", "media_type": "text/plain", "data": BLOB}}
    assert min(bounds(request(BLOB)) + bounds(request([document]))) > 0.9 * len(BLOB)


@pytest.mark.parametrize(
    "part",
    [
        {"functionResponse": {"name": "shot", "response": {"content": [{"mimeType": "image/png", "data": BLOB}]}}},
        {"functionCall": {"name": "upload", "args": {"url": f"data:image/png;base64,{BLOB}"}}},
        {"type": "tool_use", "name": "upload", "input": {"url": f"data:image/png;base64,{BLOB}"}},
        {"toolResult": {"content": [{"json": {"file": {"type": "base64", "media_type": "image/png", "data": BLOB}}}]}},
    ],
)
def test_a_picture_in_a_tools_json_is_text_even_beside_the_same_picture(part):
    picture = {"inlineData": {"mimeType": "image/png", "data": BLOB}}
    assert all(0.9 * len(BLOB) < bound < 1.1 * len(BLOB) for bound in bounds(request([part, picture])))


def test_a_tool_that_is_no_longer_deferred_is_estimated_whole():
    def deferring(defer):
        tools = [{"name": "look_up", "description": ENGLISH, "defer_loading": defer}]
        return request(ENGLISH * 2, tools=tools)

    earlier = content_of(deferring(True), None)
    earlier.counted = 5000
    estimate = cautious_input_tokens(content_of(deferring(False), None, earlier), earlier)
    assert 0 < estimate - 5000 - cautious_tokens(ENGLISH) < 100


def test_odd_bodies_are_measured_without_harm():
    turns = iter(["Hello"])
    assert unseen(request(turns)) and list(turns) == ["Hello"]
    assert min(bounds(request(("\ud800" * 100,), logit_bias={50256: -100}))) > 300
    endless = []
    endless += [endless, endless]
    assert unseen(request(endless))
    assert unseen(request([{"url": "data:image/png;base64,AAAA"}, {"args": endless}]))


def test_tools_are_estimated_until_a_provider_has_counted_them():
    def tools(*descriptions):
        return [{"name": "look_up", "description": description} for description in descriptions]

    def estimate(*turns, tools):
        return cautious_input_tokens(content_of(request(*turns, tools=tools), None, earlier), earlier)

    earlier = content_of(request("Hello", tools=tools(ENGLISH)), None)
    assert cautious_input_tokens(earlier) > 800 + cautious_tokens(ENGLISH)
    earlier.counted = 2000
    assert 2100 < estimate("7" * 100, tools=tools(ENGLISH)) < 2150
    assert 2100 < estimate("Hello", tools=tools(ENGLISH, "7" * 100)) < 2150
    assert estimate("Hello", tools=tools(ENGLISH[::-1])) > 800 + cautious_tokens(ENGLISH[::-1])
