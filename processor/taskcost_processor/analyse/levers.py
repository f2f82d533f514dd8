"""What each lever of cost control did in a period's tasks, beside how those tasks turned out."""

from __future__ import annotations

import contextlib
import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from taskcost_processor.analyse.events import OF_THE_PERIOD, OUTCOMES, Events, Sums, having, one_if, value
from taskcost_processor.analyse.measure import ratio
from taskcost_processor.analyse.terms import IN_PERIOD, Terms
from taskcost_processor.ledger.engine import Session
from taskcost_semconv.money import NANOS_PER_USD, to_usd

Figures = dict[str, Any]


def levers(session: Session, terms: Terms) -> Figures:
    """Every entry has the keys of `_outcomes`, for the tasks in which it happened."""
    events = Events(session, terms)
    return {
        "cascades": _cascades(events),
        "prompt_cache": _prompt_cache(events),
        "caches": _caches(events),
        "early_exits": _counts(events, "exit.reason", "reason"),
        "budget": {
            "trips": _counts(events, "budget.tripped", "dimension"),
            "would_trips": _counts(events, "budget.would_trip", "dimension"),
            "extensions": _count(events, "budget.extended"),
            "lowered_limits": _count(events, "budget.lowered_to", "call"),
        },
    }


def _outcomes(sums: Mapping[str, int]) -> Figures:
    tasks, successes, pending = sums["tasks"], sums["successes"], sums["pending"]
    span = {"low": ratio(successes, tasks), "high": ratio(successes + pending, tasks)}
    return {
        "tasks": tasks,
        "successes": successes,
        "pending": pending,
        "success_rate": span["low"],
        "success_rate_range": span if pending else None,
        "settled_success_rate": ratio(sums["settled_successes"], sums["settled"]),
    }


def _counts(events: Events, name: str, label: str, kind: str = "task") -> list[Figures]:
    tallies = events.tally(kind, name, {label: name})
    counts = [{label: key, "count": sums["events"], **_outcomes(sums)} for (key,), (_, sums) in tallies.items()]
    return sorted(counts, key=lambda entry: -entry["count"])


def _count(events: Events, name: str, kind: str = "task") -> Figures | None:
    _, sums = events.tally(kind, name, {})[()]
    return {"count": sums["events"], **_outcomes(sums)} if sums else None


def _cascades(events: Events) -> list[Figures]:
    tallies = events.tally(
        "task",
        "cascade.name",
        {"name": "cascade.name", "models": "cascade.models"},
        values={"result": "cascade.result", "escalated": "cascade.escalated"},
        dollars={"first_cost": "cascade.first_usd"},
        apart="escalations",
        escalations=one_if("escalated = 'true'"),
        below=one_if("result = 'accepted'"),
        below_weighed=one_if("result = 'accepted' AND first_cost > 0"),
        below_weight="CASE WHEN result = 'accepted' THEN first_cost END",
        top=one_if("result = 'top'"),
        top_weighed=one_if("result = 'top' AND first_cost > 0"),
        top_weight="CASE WHEN result = 'top' THEN first_cost END",
    )
    spend = _cascade_spend(events) if tallies else {}
    cascades = []
    for (name, models), (never, ever) in tallies.items():
        sums, spent = never + ever, spend.get((name, models), Counter())
        steps, cost = sums["events"], spent["cost"]
        direct = None if spent["unpriced"] else _direct_cost(sums, spent["top_cost"])
        cascades.append(
            {
                "name": name,
                "models": (models or "").split(" > "),
                "steps": steps,
                "escalations": sums["escalations"],
                "escalation_rate": ratio(sums["escalations"], steps),
                "usd": to_usd(cost),
                "usd_per_step": ratio(cost, steps * NANOS_PER_USD),
                "direct_usd": None if direct is None else to_usd(direct),
                "direct_usd_per_step": ratio(direct, steps * NANOS_PER_USD),
                "saved_usd": None if direct is None else to_usd(direct - cost),
                "costs_more_than_direct": None if direct is None else cost > direct,
                "unpriced_calls": spent["unpriced"],
                "estimated_calls": spent["estimated"],
                **_outcomes(sums),
                "never_escalated": _outcomes(never),
            }
        )
    return cascades


def _cascade_spend(events: Events) -> dict[tuple[str, ...], Sums]:
    """From the calls themselves, so that it agrees with the report's total after repricing."""
    spend: dict[tuple[str, ...], Sums] = defaultdict(Counter)
    for row in events.rows(
        f"""SELECT {value("cascade.path")} AS path, sum(cost) AS cost, sum(unpriced) AS unpriced,
                   sum(estimated) AS estimated
            FROM (
                SELECT control, sum(cost) AS cost, sum(CASE WHEN source = 'unpriced' THEN calls ELSE 0 END) AS unpriced,
                       sum(CASE WHEN source = 'estimated' THEN calls ELSE 0 END) AS estimated
                FROM observation WHERE kind IN ('call', 'tool') AND {having("cascade.path")} AND {OF_THE_PERIOD}
                GROUP BY control
            ) marked GROUP BY 1"""
    ):
        path = row.pop("path")
        with contextlib.suppress(ValueError, TypeError, RecursionError):  # any sender can write it
            # A call counts once in each cascade that encloses it.
            for key, top in {(name, models): top for name, models, top in reversed(json.loads(path))}.items():
                spend[key].update(row, top_cost=row["cost"] if top else 0)
    return spend


