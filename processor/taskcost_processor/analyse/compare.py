"""Two variants, or two periods, side by side, with a verdict on the second."""

import math
import re
from dataclasses import replace
from typing import Any, NamedTuple

from taskcost_processor.analyse import intervals, segments
from taskcost_processor.analyse.intervals import BASELINE, CANDIDATE, CANDIDATE_OVER_BASELINE, Interval
from taskcost_processor.analyse.moments import PEOPLE, SECONDS, SPEND, SUCCESSES, TASKS, Moments, paired, tallies
from taskcost_processor.analyse.report import total
from taskcost_processor.analyse.selection import AGES, labelled, octave, settled_only, storable
from taskcost_processor.analyse.terms import IN_PERIOD, SETTLED, Parameters, Terms, moment
from taskcost_processor.analyse.verdict import Decision, Rules, break_even_usd, decide
from taskcost_processor.errors import NotFound, UserError
from taskcost_processor.ledger.engine import Row, Session
from taskcost_semconv.money import to_usd
from taskcost_semconv.times import LATEST

ROLES = ("baseline", "candidate")
_SHOWN_LEVEL = 0.95
_PERIOD = re.compile(r"(\d.*?)\.\.(\d.*)?")
_UNPRICED_TIMES_AVERAGE = 10
_RATIOS = {
    "usd_per_task": (SPEND, TASKS),
    "usd_per_success": (SPEND, SUCCESSES),
    "loaded_usd_per_success": (SPEND + PEOPLE, SUCCESSES),
    "seconds_per_success": (SECONDS, SUCCESSES),
}


class _Side(NamedTuple):
    name: str
    terms: Terms
    condition: str  # beside the period

    @property
    def where(self) -> str:
        return f"presented_ns >= {self.terms.since_ns} AND presented_ns < {self.terms.until_ns} AND {self.condition}"


def compare(session: Session, terms: Terms, parameters: Parameters) -> dict[str, Any]:
    margin, tag = _margin(parameters.get("margin") or "3"), storable(parameters.get("pair", ""))
    sides, of_periods = _sides(terms, parameters)
    narrowed, values = labelled(parameters)
    values |= {role: side.name for role, side in zip(ROLES, sides, strict=True)}
    ages = [
        session.rows(f"SELECT {AGES} FROM task_total WHERE {side.where} AND {narrowed}", **terms.sql, **values)[0]
        for side in sides
    ]
    for side, age in zip(sides, ages, strict=True):
        if not age["tasks"]:
            raise NotFound(_nothing_in(session, side, of_periods, narrowed != "true"))
    settled = settled_only(*ages)
    kept = f"{narrowed} AND {SETTLED}" if settled else narrowed
    rows = [total(session, side.terms, f"{side.condition} AND {kept}", **values) for side in sides]

    tasks = f"""SELECT *, CASE WHEN {sides[0].where} THEN 0 ELSE 1 END AS side, {octave("value")} AS worth
                FROM task_total WHERE ({sides[0].where} OR {sides[1].where}) AND {kept}"""
    parts = tallies(session, terms, tasks, ("side", "type", "criterion", "verdict", "worth"), **values)
    whole = segments.both_sides(parts)
    moments, pairing, cautions = Moments.unpaired(*whole), None, []
    if tag:
        moments, shared = paired(session, terms, tasks, tag, whole, **values)
        if not shared["inputs"]:
            raise UserError(
                f"no value of the tag {tag!r:.60} is on both sides. Give --pair the tag of the shared input."
            )
        pairing = {"tag": tag, **shared}
        if alone := sum(row["tasks"] for row in rows) - shared["tasks"]:
            cautions.append(f"Tasks with no partner on the other side count unpaired: {alone:,}.")

    rules = _rules(rows, terms, margin)
    criteria = segments.different_criteria(parts)
    decision = Decision("inconclusive", criteria) if criteria else decide(moments, whole, rules)
    span = replace(terms, since_ns=min(s.terms.since_ns for s in sides), until_ns=max(s.terms.until_ns for s in sides))
    (mixed,) = session.rows(f"SELECT count(*) AS tasks FROM task_total WHERE {IN_PERIOD} AND mixed", **span.sql)
    return {
        **span.as_json(),
        **{name: values.get(name) for name in ("variant", "type")},
        "verdict": decision.verdict,
        "reason": decision.reason,
        "warnings": [*segments.warnings(parts, moments, rules), *cautions],
        "decided_on": "loaded_usd_per_success" if rules.loaded else "usd_per_success",
        "margin_points": margin,
        "more_tasks_per_side": decision.more_tasks,
        "break_even_failure_usd": break_even_usd(moments),
        "paired": pairing,
        "basis": "settled" if settled else "total",
        "young_tasks_left_out": sum(age["tasks"] - age["settled"] for age in ages) if settled else 0,
        "mixed_variant_tasks_left_out": mixed["tasks"],
        **{
            role: {"name": sides[index].name, **rows[index], "intervals": _intervals(moments, index, rows, rules)}
            for index, role in enumerate(ROLES)
        },
        **{f"{name}_ratio": _ratio(moments, name, CANDIDATE_OVER_BASELINE, rows, rules) for name in _RATIOS},
        "success_rate_change": intervals.success_change(moments, _SHOWN_LEVEL)._asdict(),
    }


