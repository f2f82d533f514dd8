"""What an average can hide: a different mix of work or of criteria, and parts that got worse."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from taskcost_processor.analyse import intervals
from taskcost_processor.analyse.moments import SUCCESSES, TASKS, Moments, Tally
from taskcost_processor.analyse.verdict import FEWEST_UNITS, LEVEL, Rules, moved, rates
from taskcost_semconv.attributes import VERDICTS

type Sides = tuple[Tally, Tally]

_WARNING_LEVEL = 0.95  # for all the segments together
_LEAST_SHIFT = 0.02  # in a share, for a mix to count as different
_MOST_NAMED = 5


def both_sides(tallies: list[Tally]) -> Sides:
    baseline, candidate = (Tally.of(tally for tally in tallies if tally.key["side"] == side) for side in (0, 1))
    return baseline, candidate


def different_criteria(tallies: list[Tally]) -> str | None:
    named = [tally for tally in tallies if tally.key["criterion"] is not None]
    used = _criteria(named)
    if not all(used) or (used[0] & used[1] and not (_shift(named, "criterion") and _judged_unalike(named))):
        return None
    baseline, candidate = (", ".join(map(_quoted, sorted(criteria)[:_MOST_NAMED])) for criteria in used)
    how = f"{baseline} against {candidate}" if used[0] != used[1] else _shift(named, "criterion")
    return f"The sides were judged under different criteria ({how}). Judge both under one."


def _criteria(named: list[Tally]) -> list[set[str]]:
    return [{tally.key["criterion"] for tally in named if tally.key["side"] == side} for side in (0, 1)]


def _judged_unalike(named: list[Tally]) -> bool:
    """Where failures have a criterion of their own, its share is the failure rate. So compare like verdicts."""
    # A side may have no escalations, but a criterion that accepts or rejects on one side alone is a test of its own.
    baseline, candidate = _criteria([tally for tally in named if tally.key["verdict"] != "escalated"])
    alike = ([tally for tally in named if tally.key["verdict"] == verdict] for verdict in VERDICTS)
    return baseline != candidate or any(all(_criteria(part)) and _shift(part, "criterion") for part in alike)


def warnings(tallies: list[Tally], moments: Moments, rules: Rules) -> Iterator[str]:
    if shift := _shift(tallies, "type"):
        yield f"The mix of task types differs: {shift}. Compare one type at a time with --type."
    named = [tally for tally in tallies if tally.key["criterion"] is not None]
    if len({tally.key["side"] for tally in named}) == 1:
        yield "Only one side's verdicts name their criterion. Check that both sides were judged alike."
    elif len({tally.key["criterion"] for tally in named}) > 1 and not different_criteria(tallies):
        yield "More than one criterion of success was applied, in about the same way on both sides."

    types = {f"Tasks of type {_quoted(name)}": sides for name, sides in _split(tallies, "type").items()}
    types = {name: sides for name, sides in types.items() if _comparable(sides)} if len(types) > 1 else {}
    valuable = {name: sides for name, sides in _most_valuable(tallies) if _comparable(sides)}
    level = 1 - (1 - _WARNING_LEVEL) / max(1, len(types) + len(valuable))
    overall = _worse(moments, rules, LEVEL)
    for segments, most in ((types, _MOST_NAMED), (valuable, 1)):
        found = []
        for name, sides in segments.items():
            worse = _worse(Moments.unpaired(*sides), rules, level)
            if hidden := [how for measure, how in worse.items() if measure not in overall]:
                found.append(f"{name} got worse behind the average: {' and '.join(hidden)}.")
        yield from found[:most]


def _split(tallies: list[Tally], key: str) -> dict[Any, Sides]:
    """The largest part comes first."""
    parts = defaultdict(list)
    for tally in tallies:
        parts[tally.key[key]].append(tally)
    order = sorted(parts, key=lambda name: (-sum(tally.total(TASKS) for tally in parts[name]), str(name)))
    return {name: both_sides(parts[name]) for name in order}


def _most_valuable(tallies: list[Tally]) -> Iterator[tuple[str, Sides]]:
    """Ever larger sets from the top, up to half of the tasks that have a value."""
    valued = [tally for tally in tallies if tally.key["worth"] is not None]
    everything = Tally.of(valued).total(TASKS)
    for band in sorted({tally.key["worth"] for tally in valued}, reverse=True):
        top = [tally for tally in valued if tally.key["worth"] >= band]
        if (share := Tally.of(top).total(TASKS) / everything) > 0.5:
            return
        yield f"High-value tasks (the top {share:.1%}, worth {2.0 ** float(band):,g} or more)", both_sides(top)


def _comparable(sides: Sides) -> bool:
    return all(side.total(TASKS) >= FEWEST_UNITS / 2 for side in sides)


def _worse(moments: Moments, rules: Rules, level: float) -> dict[str, str]:
    found = {}
    if intervals.success_change(moments, level).high < 0:
        found["success"] = f"success fell {rates(moments)}"
    if (moments.sums @ SUCCESSES).all() and (cost := rules.cost_ratio(moments, level)).low > 1:
        found["cost"] = f"{rules.measure} {moved(cost.estimate)}"
    return found


def _shift(tallies: list[Tally], key: str) -> str | None:
    """The largest change in the share of one value of `key`, if it is more than chance."""
    parts, totals = _split(tallies, key), [side.total(TASKS) for side in both_sides(tallies)]
    shifts = []
    for name, sides in parts.items():
        counts = [side.total(TASKS) for side in sides]
        before, after = counts[0] / totals[0], counts[1] / totals[1]
        if abs(after - before) >= _LEAST_SHIFT and intervals.shares_differ(
            counts, totals, 1 - (1 - LEVEL) / len(parts)
        ):
            words = f"{_quoted(name)} is {before:.0%} of the baseline and {after:.0%} of the candidate"
            shifts.append((round(abs(after - before), 9), words))
    return max(shifts)[1] if shifts else None


def _quoted(name: str | None) -> str:
    return "(none)" if name is None else f'"{name}"'
