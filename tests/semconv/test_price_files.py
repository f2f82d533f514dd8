"""Whatever a price file holds, it gives usable prices or one line that says what is wrong."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskcost_semconv.pricing import PriceBook, PriceFileError
from taskcost_semconv.times import to_ns
from taskcost_semconv.usage import Usage

NAMES = st.sampled_from(["gpt-4o", "openai", "*", "m"]) | st.text('aB.\n"\\/ é', max_size=4)
KEYS = st.sampled_from(["input", "output", "cache_read", "tier", "region", "provider", "since", "model"])
NUMBERS = st.from_regex(r"-?(0|[1-9]0{0,3}|10{400})(\.[0-9])?(e-?9{1,20})?", fullmatch=True)
SCALARS = NUMBERS | NAMES.map(json.dumps) | st.sampled_from(["nan", "inf", "true", "2027-01-01", "12:00:00", "[]"])
TABLES = st.dictionaries(KEYS, SCALARS, max_size=3).map(
    lambda table: "{" + ", ".join(f"{key} = {value}" for key, value in table.items()) + "}"
)
LINES = st.builds(
    "{}.{} = {}\n".format,
    st.sampled_from(["models", "aliases", "discounts"]),
    NAMES.map(json.dumps),
    SCALARS | TABLES | TABLES.map("[{}]".format),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("prices") / "prices.toml"


@settings(max_examples=600)
@given(st.lists(LINES, min_size=1, max_size=2).map("".join).map(str.encode), st.just(b"") | st.binary(max_size=3))
def test_any_file_gives_prices_or_one_line(path, content, damage):
    path.write_bytes(content + damage)
    try:
        book = PriceBook(path)
    except PriceFileError as error:
        assert len(str(error).splitlines()) == 1
    else:
        for model in ("gpt-4o", "m"):
            assert min(book.cost(Usage(1000, 10, 10, 100), "openai", model, None, to_ns("2027-01-02"))[:5]) >= 0
