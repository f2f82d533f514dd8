import collections
import dataclasses
import enum
import json
import sys
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskcost.control.values import Unsupported, digest, dumps, loads

KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.just("$"),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.datetimes(),
    st.times(),
    st.timedeltas(),
)
VALUES = st.recursive(
    KEYS | st.sets(st.integers(0, 0)) | st.frozensets(st.just("a")),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)


class Colour(enum.StrEnum):
    RED = "red"


class Point(NamedTuple):
    x: int
    colour: Colour


@dataclasses.dataclass(frozen=True, slots=True)
class Parcel:
    places: tuple


class Order(pydantic.BaseModel, extra="allow"):
    parcel: object
    _note: str = "none"


@given(VALUES)
def test_a_value_comes_back_equal_and_of_the_same_types(value):
    assert repr(loads(dumps(value))) == repr(value)


@given(st.dictionaries(KEYS, VALUES, max_size=5))
def test_a_digest_ignores_the_order_of_a_dict(value):
    assert digest(value) == digest(dict(reversed(value.items())))


def test_values_that_only_look_alike_have_different_digests():
    alike = [1, 1.0, True, "1", b"1", [1], (1,), {1}, {1: 1}, {"1": 1}, "red", Colour.RED, {"$": ["tuple", [1]]}]
    assert len(set(map(digest, alike))) == len(alike)


def test_the_application_s_own_classes_come_back_as_themselves():
    moment = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)
    order = Order(parcel=Parcel((Point(1, Colour.RED), moment)), more=1)
    order._note = "kept"
    back = loads(dumps(order))
    assert (repr(back), back._note, back.model_fields_set) == (repr(order), "kept", {"parcel", "more"})


def test_classes_of_one_name_are_not_mixed_up():
    first, second = (dataclasses.make_dataclass("Local", ["x"]) for _ in range(2))
    texts = dumps(first(1)), dumps(second(1))
    assert [type(loads(text)) for text in texts] == [first, second]


def test_an_entry_from_before_a_class_changed_cannot_be_read(monkeypatch):
    module = sys.modules["support.needs"]

    def define(*fields):
        made = dataclasses.make_dataclass("Row", fields)
        made.__module__ = module.__name__
        monkeypatch.setattr(module, "Row", made, raising=False)
        return made

    text = dumps(define("old")(1))
    assert type(loads(text)) is module.Row
    define("new")
    with pytest.raises(Unsupported):
        loads(text)


@pytest.mark.parametrize("name", ["builtins:print:0", "this:s:0", "pathlib:Path:0", "nonsense"])
def test_an_entry_cannot_name_a_function_or_import_a_module(name):
    with pytest.raises(Unsupported):
        loads(json.dumps({"$": [name, []]}).encode())
    assert "this" not in sys.modules


def test_what_would_come_back_changed_is_refused():
    circular = []
    circular.append(circular)
    for value in (object(), collections.OrderedDict(), iter([]), type("Text", (str,), {})("a"), circular):
        with pytest.raises(Unsupported):
            dumps([value])
