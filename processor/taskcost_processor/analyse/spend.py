"""Spend as an invoice counts it: by the date of the call, whether or not the call belongs to a task."""

import re
from datetime import date, datetime, timedelta, tzinfo
from typing import Any

import pyarrow as pa

from taskcost_processor.analyse.measure import spend_by_kind
from taskcost_processor.analyse.prices import prices_note
from taskcost_processor.analyse.relations import BILLED
from taskcost_processor.analyse.terms import Parameters, Terms
from taskcost_processor.errors import UserError
from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.schema import TOKEN_COSTS, TOKENS
from taskcost_processor.zones import QUARTER_SECONDS, time_zone
from taskcost_semconv.money import to_usd
from taskcost_semconv.times import SECOND, to_datetime

_QUARTER = QUARTER_SECONDS * SECOND
_SUMS = {
    **{name: f"sum({name})" for name in ("calls", *TOKENS, "cost", *TOKEN_COSTS)},
    "unpriced_calls": "sum(calls) FILTER (WHERE source = 'unpriced')",
    "estimated_calls": "sum(calls) FILTER (WHERE source = 'estimated')",
    "tool_cost": "sum(cost) FILTER (WHERE kind = 'tool')",
    "unattributed_cost": "sum(cost) FILTER (WHERE task_id IS NULL)",
}


def in_local_time(parameters: Parameters) -> Parameters:
    """Times that name no zone are in the chosen one. By default the period is today and the 7 days before it."""
    zone = time_zone(parameters.get("timezone"))
    given = {name: parameters[name] for name in ("since", "until") if parameters.get(name)}
    if month := parameters.get("month"):
        if given or not (match := re.fullmatch(r"(2\d{3})-(0?[1-9]|1[0-2])", month.strip())):
            raise UserError(f"month must be one such as 2027-01, without since or until, not {month!r:.40}")
        first = date(int(match[1]), int(match[2]), 1)
        given = {"since": first.isoformat(), "until": (first + timedelta(31)).replace(day=1).isoformat()}
    elif not given:
        given = {"since": (datetime.now(zone).date() - timedelta(7)).isoformat()}
    return {**parameters, **{name: _with_zone(text, zone) for name, text in given.items()}}


def _with_zone(text: str, zone: tzinfo) -> str:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return text
    return text if moment.tzinfo else moment.replace(tzinfo=zone).isoformat()


def spend(session: Session, terms: Terms, parameters: Parameters) -> dict[str, Any]:
    """The engines differ on time zones, so they sum by quarter-hour, and each of those falls on one local date."""
    zone = time_zone(parameters.get("timezone"))
    sums = ", ".join(f"CAST(coalesce({sql}, 0) AS BIGINT) AS {name}" for name, sql in _SUMS.items())
    quarters = session.table(
        f"""SELECT start_ns - start_ns % {_QUARTER} AS quarter, provider, model, {sums} FROM observation
            WHERE {BILLED} AND start_ns >= $since AND start_ns < $until GROUP BY 1, 2, 3""",
        **terms.sql,
    )
    starts = quarters["quarter"].combine_chunks().dictionary_encode()
    dates = [to_datetime(ns).astimezone(zone).date().isoformat() for ns in starts.dictionary.to_pylist()]
    dated = quarters.append_column("date", pa.array(dates, pa.string()).take(starts.indices))

    def by(*keys: str) -> list[dict[str, Any]]:
        grouped = dated.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in _SUMS])
        ordered = grouped.sort_by([(key, "ascending") for key in keys]) if keys else grouped
        return [{key: row[key] for key in keys} | _figures(row) for row in ordered.to_pylist()]

    return {
        **{name: value for name, value in terms.as_json().items() if name in ("as_of", "since", "until")},
        "timezone": str(zone),
        "prices": prices_note(session),
        "total": by()[0],
        "days": by("date"),
        "models": by("provider", "model"),
        "rows": by("date", "provider", "model"),
    }


def _figures(row: Row) -> dict[str, Any]:
    sums = {name: row[f"{name}_sum"] or 0 for name in _SUMS}
    return {
        **{name: sums[name] for name in ("calls", "unpriced_calls", "estimated_calls")},
        "usd": to_usd(sums["cost"]),
        "unattributed_usd": to_usd(sums["unattributed_cost"]),
        **spend_by_kind(sums),
    }
