"""The measure itself: sums over a set of tasks, and the row of figures that follows from them."""

from typing import Any

from taskcost_processor.analyse.terms import PENDING, Terms
from taskcost_processor.ledger.engine import Row
from taskcost_processor.ledger.schema import SPEND, TIMES, TOKEN_COSTS, WORK_COSTS
from taskcost_semconv.money import NANOS_PER_USD, to_usd
from taskcost_semconv.times import SECOND
from taskcost_semconv.usage import TOKEN_KINDS

FAILED = f"(verdict = 'rejected' OR verdict IS NULL AND NOT ({PENDING}))"
_ACCEPTED = "verdict = 'accepted'"
# Times are those of successes alone, or failing fast would improve them.
_SPREADS = {
    "usd": ("cost", "true", NANOS_PER_USD),
    "calls": ("calls", "true", 1),
    "seconds": ("last_ns - presented_ns", _ACCEPTED, SECOND),
}


def _counts(**conditions: str) -> list[str]:
    return [f"count(*) FILTER (WHERE {condition}) AS {name}" for name, condition in conditions.items()]


def _sums(*names: str) -> list[str]:
    return [f"coalesce(sum({name}), 0) AS {name}" for name in names]


_BRIEF_COLUMNS = ("people_cost", "cost", "unpriced_calls", "estimated_calls")
# Aggregates over rows shaped like those of `task_total`. The brief ones are quicker, and can be added up.
BRIEF_SUMS = ", ".join(
    [
        "count(*) AS tasks, coalesce(sum(last_ns - presented_ns), 0) AS elapsed_ns",
        *_counts(
            successes=_ACCEPTED,
            pending=PENDING,
            escalations_without_cost="verdict = 'escalated' AND people_cost IS NULL",
            failures_without_cost=f"{FAILED} AND people_cost IS NULL",
        ),
        *_sums(*_BRIEF_COLUMNS),
    ]
)
SUMS = ", ".join(
    [
        BRIEF_SUMS,
        *_counts(
            rejected="verdict = 'rejected'",
            escalated="verdict = 'escalated'",
            late="first_verdict_ns - last_ns > $window",
            mixed_variant_tasks="mixed",
        ),
        *_sums(*(name for name in ("runs", *SPEND, *WORK_COSTS, *TIMES) if name not in _BRIEF_COLUMNS)),
        *(
            f"percentile_cont(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY CASE WHEN {among} THEN {value} END) "
            f"AS {name}_spread"
            for name, (value, among, _) in _SPREADS.items()
        ),
    ]
)


def ratio(numerator: float | None, denominator: float) -> float | None:
    return None if numerator is None or not denominator else numerator / denominator


def _usd_per(nanos: int | None, count: int) -> float | None:
    return ratio(nanos, count * NANOS_PER_USD)


def brief(sums: Row, terms: Terms) -> dict[str, Any]:
    """The part of a ROW that follows from `BRIEF_SUMS`."""
    tasks, successes, pending, cost = sums["tasks"], sums["successes"], sums["pending"], sums["cost"]
    people, why_not = _people_cost(sums, terms)
    loaded = None if people is None else cost + people
    seconds = sums["elapsed_ns"] / SECOND

    def if_pending(low: float | None, high: float | None) -> dict[str, float | None] | None:
        return {"low": low, "high": high} if pending else None

    return {
        **{name: sums[name] for name in ("tasks", "successes", "pending", "unpriced_calls", "estimated_calls")},
        "usd": to_usd(cost),
        "usd_per_task": _usd_per(cost, tasks),
        "usd_per_success": _usd_per(cost, successes),
        "people_usd": None if people is None else to_usd(people),
        "loaded_usd_per_success": _usd_per(loaded, successes),
        "loaded_unavailable": why_not,
        "success_rate": ratio(successes, tasks),
        "provisional": pending > 0,
        "usd_per_success_range": if_pending(_usd_per(cost, successes + pending), _usd_per(cost, successes)),
        "loaded_usd_per_success_range": if_pending(
            _usd_per(loaded, successes + pending), _usd_per(_if_pending_fail(loaded, pending, terms), successes)
        ),
        "success_rate_range": if_pending(ratio(successes, tasks), ratio(successes + pending, tasks)),
        "seconds_per_success": ratio(seconds, successes),
        "seconds_per_success_range": if_pending(ratio(seconds, successes + pending), ratio(seconds, successes)),
    }


def figures(sums: Row, terms: Terms) -> dict[str, Any]:
    """The report's ROW."""
    cost = sums["cost"]
    parts_ns = {name.removesuffix("_ns"): sums[name] for name in TIMES}
    parts_ns["rest"] = sums["elapsed_ns"] - sum(parts_ns.values())
    return {
        **brief(sums, terms),
        **{name: sums[name] for name in ("rejected", "escalated")},
        "unresolved": sums["tasks"] - sum(sums[name] for name in ("successes", "rejected", "escalated", "pending")),
        **{name: sums[name] for name in ("late", "mixed_variant_tasks", "runs", "calls", "tools")},
        "usd_per_call": _usd_per(cost, sums["calls"]),
        "usd_per_run": _usd_per(cost, sums["runs"]),
        "seconds_per_success_by_part": {part: ratio(ns, sums["successes"] * SECOND) for part, ns in parts_ns.items()},
        **{
            f"{name}_{percentile}": ratio(value, unit)
            for name, (_, _, unit) in _SPREADS.items()
            for percentile, value in zip(("p50", "p95"), sums[f"{name}_spread"] or (None, None), strict=True)
        },
        "unattributed_usd": 0.0,
        **spend_by_kind(sums),
        "usd_by_work": {
            "first_attempts": to_usd(cost - sum(sums[name] for name in WORK_COSTS)),
            "retries": to_usd(sums["retry_cost"]),
            "abandoned": to_usd(sums["abandoned_cost"]),
            "branches": to_usd(sums["branch_cost"]),
            "evaluators": to_usd(sums["evaluator_cost"]),
        },
    }


def spend_by_kind(sums: Row) -> dict[str, Any]:
    fees = sums["cost"] - sums["tool_cost"] - sum(sums[name] for name in TOKEN_COSTS)
    return {
        "tokens": {kind: sums[f"{kind}_tokens"] for kind in TOKEN_KINDS},
        "usd_by_kind": {
            **{name.removesuffix("_cost"): to_usd(sums[name]) for name in TOKEN_COSTS},
            "fees": to_usd(fees),
            "tools": to_usd(sums["tool_cost"]),
        },
    }


def _people_cost(sums: Row, terms: Terms) -> tuple[int | None, str | None]:
    unpriced = sums["escalations_without_cost"]
    if unpriced and terms.escalation_cost is None:
        counted = "1 escalation has" if unpriced == 1 else f"{unpriced:,} escalations have"
        return None, f"{counted} no price: set --escalation-usd, or give usd with each outcome"
    assumed = unpriced * (terms.escalation_cost or 0) + sums["failures_without_cost"] * (terms.failure_cost or 0)
    return sums["people_cost"] + assumed, None


def _if_pending_fail(loaded: int | None, pending: int, terms: Terms) -> int | None:
    """Without a price for an escalation there is no worst case."""
    if loaded is None or terms.escalation_cost is None:
        return None
    return loaded + pending * max(terms.escalation_cost, terms.failure_cost or 0)
