"""The verdict on a candidate, as a pure function of both sides' moments."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from taskcost_processor.analyse import intervals
from taskcost_processor.analyse.intervals import CANDIDATE_OVER_BASELINE, Interval
from taskcost_processor.analyse.moments import (
    PENDING,
    PEOPLE,
    SPEND,
    SUCCESSES,
    TASKS,
    UNPRICED,
    WIDTH,
    Array,
    Moments,
    Tally,
)

LEVEL = 0.99
FEWEST_UNITS = 20
# The sum of skewed amounts varies like that of fewer equal ones (Kish's effective size). It is dominated where they
# are both few and a small part of the tasks. Lognormal costs with a sigma of 1.25 count as a fifth of their number.
_FEW, _SMALL_PART = 64, 1 / 8
# A difference that is just shown with some number of tasks is shown four times in five with this many times more.
_POWER = 1.76
_MOST_GROWTH = 200.0


@dataclass(frozen=True)
class Rules:
    loaded: bool = False
    margin: float = 0.03
    failure_usd: float = 0.0  # what one more failure would cost
    pending_usd: float = 0.0  # the most that a pending task's failure could cost
    unpriced_usd: float = 0.0  # the most that an unpriced call is supposed to have cost; 0 where there is no telling

    @property
    def measure(self) -> str:
        return "fully loaded cost per success" if self.loaded else "cost per success"

    def cost_ratio(self, moments: Moments, level: float) -> Interval:
        amount = SPEND + PEOPLE * self.loaded
        return intervals.ratio(moments, amount, SUCCESSES, CANDIDATE_OVER_BASELINE, level, self.failure_usd)


class Decision(NamedTuple):
    verdict: str
    reason: str
    more_tasks: int | None = None  # on each side


def decide(moments: Moments, sides: tuple[Tally, Tally], rules: Rules) -> Decision:
    verdict = _shown(moments, rules)
    if doubt := _could_overturn(moments, rules, verdict) or _dominated(sides, rules):
        return Decision("inconclusive", doubt)
    if verdict != "inconclusive":
        return Decision(verdict, _reason(moments, rules, verdict))
    more = _more_tasks(moments, rules)
    remedy = (
        f"About {more:,} more tasks on each side would settle it, if the figures hold."
        if more
        else "More tasks are unlikely to settle it: the sides are too close."
    )
    return Decision(verdict, f"{_reason(moments, rules, verdict)} {remedy}", more)


def break_even_usd(moments: Moments) -> float | None:
    """The price of a failure at which both sides cost the same per success, if there is one."""
    successes = moments.sums @ SUCCESSES
    if not successes.all():
        return None
    spend, failures = moments.sums @ SPEND / successes, moments.sums @ (TASKS - SUCCESSES) / successes
    dearer_by, fewer_failures = float(spend[1] - spend[0]), float(failures[0] - failures[1])
    return dearer_by / fewer_failures if dearer_by * fewer_failures > 0 else None


def _spend_ratio(moments: Moments) -> Interval:
    return intervals.ratio(moments, SPEND, TASKS, CANDIDATE_OVER_BASELINE, LEVEL)


def _shown(moments: Moments, rules: Rules) -> str:
    if min(moments.units) < FEWEST_UNITS:
        return "inconclusive"
    success, cost = intervals.success_change(moments, LEVEL), rules.cost_ratio(moments, LEVEL)
    if success.high < 0 and _spend_ratio(moments).low <= 1:
        return "transfer"
    if not (moments.sums @ SUCCESSES).all():  # there is no ratio, yet nothing is dearer per success than no success
        return "saving" if success.low > 0 else "dearer" if success.high < 0 else "inconclusive"
    if cost.low > 1:
        return "tradeoff" if success.low > 0 else "dearer"
    return "saving" if cost.high < 1 and success.low >= -rules.margin else "inconclusive"


def _could_overturn(moments: Moments, rules: Rules, verdict: str) -> str | None:
    pending, unpriced = (round(float((moments.sums @ amount).sum())) for amount in (PENDING, UNPRICED))
    same = np.eye(WIDTH)
    succeed, fail = same + np.outer(SUCCESSES, PENDING), same + rules.pending_usd * np.outer(PEOPLE, PENDING)
    dear = rules.unpriced_usd * np.outer(SPEND, UNPRICED)
    endings = list(product((succeed, fail), (succeed, fail))) if pending else [(same, same)]

    def differs(cases: list[tuple[Array, Array]]) -> bool:
        return any(_shown(moments.supposing(*case), rules) != verdict for case in cases)

    if pending and differs(endings):
        tasks = "1 pending task" if pending == 1 else f"{pending:,} pending tasks"
        return f"The outcome of {tasks} could decide it either way. Wait for the verdicts."
    priced = [case for one, other in endings for case in ((one + dear, other), (one, other + dear))]
    if unpriced and (not rules.unpriced_usd or differs(priced)):
        calls = "1 unpriced call" if unpriced == 1 else f"{unpriced:,} unpriced calls"
        return f"The cost of {calls} could overturn it. Give their models a price, and run `taskcost reprice`."
    return None


def _dominated(sides: tuple[Tally, Tally], rules: Rules) -> str | None:
    for name, side in zip(("baseline", "candidate"), sides, strict=True):
        costs = [("spend", SPEND, side.total(TASKS)), ("cost of people", PEOPLE, side.with_people)]
        for what, amount, tasks in costs[: 1 + rules.loaded]:
            squares = float(amount @ side.products @ amount)
            if squares and (effective := side.total(amount) ** 2 / squares) < min(_FEW, tasks * _SMALL_PART):
                return (
                    f"A few tasks dominate the {name}'s {what}, so the interval does not hold: its {tasks:,.0f} tasks "
                    f"weigh as much as {effective:.0f} equal ones. Look at them with `taskcost tail`."
                )
    return None


def _more_tasks(moments: Moments, rules: Rules) -> int | None:
    low, high = 1.0, _MOST_GROWTH
    if _shown(moments.times(high), rules) == "inconclusive":
        return None
    while high > 1.05 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _shown(moments.times(middle), rules) == "inconclusive" else (low, middle)
    return math.ceil(float(f"{float((moments.sums @ TASKS).mean()) * (high * _POWER - 1):.2g}"))


def moved(ratio: float) -> str:
    if ratio >= 100 or ratio < 0.0005:
        return "rose more than a hundredfold" if ratio > 1 else "fell to almost nothing"
    if ratio >= 2:
        return f"rose {ratio:.1f}-fold"
    return "stayed level" if abs(ratio - 1) < 0.0005 else f"{'rose' if ratio > 1 else 'fell'} {abs(ratio - 1):.1%}"


def rates(moments: Moments) -> str:
    return "from {:.1%} to {:.1%}".format(*(moments.sums @ SUCCESSES / (moments.sums @ TASKS)))


def _reason(moments: Moments, rules: Rules, verdict: str) -> str:
    success, cost = rates(moments), rules.cost_ratio(moments, LEVEL)
    has_ratio = (moments.sums @ SUCCESSES).all()
    change = f"{rules.measure} {moved(cost.estimate)}" if has_ratio else "a side with no success has no ratio"
    opening, margin = change.capitalize(), f"{rules.margin * 100:g} points"
    if verdict == "transfer":
        spend = _spend_ratio(moments)
        spent = moved(spend.estimate) if spend.high < 1 else "is not shown to have risen"
        return f"Success fell {success} and model spend per task {spent}, so the work went elsewhere. {opening}."
    if not has_ratio:
        return f"Success went {success}, and any cost per success is lower than that of a side with none."
    if verdict == "tradeoff":
        price = break_even_usd(moments)
        if price is None:
            return f"{opening}, but success rose {success}. The rise is in what people cost, not in model spend."
        spelled = f"{price:,.2f}" if price >= 0.1 else f"{price:.{2 - math.floor(math.log10(price))}f}"
        return f"{opening}, but success rose {success}. It breaks even where a failure costs ${spelled}."
    if verdict == "dearer":
        return f"{opening}, and success ({success}) is not shown to have risen."
    if verdict == "saving":
        return f"{opening}, and success ({success}) is shown to be no more than {margin} worse."
    if min(moments.units) < FEWEST_UNITS:
        return f"A side has fewer than {FEWEST_UNITS} tasks, or inputs when paired, which is too few to judge."
    if cost.high < 1:
        return f"{opening}, but success ({success}) may be more than {margin} worse."
    return f"{opening}, which is within chance at 99% ({cost.low:.2f} to {cost.high:.2f} times the baseline's)."