def _sides(terms: Terms, parameters: Parameters) -> tuple[list[_Side], bool]:
    """Also says whether they are periods."""
    names = [storable(parameters.get(role, "")) for role in ROLES]
    if not all(names) or names[0] == names[1]:
        raise UserError("give a baseline and a different candidate: two variants, or two periods such as 14d..7d 7d..")
    periods = [period for name in names if (period := _PERIOD.fullmatch(name))]
    if len(periods) < len(names):
        return [
            _Side(name, terms, f"variant = ${role} AND NOT mixed") for role, name in zip(ROLES, names, strict=True)
        ], False
    try:
        bounds = [
            (moment(start, "a period's start", terms.now_ns), moment(end, "its end", terms.now_ns) if end else LATEST)
            for start, end in (period.groups() for period in periods)
        ]
    except ValueError as error:
        raise UserError(str(error)) from None
    if any(since >= until for since, until in bounds) or max(bounds)[0] < min(bounds)[1]:
        raise UserError("each period must run forwards, and the two must not overlap, as in 14d..7d 7d..")
    return [
        _Side(name, replace(terms, since_ns=since, until_ns=until), "NOT mixed")
        for name, (since, until) in zip(names, bounds, strict=True)
    ], True


def _margin(text: str) -> float:
    try:
        points = float(text)
    except ValueError:
        points = math.nan
    if not 0 <= points <= 100:
        raise UserError(f"margin must be a number of percentage points from 0 to 100, such as 3, not {text!r:.40}")
    return points


def _nothing_in(session: Session, side: _Side, is_period: bool, is_narrowed: bool) -> str:
    if is_narrowed:
        return f"{side.name!r:.80} has no task of that variant or type in the period. Check --variant and --type."
    if is_period:
        return f"no task was presented in the period {side.name!r:.80}. Check its dates."
    known = session.rows(
        f"""SELECT variant FROM task_total WHERE {IN_PERIOD} AND variant IS NOT NULL AND NOT mixed
            GROUP BY variant ORDER BY count(*) DESC, variant LIMIT 8""",
        **side.terms.sql,
    )
    names = ", ".join(f"{row['variant']!r:.40}" for row in known) or "none"
    return (
        f"no task of the variant {side.name!r:.80} was presented in the period, whose variants are: {names}. "
        "Check the name, or look further back with --since."
    )


def _rules(rows: list[Row], terms: Terms, margin: float) -> Rules:
    people = [row["people_usd"] for row in rows]
    prices = [to_usd(cost) for cost in (terms.escalation_cost, terms.failure_cost) if cost is not None]
    failures = sum(row["tasks"] - row["successes"] - row["pending"] for row in rows)
    usual = sum(filter(None, people)) / failures if failures else max(prices, default=0.0)
    per_call = [row["usd"] / priced for row in rows if (priced := row["calls"] - row["unpriced_calls"])]
    return Rules(
        loaded=None not in people and bool(prices or any(people)),
        margin=margin / 100,
        failure_usd=usual,
        pending_usd=max([usual, *prices]),
        unpriced_usd=_UNPRICED_TIMES_AVERAGE * max(per_call, default=0.0),
    )


def _intervals(moments: Moments, side: int, rows: list[Row], rules: Rules) -> dict[str, Any]:
    return {
        **{name: _ratio(moments, name, (BASELINE, CANDIDATE)[side], rows, rules) for name in _RATIOS},
        "success_rate": intervals.success_rate(moments, side, _SHOWN_LEVEL)._asdict(),
    }


def _ratio(moments: Moments, name: str, weights: tuple[int, int], rows: list[Row], rules: Rules) -> dict[str, Any]:
    figures = [(row[name], weight) for row, weight in zip(rows, weights, strict=True) if weight]
    if any(figure is None or (weight < 0 and not figure) for figure, weight in figures):
        return dict.fromkeys(Interval._fields)
    estimate = math.prod(figure**weight for figure, weight in figures)
    if not estimate or any(weight and units < 2 for units, weight in zip(moments.units, weights, strict=True)):
        return dict.fromkeys(Interval._fields) | {"estimate": estimate}
    interval = intervals.ratio(moments, *_RATIOS[name], weights, _SHOWN_LEVEL, rules.failure_usd)
    return interval._replace(estimate=estimate)._asdict()
