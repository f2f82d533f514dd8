"""Properties of the verdict, on any tasks at all."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskcost_processor.analyse import intervals
from taskcost_processor.analyse.moments import WIDTH, Moments, Tally
from taskcost_processor.analyse.verdict import Rules, decide

DOLLARS = st.sampled_from([0, 1e-9, 0.01, 0.2, 6.4, 1e6])
KINDS_OF_TASK = st.tuples(
    st.sampled_from(["accepted", "failed", "pending"]), DOLLARS, DOLLARS, st.sampled_from([0, 0, 0, 3])
)
RULES = st.builds(Rules, st.booleans(), st.sampled_from([0, 0.03, 1]), DOLLARS, DOLLARS, DOLLARS)


@st.composite
def sides(draw):
    products, with_people = np.zeros((WIDTH, WIDTH)), 0
    kinds = draw(st.lists(st.tuples(KINDS_OF_TASK, st.sampled_from([1, 30, 1000, 10**6])), min_size=1, max_size=4))
    for (status, usd, people, unpriced), count in kinds:
        amounts = np.array(
            [1, status == "accepted", usd, people * (status == "failed"), 1, status == "pending", unpriced]
        )
        products += count * np.outer(amounts, amounts)
        with_people += count * (amounts[3] > 0)
    return Tally(products, with_people)


@settings(max_examples=300)
@given(sides(), sides(), RULES)
def test_swapping_the_sides_mirrors_the_answer(one, other, rules):
    forth, back = Moments.unpaired(one, other), Moments.unpaired(other, one)
    there, here = decide(forth, (one, other), rules), decide(back, (other, one), rules)
    assert there.verdict != here.verdict or there.verdict == "inconclusive"
    assert not {"nan", "inf"} & set(there.reason.replace("$", " ").replace("%", " ").split())
    cost, change = rules.cost_ratio(forth, 0.95), intervals.success_change(forth, 0.95)
    assert 0 < cost.low < cost.estimate < cost.high < math.inf
    assert cost.low * rules.cost_ratio(back, 0.95).high == pytest.approx(1)
    assert -1 <= round(change.low, 9) < round(change.high, 9) <= 1
    assert change.low == pytest.approx(-intervals.success_change(back, 0.95).high)


@given(sides(), RULES)
def test_a_side_never_differs_from_itself(side, rules):
    assert decide(Moments.unpaired(side, side), (side, side), rules).verdict == "inconclusive"
