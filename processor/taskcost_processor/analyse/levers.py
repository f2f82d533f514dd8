"""What each lever of cost control did in a period's tasks, beside how those tasks turned out."""

import contextlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from taskcost_processor.analyse.events import OF_THE_PERIOD, OUTCOMES, Events, Key, Shape, Sums
from taskcost_processor.analyse.measure import ratio
from taskcost_processor.analyse.terms import IN_PERIOD, Terms
from taskcost_processor.ledger.engine import Session
from taskcost_semconv.money import NANOS_PER_USD, to_usd

type Figures = dict[str, Any]

# For each attribute that shows a lever at work, the attributes by whose values its records are listed.
_LISTED_BY = {
    "cascade.name": ("cascade.name", "cascade.models"),
    "cache.name": ("cache.name", "cache.kind"),
    "prefix.broken_by": ("prefix.broken_by",),
    "exit.reason": ("exit.reason",),
    "budget.tripped": ("budget.tripped",),
    "budget.would_trip": ("budget.would_trip",),
    "budget.extended": (),
    "budget.lowered_to": (),
}
_HITS = ("hit", "similar")


@dataclass
class _Entry:
    """One line of the report. A record is flagged if it is a hit or an escalation, and so is its task."""

    key: Key
    by_result: dict[str, Sums] = field(default_factory=lambda: defaultdict(Counter))
    count: int = 0
    flagged: int = 0
    plain_tasks: Sums = field(default_factory=Counter)
    flagged_tasks: Sums = field(default_factory=Counter)

    def counted(self) -> Figures:
        return {"count": self.count, **_outcomes(self.plain_tasks + self.flagged_tasks)}


def levers(session: Session, terms: Terms) -> Figures:
    """Every entry has the keys of `_outcomes`, for the tasks in which it happened."""
    events = Events(session, terms)
    entries, spend = _entries(events), _cascade_spend(events.shapes)

    def counts(name: str, label: str) -> list[Figures]:
        commonest_first = sorted(entries[name], key=lambda entry: -entry.count)
        return [{label: entry.key[0], **entry.counted()} for entry in commonest_first]

    return {
        "cascades": [_cascade(entry, spend[entry.key]) for entry in entries["cascade.name"]],
        "prompt_cache": _prompt_cache(events, counts("prefix.broken_by", "part")),
        "caches": [_cache(entry) for entry in entries["cache.name"]],
        "early_exits": counts("exit.reason", "reason"),
        "budget": {
            "trips": counts("budget.tripped", "dimension"),
            "would_trips": counts("budget.would_trip", "dimension"),
            "extensions": next(map(_Entry.counted, entries["budget.extended"]), None),
            "lowered_limits": next(map(_Entry.counted, entries["budget.lowered_to"]), None),
        },
    }


def _entries(events: Events) -> dict[str, list[_Entry]]:
    found: dict[Key, _Entry] = {}
    sorted_shapes = []
    for shape in events.shapes:
        for key in _keys(shape):
            told = shape.attributes
            result = told.get("cascade.result") or told.get("cache.result") or ""
            if result == "error":  # such a step has been paid for as far as it got
                result = "top" if told.get("cascade.model") == key[-1].rpartition(" > ")[2] else "accepted"
            flag = result in _HITS or told.get("cascade.escalated") == "true"
            entry = found.setdefault(key, _Entry(key[1:]))
            entry.by_result[result].update(shape.sums)
            entry.count += shape.sums["events"]
            entry.flagged += shape.sums["events"] * flag
            sorted_shapes.append((shape, key, flag))
    outcomes, entries = events.outcomes(sorted_shapes), defaultdict(list)
    for key, entry in sorted(found.items()):
        entry.plain_tasks, entry.flagged_tasks = outcomes[key]
        entries[key[0]].append(entry)
    return entries


def _keys(shape: Shape) -> Iterator[Key]:
    for name, listed_by in _LISTED_BY.items():
        if name in shape.attributes and shape.sums["events"]:
            yield (name, *(shape.attributes.get(attribute, "") for attribute in listed_by))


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


def _cascade(entry: _Entry, spent: Sums) -> Figures:
    (name, models), steps, cost = entry.key, entry.count, spent["cost"]
    direct = None if spent["unpriced"] else _direct_cost(entry, spent["top_cost"])
    return {
        "name": name,
        "models": models.split(" > "),
        "steps": steps,
        "escalations": entry.flagged,
        "escalation_rate": ratio(entry.flagged, steps),
        "usd": to_usd(cost),
        "usd_per_step": ratio(cost, steps * NANOS_PER_USD),
        "direct_usd": None if direct is None else to_usd(direct),
        "direct_usd_per_step": ratio(direct, steps * NANOS_PER_USD),
        "saved_usd": None if direct is None else to_usd(direct - cost),
        "costs_more_than_direct": None if direct is None else cost > direct,
        "unpriced_calls": spent["unpriced"],
        "estimated_calls": spent["estimated"],
        **_outcomes(entry.plain_tasks + entry.flagged_tasks),
        "never_escalated": _outcomes(entry.plain_tasks),
    }


def _cascade_spend(shapes: list[Shape]) -> dict[Key, Sums]:
    """From the calls themselves, so that it agrees with the report's total after repricing."""
    spend: dict[Key, Sums] = defaultdict(Counter)
    for shape in shapes:
        with contextlib.suppress(ValueError, TypeError, RecursionError):  # any sender can write it
            path = json.loads(shape.attributes.get("cascade.path", "[]"))
            # A call counts once in each cascade that encloses it.
            for key, top in {(name, models): top for name, models, top in reversed(path)}.items():
                spend[key].update(shape.sums, top_cost=shape.sums["cost"] if top else 0)
    return spend


def _direct_cost(entry: _Entry, top_cost: int) -> int | None:
    """What the top model alone would have cost: what it did cost, scaled up to the steps that it never saw.

    Long steps escalate more often than short ones, so each step is weighed by what its first model charged.
    """
    below, top = entry.by_result["accepted"], entry.by_result["top"]
    if not top["events"]:
        return None
    usual = ratio(below["amount"] + top["amount"], below["above_zero"] + top["above_zero"]) or 1
    # A step that was free, as from a cache, weighs nothing, unless all that reached the top model were.
    unseen, seen = (
        sums["amount"] + usual * (sums["without_amount"] if top["above_zero"] else sums["events"] - sums["above_zero"])
        for sums in (below, top)
    )
    return top_cost + round(top_cost * unseen / seen)


def _prompt_cache(events: Events, breaks: list[Figures]) -> Figures | None:
    used = "cache_read_tokens + cache_write_tokens > 0"
    (total,) = events.rows(
        f"""SELECT {OUTCOMES}, sum(cache_read_tokens) AS read_tokens, sum(cache_write_tokens) AS write_tokens
            FROM task_total WHERE {IN_PERIOD} AND {used}"""
    )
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


def _cache(entry: _Entry) -> Figures:
    name, kind = entry.key
    hits: Sums = sum((entry.by_result[result] for result in _HITS), Counter())
    return {
        "name": name,
        "kind": kind,
        "lookups": entry.count,
        "hits": entry.flagged,
        "hit_rate": ratio(entry.flagged, entry.count),
        "similar_hits": entry.by_result["similar"]["events"],
        "stale": entry.by_result["stale"]["events"],
        "uncacheable": entry.by_result["uncacheable"]["events"],
        "avoided_usd": to_usd(hits["amount"]),
        "unpriced_hits": hits["without_amount"],
        **_outcomes(entry.flagged_tasks),
        "without_hits": _outcomes(entry.plain_tasks),
    }
