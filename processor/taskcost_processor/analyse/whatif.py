"""Replays history under a cap: what it would have saved, and which successes it would have cost."""

from collections.abc import Iterator
from typing import Any

from taskcost_processor.analyse.measure import BRIEF_SUMS, brief, ratio
from taskcost_processor.analyse.replay import DIMENSIONS, Effect, replay
from taskcost_processor.analyse.selection import Selection
from taskcost_processor.analyse.terms import Parameters, Terms, dollars
from taskcost_processor.errors import UserError
from taskcost_processor.ledger.engine import Row, Session
from taskcost_semconv.money import NANOS_PER_USD, to_usd

MOST_CAPS = 32
_CHANGES = ("usd_per_task", "usd_per_success", "loaded_usd_per_success")
_COUNTED = {
    "steps": "A step is one model call or one tool call, in order of start, with branches and evaluators.",
    "usd": "The first call or tool that would pass the cap is not made, nor anything after it.",
    "tokens": "Tokens are all input and output. The first call that would pass the cap is not made, nor any after it.",
    "attempts": "Attempts after the last one allowed are not made.",
}


def whatif(session: Session, terms: Terms, parameters: Parameters) -> dict[str, Any]:
    asked = [name for name in DIMENSIONS if parameters.get(name)]
    if len(asked) != 1:
        raise UserError(
            "give one of --steps, --usd, --tokens and --attempts, with a cap (8) or a sweep (4,8 or 4..20:2)"
        )
    dimension, per = asked[0], parameters.get("per") or "task"
    if per not in ("task", "attempt") or (per, dimension) == ("attempt", "attempts"):
        raise UserError(f"per must be task or attempt, and a cap on attempts is per task; not {per!r:.40}")
    caps = _caps(parameters[dimension], dimension)
    chosen = Selection.read(session, terms, parameters)
    (sums,) = session.rows(f"SELECT {BRIEF_SUMS} FROM task_total WHERE {chosen.where}", **chosen.sql)
    actual, effects = brief(sums, terms), replay(session, chosen, dimension, caps, per == "attempt")
    return {
        **chosen.described,
        "dimension": dimension,
        "per": per,
        "actual": actual,
        "caps": [
            {"cap": to_usd(cap) if dimension == "usd" else cap, **_under(effect, sums, actual, terms)}
            for cap, effect in zip(caps, effects, strict=True)
        ],
        "assumptions": list(_assumptions(dimension, per, actual, terms, any(effect.sampled for effect in effects))),
    }


def _caps(text: str, dimension: str) -> list[int]:
    def number(spelled: str) -> int:
        amount = dollars(spelled, dimension) if dimension == "usd" else int(spelled)
        if not 0 < amount < 2**53:
            raise ValueError
        return amount

    caps: set[int] = set()
    try:
        for item in text.split(","):
            span, _, stride = item.partition(":")
            first, sweeps, last = span.partition("..")
            sweep = range(number(first), number(last if sweeps else first) + 1, number(stride or "1"))
            if not sweep:
                raise ValueError
            caps.update(sweep[: MOST_CAPS + 1])
    except ValueError:
        example = "0.50, 0.25,0.50 or 0.1..1:0.1" if dimension == "usd" else "8, 4,8,12 or 4..20:2"
        raise UserError(f"{dimension} must be caps above 0, such as {example}, not {text!r:.40}") from None
    if len(caps) > MOST_CAPS:
        raise UserError(f"a sweep may have up to {MOST_CAPS} caps. Give it a longer stride, as in 10..1000:50.")
    return sorted(caps)


def _under(effect: Effect, sums: Row, actual: Row, terms: Terms) -> dict[str, Any]:
    only_failure_priced = terms.escalation_cost is None and terms.failure_cost is not None
    become = "failures_without_cost" if only_failure_priced else "escalations_without_cost"
    changes = {
        "cost": -effect.saved,
        "successes": -effect.successes_lost,
        "pending": -effect.pending_stopped,
        become: effect.successes_lost + effect.pending_stopped,
    }
    capped = brief(sums | {name: sums[name] + change for name, change in changes.items()}, terms)
    del capped["seconds_per_success"], capped["seconds_per_success_range"]  # time is not replayed
    return {
        "tasks_stopped": effect.tasks_stopped,
        "successes_lost": effect.successes_lost,
        "usd_saved": to_usd(effect.saved),
        "sampled": effect.sampled,
        "break_even_failure_usd": ratio(effect.saved, effect.successes_lost * NANOS_PER_USD),
        **capped,
        **{f"{name}_ratio": ratio(capped[name], actual[name]) for name in _CHANGES},
    }


def _assumptions(dimension: str, per: str, actual: Row, terms: Terms, sampled: bool) -> Iterator[str]:
    yield _COUNTED[dimension]
    if per == "task":
        yield "The cap covers a whole task, like a Budget. A task that needed more is stopped, and does not succeed."
    else:
        yield (
            "The cap covers each attempt, and a task whose last attempt needed more does not succeed. "
            "No retry is added, so an agent that retries a stopped attempt will save less."
        )
    yield "Up to the cap every task runs as it did: the agent does not hurry, and no stopped task is good enough."
    if terms.escalation_cost is None and terms.failure_cost is None:
        yield "A lost success has no price, so there is no fully loaded result: set --escalation-usd."
    else:
        price = "a failure" if terms.escalation_cost is None else "an escalation"
        yield f"A lost success is priced as {price}. A task that had failed anyway costs people what it did."
    if actual["pending"]:
        yield f"Tasks still pending ({actual['pending']:,}) count as lost where the cap stops them."
    if actual["unpriced_calls"] or actual["estimated_calls"]:
        yield (
            f"Not exact: {actual['unpriced_calls']:,} unpriced calls add nothing to the spend or the saving, "
            f"and {actual['estimated_calls']:,} are estimated."
        )
    if sampled:
        yield "Tasks stopped and successes lost are exact. Spend saved is estimated from a sample of the stopped tasks."