def _direct_cost(sums: Sums, top_cost: int) -> int | None:
    """What the top model alone would have cost: what it did cost, scaled up to the steps that it never saw.

    Long steps escalate more often than short ones, so each step is weighed by what its first model charged.
    """
    if not sums["top"]:
        return None
    weighed = sums["below_weighed"] + sums["top_weighed"]
    usual = (sums["below_weight"] + sums["top_weight"]) / weighed if weighed else 1
    below, top = (sums[f"{side}_weight"] + usual * (sums[side] - sums[f"{side}_weighed"]) for side in ("below", "top"))
    return top_cost + round(top_cost * below / top)


def _prompt_cache(events: Events) -> Figures | None:
    used = "cache_read_tokens + cache_write_tokens > 0"
    (total,) = events.rows(
        f"""SELECT {OUTCOMES}, sum(cache_read_tokens) AS read_tokens, sum(cache_write_tokens) AS write_tokens
            FROM task_total WHERE {IN_PERIOD} AND {used}"""
    )
    breaks = _counts(events, "prefix.broken_by", "part", "call")
    if not (total["tasks"] or breaks):
        return None
    (everything,) = events.rows(
        f"SELECT sum(input_tokens + cache_read_tokens + cache_write_tokens) AS tokens FROM task_total WHERE {IN_PERIOD}"
    )
    saved, premium, unpriced = _cache_saving(events)
    known = not unpriced or unpriced < total["read_tokens"] + total["write_tokens"]
    return {
        "hit_ratio": ratio(total["read_tokens"] or 0, everything["tokens"]),
        "read_tokens": total["read_tokens"] or 0,
        "write_tokens": total["write_tokens"] or 0,
        "read_saving_usd": to_usd(saved) if known else None,
        "write_premium_usd": to_usd(premium) if known else None,
        "net_saving_usd": to_usd(saved - premium) if known else None,
        "unpriced_tokens": unpriced,
        "breaks": breaks,
        **_outcomes(total),
    }


def _cache_saving(events: Events) -> tuple[int, int, int]:
    """The saving on reads, the premium on writes, and the cached tokens for which neither is known.

    Both are against what the same task paid the same model for uncached input, or else what the other tasks did.
    """
    saved = premium = 0.0
    unpriced = 0
    rate = "CAST(input_cost AS DOUBLE PRECISION) / nullif(input_tokens, 0)"
    rows = events.rows(
        f"""SELECT model, unpriced_calls = 0 AS priced, input_cost > 0 AND input_tokens > 0 AS rated,
                   sum(input_cost) AS input_cost, sum(input_tokens) AS input_tokens,
                   sum(cache_read_tokens) AS read_tokens, sum(cache_write_tokens) AS write_tokens,
                   sum(cache_read_cost) AS read_cost, sum(cache_write_cost) AS write_cost,
                   sum(cache_read_tokens * {rate}) AS plain_reads, sum(cache_write_tokens * {rate}) AS plain_writes
            FROM task_model WHERE {OF_THE_PERIOD} GROUP BY 1, 2, 3"""
    )
    usual = {row["model"]: row["input_cost"] / row["input_tokens"] for row in rows if row["priced"] and row["rated"]}
    for row in rows:
        if not (row["priced"] and row["model"] in usual):
            unpriced += row["read_tokens"] + row["write_tokens"]
            continue
        if not row["rated"]:
            row["plain_reads"], row["plain_writes"] = (
                row[name] * usual[row["model"]] for name in ("read_tokens", "write_tokens")
            )
        saved += row["plain_reads"] - row["read_cost"]
        premium += row["write_cost"] - row["plain_writes"]
    return round(saved), round(premium), unpriced


def _caches(events: Events) -> list[Figures]:
    hit = "result IN ('hit', 'similar')"
    tallies = events.tally(
        "task",
        "cache.name",
        {"name": "cache.name", "cache": "cache.kind"},
        values={"result": "cache.result"},
        dollars={"avoided": "cache.avoided_usd"},
        apart="hits",
        hits=one_if(hit),
        unpriced_hits=one_if(f"{hit} AND avoided IS NULL"),
        avoided_cost="avoided",
        **{f"n_{result}": one_if(f"result = '{result}'") for result in ("similar", "stale", "uncacheable")},
    )
    caches = []
    for (name, kind), (without, served) in tallies.items():
        sums = without + served
        caches.append(
            {
                "name": name,
                "kind": kind,
                "lookups": sums["events"],
                "hits": sums["hits"],
                "hit_rate": ratio(sums["hits"], sums["events"]),
                "similar_hits": sums["n_similar"],
                "stale": sums["n_stale"],
                "uncacheable": sums["n_uncacheable"],
                "avoided_usd": to_usd(sums["avoided_cost"]),
                "unpriced_hits": sums["unpriced_hits"],
                **_outcomes(served),
                "without_hits": _outcomes(without),
            }
        )
    return caches
