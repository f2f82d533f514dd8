"""The terms on which a question is answered: its period, the window, and what a failure costs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from taskcost_processor.errors import UserError
from taskcost_semconv.money import to_nanos, to_usd
from taskcost_semconv.times import DEFAULT_WINDOW, HOUR, LATEST, duration_ns, to_ns, to_rfc3339

type Parameters = Mapping[str, str]

# Conditions on `task_total`, for a statement that is given `Terms.sql`.
IN_PERIOD = "presented_ns >= $since AND presented_ns < $until"
SETTLED = "presented_ns <= $horizon"
PENDING = "verdict IS NULL AND last_ns > $horizon"
STATUS = f"coalesce(verdict, CASE WHEN {PENDING} THEN 'pending' ELSE 'unresolved' END)"


@dataclass(frozen=True)
class Defaults:
    """What the processor was started with, as it was typed. A question's own parameters come first."""

    window: str = DEFAULT_WINDOW
    escalation_usd: str | None = None
    failure_usd: str | None = None


@dataclass(frozen=True)
class Terms:
    now_ns: int
    since_ns: int
    until_ns: int
    window_ns: int
    escalation_cost: int | None  # nanos, for an escalation whose outcome gives none
    failure_cost: int | None  # the same for a task that was rejected or is unresolved

    @classmethod
    def read(cls, parameters: Parameters, defaults: Defaults) -> Terms:
        given = {name: text for name, text in [*vars(defaults).items(), *parameters.items()] if text}
        now = time.time_ns()
        try:
            until = moment(given["until"], "until", now) if "until" in given else LATEST
            since = moment(given["since"], "since", now) if "since" in given else moment("7d", "since", min(now, until))
            prices = (
                dollars(given[name], name) if name in given else None for name in ("escalation_usd", "failure_usd")
            )
            terms = cls(now, since, until, duration_ns(given["window"], "window"), *prices)
        except ValueError as error:
            raise UserError(str(error)) from None
        if since >= until:
            raise UserError(f"since ({to_rfc3339(since)}) must be earlier than until ({to_rfc3339(until)})")
        return terms

    @property
    def sql(self) -> dict[str, Any]:
        horizon = self.now_ns - self.window_ns
        return {"since": self.since_ns, "until": self.until_ns, "horizon": horizon, "window": self.window_ns}

    def as_json(self) -> dict[str, Any]:
        return {
            "as_of": to_rfc3339(self.now_ns),
            "since": to_rfc3339(self.since_ns),
            "until": None if self.until_ns == LATEST else to_rfc3339(self.until_ns),
            "window_hours": self.window_ns / HOUR,
            "escalation_usd": None if self.escalation_cost is None else to_usd(self.escalation_cost),
            "failure_usd": None if self.failure_cost is None else to_usd(self.failure_cost),
        }


def moment(text: str, what: str, now_ns: int) -> int:
    """A time, or a length of time before now."""
    try:
        return max(0, now_ns - duration_ns(text))
    except ValueError:
        pass
    # In a URL that was typed by hand, the plus of a zone offset arrives as a space.
    for spelling in (text, "+".join(text.rsplit(" ", 1))):
        try:
            return to_ns(spelling)
        except ValueError:
            continue
    raise ValueError(
        f"{what} must be a time such as 2027-01-02T15:04:05Z, a date, or an age such as 7d, not {text!r:.60}"
    )


def dollars(text: str, what: str) -> int:
    try:
        amount: object = float(text.strip().removeprefix("$"))
    except ValueError:
        amount = text
    return to_nanos(amount, what)
