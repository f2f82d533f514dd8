"""Intervals from moments: the delta method on logarithms for ratios, and Wilson's and Newcombe's for success."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from taskcost_processor.analyse.moments import PEOPLE, SUCCESSES, TASKS, WIDTH, Array, Moments

# Weights on the logarithms of the two sides' figures.
BASELINE, CANDIDATE, CANDIDATE_OVER_BASELINE = (1, 0), (0, 1), (-1, 1)
# Stand-ins for zero, so that a side that spent nothing or had no success can still be ranked.
_LEAST_AMOUNT, _LEAST_COUNT = 1e-12, 0.5
_LARGEST_LOGARITHM = 200.0


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def ratio(
    moments: Moments, amount: Array, per: Array, weights: Sequence[int], level: float, failure_usd: float = 0.0
) -> Interval:
    """The sum of `amount` over the sum of `per`, on one side or on one over the other.

    A sample with no failure would claim that there are none, so each side's variance allows for one more than it saw.
    """
    logarithm, unseen, gradient = 0.0, 0.0, np.zeros((2, WIDTH))
    for side, (sums, weight) in enumerate(zip(moments.sums, weights, strict=True)):
        above, below = max(float(sums @ amount), _LEAST_AMOUNT), max(float(sums @ per), _LEAST_COUNT)
        logarithm += weight * math.log(above / below)
        gradient[side] = weight * (amount / above - per / below)
        unseen += (weight * (math.log1p(failure_usd * float(amount @ PEOPLE) / above) + 1 / below)) ** 2
    units = min(count for count, weight in zip(moments.units, weights, strict=True) if weight)
    variance = _covariance(moments, gradient, gradient) * units / max(units - 1, 1) + unseen
    reach = min(_student(level, units - 1) * math.sqrt(variance), _LARGEST_LOGARITHM)
    return Interval(*(math.exp(logarithm + offset) for offset in (0, -reach, reach)))


def success_rate(moments: Moments, side: int, level: float) -> Interval:
    tasks, rate = _tasks_and_rate(moments, side)
    residual = _residual(moments, side)
    squares = _covariance(moments, residual, residual)
    # Repeats of one input tell less than as many different tasks would.
    size = min(tasks, tasks**2 * rate * (1 - rate) / squares) if squares > 1e-6 else moments.units[side]
    pull = _normal(level) ** 2 / size
    centre, reach = rate + pull / 2, math.sqrt(pull * (rate * (1 - rate) + pull / 4))
    return Interval(rate, max(0.0, (centre - reach) / (1 + pull)), min(1.0, (centre + reach) / (1 + pull)))


def success_change(moments: Moments, level: float) -> Interval:
    """The candidate's rate less the baseline's."""
    before, after = (success_rate(moments, side, level) for side in (0, 1))
    first, second = (_residual(moments, side) for side in (0, 1))
    together = _covariance(moments, first, second)
    # Sides that agreed on every input so far may yet differ on the next.
    together = min(together, max(0.0, together - _normal(level) ** 2 / 4))
    spread = _covariance(moments, first, first) * _covariance(moments, second, second)
    correlation = together / math.sqrt(spread) if spread > 1e-12 else 0.0

    def reach(one: float, other: float) -> float:
        return math.sqrt(max(0.0, one**2 + other**2 - 2 * correlation * one * other))

    change = after.estimate - before.estimate
    return Interval(
        change,
        change - reach(after.estimate - after.low, before.high - before.estimate),
        change + reach(after.high - after.estimate, before.estimate - before.low),
    )


def shares_differ(counts: Sequence[float], totals: Sequence[float], level: float) -> bool:
    pooled = sum(counts) / sum(totals)
    error = math.sqrt(max(0.0, pooled * (1 - pooled)) * (1 / totals[0] + 1 / totals[1]))
    return abs(counts[1] / totals[1] - counts[0] / totals[0]) > _normal(level) * error


def _tasks_and_rate(moments: Moments, side: int) -> tuple[float, float]:
    tasks = float(moments.sums[side] @ TASKS)
    return tasks, min(1.0, float(moments.sums[side] @ SUCCESSES) / tasks)


def _residual(moments: Moments, side: int) -> Array:
    weights = np.zeros((2, WIDTH))
    weights[side] = SUCCESSES - _tasks_and_rate(moments, side)[1] * TASKS
    return weights


def _covariance(moments: Moments, one: Array, other: Array) -> float:
    """Of two sums over units. Both have a mean of zero, so there is nothing to subtract; rounding may leave less."""
    product = float(one.ravel() @ moments.products @ other.ravel())
    return max(0.0, product) if one is other else product


def _normal(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)


def _student(level: float, degrees: float) -> float:
    """Student's t by the Cornish-Fisher series, which is within 1% from 5 degrees of freedom up."""
    z, degrees = _normal(level), max(degrees, 1)
    terms = ((z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384)
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))
