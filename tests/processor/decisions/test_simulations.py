"""How often intervals and verdicts are right, where the truth is known. The sums are taken by the product's SQL."""

import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from taskcost_processor.analyse import intervals
from taskcost_processor.analyse.intervals import BASELINE, CANDIDATE_OVER_BASELINE
from taskcost_processor.analyse.moments import PEOPLE, SECONDS, SPEND, SUCCESSES, Moments, paired, tallies
from taskcost_processor.analyse.terms import Defaults, Terms
from taskcost_processor.analyse.verdict import Rules, decide
from taskcost_processor.ledger.store import Ledger

TASKS, SIGMA, SUCCESS, MEDIAN_USD, ESCALATION_USD, ROUNDS = 4000, 1.25, 0.9, 0.1, 6.4, 1000
MEAN_USD = MEDIAN_USD * math.exp(SIGMA**2 / 2)
TERMS = Terms.read({"escalation_usd": str(ESCALATION_USD)}, Defaults())
AS_TASKS = """SELECT task_id, side, cost, CASE WHEN accepted THEN 'accepted' ELSE 'escalated' END AS verdict,
                     0 AS presented_ns, cost * 100 AS last_ns, NULL AS people_cost, 0 AS unpriced_calls FROM drawn"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with Ledger(str(tmp_path_factory.mktemp("simulated") / "ledger.duckdb")) as ledger, ledger.reading() as opened:
        yield opened


def stage(session, side, usd, accepted):
    columns = {"task_id": np.arange(len(side)), "side": side, "cost": (usd * 1e9).astype(int), "accepted": accepted}
    session.stage("drawn", pa.table(columns))


def draw(session, seed, rounds=ROUNDS, scale=1.0, sigma=SIGMA):
    chance, size = np.random.default_rng(seed), rounds * TASKS
    usd = chance.lognormal(math.log(MEDIAN_USD * scale), sigma, size)
    stage(session, np.arange(size) // TASKS, usd, chance.random(size) < SUCCESS)
    return sorted(tallies(session, TERMS, AS_TASKS, ["side"]), key=lambda tally: tally.key["side"])


@pytest.fixture(scope="module")
def baselines(session):
    return draw(session, 1)


@pytest.fixture(scope="module")
def equal(session, baselines):
    return list(zip(baselines, draw(session, 2), strict=True))


def covered(found, truth):
    return np.mean([interval.low <= truth <= interval.high for interval in found])


def verdicts(pairs, rules):
    return [decide(Moments.unpaired(*sides), sides, rules) for sides in pairs]


def test_the_95_percent_intervals_cover_the_truth(equal):
    moments = [Moments.unpaired(*sides) for sides in equal]
    truths = [
        (SPEND, MEAN_USD / SUCCESS),
        (SPEND + PEOPLE, (MEAN_USD + (1 - SUCCESS) * ESCALATION_USD) / SUCCESS),
        (SECONDS, 100 * MEAN_USD / SUCCESS),
    ]
    coverage = [
        covered([intervals.ratio(one, amount, SUCCESSES, weights, 0.95, ESCALATION_USD) for one in moments], truth)
        for amount, own in truths
        for weights, truth in ((BASELINE, own), (CANDIDATE_OVER_BASELINE, 1))
    ]
    coverage.append(covered([intervals.success_rate(one, 0, 0.95) for one in moments], SUCCESS))
    coverage.append(covered([intervals.success_change(one, 0.95) for one in moments], 0))
    print("coverage", coverage)
    assert all(0.93 <= share <= 0.97 for share in coverage)


@pytest.mark.parametrize("rules", [Rules(), Rules(loaded=True, failure_usd=ESCALATION_USD)], ids=["plain", "loaded"])
def test_equal_variants_seldom_get_a_verdict(equal, rules):
    decisions = verdicts(equal, rules)
    counts = Counter(decision.verdict for decision in decisions)
    print(counts)
    assert counts["inconclusive"] >= 0.97 * ROUNDS
    assert not any("dominate" in decision.reason for decision in decisions)


def test_a_true_saving_of_30_percent_is_found(session, baselines):
    counts = Counter(one.verdict for one in verdicts(zip(baselines, draw(session, 3, scale=0.7), strict=True), Rules()))
    print(counts)
    assert counts["saving"] >= 0.9 * ROUNDS


def test_the_guard_fires_on_costs_too_skewed_for_the_interval(session):
    sides = draw(session, 4, rounds=200, sigma=3)
    decisions = verdicts(zip(sides[::2], sides[1::2], strict=True), Rules())
    assert sum("dominate" in decision.reason for decision in decisions) >= 95


def test_paired_intervals_cover_the_truth_where_repeats_mislead_unpaired_ones(session):
    """100 inputs, five trials a side. Inputs differ in difficulty, and in how well the candidate suits them."""
    chance, rounds, inputs = np.random.default_rng(5), 150, np.arange(1000) // 10
    side = np.arange(1000) % 2
    tags = pa.table({"task_id": np.arange(1000), "name": ["input"] * 1000, "tag": inputs})
    session.stage("task_tag", tags)
    found = {"paired": [], "unpaired": [], "success": []}
    for _ in range(rounds):
        suited = chance.normal(0, 0.5, (100, 2))[inputs, side]
        usd = np.exp(chance.normal(0, 0.3, 100)[inputs] + suited + chance.normal(0, 0.1, 1000))
        stage(session, side, usd, chance.random(1000) < chance.beta(2, 0.5, 100)[inputs])
        sides = sorted(tallies(session, TERMS, AS_TASKS, ["side"]), key=lambda tally: tally.key["side"])
        moments = {"paired": paired(session, TERMS, AS_TASKS, "input", sides)[0], "unpaired": Moments.unpaired(*sides)}
        for name, one in moments.items():
            found[name].append(intervals.ratio(one, SPEND, SUCCESSES, CANDIDATE_OVER_BASELINE, 0.95))
        found["success"].append(intervals.success_change(moments["paired"], 0.95))
    assert covered(found["paired"], 1) >= 0.91 and covered(found["success"], 0) >= 0.91
    assert covered(found["unpaired"], 1) < 0.88
